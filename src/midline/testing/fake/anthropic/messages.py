"""The history as Anthropic reads it: neighbours with the same role are one message."""

from itertools import groupby
from typing import NamedTuple

from ..request import Json, Request, as_parts

THINKING = ("thinking", "redacted_thinking")


class Located(NamedTuple):
    path: str
    block: Json
    turn_scoped: bool = False


class Message(NamedTuple):
    path: str
    role: str
    content: list[Located]

    def blocks(self, *types: str) -> list[Json]:
        return [block for _, block, _ in self.content if block["type"] in types]


def is_turn_scoped(message: Json) -> bool:
    return message.get("clear_at") == "next_user_message"


def merged(request: Request) -> list[Message]:
    messages = []
    for role, neighbours in groupby(enumerate(request.body["messages"]), lambda pair: pair[1]["role"]):
        run = list(neighbours)
        content = [
            Located(f"messages.{i}.content.{j}", block, is_turn_scoped(message))
            for i, message in run
            for j, block in enumerate(as_parts(message.get("content")))
        ]
        messages.append(Message(f"messages.{run[0][0]}", role, content))
    return messages


def inner(block: Json) -> list[Json]:
    """The blocks inside a tool result."""
    return as_parts(block.get("content") or None) if block["type"] == "tool_result" else []


def every_block(request: Request, messages: list[Message]) -> list[Located]:
    """The system and message blocks in prompt order, those inside tool results included."""
    blocks = [
        Located(f"system.{i}", block) for i, block in enumerate(as_parts(request.option("system") or None))
    ]
    for message in messages:
        for located in message.content:
            blocks += [
                Located(f"{located.path}.content.{k}", part) for k, part in enumerate(inner(located.block))
            ]
            blocks.append(located)
    return blocks
