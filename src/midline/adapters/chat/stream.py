"""Folding a stream into the body of a whole reply."""

from collections.abc import Iterable, Sequence
from typing import Any

from midline.adapters.base.decoding.assembler import Assembler
from midline.adapters.base.decoding.finish_words import STOP_REASONS, plain
from midline.adapters.base.decoding.turn import ReportedFailure, TurnBuilder, picked
from midline.adapters.chat import think_tags
from midline.adapters.chat.decode import (
    REASONING_FIELDS,
    REASONING_LISTS,
    REPORTS,
    SIGNATURE_FIELDS,
)
from midline.adapters.chat.stream_calls import StreamedCalls
from midline.adapters.chat.usage import usage_of
from midline.basics import jsonio
from midline.basics.jsonio import Json
from midline.errors import IncompleteStream
from midline.ir import (
    AnyEvent,
    Image,
    PartEnd,
    PartStart,
    ReasoningDelta,
    TextDelta,
)

GROWING_KEYS = ("text", "summary", "thinking")


class _Pieces(list[str]):
    """A string that is still arriving."""


def _whole(value: Any) -> Any:
    if isinstance(value, _Pieces):
        return "".join(value)
    if isinstance(value, list):
        return [_whole(item) for item in value]
    return {key: _whole(item) for key, item in value.items()} if isinstance(value, dict) else value


class ChatAssembler(Assembler):
    def __init__(self, turn: TurnBuilder) -> None:
        super().__init__(turn)
        self._message: Json = {}
        self._choice: Json | None = None
        self._usage: Any = None
        self._first: Json = {}
        self._last: Json = {}
        self._calls = StreamedCalls(turn, self.index)
        self._tags = think_tags.Splitter()
        self._chunks: list[tuple[str, _Pieces]] = []

    def feed(self, data: str) -> Sequence[AnyEvent]:
        if data == "[DONE]":
            if self._choice is None:
                raise IncompleteStream("The stream ended with no reply in it.")
            return self._finish(self._choice)
        chunk = self._last = self.parse(data)
        if not self._first.get("id"):
            self._first = chunk
        if usage := chunk.get("usage") or ("x_groq" in chunk and chunk["x_groq"].get("usage")):
            self._report(usage)
        if chunk.get("error"):
            raise ReportedFailure(chunk)
        events: list[AnyEvent] = []
        for choice in chunk.get("choices") or ():
            if not choice.get("index"):
                if self._choice is None or choice.get("finish_reason"):
                    self._choice = choice
                if "usage" in choice and choice["usage"] and not usage:  # Kimi's place for it
                    self._report(choice["usage"])
                self._take(choice.get("delta") or {}, events)
        return events

    def close(self) -> Sequence[AnyEvent]:
        """Some servers send no `[DONE]`."""
        return self._finish(self._choice) if self._choice and self._choice.get("finish_reason") else ()

    def body(self) -> Json:
        message = _whole(self._message)
        if any(kind == "thinking" for kind, _ in self._chunks):
            texts = [(kind, {"type": "text", "text": "".join(pieces)}) for kind, pieces in self._chunks]
            message["content"] = [t if kind == "text" else {"type": kind, kind: [t]} for kind, t in texts]
        elif self._chunks:
            message["content"] = "".join(self._chunks[0][1])
        message["tool_calls"] = self._calls.entries()
        about = picked(self._first, ["id", "model", *REPORTS]) | picked(self._last, REPORTS)
        return about | {"choices": [(self._choice or {}) | {"message": message}], "usage": self._usage}

    def body_so_far(self) -> Json:
        body = self.body()
        message = body["choices"][0]["message"] | {"tool_calls": self._calls.entries(only_whole=True)}
        return body | {"choices": [{"message": message, "finish_reason": "stop"}]}

    def _report(self, usage: Any) -> None:
        self._usage = usage
        self.turn.report_usage(usage, usage_of)

    def _finish(self, choice: Json) -> list[AnyEvent]:
        self.finished = True
        cut_off = STOP_REASONS.get(plain(choice.get("finish_reason"))) == "length"
        return [*self._deltas(self._tags.flush()), *self._calls.close(cut_off=cut_off)]

    def _deltas(self, pieces: Iterable[think_tags.Piece]) -> list[AnyEvent]:
        return [
            kind(self.index(len(self._chunks) if kind is TextDelta else "tagged"), text)
            for kind, text in pieces
        ]

    def _take(self, delta: Json, events: list[AnyEvent]) -> None:
        if len(delta) > 1 or "content" not in delta:
            self._take_reasoning(delta, events)
            self._take_lists(delta, events)
        content = delta.get("content")
        if isinstance(content, list):  # Mistral's chunks
            events += self._deltas(self._tags.flush())
            for chunk in content:
                for piece in chunk["thinking"] if chunk["type"] == "thinking" else [chunk]:
                    events.append(self._extend(chunk["type"], piece.get("text", "")))
        elif content and self._tags.is_past:
            events.append(self._extend("text", content))
        elif content:
            self._keep("text", content)
            events += self._deltas(self._tags.feed(content))
        if refusal := delta.get("refusal"):
            self._message.setdefault("refusal", _Pieces()).append(refusal)
            events.append(TextDelta(self.index("refusal"), refusal))
        for piece in delta.get("tool_calls") or ():
            events += self._calls.take(piece)

    def _keep(self, kind: str, text: str) -> None:
        if not self._chunks or self._chunks[-1][0] != kind:
            self._chunks.append((kind, _Pieces()))
        self._chunks[-1][1].append(text)

    def _extend(self, kind: str, text: str) -> AnyEvent:
        kind = "thinking" if kind == "thinking" else "text"
        self._keep(kind, text)
        return (TextDelta if kind == "text" else ReasoningDelta)(self.index(len(self._chunks)), text)

    def _take_reasoning(self, delta: Json, events: list[AnyEvent]) -> None:
        readable = ""
        for field in REASONING_LISTS:
            for piece in delta.get(field) or ():
                readable += _merge_entry(self._message.setdefault(field, []), piece)
        for field in REASONING_FIELDS:
            if delta.get(field) and isinstance(delta[field], str):
                self._message.setdefault(field, _Pieces()).append(delta[field])
                readable = readable or delta[field]
        if readable:
            events.append(ReasoningDelta(self.index("reasoning"), readable))
        for field in SIGNATURE_FIELDS:
            if delta.get(field):
                self._message[field] = jsonio.merge(
                    self._message.get(field, {}), jsonio.present(**delta[field])
                )

    def _take_lists(self, delta: Json, events: list[AnyEvent]) -> None:
        for field in "annotations", "images", "executed_tools":
            if delta.get(field):
                self._message.setdefault(field, []).extend(delta[field])
        for _ in delta.get("images") or ():
            events += PartStart(index := self.index(object()), Image), PartEnd(index)


def _merge_entry(entries: list[Json], piece: Json) -> str:
    """Join a piece of a reasoning list to the entry that it continues. Returns its readable text."""
    last = entries[-1] if entries else {}
    continues = (
        all(last.get(key) == piece.get(key) for key in ("type", "index"))
        and not any(last.get(key) for key in ("signature", "data", "encrypted_content"))
        and not (last.get("id") and piece.get("id") and last["id"] != piece["id"])
    )
    if not (entries and continues):
        entries.append(last := {})
    readable = ""
    for key, value in piece.items():
        if key in GROWING_KEYS and isinstance(value, str):
            last.setdefault(key, _Pieces()).append(value)
            readable += value
        elif value or key not in last:
            last[key] = value
    return readable
