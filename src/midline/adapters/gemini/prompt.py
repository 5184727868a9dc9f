"""A request body as the provider's cache sees it."""

from midline.adapters.base.prompt import Prompt, Role, block, content_blocks
from midline.adapters.gemini.dialect import camel, parts_of
from midline.basics.jsonio import Json
from midline.targets import Profile


def prompt_of(body: Json, profile: Profile) -> Prompt:
    body = camel(body)
    blocks = content_blocks("systemInstruction.parts", "system", parts_of(body.get("systemInstruction")))
    tools = body.get("tools", [])
    for tool in map(camel, [tools] if isinstance(tools, dict) else tools):
        blocks += content_blocks("tools", "tools", tool.get("functionDeclarations", tool))
    for position, content in enumerate(body["contents"]):
        for index, part in enumerate(parts_of(content)):
            role: Role = (
                "assistant"
                if content.get("role") == "model"
                else "tool"
                if "functionResponse" in part
                else "user"
            )
            blocks.append(block(f"contents[{position}].parts[{index}]", role, part))
    return Prompt(blocks)
