"""Putting real values back into a reply, and taking exactly those out again when it is sent back."""

import json
import re
from collections.abc import Mapping
from typing import Any

from midline import jsonio
from midline.ir import Assistant, Event, StreamEnd, TextDelta, ToolCall, ToolCallDelta, ToolCallStart
from midline.ir.events import Delta
from midline.ir.parts import Text, TurnPart
from midline.middlewares.redact.mask import Found
from midline.middlewares.redact.policy import PLACEHOLDER, PREFIX, Policy
from midline.sensitive.secret import Secret

RECORD = "restored"
"""For each restored value: its part, start and length, its placeholder, and whether it is JSON-escaped."""

_BEGINNINGS = "|".join(PREFIX[:length] for length in range(1, len(PREFIX)))
_UNFINISHED = re.compile(rf"(?:{PREFIX}[A-Z0-9_]{{0,44}}[0-9a-f]{{0,11}}|{_BEGINNINGS})\Z")


class Restorer:
    """Serves one attempt."""

    def __init__(self, values: Mapping[str, Secret], *, answer_is_json: bool) -> None:
        self._values = values
        self._answer_is_json = answer_is_json
        self._held: dict[int, Delta] = {}

    def reply(self, reply: Assistant) -> Assistant:
        parts = []
        record: list[list[Any]] = []
        for index, part in enumerate(reply.parts):
            escaped = isinstance(part, ToolCall) or (isinstance(part, Text) and self._answer_is_json)
            text, spans = self._restore(_content(part), escaped)
            parts.append(_with_content(part, text))
            record += ([index, *span, escaped] for span in spans)
        return reply.replace(parts=parts).with_record(RECORD, record) if record else reply

    def event(self, event: Event | StreamEnd) -> list[Event]:
        """Hold back an ending that the next delta could turn into a placeholder."""
        current = None if isinstance(event, StreamEnd) else event.index
        # Calls' arguments can interleave. Any other part is over once the next begins.
        over = [
            index
            for index, held in self._held.items()
            if index != current and (current is None or not isinstance(held, ToolCallDelta))
        ]
        events: list[Event] = [self._restored(self._held.pop(index)) for index in over]
        if isinstance(event, StreamEnd):
            return events
        if isinstance(event, ToolCallStart):
            return [*events, event]
        text = self._held.pop(event.index).text + event.text if event.index in self._held else event.text
        if unfinished := _UNFINISHED.search(text, max(0, len(text) - 72)):
            self._held[event.index] = event.replace(text=unfinished[0])
            text = text[: unfinished.start()]
        return [*events, self._restored(event.replace(text=text))] if text else events

    def _restored(self, delta: Delta) -> Delta:
        escaped = isinstance(delta, ToolCallDelta) or (isinstance(delta, TextDelta) and self._answer_is_json)
        return delta.replace(text=self._restore(delta.text, escaped)[0])

    def _restore(self, text: str, escaped: bool) -> tuple[str, list[tuple[int, int, str]]]:
        spans, growth = [], 0

        def real_value(match: re.Match[str]) -> str:
            nonlocal growth
            if match[0] not in self._values:
                return match[0]
            value = self._values[match[0]].reveal()
            value = jsonio.dump(value).decode()[1:-1] if escaped else value
            spans.append((match.start() + growth, len(value), match[0]))
            growth += len(value) - len(match[0])
            return value

        return PLACEHOLDER.sub(real_value, text), spans


def as_written(turn: Assistant, policy: Policy) -> tuple[Assistant, list[Found]] | None:
    """The turn as the provider wrote it, with the values that that takes out. `None` if it was edited."""
    if turn.state is None:
        return None
    found: list[Found] = []
    if RECORD in turn.records:
        try:
            turn = _undo(turn, turn.records[RECORD], found)
        except (LookupError, TypeError, ValueError):  # an edit has moved or removed what was restored
            return None
        # The carrier cannot see an edit inside a restored value.
        if any(policy.placeholder(entry.kind, entry.value.reveal()) != entry.placeholder for entry in found):
            return None
    return (turn, found) if turn.state and turn.digest == turn.state.carrier else None


def _undo(turn: Assistant, record: Any, found: list[Found]) -> Assistant:
    pieces: dict[int, list[str]] = {}
    done: dict[int, int] = {}
    for index, start, length, placeholder, escaped in record:
        text = _content(turn.parts[index])
        value = text[start : start + length]
        value = json.loads(f'"{value}"') if escaped else value
        found.append(Found(PLACEHOLDER.findall(placeholder)[0].lower(), Secret(value), placeholder))
        pieces.setdefault(index, []).extend((text[done.get(index, 0) : start], placeholder))
        done[index] = start + length
    parts = list(turn.parts)
    for index, texts in pieces.items():
        parts[index] = _with_content(parts[index], "".join(texts) + _content(parts[index])[done[index] :])
    return turn.replace(parts=parts)


def _content(part: TurnPart) -> str:
    return part.arguments if isinstance(part, ToolCall) else part.text


def _with_content(part: TurnPart, text: str) -> TurnPart:
    return part.replace(arguments=text) if isinstance(part, ToolCall) else part.replace(text=text)
