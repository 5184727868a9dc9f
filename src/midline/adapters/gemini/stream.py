"""Folding a stream into the body of a whole reply."""

import re
from collections.abc import Sequence
from typing import Any

from midline.adapters.base.decoding.assembler import Assembler
from midline.adapters.base.decoding.turn import ReportedFailure, TurnBuilder, picked
from midline.adapters.gemini.dialect import SIGNATURE, is_generated_image
from midline.adapters.gemini.usage import usage_of
from midline.basics import jsonio
from midline.basics.jsonio import Json, without
from midline.ir import (
    AnyEvent,
    Image,
    Native,
    PartEnd,
    PartStart,
    ReasoningDelta,
    TextDelta,
    ToolActivity,
    ToolCallDelta,
    ToolCallStart,
)

_TOOL_STEPS = {
    "executableCode": "in_progress",
    "codeExecutionResult": "completed",
    "toolCall": "in_progress",
    "toolResponse": "completed",
}


class GeminiAssembler(Assembler):
    def __init__(self, turn: TurnBuilder) -> None:
        super().__init__(turn)
        self._response: Json = {}
        self._candidate: Json = {}
        self._parts: list[Json] = []
        self._texts: dict[int, list[str]] = {}
        """The pieces of each run of unsigned text, by its place among the parts."""
        self._open_call: Json | None = None
        self._calls = 0

    def feed(self, data: str) -> Sequence[AnyEvent]:
        chunk = self.parse(data)
        # Usage is cumulative, and a later chunk can leave out an earlier field.
        usage = self._response.get("usageMetadata", {}) | chunk.get("usageMetadata", {})
        self.turn.report_usage(usage, usage_of)
        if chunk.get("error"):
            raise ReportedFailure(chunk)
        self._response |= chunk | {"usageMetadata": usage}
        events: list[AnyEvent] = []
        for candidate in chunk.get("candidates", ()):
            if not candidate.get("index"):
                self._candidate = _grown(
                    self._candidate, without(candidate, "content", "safetyRatings", "logprobsResult")
                )
                self._candidate |= picked(candidate, ["safetyRatings"])
                for part in candidate.get("content", {}).get("parts", ()):
                    events += self._take(part)
        if self._candidate.get("finishReason") or chunk.get("promptFeedback", {}).get("blockReason"):
            self.finished = True
            events += self._close_call()
        return events

    def body(self) -> Json:
        for place, pieces in self._texts.items():
            self._parts[place]["text"] = "".join(pieces)
        candidates = [self._candidate | {"content": {"parts": self._parts}}]
        return self._response | {"candidates": candidates if "finishReason" in self._candidate else []}

    def body_so_far(self) -> Json:
        self.body()  # which joins the texts
        parts = self._parts[: -1 if self._open_call else None]
        candidate = without(self._candidate, "finishMessage") | {
            "content": {"parts": parts},
            "finishReason": "STOP",
        }
        return self._response | {"candidates": [candidate]}

    def _take(self, part: Json) -> list[AnyEvent]:
        if "functionCall" in part:
            return self._take_call(part)
        unsigned_text = "text" in part and part.keys() <= {"text", "thought"}
        if unsigned_text and not part["text"]:
            return []
        events = self._close_call()
        last = len(self._parts) - 1
        # A signed part is never merged with another.
        if unsigned_text and last in self._texts and self._parts[last].get("thought") == part.get("thought"):
            self._texts[last].append(part["text"])
        else:
            events += self._begin(part)
            if unsigned_text:
                self._texts[last + 1] = [part["text"]]
        if part.get("text"):
            delta = ReasoningDelta if part.get("thought") else TextDelta
            events.append(delta(self.index(len(self._parts)), part["text"]))
        elif not part.get("thought") and jsonio.without(part, SIGNATURE, "text", "thought"):
            index = self.index(len(self._parts))
            events += PartStart(index, Image if is_generated_image(part) else Native), *_activity(index, part)
        return events

    def _begin(self, part: Json) -> list[AnyEvent]:
        """A part ends where the next begins."""
        ended = self._indices.get(len(self._parts))
        self._parts.append(part)
        return [] if ended is None else [PartEnd(ended)]

    def _take_call(self, part: Json) -> list[AnyEvent]:
        """Calls arrive whole, unless Vertex was asked to stream their arguments by JSON path."""
        call = part["functionCall"]
        pieces, continues = call.pop("partialArgs", ()), call.pop("willContinue", False)
        events = []
        if "name" in call:
            events = self._close_call() + self._begin(part)
            self._open_call = call
        elif "thoughtSignature" in part:
            self._parts[-1]["thoughtSignature"] = part["thoughtSignature"]
        for piece in pieces:
            _set_argument(self._parts[-1]["functionCall"].setdefault("args", {}), piece)
        return events if continues else events + self._close_call()

    def _close_call(self) -> list[AnyEvent]:
        call, self._open_call = self._open_call, None
        if call is None:
            return []
        index = self.index(len(self._parts))
        start = ToolCallStart(index, call.get("id") or self.turn.new_call_id(self._calls), call["name"])
        self._calls += 1
        return [start, ToolCallDelta(index, jsonio.dump(call.get("args") or {}).decode())]


def _grown(known: Any, new: Any) -> Any:
    """A later chunk's list of sources may repeat the earlier ones or only add to them."""
    if isinstance(known, dict) and isinstance(new, dict):
        return known | {key: _grown(known.get(key), value) for key, value in new.items() if value}
    if isinstance(known, list) and isinstance(new, list) and new[: len(known)] != known:
        return known + new
    return new


def _activity(index: int, part: Json) -> list[ToolActivity]:
    for key, status in _TOOL_STEPS.items():
        if key in part:
            failed = part[key].get("outcome", "OUTCOME_OK") != "OUTCOME_OK"
            name = part[key].get("toolType", "code_execution").lower()
            return [ToolActivity(index, name, "failed" if failed else status)]
    return []


def _set_argument(arguments: Json, piece: Json) -> None:
    steps = re.findall(r"\[(\d+)\]|\[['\"](.*?)['\"]\]|\.([^.\[]+)", piece["jsonPath"])
    path = [int(number) if number else quoted or name for number, quoted, name in steps]
    holder: Any = arguments
    for step, following in zip(path, [*path[1:], None], strict=True):
        if isinstance(holder, list) and step == len(holder):
            holder.append(None)
        current = holder[step] if isinstance(holder, list) else holder.get(step)
        if following is not None:
            holder[step] = current if current is not None else [] if isinstance(following, int) else {}
            holder = holder[step]
        elif "stringValue" in piece:
            holder[step] = (current or "") + piece["stringValue"]
        else:
            holder[step] = piece.get("numberValue", piece.get("boolValue"))
