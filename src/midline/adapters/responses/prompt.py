"""A request body as the provider's cache sees it."""

from midline.adapters.base.prompt import (
    CHANGES,
    Prompt,
    Role,
    block,
    content_blocks,
    marks_itself,
    settings,
    tool_blocks,
)
from midline.basics.jsonio import Json
from midline.targets import Profile


def prompt_of(body: Json, profile: Profile) -> Prompt:
    effort = {"reasoning.effort": (body.get("reasoning") or {}).get("effort")}
    blocks = settings(body, ["parallel_tool_calls", "text"]) + settings(effort, effort)
    blocks += tool_blocks(body.get("tools"))
    instructions = content_blocks("instructions", "system", body.get("instructions"))
    instructions_last = profile.trusted_slot == "instructions"
    blocks += [] if instructions_last else instructions

    items, opening = body["input"], True
    for position, item in enumerate(
        [{"role": "user", "content": items}] if isinstance(items, str) else items
    ):
        path = f"input[{position}]"
        opening = opening and item.get("role") in ("system", "developer")
        if "role" in item and "content" in item:
            role: Role = "system" if opening else "assistant" if item["role"] == "assistant" else "user"
            blocks += content_blocks(f"{path}.content", role, item["content"])
        elif item.get("type") in ("function_call_output", "custom_tool_call_output"):
            blocks += content_blocks(f"{path}.output", "tool", item["output"])
        elif item.get("type") in ("additional_tools", "configuration_update"):
            blocks.append(block(path, "user", item, run=CHANGES))
        elif item.get("type", "").endswith(("_output", "_response")):
            blocks.append(block(path, "tool", item))
        else:
            blocks.append(block(path, "assistant", item))
    return Prompt(blocks, marks_itself(body), sum(entry.tokens for entry in instructions) * instructions_last)
