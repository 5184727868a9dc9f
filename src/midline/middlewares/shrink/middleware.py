"""The `ShrinkResults` middleware: which results are rewritten, and which may be referred to.

It runs after the window middlewares and `Redact`, and looks only at what they leave. So `Redact` sees each
value beside its label, and a reference never points at a result that has been cut.
"""

from collections.abc import Sequence
from typing import NamedTuple

from midline import ir
from midline.middlewares.redact import Redact
from midline.middlewares.shrink import rewrites
from midline.middlewares.shrink.calls import may_show_a_file
from midline.middlewares.window import ClearResults
from midline.pipeline import Middleware

_RECORD = "shrunk"
"""On a reply: before how many of its request's latest turns, and after the last, results were shrunk."""


class _Call(NamedTuple):
    number: int
    """Its place among all the calls of the request."""
    call: ir.ToolCall


class _Seen(NamedTuple):
    """A turn or a result that the pass over the history has covered."""

    position: int
    calls_so_far: int
    original: tuple[str, _Call] | None = None
    """A result's text with its call, if this is the first result to have that text."""
    rewritten: ir.Message | None = None
    is_summary: bool = False


class ShrinkResults(Middleware):
    """Sends tool results in fewer tokens, and loses nothing of them.

    A repeat becomes a reference to the earlier result, a JSON list of like records becomes a table, and lines
    that start with the same file or folder are grouped. A result that may show a file stays as it is, since
    the model may edit that by exact strings. So do the results that were sent before this was added.
    """

    stage = "redact"
    after = (Redact,)
    unique = True
    filters = False

    def on_request(self, request: ir.Request) -> ir.Request:
        messages = request.messages
        turns = [position for position, message in enumerate(messages) if type(message) is ir.Assistant]
        untouched = _turns_sent_whole(messages, turns)
        request = request.keep(self, len(turns) - untouched)
        begin = turns[untouched - 1] if untouched else 0
        seen = _rewrite_results(request, None, begin, not _provider_may_drop_results(request))
        if not (rewritten := {entry.position: entry.rewritten for entry in seen if entry.rewritten}):
            return request
        sent = [rewritten.get(position, message) for position, message in enumerate(messages)]
        note = ir.Note("result.shrunk", "Tool results up to this one are in a shorter form.", max(rewritten))
        return request.replace(messages=sent).with_notes([note])

    def on_reply(self, reply: ir.Assistant, request: ir.Request) -> ir.Assistant:
        return reply.with_record(_RECORD, request.kept(self))


def _turns_sent_whole(messages: Sequence[ir.Message], turns: Sequence[int]) -> int:
    """How many of the first turns were made from results that were not shrunk, and are bound to those."""
    for index in reversed(range(len(turns))):
        turn = messages[turns[index]]
        assert type(turn) is ir.Assistant
        if type(since := turn.records.get(_RECORD)) is int:
            return max(0, index - max(0, since))
        if turn.state is not None:
            return index + 1
    return 0


def _provider_may_drop_results(request: ir.Request) -> bool:
    """Whether the provider may take an original away, now or later.

    Giving a reference its text back at that point would cost the reasoning after it, so none is made.
    """
    profile, body = request.target.profile, request.extra_body
    clears_for_us = profile.clears_results and profile.prefix_binding == "rejects"
    if clears_for_us and any(isinstance(m, ClearResults) for m in request.context.middlewares):
        return True
    return body.get("truncation") == "auto" or "clear_tool_uses" in str(body.get("context_management"))


@ir.over_history
def _rewrite_results(
    messages: Sequence[ir.Message], start: int, seen: list[_Seen], _: None, begin: int, refers: bool
) -> None:
    """Rewrite the results from `begin` on. Without `refers`, a repeat is treated as any other result."""
    originals: dict[str, _Call] = {}
    for entry in seen:
        if entry.is_summary:
            originals.clear()
        if entry.original:
            originals[entry.original[0]] = entry.original[1]
    count = seen[-1].calls_so_far if seen else 0
    latest = ir.round_start(messages, start) - 1
    calls = _calls_of(messages[latest], count) if latest >= 0 else {}

    for position in range(start, len(messages)):
        message = messages[position]
        if type(message) is ir.Assistant:
            count += len(message.tool_calls)
            calls = _calls_of(message, count)
            # The provider reads nothing from before a summary of its own.
            if is_summary := ir.Summary in map(type, message.parts):
                originals.clear()
            seen.append(_Seen(position, count, is_summary=is_summary))
        elif type(message) is ir.ToolResult:
            text, asked = _only_text(message), calls.get(message.call_id)
            first = originals.get(text) if text and refers else None
            original = (text, asked) if text and asked and text not in originals else None
            if original:
                originals[original[0]] = original[1]
            reference = None
            if first and asked and first.number < asked.number:
                reference = rewrites.reference(first.call, asked.number - first.number)
            call = asked.call if asked and position >= begin else None
            rewritten = _rewritten(message, None, call, reference)
            seen.append(_Seen(position, count, original, None if rewritten is message else rewritten))


def _calls_of(turn: ir.Message, calls_so_far: int) -> dict[str, _Call]:
    """A turn's calls by their ids. `calls_so_far` includes them."""
    calls = turn.tool_calls if type(turn) is ir.Assistant else ()
    return {call.id: _Call(number, call) for number, call in enumerate(calls, calls_so_far - len(calls))}


def _only_text(result: ir.Message) -> str | None:
    """A result's text, if that is one lasting part which no citation points into."""
    texts = [part for part in result.parts if type(part) is ir.Text]
    return texts[0].text if len(texts) == 1 and not (texts[0].volatile or texts[0].citations) else None


@ir.per_message
def _rewritten(result: ir.Message, _: None, call: ir.ToolCall | None, reference: str | None) -> ir.Message:
    """The result in its shortest form. Without a `call`, it is not shrunk."""
    part = next((part for part in result.parts if type(part) is ir.Text), None)
    if part is None:
        return result
    if call is None or not _only_text(result) or may_show_a_file(call):
        text = rewrites.verbatim(part.text)
    elif reference and rewrites.saves_enough(part.text, reference):
        text = reference
    else:
        text = rewrites.shortened(part.text)
    if text is part.text:
        return result
    return result.with_parts(part.replace(text=text) if each is part else each for each in result.parts)
