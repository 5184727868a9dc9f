"""The `Message` type, and functions that check and search a list of messages."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import compress, count
from operator import is_not
from typing import get_args

from midline.basics.value import wrong_type
from midline.errors import LimitExceeded
from midline.ir.memo import per_message
from midline.ir.messages import System, ToolResult, User
from midline.ir.turn import Assistant

Message = System | User | Assistant | ToolResult
"""Any message of a history."""

MAX_MESSAGES = 100_000
_MESSAGE_TYPES = frozenset(get_args(Message))


def checked_messages(messages: Iterable[Message]) -> tuple[Message, ...]:
    """The messages as a tuple, or an error that names the first thing that is no message."""
    if isinstance(messages, str) or not isinstance(messages, Iterable):
        hint = "For one question: [User(text)]." if isinstance(messages, str) else ""
        raise wrong_type("messages", "a list of messages", messages, hint)
    checked = tuple(messages)
    if len(checked) > MAX_MESSAGES:
        raise LimitExceeded(f"{len(checked):,} messages are over the limit of {MAX_MESSAGES:,}.")
    if not _MESSAGE_TYPES.issuperset(map(type, checked)):
        position = next(i for i, message in enumerate(checked) if type(message) not in _MESSAGE_TYPES)
        stray: object = checked[position]
        hint = "Convert OpenAI-style dicts with midline.from_openai(...)." if isinstance(stray, dict) else ""
        raise wrong_type(f"messages[{position}]", "a System, User, Assistant or ToolResult", stray, hint)
    return checked


def with_drafts(messages: tuple[Message, ...]) -> tuple[Message, ...]:
    """A history as the model has seen it, with each turn's `drafts` as messages before that turn."""
    if not [message for message in messages if type(message) is Assistant and message.drafts]:
        return messages
    unfolded: list[Message] = []
    for message in messages:
        if type(message) is Assistant and message.drafts:
            unfolded += *message.drafts, without_drafts(message)
        else:
            unfolded.append(message)
    return tuple(unfolded)


def without_drafts(turn: Assistant) -> Assistant:
    """A turn as it stands after its drafts. It is one object each time, so what is cached on it lasts."""
    return _without_drafts(turn, None) if turn.drafts else turn


@per_message
def _without_drafts(turn: Assistant, _: None) -> Assistant:
    # A turn's size is estimated from its reasoning tokens, and its usage includes those of its drafts.
    theirs = sum(draft.usage.reasoning_tokens for draft in turn.drafts if type(draft) is Assistant)
    own = max(0, turn.usage.reasoning_tokens - theirs)
    return turn.replace(drafts=(), usage=turn.usage.replace(reasoning_tokens=own))


def follows_a_draft(messages: Sequence[Message], position: int) -> bool:
    """Whether the message at `position` is the reason that a middleware gave for refusing a turn."""
    before = messages[position - 1] if position else None
    return type(before) is Assistant and before.is_draft


def leading_system(messages: Sequence[Message]) -> int:
    """How many messages at the start are the system prompt."""
    for position, message in enumerate(messages):
        if type(message) is not System:
            return position
    return len(messages)


def round_start(messages: Sequence[Message], end: int) -> int:
    """The position just after the last assistant turn before `end`, or 0 if there is none."""
    start = end
    while start > 0 and type(messages[start - 1]) is not Assistant:
        start -= 1
    return start


def latest_turn(messages: Sequence[Message]) -> Assistant | None:
    """The last assistant turn, if there is one."""
    return next((message for message in reversed(messages) if type(message) is Assistant), None)


def differences(old: Sequence[Message], new: Sequence[Message]) -> Iterator[int]:
    """The positions at which two histories have different objects, up to the end of the shorter."""
    return compress(count(), map(is_not, old, new))
