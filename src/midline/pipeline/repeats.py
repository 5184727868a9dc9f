"""Telling a request's new notes from those that an earlier request had too."""

from collections.abc import Sequence
from functools import cache
from zlib import crc32

from midline.basics import jsonio
from midline.ir import Assistant, Message, Note, Request
from midline.ir.history import latest_turn, round_start
from midline.pipeline.wire import StepLog

_RECORD = "noted"


def with_repeats_marked(
    notes: Sequence[Note], sent: Request, steps: StepLog, adapter: str
) -> tuple[Note, ...]:
    """A note on a message is old if that lies before a turn which was sent just what stands before it now.

    Other notes, such as those on settings, are old if the latest turn recorded them.
    """
    history, turns_after = sent.original_messages, sent.context.settled_turns
    seen_by = {hooks.name: before.messages for hooks, before, _ in steps} | {adapter: sent.messages}

    @cache
    def settled_before(middleware: str) -> int:
        return 0 if turns_after is None else _turn_before(seen_by.get(middleware, history), turns_after)

    @cache
    def recorded() -> Sequence[object]:
        latest = latest_turn(history)
        marks = latest.records.get(_RECORD) if latest else None
        return marks if isinstance(marks, list) else ()

    def is_old(note: Note) -> bool:
        if note.position is None:
            return _mark(note) in recorded()
        return note.position < settled_before(note.middleware)

    return tuple(Note(n.code, n.message, n.position, n.middleware, False) if is_old(n) else n for n in notes)


def with_expected_drops_marked(of_reply: tuple[Note, ...], of_request: Sequence[Note]) -> tuple[Note, ...]:
    """A provider says on every reply that it ignores the reasoning from before an old change."""
    at_risk = [note.is_new for note in of_request if note.code == "state.prefix_changed"] if of_reply else []
    if not at_risk or any(at_risk):
        return of_reply
    return tuple(note.replace(is_new=note.code != "state.dropped_by_provider") for note in of_reply)


def recording_notes(reply: Assistant, notes: Sequence[Note]) -> Assistant:
    """The reply with a mark for each note of its request that concerns no one message."""
    marks = sorted({_mark(note) for note in notes if note.position is None})
    return reply.with_record(_RECORD, marks) if marks else reply


def _mark(note: Note) -> int:
    return crc32(jsonio.utf8(note.code + note.message))


def _turn_before(messages: Sequence[Message], later_turns: int) -> int:
    position = len(messages)
    for _ in range(later_turns + 1):
        position = max(0, round_start(messages, position) - 1)
    return position
