from collections import Counter
from collections.abc import Sequence

from midline.ir import Assistant, Message, Note, Request, ToolResult
from midline.ir.messages import turn_positions
from midline.pipeline import Middleware

INTERRUPTED = "The tool call was interrupted before it returned a result."

_Repair = tuple[list[Message], list[Note]]


class RepairToolCalls(Middleware):
    """Gives an unanswered call a fixed error result, drops a result with no call, and puts results first."""

    def on_request(self, request: Request) -> Request:
        messages = request.messages
        turns = turn_positions(messages)
        repairs = []
        if opening := _repair(None, messages[: turns[0]] if turns else messages):
            repairs.append((-1, turns[0] if turns else len(messages), opening))
        for start, end in zip(turns, [*turns[1:], len(messages)], strict=False):
            turn, following = messages[start], messages[start + 1 : end]
            known = turn.memo.get(RepairToolCalls)
            if known is None or known[0] != following:
                known = turn.remember(RepairToolCalls, (following, _repair(turn, following)))
            if known[1]:
                repairs.append((start, end, known[1]))
        if not repairs:
            return request

        repaired: list[Message] = []
        notes: list[Note] = []
        done = 0
        for start, end, (replacement, relative_notes) in repairs:
            repaired += *messages[done : start + 1], *replacement
            notes += (note.replace(position=start + (note.position or 0)) for note in relative_notes)
            done = end
        return request.replace(messages=(*repaired, *messages[done:])).with_notes(notes)


def _repair(turn: Message | None, following: Sequence[Message]) -> _Repair | None:
    """What should follow the turn, with notes whose positions count from it. `None` if all is well."""
    calls = turn.tool_calls if isinstance(turn, Assistant) else ()
    if [call.id for call in calls] == [m.call_id for m in following if type(m) is ToolResult] and all(
        type(message) is ToolResult for message in following[: len(calls)]
    ):
        return None
    waiting = Counter(call.id for call in calls)
    results: list[Message] = []
    others: list[Message] = []
    notes = []
    for offset, message in enumerate(following, 1):
        if not isinstance(message, ToolResult):
            others.append(message)
        elif waiting[message.call_id] > 0:
            waiting[message.call_id] -= 1
            results.append(message)
            if others:
                notes.append(Note("result.moved", "A result is moved up to follow its call.", offset))
        else:
            notes.append(Note("result.orphaned", "A result that answers no open call is dropped.", offset))
    for call_id in waiting.elements():
        results.append(ToolResult(call_id, INTERRUPTED, is_error=True))
        notes.append(Note("call.interrupted", f"The call {call_id!r} has no result, so it gets an error.", 0))
    return (results + others, notes) if notes else None
