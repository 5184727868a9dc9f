"""Writing the pieces of a reply, for a client of this format."""

from midline.adapters.base.media import base64_of
from midline.adapters.base.serving.writer import own_id
from midline.basics import jsonio
from midline.basics.jsonio import Json, without
from midline.ir import Assistant, Image, Reasoning, Text, ToolCall, TurnPart, Usage

_STOPS = {"length": "MAX_TOKENS", "refusal": "SAFETY"}


def part_of(part: TurnPart, source: Json | None = None) -> Json | None:
    if isinstance(part, Text):
        return {"text": part.text}
    if isinstance(part, Reasoning) and part.text:
        return {"text": part.text, "thought": True}
    if isinstance(part, ToolCall):
        given = without(source["functionCall"], "partialArgs", "willContinue") if source else {"id": part.id}
        arguments = {} if part.arguments == "{}" and source and not given.get("args") else _arguments(part)
        return (source or {}) | {"functionCall": given | {"name": part.name} | arguments}
    if isinstance(part, Image) and part.data is not None:
        return {"inlineData": {"mimeType": part.media_type, "data": base64_of(part)}}
    return None


def _arguments(call: ToolCall) -> Json:
    return {"args": jsonio.object_fragment(call.arguments) or {}}


def frame_of(model: str) -> Json:
    return {"modelVersion": model, "responseId": own_id("")}


def with_parts(frame: Json, candidate: Json, parts: list[Json]) -> Json:
    return frame | {"candidates": [candidate | {"content": {"role": "model", "parts": parts}}]}


def without_echoes(candidate: Json) -> Json:
    """A candidate without the fields that repeat its text."""
    return without(candidate, "logprobsResult", "groundingMetadata.groundingSupports")


def stop_of(reply: Assistant) -> Json:
    return {"finishReason": _STOPS.get(reply.stop_reason or "", "STOP")}


def counts_of(usage: Usage) -> Json:
    return {
        "promptTokenCount": usage.input_tokens,
        "cachedContentTokenCount": usage.cache_read_tokens,
        "candidatesTokenCount": usage.output_tokens - usage.reasoning_tokens,
        "thoughtsTokenCount": usage.reasoning_tokens,
        "totalTokenCount": usage.input_tokens + usage.output_tokens,
    }
