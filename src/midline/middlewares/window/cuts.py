"""The cuts that make a history fit, how a reply records them, and which of the user's messages outlive them.

A record counts back from its own turn, so it holds wherever that stands and whatever is put before it.
"""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import suppress
from types import MappingProxyType
from typing import Any, NamedTuple

from midline import ir
from midline.basics.jsonio import EMPTY, Json
from midline.ir.tokens import Preamble, Sizer

RECORD = "window"
CUT_OFF = "\n\n[The summary was cut off here.]"
"""How a summary ends that the model did not finish."""
_LONG_TASK = 16  # messages
_BRIEF = 40  # tokens
_EARLIER_TASKS_SHARE = 0.1
_REAL_TASK_SHARE = 0.33
_UNFINISHED = ("interrupted", "length", "pause", "compaction")


class Cuts(NamedTuple):
    """All that has been done to shorten a history, by positions in the whole of it."""

    start: int = 0
    """Where the steps that are sent begin, or 0."""
    users: int = 0
    """How many of the user's messages before `start` stay."""
    summary: str = ""
    summarized: int = 0
    """Where the steps that the summary stands for end."""
    cleared: int = 0
    """The position before which results are blank."""
    spared: frozenset[str] = frozenset()
    """The tools whose results are never blank."""
    clips: Mapping[int, int] = MappingProxyType({})
    """The most tokens that each result of a step keeps, by the position where the step ends."""
    limits: Mapping[str, int] = MappingProxyType({})
    """The budget that an overflow has taught, by scope."""
    stripped: int = 0
    """The position before which images and files are left out, to make the body smaller."""
    emptied: int = 0
    """The position before which results are blank in the body, even where the provider does the clearing."""
    byte_limits: Mapping[str, int] = MappingProxyType({})
    """The most bytes of a body that an HTTP 413 has taught, by scope."""


class Landmark(NamedTuple):
    """A message that matters after it has been cut, with what is known of the history up to it."""

    position: int = 0
    cuts: Cuts = Cuts()
    same_since: int = 0
    """The position from which all turns answered requests that had these very cuts."""
    cut_since: int = 0
    """The position from which all turns answered requests that had this `cuts.start` and `stripped`."""
    late_system: tuple[int, ...] = ()
    provider_summary: int = 0
    first_file: int | None = None
    preamble: Preamble | None = None
    """The system prompt and tools that the turns from `same_since` on were sent, if that is recorded."""
    failures: int = 0
    """How many calls in a row have asked for a summary in vain."""
    failed_at: int = 0
    """The position of the reply to the last of those calls."""


@ir.over_history
def landmarks(messages: Sequence[ir.Message], start: int, found: list[Landmark], reader: Hashable) -> None:
    """Find the landmarks of a history, among which is each user message.

    `reader` tells apart those who are given different copies of one history.
    """
    for position in range(max(start, ir.leading_system(messages)), len(messages)):
        message, mark = messages[position], found[-1] if found else Landmark()
        known = mark
        if type(message) is ir.System:
            mark = mark._replace(late_system=(*mark.late_system, position))
        elif type(message) is not ir.Assistant:
            if mark.first_file is None and ir.File in map(type, message.parts):
                mark = mark._replace(first_file=position)
        else:
            if ir.Summary in map(type, message.parts):
                mark = mark._replace(provider_summary=position)
            if message.records is not EMPTY and RECORD in message.records:
                with suppress(AttributeError, LookupError, TypeError, ValueError):  # damaged, so cut afresh
                    mark = _after(mark, message.records[RECORD], messages, position)
        if mark is not known or type(message) is ir.User:
            found.append(mark._replace(position=position))


def opening_of(messages: Sequence[ir.Message], turn: int) -> int:
    """Where the user and system messages begin that come directly before a turn."""
    first = ir.leading_system(messages)
    while turn > first and type(messages[turn - 1]) in (ir.User, ir.System):
        turn -= 1
    return turn


def record_of(
    mark: Landmark, cuts: Cuts, messages: Sequence[ir.Message], preamble: Preamble, *, has_failed: bool
) -> Json:
    """What the reply to `messages` must record: all that is new since the latest landmark."""
    record: Json = {}
    earlier = mark.cuts
    if mark.preamble is None or preamble.prompt != mark.preamble.prompt:
        record["prompt"] = preamble.prompt
    if mark.preamble is None or preamble.tools != mark.preamble.tools:
        record["tools"] = dict(preamble.tools)
    if has_failed:
        record["failed"] = True
    if cuts.start != earlier.start:
        record["kept"] = {"turns": _count(messages[cuts.start :], ir.Assistant), "users": cuts.users}
    if cuts.summarized != earlier.summarized:
        record["summary"] = cuts.summary
    if cuts.cleared != earlier.cleared:
        record["whole"] = {
            "results": _count(messages[cuts.cleared :], ir.ToolResult),
            "tools": sorted(cuts.spared),
        }
    if len(messages) in cuts.clips:
        record["clipped"] = cuts.clips[len(messages)]
    if cuts.limits != earlier.limits:
        record["limits"] = dict(cuts.limits)
    if cuts.stripped != earlier.stripped:
        record["stripped"] = _count(messages[cuts.stripped :], ir.Assistant)
    if cuts.emptied != earlier.emptied:
        record["emptied"] = _count(messages[cuts.emptied :], ir.ToolResult)
    if cuts.byte_limits != earlier.byte_limits:
        record["byte_limits"] = dict(cuts.byte_limits)
    return record


def _after(mark: Landmark, record: Any, messages: Sequence[ir.Message], position: int) -> Landmark:
    """What is known once the turn at `position` has added its record."""
    cuts = _read(record, messages, position, mark.cuts)
    mark = mark._replace(cuts=cuts, same_since=position + ("passing" in record))
    if "kept" in record or "stripped" in record:
        mark = mark._replace(cut_since=position)
    known = (mark.preamble._asdict() if mark.preamble else {}) | record
    if "prompt" in known and "tools" in known:
        tools = {name: int(size) for name, size in known["tools"].items()}
        mark = mark._replace(preamble=Preamble(int(known["prompt"]), tools))
    if "summary" in record:
        mark = mark._replace(failures=0)
    if "failed" in record:
        mark = mark._replace(failures=mark.failures + 1, failed_at=position)
    return mark


def _read(record: Any, messages: Sequence[ir.Message], end: int, cuts: Cuts) -> Cuts:
    if kept := record.get("kept"):
        start = opening_of(messages, back_to(messages, end, ir.Assistant, int(kept["turns"])))
        cuts = cuts._replace(start=start, users=int(kept["users"]))
    if summary := record.get("summary"):
        cuts = cuts._replace(summary=str(summary), summarized=cuts.start)
    if whole := record.get("whole"):
        cleared = back_to(messages, end, ir.ToolResult, int(whole["results"]))
        cuts = cuts._replace(cleared=cleared, spared=frozenset(whole["tools"]))
    if clipped := record.get("clipped"):
        cuts = cuts._replace(clips={**cuts.clips, end: int(clipped)})
    if limits := record.get("limits"):
        cuts = cuts._replace(limits={scope: int(limit) for scope, limit in limits.items()})
    if "stripped" in record:
        cuts = cuts._replace(stripped=back_to(messages, end, ir.Assistant, int(record["stripped"])))
    if "emptied" in record:
        cuts = cuts._replace(emptied=back_to(messages, end, ir.ToolResult, int(record["emptied"])))
    if limits := record.get("byte_limits"):
        cuts = cuts._replace(byte_limits={scope: max(1, int(limit)) for scope, limit in limits.items()})
    return cuts


def back_to(messages: Sequence[ir.Message], end: int, kind: type, count: int) -> int:
    """The position from which there are `count` messages of a kind up to `end`, or as many as there are."""
    first = ir.leading_system(messages)
    while count > 0 and end > first:
        end -= 1
        count -= type(messages[end]) is kind
    return end


def _count(messages: Sequence[ir.Message], kind: type) -> int:
    return sum(type(message) is kind for message in messages)


def users_before(messages: Sequence[ir.Message], marks: Sequence[Landmark], end: int) -> Iterator[int]:
    """The positions of the user's lasting messages before `end`, the latest first."""
    for mark in reversed(marks):
        message = messages[mark.position]
        if mark.position < end and type(message) is ir.User and message.lasting_digest:
            yield mark.position


def sets_a_task(messages: Sequence[ir.Message], position: int) -> bool:
    """Whether a user message is the first after a finished answer. Any other steers the task at hand."""
    if (
        type(messages[position]) is not ir.User
        or type(messages[position - 1] if position else None) is ir.User
    ):
        return False
    opening = opening_of(messages, position)
    before = messages[opening - 1] if opening else None
    if type(before) is ir.Assistant:
        is_finished = before.stop_reason not in _UNFINISHED and not before.is_draft
        return is_finished and ir.ToolCall not in map(type, before.parts)
    return type(before) is not ir.ToolResult


def users_to_keep(
    messages: Sequence[ir.Message],
    marks: Sequence[Landmark],
    start: int,
    sizer: Sizer,
    share_of: Callable[[ir.Message], float],
) -> int:
    """How many of the user's messages before `start` stay: all those of the task that is open there.

    Work that began on a brief word, such as "Yes", has its real task further back. So what led up to that
    word stays too, and so does an earlier long task, as far as a share of the budget goes. `share_of` tells
    how much of the budget a message takes.
    """
    is_open = start >= len(messages) or not sets_a_task(messages, start)
    is_brief = is_open
    keep, task_end, later, spent = 0, start, start, 0.0
    for count, position in enumerate(users_before(messages, marks, start), 1):
        size = sizer.of(messages[position])
        if not is_open:
            spent += share_of(messages[position])
        elif _follows_a_cut_answer(messages, later):
            spent += share_of(messages[later])
        may_be_the_task = is_brief and size > _BRIEF and not is_open
        if spent > (_REAL_TASK_SHARE if may_be_the_task else _EARLIER_TASKS_SHARE):
            break
        if is_open or (is_brief and keep == count - 1 and _is_only_talk(messages, position, later)):
            keep = count
        if sets_a_task(messages, position):
            keep = count if task_end - position >= _LONG_TASK else keep
            is_open, task_end, is_brief = False, position, is_brief and size <= _BRIEF
        later = position
    return keep


def _is_only_talk(messages: Sequence[ir.Message], start: int, end: int) -> bool:
    return end - start < _LONG_TASK and ir.ToolResult not in map(type, messages[start:end])


def _follows_a_cut_answer(messages: Sequence[ir.Message], position: int) -> bool:
    """Whether a user message directly follows a question and its unfinished answer, as "Go on" does."""
    match messages[max(0, position - 2) : position + 1]:
        case [ir.User(), ir.Assistant() as answer, ir.User()]:
            return ir.ToolCall not in map(type, answer.parts)
    return False
