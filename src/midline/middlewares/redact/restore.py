"""Putting real values back into a reply, whole or as it streams."""

import re
from collections.abc import Collection, Iterable, Sequence
from functools import cached_property
from typing import Any

from midline.ir import (
    AnyEvent,
    Assistant,
    Citation,
    Message,
    Native,
    Note,
    PartEnd,
    Reasoning,
    StreamEnd,
    Text,
    ToolCall,
    ToolCallDelta,
    ToolCallStart,
)
from midline.middlewares.redact.mask import Taken
from midline.middlewares.redact.miscopies import is_miscopied, may_be_miscopied
from midline.middlewares.redact.records import content_of, with_content
from midline.middlewares.redact.spelling import Context, Spellings
from midline.toolkit import PLACEHOLDER, PREFIX, RESTORED, Delta, kinds_restored, readings

_BEGINNINGS = "|".join(PREFIX[:length] for length in range(1, len(PREFIX)))
_UNFINISHED = rf"{PREFIX}[A-Z0-9_]{{0,44}}[0-9a-f]{{0,11}}|{_BEGINNINGS}"
_QUOTE = r'\\{0,15}"'
_ENDINGS = {
    False: re.compile(rf"(?:{_UNFINISHED})\Z"),
    # A number gets back without the quotes that its placeholder has, so those are held back as well.
    True: re.compile(
        rf"(?:{_QUOTE}(?:{PLACEHOLDER.pattern}\\{{0,15}}|{_UNFINISHED})?|{_UNFINISHED}|\\{{1,15}})\Z"
    ),
}
_LONGEST_ENDING = 128


class _Part:
    """Restores one part's text, which comes in pieces that never split a placeholder."""

    def __init__(self, spellings: Spellings, *, is_call: bool) -> None:
        self._spellings, self._is_call = spellings, is_call
        self._context, self._unread = Context(), list[str]()
        self.restored: list[list[Any]] = []
        """The rows of the turn's record, less the index of the part."""

    def skip(self, text: str) -> None:
        """Take a piece that has no placeholder."""
        self._unread.append(text)

    def restore(self, text: str) -> str:
        pieces: list[str] = []
        done = read = length = 0
        for match in PLACEHOLDER.finditer(text):
            if (claim := self._spellings.claims.get(match[0])) is None:
                continue
            (start, end), value = match.span(), claim.value.reveal()
            spelled = value
            if self._spellings.needs_context(match[0]):
                self._context.feed("".join([*self._unread, text[read:start]]))
                self._unread, read, levels = [], start, self._context.levels()
                spelled, was_number = self._spellings.spell(match[0], levels, is_call=self._is_call)
                # An argument of the call itself has the type that the model gave it.
                quote = (
                    was_number and len(levels) > 1 + self._is_call and re.match(_QUOTE, text[end : end + 16])
                )
                if quote and text.endswith(quote[0], done, start):
                    start, end = start - len(quote[0]), end + len(quote[0])
            length += start - done
            ways = readings(spelled)
            self.restored.append(
                [length, len(spelled), text[start:end], ways.index(value) if value in ways else 0]
            )
            pieces += text[done:start], spelled
            done, length = end, length + len(spelled)
        self._unread.append(text[read:])
        return "".join([*pieces, text[done:]]) if pieces else text


class Restorer:
    """Serves one attempt. `tools` are the only ones whose calls get real values, or `None` for all."""

    def __init__(
        self, taken: Sequence[Taken], sent: Sequence[Message], tools: Collection[str] | None
    ) -> None:
        self._taken, self._sent, self._tools = taken, sent, tools
        self._streams: dict[int, _Part | None] = {}
        self._held: dict[int, Delta] = {}

    @cached_property
    def _spellings(self) -> Spellings:
        claims = (claim for taken in self._taken for claim in taken.claims)
        return Spellings(claims, (text for taken in self._taken for text in taken.texts))

    def reply(self, reply: Assistant) -> Assistant:
        parts, notes = list(reply.parts), list[Note]()
        record: list[list[Any]] = []
        for index, part in enumerate(parts):
            text = content_of(part)
            if not isinstance(part, Reasoning) and self._is_miscopied(text):
                where = f"the call of {part.name!r}" if isinstance(part, ToolCall) else "the text"
                notes.append(Note("secret.miscopied", f"A placeholder in {where} is not one that was sent."))
            if isinstance(part, Native) and any(
                m[0] in self._spellings.claims for m in PLACEHOLDER.finditer(part.text)
            ):
                notes.append(Note("secret.not_restored", "A native part keeps its placeholders."))
            if PREFIX not in text:
                continue
            restorer = _Part(self._spellings, is_call=isinstance(part, ToolCall))
            restored = restorer.restore(text)
            if isinstance(part, ToolCall) and restorer.restored and not self._allows(part.name):
                why = f"{part.name!r} gets placeholders, since it is not in restore_to."
                notes.append(Note("secret.not_restored", why))
            elif restorer.restored:
                parts[index] = with_content(part, restored)
                record += ([index, *row] for row in restorer.restored)
        for index, part in enumerate(parts):
            if isinstance(part, Text) and part.citations:
                rows = [row[1:] for row in record if row[0] == index]
                parts[index] = part.replace(
                    citations=[self._citation(cited, rows) for cited in part.citations]
                )
        for index, kinds in kinds_restored({RESTORED: record}).items():
            if isinstance(call := parts[index], ToolCall):
                parts[index] = call.replace(restored=kinds)
        reply = reply.replace(parts=parts)
        if record:
            reply = reply.with_record(RESTORED, record)
        return reply.replace(notes=(*reply.notes, *notes)) if notes else reply

    def event(self, event: AnyEvent | StreamEnd) -> AnyEvent | Iterable[AnyEvent]:
        if isinstance(event, Delta):
            return self._delta(event)
        if isinstance(event, StreamEnd):
            held, self._held = self._held, {}
            return [self._restored(delta) for delta in held.values()]
        if isinstance(event, ToolCallStart) and not self._allows(event.name):
            self._streams[event.index] = None
        if isinstance(event, PartEnd) and event.index in self._held:
            return [self._restored(self._held.pop(event.index)), event]
        return event

    def _delta(self, delta: Delta) -> Delta | Iterable[Delta]:
        """Hold back an ending that the next delta could turn into a placeholder."""
        if delta.index in self._held:
            delta = delta.replace(text=self._held.pop(delta.index).text + delta.text)
        text = delta.text
        if ending := _ENDINGS[self._spellings.has_numbers].search(text, len(text) - _LONGEST_ENDING):
            cut = self._safe_cut(text, ending.start())
            self._held[delta.index], delta = delta.replace(text=text[cut:]), delta.replace(text=text[:cut])
        return self._restored(delta) if delta.text else []

    def _citation(self, citation: Citation, restored: Sequence[list[Any]]) -> Citation:
        """Its typed side is never sent, so it gets real values, and its place in the text as that now is."""

        def moved(offset: int | None) -> int | None:
            for start, length, written, _ in restored:
                if offset is not None and offset > start:
                    offset = max(start, offset + length - len(written))
            return offset

        shown = citation.replace(native=None).map_strings(
            lambda text: _Part(self._spellings, is_call=False).restore(text) if PREFIX in text else text
        )
        return shown.replace(start=moved(citation.start), end=moved(citation.end), native=citation.native)

    def _safe_cut(self, text: str, cut: int) -> int:
        """The quote that closes a number's placeholder stays with it."""
        closing = re.fullmatch(_QUOTE, text[cut:]) and re.search(
            rf"{PLACEHOLDER.pattern}\Z", text[max(0, cut - 64) : cut]
        )
        return len(text) if closing else cut

    def _restored(self, delta: Delta) -> Delta:
        if delta.index not in self._streams:
            self._streams[delta.index] = _Part(self._spellings, is_call=isinstance(delta, ToolCallDelta))
        if (part := self._streams[delta.index]) and PREFIX in delta.text:
            return delta.replace(text=part.restore(delta.text))
        if part:
            part.skip(delta.text)
        return delta

    def _is_miscopied(self, text: str) -> bool:
        return may_be_miscopied(text) and is_miscopied(text, self._spellings.claims, self._sent)

    def _allows(self, tool: str) -> bool:
        return self._tools is None or tool in self._tools
