"""A request body as the provider's cache sees it."""

from midline.adapters.base.prompt import Prompt, Role, content_blocks, marks_itself, settings
from midline.adapters.chat.decode import REASONING_FIELDS, REASONING_LISTS
from midline.basics.jsonio import Json
from midline.targets import Profile

_ROLES: dict[str, Role] = {"assistant": "assistant", "tool": "tool"}


def prompt_of(body: Json, profile: Profile) -> Prompt:
    blocks = settings(body, ["parallel_tool_calls", "response_format", "reasoning_effort", "verbosity"])
    blocks += content_blocks("tools", "tools", body.get("tools"))
    opening = True
    for position, message in enumerate(body["messages"]):
        path = f"messages[{position}]"
        opening = opening and message["role"] in ("system", "developer")
        role: Role = "system" if opening else _ROLES.get(message["role"], "user")
        for field in *REASONING_FIELDS, *REASONING_LISTS:
            thoughts = content_blocks(f"{path}.{field}", role, message.get(field))
            blocks += (entry._replace(reasoning=True) for entry in thoughts)
        for field in "content", "tool_calls":
            blocks += content_blocks(f"{path}.{field}", role, message.get(field))
        if message.get("cache_control"):  # LiteLLM moves it to the message's last block
            blocks[-1] = blocks[-1]._replace(marked=True)
    explicit_only = profile.cache_marker == "cache_control"
    return Prompt(blocks, bool(body.get("cache_control")) if explicit_only else marks_itself(body))
