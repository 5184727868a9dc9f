"""Folding a stream into the body of a whole reply."""

from collections.abc import Sequence

from midline.adapters.decoding.assembler import Assembler, ReportedFailure
from midline.adapters.decoding.turn import TurnBuilder
from midline.basics import jsonio
from midline.basics.jsonio import Json
from midline.formats.responses.decode import readable_paths, usage_of
from midline.ir import Event, ReasoningDelta, TextDelta, ToolCallDelta, ToolCallStart

_DELTAS: dict[str, tuple[type[TextDelta | ReasoningDelta | ToolCallDelta], str]] = {
    "response.output_text.delta": (TextDelta, "content"),
    "response.refusal.delta": (TextDelta, "content"),
    "response.reasoning_text.delta": (ReasoningDelta, "content"),
    "response.reasoning_summary_text.delta": (ReasoningDelta, "summary"),
    "response.function_call_arguments.delta": (ToolCallDelta, "arguments"),
}


class ResponsesAssembler(Assembler):
    def __init__(self, turn: TurnBuilder) -> None:
        super().__init__(turn)
        self._response: Json = {}
        self._done: dict[int, Json] = {}
        self._positions: dict[str | None, int] = {}
        self._announced: set[int] = set()
        self._streamed: set[int] = set()

    def feed(self, data: str) -> Sequence[Event]:
        event = jsonio.parse(data)
        kind = event["type"] if "error" not in event else "error"
        if kind in _DELTAS:
            delta, key = _DELTAS[kind]
            position = self._position(event, event.get("item_id"))
            self._streamed.add(position)
            return (delta(self.index((position, key, event.get(key + "_index", 0))), event["delta"]),)
        match kind:
            case "response.output_item.added":
                return self._announce(self._position(event, event["item"].get("id")), event["item"])
            case "response.output_item.done":
                position = self._position(event, event["item"].get("id"))
                self._done[position] = event["item"]
                return self._catch_up(position, event["item"])
            case "response.completed" | "response.incomplete" | "response.failed":
                self.finished = True
                self._response = event["response"]
                self.turn.report_usage(self._response.get("usage"), usage_of)
                self._response.setdefault("status", kind.removeprefix("response."))
                return [
                    e for position, item in self._output().items() for e in self._catch_up(position, item)
                ]
            case "error":
                raise ReportedFailure(event)
        return ()

    def body(self) -> Json:
        return self._response | {"output": list(self._output().values())}

    def _output(self) -> dict[int, Json]:
        """The `done` copy of an item is the one to replay. Some items never get one."""
        final = self._response.get("output") or []
        done_ids = {item.get("id") for item in self._done.values()} - {None}
        only_final = {i: item for i, item in enumerate(final) if item.get("id") not in done_ids}
        return dict(sorted((only_final | self._done).items()))

    def _position(self, event: Json, item_id: str | None) -> int:
        position: int | None = event.get("output_index")  # llama.cpp leaves it out
        return self._positions.setdefault(item_id, len(self._positions)) if position is None else position

    def _announce(self, position: int, item: Json) -> list[Event]:
        if item["type"] != "function_call" or position in self._announced:
            return []
        self._announced.add(position)
        return [ToolCallStart(self.index((position, "arguments", 0)), item["call_id"], item["name"])]

    def _catch_up(self, position: int, item: Json) -> list[Event]:
        """The events for an item that came whole."""
        events = self._announce(position, item)
        if position in self._streamed:
            return events
        self._streamed.add(position)
        if item["type"] == "function_call":
            events.append(ToolCallDelta(self.index((position, "arguments", 0)), item["arguments"]))
        elif item["type"] in ("message", "reasoning"):
            delta = TextDelta if item["type"] == "message" else ReasoningDelta
            for key, place in readable_paths(item):
                if text := item[key][place].get("text") or item[key][place].get("refusal"):
                    events.append(delta(self.index((position, key, place)), text))
        return events
