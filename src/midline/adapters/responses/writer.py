"""Writing a stream for a client of this format."""

import re
from collections import defaultdict
from collections.abc import Sequence
from copy import deepcopy

from midline.adapters import StreamWriter
from midline.adapters.base.serving.writer import WrittenPart
from midline.adapters.responses.items import CALLS, kind_of_call
from midline.adapters.responses.replies import (
    ItemEvents,
    counts_of,
    empty_response,
    empty_text,
    ending_of,
    item_of,
    text_key,
    texts_of,
)
from midline.adapters.responses.stream import ResponsesAssembler
from midline.basics.jsonio import Json
from midline.ir import AnyEvent, Assistant, Image, Reasoning, Text, ToolCall

_WRITTEN_ANEW = re.compile(
    r"response\.(content_part|reasoning_summary_part|output_text|refusal|reasoning_(summary_)?text"
    r"|function_call_arguments|custom_tool_call_input)\.(added|delta|done)"
)
"""The events that hold text or arguments."""


class _Item:
    def __init__(self) -> None:
        self.added: Json = {}
        self.done: Json | None = None
        self.events: ItemEvents | None = None
        self.waiting: list[Json] = []
        """The source's events that came before the client had the item."""
        self.open: set[WrittenPart] = set()
        self.texts: dict[WrittenPart, tuple[str, Json]] = {}
        """Each text's type, and the fields of its deltas."""


class ResponsesWriter(StreamWriter):
    def __init__(self, model: str, source: ResponsesAssembler | None) -> None:
        super().__init__(model, has_source=source is not None)
        self._source = source
        self._sources: defaultdict[int, _Item] = defaultdict(_Item)
        self._refusals: set[int] = set()
        self._items: dict[WrittenPart, _Item] = {}
        self._output: list[Json] = []
        self._last: Json = {"response": empty_response(model)}
        if source is None:
            self.out += (self._last | {"type": f"response.{step}"} for step in ("created", "in_progress"))

    def original(self, event: Json, made: Sequence[AnyEvent]) -> None:
        assert self._source is not None
        kind = event["type"]
        if kind == "response.refusal.delta":
            self._refusals.update(getattr(delta, "index", -1) for delta in made)
        elif kind in ("response.output_item.added", "response.output_item.done"):
            item = self._sources[self._source.position(event, event["item"].get("id"))]
            item.added = item.added or event["item"]
            item.done = event["item"] if kind.endswith("done") else None
        elif self._source.finished:
            self._last = event
            for position, final in enumerate(event["response"].get("output") or ()):
                item = self._sources[position]
                item.added, item.done = item.added or final, item.done or final
        elif "output_index" not in event and not _WRITTEN_ANEW.fullmatch(kind):
            self.out.append(event)
        elif not _WRITTEN_ANEW.fullmatch(kind):
            self._sources[event["output_index"]].waiting.append(event)
            self._pass_waiting(self._sources[event["output_index"]])

    def begin(self, part: WrittenPart) -> None:
        item = self._items[part] = self._source_of(part) or _Item()
        item.open.add(part)
        if item.events is None:
            start = item.added if item.added and part.kind is not ToolCall else item_of(part.part, item.added)
            assert start is not None
            if part.kind is ToolCall and start["type"] not in ("function_call", "custom_tool_call"):
                return  # it has no deltas, and goes whole at its end
            self._add(item, start)
        if part.kind is Text:
            self._add_text(item, part)
        self._pass_waiting(item)

    def extend(self, part: WrittenPart, text: str) -> None:
        item = self._items[part]
        if part.kind is not ToolCall:
            self.out.append((item.texts.get(part) or self._add_text(item, part))[1] | {"delta": text})
        elif item.events and item.added["type"] == "function_call":
            self.out.append(item.events.arguments(text))

    def end(self, part: WrittenPart) -> None:
        item = self._items[part]
        item.open.remove(part)
        if item.open:
            return
        whole = deepcopy(item.done or item.added)
        if part.kind is ToolCall:
            whole = item_of(part.part, whole) or whole
        events = item.events or self._add(item, whole)
        for written, text in self._restated(item, whole):
            self.out += events.text_done(text, item.texts[written][1])
        self._output[events.place] = whole
        self.out += events.done(whole)

    def image(self, image: Image) -> None:
        if item := item_of(image):
            self.out += ItemEvents(item, len(self._output)).whole()
            self._output.append(item)

    def conclude(self, reply: Assistant, *, keeps_stop: bool) -> None:
        response = self._last["response"] | {"output": self._output}
        response.pop("output_text", None)
        if not self.has_source:
            response["usage"] = counts_of(reply.usage)
        if keeps_stop:
            self.out.append(self._last | {"response": response})
        else:
            response |= ending_of(reply)
            self.out.append({"type": f"response.{response['status']}", "response": response})

    def _source_of(self, part: WrittenPart) -> _Item | None:
        """A hook may have put something else in a part's place, or have gone on with it after its end."""
        if part.kind is ToolCall:
            for item in self._sources.values():
                kind = kind_of_call(item.added) if item.added and not item.events else None
                if kind and item.added.get(CALLS[kind].id_key) == part.id:
                    return item
            return None
        position = self._source.position_of(part.index) if self._source else None
        item = self._sources.get(-1 if position is None else position) or _Item()
        wanted = {Text: "message", Reasoning: "reasoning"}.get(part.kind)
        fits = item.added and wanted in (None, item.added["type"])
        return item if fits and (item.open or not item.events) else None

    def _add(self, item: _Item, start: Json) -> ItemEvents:
        item.added, item.events = start, ItemEvents(start, len(self._output))
        self._output.append(start)
        self.out.append(item.events.added())
        return item.events

    def _add_text(self, item: _Item, part: WrittenPart) -> tuple[str, Json]:
        assert item.events is not None
        key, place = self._place_of(item, part)
        if part.kind is Reasoning:
            kind = "reasoning_text" if key == "content" else "summary_text"
        else:
            given = (item.done or {}).get(key) or ()
            refuses = part.index in self._refusals or (place < len(given) and "refusal" in given[place])
            kind = "refusal" if refuses else "output_text"
        added, delta = item.events.text_added(kind)
        self.out.append(added)
        item.texts[part] = kind, delta
        return kind, delta

    def _place_of(self, item: _Item, part: WrittenPart) -> tuple[str, int]:
        is_sources = self._source and item in self._sources.values()
        own = "content" if part.kind is Text else "summary", 0
        return self._source.places.get(part.index, own) if self._source and is_sources else own

    def _restated(self, item: _Item, whole: Json) -> list[tuple[WrittenPart, Json]]:
        """Make the item say what was streamed, and no more. Gives each text with its part."""
        texts = []
        for part, (kind, _) in item.texts.items():
            key, place = self._place_of(item, part)
            holders = whole[key] = whole.get(key) or []
            if place >= len(holders):
                holders.append(empty_text(kind))
            texts.append((part, holders[min(place, len(holders) - 1)]))
        said = {id(text): "".join(part.part.strings()) for part, text in texts}
        for text in texts_of(whole):
            if text.get(key := text_key(text["type"])) != said.get(id(text), ""):
                text |= {key: said.get(id(text), "")} | ({"logprobs": []} if "logprobs" in text else {})
        return texts

    def _pass_waiting(self, item: _Item) -> None:
        if item.events:
            self.out += (event | {"output_index": item.events.place} for event in item.waiting)
            item.waiting.clear()
