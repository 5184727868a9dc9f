"""Changes of tools and effort in the middle of a conversation."""

from ..request import Request, as_parts, require
from .messages import Message


def callable_tools(request: Request, messages: list[Message]) -> set[str]:
    known = {tool["name"] for tool in request.each("tools") if "name" in tool}
    offered = {
        tool["name"] for tool in request.each("tools") if "name" in tool and not tool.get("defer_loading")
    }
    for path, block, _ in (located for message in messages for located in message.content):
        if block["type"] not in ("tool_addition", "tool_removal"):
            continue
        require(
            request.model.reads_system_messages, f"{path}: {block['type']} is not supported on this model"
        )
        if definition := block["tool"].get("definition"):
            name = definition["name"]
            require(name not in known, f"{path}: Tool names must be unique.")
            require(definition["input_schema"].get("type") == "object", f"{path}: Input should be 'object'")
            known.add(name)
        else:
            name = block["tool"]["name"]
            require(name in known, f"{path}: Tool reference {name!r} not found in available tools")
        (offered.add if block["type"] == "tool_addition" else offered.discard)(name)
    return offered


def effort_in_force(request: Request) -> str | None:
    """A change after nothing but tool results waits for the user's next words."""
    effort, waiting, has_new_input = request.option("output_config", "effort"), None, False
    for message in request.body["messages"]:
        if message["role"] == "assistant":
            has_new_input = False
        elif changed := (message.get("output_config") or {}).get("effort"):
            supported = request.model.since("claude", (5, 1), opus=(5, 0))
            require(supported, "`output_config` on a message requires a model that supports per-turn effort")
            waiting = changed
        elif message["role"] == "user":
            has_new_input |= any(block["type"] != "tool_result" for block in as_parts(message["content"]))
        if waiting and has_new_input:
            effort, waiting = waiting, None
    return str(effort) if effort else None
