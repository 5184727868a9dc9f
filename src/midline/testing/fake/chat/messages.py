"""Ways to read a Chat history that the rules and the prompt share."""

from ..request import Json, Request, dig
from ..turns import Turns, find_turns


def calls_of(message: Json) -> list[Json]:
    return message.get("tool_calls") or []


def google_signature(call: Json) -> str | None:
    signature: str | None = dig(call, "extra_content", "google", "thought_signature")
    return signature


def turns_of(request: Request) -> Turns:
    messages = request.body["messages"]
    return find_turns(
        (message["role"], message["role"] == "tool" or calls_of(message)) for message in messages
    )
