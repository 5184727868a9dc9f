"""Writing a stream for a client of this format."""

from collections.abc import Sequence

from midline.adapters import StreamWriter
from midline.adapters.anthropic.replies import (
    DELTAS,
    block_event,
    block_of,
    counts_of,
    emptied,
    empty_message,
    stop_of,
)
from midline.adapters.base.serving.writer import OWN_MARK, WrittenPart
from midline.basics.jsonio import Json
from midline.ir import AnyEvent, Assistant, ToolCall


class _Block:
    def __init__(self, start: Json) -> None:
        self.start = start
        self.place: int | None = None
        """Its index for the client, which counts only the blocks that it gets."""
        self.waiting: list[Json] = []
        """The source's events that go at its end, such as a signature."""
        self.stop = block_event("stop", 0)


class AnthropicWriter(StreamWriter):
    def __init__(self, model: str, *, has_source: bool) -> None:
        super().__init__(model, has_source=has_source)
        self._sources: list[_Block] = []
        """In the order in which they began, which is that of the parts' indices."""
        self._by_position: dict[int, _Block] = {}
        self._blocks: dict[WrittenPart, _Block] = {}
        self._ending: list[Json] = []
        if not has_source:
            self.out.append({"type": "message_start", "message": empty_message(model)})

    def original(self, event: Json, made: Sequence[AnyEvent]) -> None:
        match event["type"]:
            case "message_start":
                self._sources += map(_Block, event["message"].get("content") or ())
                self.out.append(event | {"message": event["message"] | {"content": []}})
            case "content_block_start":
                self._by_position[event["index"]] = _Block(event["content_block"])
                self._sources.append(self._by_position[event["index"]])
            case "content_block_delta" if not made:
                block = self._by_position[event["index"]]
                if block.place is None or event["delta"]["type"] == "signature_delta":
                    block.waiting.append(event)
                else:
                    self.out.append(event | {"index": block.place})
            case "content_block_delta":
                pass
            case "content_block_stop":
                self._by_position[event["index"]].stop = event
            case "message_delta" | "message_stop":
                self._ending.append(event)
            case _:
                self.out.append(event)

    def begin(self, part: WrittenPart) -> None:
        block = self._source_of(part)
        if block is None:
            block = _Block(block_of(part.part) or {})
            if "signature" in block.start:
                block.start["signature"] = ""
                signature = {"type": "signature_delta", "signature": OWN_MARK}
                block.waiting.append(block_event("delta", 0, delta=signature))
        start = emptied(block.start) | ({"name": part.name} if part.kind is ToolCall else {})
        block.place, self._blocks[part] = len(self._blocks), block
        self.out.append(block_event("start", block.place, content_block=start))

    def extend(self, part: WrittenPart, text: str) -> None:
        block = self._blocks[part]
        kind, key = DELTAS[block.start["type"]]
        self.out.append(
            {"type": "content_block_delta", "index": block.place, "delta": {"type": kind, key: text}}
        )

    def end(self, part: WrittenPart) -> None:
        block = self._blocks[part]
        self.out += (event | {"index": block.place} for event in (*block.waiting, block.stop))

    def conclude(self, reply: Assistant, *, keeps_stop: bool) -> None:
        own = {"type": "message_delta", "delta": {"stop_sequence": None}, "usage": counts_of(reply.usage)}
        for event in self._ending or [own, {"type": "message_stop"}]:
            is_restated = "delta" in event and not keeps_stop
            self.out.append(event | {"delta": event["delta"] | stop_of(reply)} if is_restated else event)

    def _source_of(self, part: WrittenPart) -> _Block | None:
        """A hook may have put something else in a part's place, or have gone on with it after its end."""
        if part.kind is ToolCall:
            calls = (block for block in self._sources if block.start["type"] == "tool_use")
            return next(
                (block for block in calls if block.start["id"] == part.id and block.place is None), None
            )
        block = self._sources[part.index] if part.index < len(self._sources) else None
        return block if block and block.place is None and block.start["type"] != "tool_use" else None
