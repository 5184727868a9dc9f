"""Which of the user's messages outlive a cut."""

from collections.abc import Iterator, Sequence

from midline.ir import Assistant, Message, ToolCall, ToolResult, User
from midline.middlewares.window.cuts import Landmark, opening_of
from midline.toolkit import Sizer

_LONG_TASK = 16  # messages
_BRIEF = 40  # tokens
_EARLIER_TASKS_SHARE = 0.1
_REAL_TASK_SHARE = 0.33
_UNFINISHED = ("interrupted", "length", "pause", "compaction")


def users_before(messages: Sequence[Message], marks: Sequence[Landmark], end: int) -> Iterator[int]:
    """The positions of the user's lasting messages before `end`, the latest first."""
    for mark in reversed(marks):
        message = messages[mark.position]
        if mark.position < end and type(message) is User and message.lasting_digest:
            yield mark.position


def sets_a_task(messages: Sequence[Message], position: int) -> bool:
    """Whether a user message is the first after a finished answer. Any other steers the task at hand."""
    if type(messages[position]) is not User or type(messages[position - 1] if position else None) is User:
        return False
    opening = opening_of(messages, position)
    before = messages[opening - 1] if opening else None
    if type(before) is Assistant:
        return before.stop_reason not in _UNFINISHED and ToolCall not in map(type, before.parts)
    return type(before) is not ToolResult


def users_to_keep(
    messages: Sequence[Message], marks: Sequence[Landmark], start: int, budget: float, sizer: Sizer
) -> int:
    """How many before `start` stay: all of the task that is open there.

    Work that began on a brief word, such as "Yes", has its real task further back. So what led up to that
    word stays too, and so does an earlier long task, as far as a share of the budget goes.
    """
    is_open = start >= len(messages) or not sets_a_task(messages, start)
    is_brief = is_open
    keep, task_end, later, spent = 0, start, start, 0
    for count, position in enumerate(users_before(messages, marks, start), 1):
        size = sizer.of(messages[position])
        if not is_open:
            spent += size
        elif _follows_a_cut_answer(messages, later):
            spent += sizer.of(messages[later])
        may_be_the_task = is_brief and size > _BRIEF and not is_open
        if spent > budget * (_REAL_TASK_SHARE if may_be_the_task else _EARLIER_TASKS_SHARE):
            break
        if is_open or (is_brief and keep == count - 1 and _is_only_talk(messages, position, later)):
            keep = count
        if sets_a_task(messages, position):
            keep = count if task_end - position >= _LONG_TASK else keep
            is_open, task_end, is_brief = False, position, is_brief and size <= _BRIEF
        later = position
    return keep


def _is_only_talk(messages: Sequence[Message], start: int, end: int) -> bool:
    return end - start < _LONG_TASK and ToolResult not in map(type, messages[start:end])


def _follows_a_cut_answer(messages: Sequence[Message], position: int) -> bool:
    """Such a message may be "Go on", or the next question of a chat whose answers are all cut short."""
    match messages[max(0, position - 2) : position + 1]:
        case [User(), Assistant() as answer, User()]:
            return ToolCall not in map(type, answer.parts)
    return False
