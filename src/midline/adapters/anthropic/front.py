"""This format's server side."""

from collections.abc import Mapping, Sequence
from types import MappingProxyType

from midline.adapters import Assembler, Front, StreamWriter
from midline.adapters.anthropic.replies import (
    DELTAS,
    block_event,
    block_of,
    counts_of,
    emptied,
    empty_message,
    stop_of,
)
from midline.adapters.anthropic.writer import AnthropicWriter
from midline.adapters.base.reading import blocks_of
from midline.adapters.base.serving.front import Action, Original, keeps_stop
from midline.basics.jsonio import Json, dump, present, without
from midline.ir import Assistant, TurnPart

_VERTEX = r"(?P<root>.*)/projects/(?P<project>[^/]+)/locations/(?P<region>[^/]+)/publishers/anthropic/models/"
_ERRORS = {
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    529: "overloaded_error",
}
_ENDING = ("stop_reason", "stop_sequence", "stop_details", "container")


class AnthropicFront(Front):
    paths: Mapping[str, Action] = MappingProxyType(
        {
            r"(?P<root>.*)/v1/messages": "call",
            r"(?P<root>.*)/v1/messages/count_tokens": "count",
            _VERTEX + "count-tokens:rawPredict": "count",
            _VERTEX + r"(?P<model>[^/:]+):(?:rawPredict|streamRawPredict)": "call",
        }
    )
    history_field = "messages"
    names_events = True

    def items_of(self, entries: Sequence[Json]) -> list[Json]:
        blocks = (block for entry in entries for block in blocks_of(entry["content"]))
        return [{key: block[key] for key in block if key != "cache_control"} for block in blocks]

    def item(self, part: TurnPart, source: Json | None = None) -> Json | None:
        return block_of(part, source)

    def body(self, reply: Assistant, model: str, original: Original | None) -> Json:
        message = original.body if original else empty_message(model) | {"usage": counts_of(reply.usage)}
        return (
            message
            | {"content": self.items(reply, original)}
            | ({} if keeps_stop(reply, original) else stop_of(reply))
        )

    def events(self, body: Json) -> list[Json]:
        events = [{"type": "message_start", "message": body | {"content": [], "stop_reason": None}}]
        for index, block in enumerate(body["content"]):
            start, deltas = emptied(block), []
            if block["type"] in DELTAS:
                kind, key = DELTAS[block["type"]]
                deltas.append(
                    {"type": kind, key: block[key] if key in block else dump(block["input"]).decode()}
                )
            if block["type"] == "thinking":
                start["signature"] = ""
                deltas.append({"type": "signature_delta", "signature": block.get("signature") or ""})
            events.append(block_event("start", index, content_block=start))
            events += (block_event("delta", index, delta=delta) for delta in deltas)
            events.append(block_event("stop", index))
        ending = {key: body[key] for key in _ENDING if key in body}
        last = {"type": "message_delta", "delta": ending, "usage": without(body.get("usage") or {})}
        return [*events, last, {"type": "message_stop"}]

    def writer(self, model: str, assembler: Assembler | None) -> StreamWriter:
        return AnthropicWriter(model, has_source=assembler is not None)

    def error(self, status: int, message: str, code: str | None) -> Json:
        kind = _ERRORS.get(status, "api_error" if status >= 500 else "invalid_request_error")
        # With this code the SDK's tool runner goes on by sending whole histories.
        code = "thread_unsupported_request" if code == "server_side_history" else code
        details = {"error_code": code} if code else None
        return {"type": "error", "error": present(type=kind, message=message, details=details)}

    def is_ending(self, event: Json) -> bool:
        return event.get("type") == "message_delta"
