"""Folding a stream into the body of a whole reply."""

from collections.abc import Iterable, Sequence
from typing import Any

from midline.adapters.decoding.assembler import Assembler, ReportedFailure
from midline.adapters.decoding.turn import TurnBuilder, arguments_object, picked
from midline.basics import jsonio
from midline.basics.jsonio import Json
from midline.errors import IncompleteStream
from midline.formats.chat.decode import (
    REASONING_FIELDS,
    REASONING_LISTS,
    REPORTS,
    SIGNATURE_FIELDS,
    public_id,
)
from midline.formats.chat.usage import usage_of
from midline.ir import (
    AnyEvent,
    Image,
    PartEnd,
    PartStart,
    ReasoningDelta,
    TextDelta,
    ToolCallDelta,
    ToolCallStart,
)

_GROWING_KEYS = ("text", "summary", "thinking")


class _Pieces(list[str]):
    """A string that is still arriving."""


def _whole(value: Any) -> Any:
    if isinstance(value, _Pieces):
        return "".join(value)
    if isinstance(value, list):
        return [_whole(item) for item in value]
    return {key: _whole(item) for key, item in value.items()} if isinstance(value, dict) else value


class _Call:
    def __init__(self, number: int) -> None:
        self.number = number
        self.id = self.name = ""
        self.arguments = _Pieces()
        self.fields: Json = {}
        self.is_custom = False
        """Its pieces are free text."""

    def entry(self) -> Json:
        kind, key = ("custom", "input") if self.is_custom else ("function", "arguments")
        return self.fields | {"id": self.id, kind: {"name": self.name, key: "".join(self.arguments)}}


class ChatAssembler(Assembler):
    def __init__(self, turn: TurnBuilder) -> None:
        super().__init__(turn)
        self._message: Json = {}
        self._choice: Json | None = None
        self._usage: Any = None
        self._first: Json = {}
        self._last: Json = {}
        self._calls: list[_Call] = []
        self._by_index: dict[int | None, _Call] = {}
        self._chunks: list[tuple[str, _Pieces]] = []

    def feed(self, data: str) -> Sequence[AnyEvent]:
        if data == "[DONE]":
            if self._choice is None:
                raise IncompleteStream("The stream ended with no reply in it.")
            self.finished = True
            bare = "" if self._choice.get("finish_reason") == "length" else "{}"
            return [event for call in self._calls for event in self._close(call, bare)]
        chunk = self._last = jsonio.parse(data)
        if not self._first.get("id"):
            self._first = chunk
        if usage := chunk.get("usage") or ("x_groq" in chunk and chunk["x_groq"].get("usage")):
            self._usage = usage
            self.turn.report_usage(usage, usage_of)
        if chunk.get("error"):
            raise ReportedFailure(chunk)
        events: list[AnyEvent] = []
        for choice in chunk.get("choices") or ():
            if not choice.get("index"):
                if self._choice is None or choice.get("finish_reason"):
                    self._choice = choice
                self._take(choice.get("delta") or {}, events)
        return events

    def body(self) -> Json:
        message = _whole(self._message)
        if any(kind == "thinking" for kind, _ in self._chunks):
            texts = [(kind, {"type": "text", "text": "".join(pieces)}) for kind, pieces in self._chunks]
            message["content"] = [t if kind == "text" else {"type": kind, kind: [t]} for kind, t in texts]
        elif self._chunks:
            message["content"] = "".join(self._chunks[0][1])
        message["tool_calls"] = [call.entry() for call in self._calls]
        about = picked(self._first, ["id", "model", *REPORTS]) | picked(self._last, REPORTS)
        return about | {"choices": [(self._choice or {}) | {"message": message}], "usage": self._usage}

    def _take(self, delta: Json, events: list[AnyEvent]) -> None:
        if len(delta) > 1 or "content" not in delta:
            self._take_reasoning(delta, events)
            self._take_lists(delta, events)
        content = delta.get("content")
        if isinstance(content, list):  # Mistral's chunks
            for chunk in content:
                for piece in chunk["thinking"] if chunk["type"] == "thinking" else [chunk]:
                    events.append(self._extend(chunk["type"], piece.get("text", "")))
        elif content:
            events.append(self._extend("text", content))
        if refusal := delta.get("refusal"):
            self._message.setdefault("refusal", _Pieces()).append(refusal)
            events.append(TextDelta(self.index("refusal"), refusal))
        for piece in delta.get("tool_calls") or ():
            events += self._take_call(piece)

    def _extend(self, kind: str, text: str) -> AnyEvent:
        kind = "thinking" if kind == "thinking" else "text"
        if not self._chunks or self._chunks[-1][0] != kind:
            self._chunks.append((kind, _Pieces()))
        self._chunks[-1][1].append(text)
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

    def _take_call(self, piece: Json) -> Iterable[AnyEvent]:
        function = piece.get("function") or piece.get("custom") or {}
        call_id, name, arguments = (
            public_id(piece.get("id")),
            function.get("name") or "",
            function.get("arguments") or function.get("input"),
        )
        call = self._call_for(piece.get("index"), call_id, name)
        self._by_index[piece.get("index")] = self._by_index[None] = call
        call.is_custom |= bool(piece.get("custom"))
        call.fields |= {field: piece[field] for field in SIGNATURE_FIELDS if piece.get(field)}
        if not call.arguments:
            call.id = call.id or call_id
            call.name += name if name != call.name else ""  # some servers split the name, others repeat it
        if isinstance(arguments, dict):
            arguments = jsonio.dump(arguments).decode()
        return self._grow(call, arguments) if arguments else ()

    def _call_for(self, index: int | None, call_id: str, name: str) -> _Call:
        """Servers leave the index out, repeat it for every call, or repeat the id and name in every delta."""
        call = self._by_index.get(index)
        if call_id and not name and (call is None or call.id != call_id):
            call = next((other for other in self._calls if other.id == call_id), call)
        if call is not None and name:
            other_id = call_id and call.id and call_id != call.id
            if other_id or (not call_id and arguments_object("".join(call.arguments)) is not None):
                call = None
        elif call is None and not name and not call_id:
            call = self._by_index.get(None)
        if call is None:
            call = _Call(len(self._calls))
            self._calls.append(call)
        return call

    def _grow(self, call: _Call, arguments: str) -> Iterable[AnyEvent]:
        index = self.index(call)
        if not call.arguments:
            call.id = call.id or self.turn.new_call_id(call.number)
            yield ToolCallStart(index, call.id, call.name)
            if call.is_custom:
                yield ToolCallDelta(index, '{"input":"')
        call.arguments.append(arguments)
        yield ToolCallDelta(index, jsonio.dump(arguments).decode()[1:-1] if call.is_custom else arguments)

    def _close(self, call: _Call, bare: str) -> Iterable[AnyEvent]:
        if not call.arguments:
            yield from self._grow(call, "" if call.is_custom else bare)
        if call.is_custom:
            yield ToolCallDelta(self.index(call), '"}')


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
        if key in _GROWING_KEYS and isinstance(value, str):
            last.setdefault(key, _Pieces()).append(value)
            readable += value
        elif value or key not in last:
            last[key] = value
    return readable
