"""Folding a stream into the body of a whole reply."""

from collections import defaultdict
from collections.abc import Sequence

from midline.adapters.anthropic.blocks import SERVER_CALLS
from midline.adapters.anthropic.usage import usage_of
from midline.adapters.base.decoding.assembler import Assembler
from midline.adapters.base.decoding.turn import ReportedFailure, TurnBuilder
from midline.basics import jsonio
from midline.basics.jsonio import Json
from midline.errors import IncompleteStream, MalformedReply
from midline.ir import (
    AnyEvent,
    Native,
    PartEnd,
    PartStart,
    Reasoning,
    ReasoningDelta,
    Summary,
    TextDelta,
    ToolActivity,
    ToolCallDelta,
    ToolCallStart,
)


class _OpenBlock:
    def __init__(self, block: Json, index: int) -> None:
        self.block = block
        self.index = index
        self.pieces: defaultdict[str, list[str]] = defaultdict(list)


class AnthropicAssembler(Assembler):
    def __init__(self, turn: TurnBuilder) -> None:
        super().__init__(turn)
        self._message: Json = {}
        self._content: list[Json] = []
        self._open: dict[int, _OpenBlock] = {}
        self._tools: dict[str, str] = {}
        """The names of the provider's own calls, by their ids."""

    def feed(self, data: str) -> Sequence[AnyEvent]:
        event = self.parse(data)
        match event["type"]:
            case "content_block_delta":
                return self._extend(self._open[event["index"]], event["delta"])
            case "content_block_start":
                return self._start(event["index"], event["content_block"])
            case "content_block_stop":
                return self._stop(event["index"], incomplete=bool(event.get("incomplete")))
            case "message_start":
                if self._content:
                    raise MalformedReply("A second message began inside the stream of the first.")
                self._message = event["message"]
                self.turn.report_usage(self._message.get("usage"), usage_of)
                whole = self._message.get("content") or ()
                return [e for block in whole for e in (*self._start(-1, block), *self._stop(-1))]
            case "message_delta":
                # Counts are cumulative, and a null restates nothing.
                usage = (self._message.get("usage") or {}) | jsonio.present(**event.get("usage") or {})
                self.turn.report_usage(usage, usage_of)
                beside = jsonio.without(event, "type", "delta", "usage")
                self._message |= beside | jsonio.present(**event["delta"]) | {"usage": usage}
            case "message_stop":
                if self._open or not self._message:
                    raise IncompleteStream("The stream stopped with events missing from its middle.")
                self.finished = True
            case "error":
                raise ReportedFailure(event)
        return ()

    def body(self) -> Json:
        return self._message | {"content": self._content}

    def body_so_far(self) -> Json | None:
        unfinished = {id(current.block): current for current in self._open.values()}
        content = []
        for block in self._content:
            if (current := unfinished.get(id(block))) is None:
                content.append(block)
            elif block["type"] == "text" and (
                text := block["text"] + "".join(current.pieces.get("text", ()))
            ):
                content.append(block | {"text": text})
        return self._message | {"content": content, "stop_reason": None} if self._message else None

    def _start(self, position: int, block: Json) -> Sequence[AnyEvent]:
        index = self.index(object())
        self._open[position] = _OpenBlock(block, index)
        self._content.append(block)
        match block["type"]:
            case "tool_use":
                return [ToolCallStart(index, block["id"], block["name"])]
            case "text":
                return [TextDelta(index, block["text"])] if block.get("text") else ()
            case "thinking" if block.get("thinking"):
                return [ReasoningDelta(index, block["thinking"])]
            case "thinking" | "redacted_thinking":
                return [PartStart(index, Reasoning)]
            case "compaction":
                return [PartStart(index, Summary)]
        return [PartStart(index, Native), *self._activity(index, block)]

    def _activity(self, index: int, block: Json) -> list[ToolActivity]:
        if block["type"] in SERVER_CALLS:
            self._tools[block["id"]] = block["name"]
            return [ToolActivity(index, block["name"], "in_progress")]
        if "tool_use_id" not in block:
            return []
        name = self._tools.get(block["tool_use_id"]) or block["type"].removesuffix("_tool_result")
        outcome = block.get("content")
        failed = block.get("is_error") or (isinstance(outcome, dict) and "error_code" in outcome)
        return [ToolActivity(index, name, "failed" if failed else "completed")]

    def _extend(self, current: _OpenBlock, delta: Json) -> Sequence[AnyEvent]:
        match delta["type"]:
            case "text_delta":
                current.pieces["text"].append(delta["text"])
                return (TextDelta(current.index, delta["text"]),)
            case "thinking_delta":
                current.pieces["thinking"].append(delta["thinking"])
                return (ReasoningDelta(current.index, delta["thinking"]),)
            case "input_json_delta" if delta["partial_json"]:
                current.pieces["input"].append(delta["partial_json"])
                if current.block["type"] == "tool_use":
                    return (ToolCallDelta(current.index, delta["partial_json"]),)
            case "signature_delta":
                current.block["signature"] = delta["signature"]
            case "citations_delta":
                current.block["citations"] = current.block.get("citations") or []
                current.block["citations"].append(delta["citation"])
            case "compaction_delta":
                for key, value in delta.items():
                    if key == "content" and value:
                        current.pieces[key].append(value)
                    elif key != "type" and value is not None:
                        current.block[key] = value
        return ()

    def _stop(self, position: int, *, incomplete: bool = False) -> Sequence[AnyEvent]:
        current = self._open.pop(position)
        block = current.block
        for key, pieces in current.pieces.items():
            start = block.get(key)
            block[key] = (start if isinstance(start, str) else "") + "".join(pieces)
        if "input" in current.pieces and block["type"] != "tool_use":
            try:
                block["input"] = jsonio.parse(block["input"])
            except ValueError:
                incomplete = True
        if incomplete:
            self._content = [other for other in self._content if other is not block]
            self._message["incomplete_content"] = True
        elif block["type"] == "tool_use" and not current.pieces:
            return [
                ToolCallDelta(current.index, jsonio.dump(block["input"]).decode()),
                PartEnd(current.index),
            ]
        return [PartEnd(current.index)]
