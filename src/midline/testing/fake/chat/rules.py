"""The rules that every host of Chat Completions has."""

from ..request import Json, Request, as_parts, forbid, require
from .dialects import check_dialect
from .messages import calls_of

_ROLES = ("system", "developer", "user", "assistant", "tool", "function")
_FOREIGN_PARTS = ("image", "input_image", "input_text", "output_text", "tool_result", "tool_use")


def check(request: Request) -> None:
    messages = request.body["messages"]
    require(messages, "Invalid 'messages': empty array.")
    for index, tool in enumerate(request.each("tools")):
        forbid(
            tool.get("type", "function") == "function" and "function" not in tool,
            f"Missing required parameter: 'tools[{index}].function'.",
        )
    for index, message in enumerate(messages):
        _check_message(f"messages[{index}]", message)
    _check_pairing(messages)
    check_dialect(request)


def _check_message(path: str, message: Json) -> None:
    role, content = message["role"], message.get("content")
    require(role in _ROLES, f"Invalid value for '{path}.role': {role!r}.")
    require(
        content is not None
        or (
            role == "assistant" and any(map(message.get, ("tool_calls", "function_call", "audio", "refusal")))
        ),
        f"Invalid value for '{path}.content': expected a string, got null.",
    )
    for part in as_parts(content):
        forbid(part["type"] in _FOREIGN_PARTS, f"Invalid value in '{path}.content': {part['type']!r}.")
    for call in calls_of(message):
        if "function" in call:
            arguments = call["function"]["arguments"]
            require(
                isinstance(arguments, str),
                f"Invalid type for '{path}.tool_calls': arguments must be a string.",
            )


def _check_pairing(messages: list[Json]) -> None:
    unanswered: dict[str, None] = {}
    for message in [*messages, {"role": "user"}]:
        if message["role"] == "tool":
            require(
                message["tool_call_id"] in unanswered,
                "Invalid parameter: messages with role 'tool' must be a response to a preceeding message "
                "with 'tool_calls'.",
            )
            del unanswered[message["tool_call_id"]]
            continue
        forbid(
            unanswered,
            "An assistant message with 'tool_calls' must be followed by tool messages responding to each "
            f"'tool_call_id'. These have no response: {', '.join(unanswered)}",
        )
        unanswered = dict.fromkeys(call["id"] for call in calls_of(message))
        require(
            len(unanswered) == len(calls_of(message)), "Duplicate value for 'tool_call_id' in 'tool_calls'."
        )
