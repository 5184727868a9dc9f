"""A request body as the provider's cache sees it."""

from midline.adapters.base.prompt import CHANGES, Prompt, Role, block, content_blocks, settings, tool_blocks
from midline.adapters.base.reading import blocks_of
from midline.basics.jsonio import Json
from midline.targets import Profile

_RUNS = {"tool_use": "calls", "tool_result": "results", "tool_addition": CHANGES, "tool_removal": CHANGES}


def prompt_of(body: Json, profile: Profile) -> Prompt:
    blocks = tool_blocks(body.get("tools"))
    blocks += settings(body, ["speed"]) + content_blocks("system", "system", body.get("system"))
    blocks += settings(body, ["tool_choice", "thinking", "output_config"])
    fleeting = 0
    for position, message in enumerate(body["messages"]):
        path = f"messages[{position}].content"
        if message.get("clear_at") == "next_user_message":
            fleeting += sum(entry.tokens for entry in content_blocks(path, "user", message["content"]))
            continue
        fleeting = 0
        if effort := message.get("output_config"):
            blocks.append(block(f"messages[{position}].output_config", "user", effort, run=CHANGES))
        for index, entry in enumerate(blocks_of(message["content"])):
            kind = str(entry.get("type"))
            role: Role = (
                "assistant" if message["role"] == "assistant" else "tool" if kind == "tool_result" else "user"
            )
            blocks.append(block(f"{path}[{index}]", role, entry, run=_RUNS.get(kind)))
    return Prompt(blocks, bool(body.get("cache_control")), fleeting)
