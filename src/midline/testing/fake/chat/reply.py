"""A chat completion and its chunks."""

from collections.abc import Iterator

from ..answer import CREATED_AT, Answer, data_event, pieces
from ..request import Json, without

_DETAIL_FORMATS = {
    "claude": "anthropic-claude-v1",
    "gpt": "openai-responses-v1",
    "gemini": "google-gemini-v1",
}


def write(answer: Answer) -> Json:
    message = {"role": "assistant", "content": answer.say.text, **_reasoning(answer)}
    if answer.say.calls:
        message |= {"content": answer.say.text or None, "tool_calls": _calls(answer)}
    finish = "tool_calls" if answer.say.calls else "stop"
    return {
        "id": f"chatcmpl-{answer.seed}",
        "object": "chat.completion",
        "created": CREATED_AT,
        "model": answer.request.model.name,
        "choices": [{"index": 0, "message": message, "finish_reason": finish}],
        "usage": _usage(answer),
    }


def _reasoning(answer: Answer) -> Json:
    model, text = answer.request.model, answer.say.reasoning
    if text is None:
        # DeepSeek wants the field back on every call, so it always sends it.
        return {"reasoning_content": ""} if model.native("deepseek") and answer.say.calls else {}
    if not model.routed:
        return {} if model.family == "gpt" else {"reasoning_content": text}
    sign = answer.prompt.notary.sign
    if model.family in ("gpt", "gemini"):
        key = "summary" if model.family == "gpt" else "text"
        readable = [{"type": f"reasoning.{key}", key: text}] if text else []
        details = [*readable, {"type": "reasoning.encrypted", "data": sign("")}]
    else:
        details = [{"type": "reasoning.text", "text": text, "signature": sign(text)}]
    origin = _DETAIL_FORMATS.get(model.family, "unknown")
    return {
        "reasoning": text or None,
        "reasoning_details": [{**detail, "format": origin, "index": n} for n, detail in enumerate(details)],
    }


def _calls(answer: Answer) -> list[Json]:
    model = answer.request.model
    calls: list[Json] = [
        {"id": call_id, "type": "function", "function": {"name": call.name, "arguments": call.json}}
        for call_id, call in (answer.calls("", 9) if model.family == "mistral" else answer.calls("call_"))
    ]
    if model.native("gemini") and model.version >= (3, 0):
        signature = answer.prompt.notary.sign(answer.say.calls[0].name)
        calls[0]["extra_content"] = {"google": {"thought_signature": signature}}
    return calls


def _usage(answer: Answer) -> Json:
    bill = answer.bill
    usage = {
        "prompt_tokens": bill.total,
        "prompt_tokens_details": {"cached_tokens": bill.read, "cache_write_tokens": bill.written},
        "completion_tokens": answer.output_tokens,
        "completion_tokens_details": {"reasoning_tokens": answer.reasoning_tokens},
        "total_tokens": bill.total + answer.output_tokens,
    }
    if answer.request.model.native("deepseek"):
        usage |= {"prompt_cache_hit_tokens": bill.read, "prompt_cache_miss_tokens": bill.uncached}
    return usage


def stream(answer: Answer, whole: Json) -> Iterator[bytes]:
    chunk = without(whole, "usage") | {"object": "chat.completion.chunk"}
    choice, routed = whole["choices"][0], answer.request.model.routed
    if routed:
        yield b": OPENROUTER PROCESSING\n\n"
    for delta in _deltas(choice["message"]):
        yield data_event(chunk | {"choices": [{"index": 0, "delta": delta, "finish_reason": None}]})
    yield data_event(chunk | {"choices": [without(choice, "message") | {"delta": {}}]})
    unasked = routed or answer.request.model.family == "mistral"
    if unasked or answer.request.option("stream_options", "include_usage"):
        yield data_event(chunk | {"choices": [], "usage": whole["usage"]})
    yield b"data: [DONE]\n\n"


def _deltas(message: Json) -> Iterator[Json]:
    yield {"role": "assistant", "content": None if message["content"] is None else ""}
    if "reasoning_content" in message:
        yield from ({"reasoning_content": piece} for piece in pieces(message["reasoning_content"]) or [""])
    for detail in message.get("reasoning_details", ()):
        key = "summary" if "summary" in detail else "text"
        for piece in pieces(detail.get(key, "")):
            yield {"reasoning": piece, "reasoning_details": [without(detail, "signature") | {key: piece}]}
        if "signature" in detail or "data" in detail:
            yield {"reasoning_details": [without(detail, key)]}
    yield from ({"content": piece} for piece in pieces(message["content"] or ""))
    for index, call in enumerate(message.get("tool_calls", ())):
        yield {"tool_calls": [call | {"index": index, "function": call["function"] | {"arguments": ""}}]}
        for piece in pieces(call["function"]["arguments"]):
            yield {"tool_calls": [{"index": index, "function": {"arguments": piece}}]}
