"""Folding a stream into the body of a whole reply."""

from collections import defaultdict
from collections.abc import Sequence

from midline.adapters.decoding.assembler import Assembler, ReportedFailure
from midline.adapters.decoding.turn import TurnBuilder
from midline.basics import jsonio
from midline.basics.jsonio import Json
from midline.errors import IncompleteStream, MalformedReply
from midline.formats.anthropic.decode import usage_of
from midline.ir import Event, ReasoningDelta, TextDelta, ToolCallDelta, ToolCallStart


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

    def feed(self, data: str) -> Sequence[Event]:
        event = jsonio.parse(data)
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
                self._message |= event["delta"] | {"usage": usage}
            case "message_stop":
                if self._open or not self._message:
                    raise IncompleteStream("The stream stopped with events missing from its middle.")
                self.finished = True
            case "error":
                raise ReportedFailure(event)
        return ()

    def body(self) -> Json:
        return self._message | {"content": self._content}

    def _start(self, position: int, block: Json) -> Sequence[Event]:
        public = block["type"] in ("text", "thinking", "redacted_thinking", "tool_use")
        index = self.index(object()) if public else -1
        self._open[position] = _OpenBlock(block, index)
        self._content.append(block)
        if block["type"] == "tool_use":
            return [ToolCallStart(index, block["id"], block["name"])]
        if block["type"] == "text" and block.get("text"):
            return [TextDelta(index, block["text"])]
        return [ReasoningDelta(index, block["thinking"])] if public and block.get("thinking") else ()

    def _extend(self, current: _OpenBlock, delta: Json) -> Sequence[Event]:
        match delta["type"]:
            case "text_delta":
                current.pieces["text"].append(delta["text"])
                return (TextDelta(current.index, delta["text"]),)
            case "thinking_delta":
                current.pieces["thinking"].append(delta["thinking"])
                return (ReasoningDelta(current.index, delta["thinking"]),)
            case "input_json_delta" if delta["partial_json"]:
                current.pieces["input"].append(delta["partial_json"])
                return (ToolCallDelta(current.index, delta["partial_json"]),) if current.index >= 0 else ()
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

    def _stop(self, position: int, *, incomplete: bool = False) -> Sequence[Event]:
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
            return [ToolCallDelta(current.index, jsonio.dump(block["input"]).decode())]
        return ()
