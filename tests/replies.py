"""Replies in each format, whole or as the stream that would have carried them."""

import json

from support import canned, sse, streamed

THINKING = {"type": "thinking", "thinking": "Hm.", "signature": "c2lnbmF0dXJl"}
REASONING = {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "gAAAAAreasoning"}


def claude(*content, stop="end_turn", **fields):
    return {"type": "message", "id": "msg_1", "content": list(content), "stop_reason": stop, **fields}


def gpt(*output, **fields):
    return {"id": "resp_1", "status": "completed", "output": list(output), **fields}


def gpt_message(text, **fields):
    content = [{"type": "output_text", "text": text, "annotations": [], **fields}]
    return {"type": "message", "id": "msg_1", "role": "assistant", "status": "completed", "content": content}


def gemini(*parts, **fields):
    return {
        "candidates": [{"content": {"role": "model", "parts": list(parts)}, "finishReason": "STOP", **fields}]
    }


def halves(text):
    return [piece for piece in (text[: len(text) // 2], text[len(text) // 2 :]) if piece]


def _claude_events(body):
    yield {
        "type": "message_start",
        "message": {"id": body["id"], "content": [], "usage": {"input_tokens": 9}},
    }
    for index, block in enumerate(body["content"]):
        start, deltas = block, []
        if block["type"] == "text":
            start = {key: value for key, value in block.items() if key != "citations"} | {"text": ""}
            deltas = [{"type": "citations_delta", "citation": cited} for cited in block.get("citations", ())]
            deltas += [{"type": "text_delta", "text": piece} for piece in halves(block["text"])]
        elif block["type"] == "compaction":
            start, deltas = {"type": "compaction", "content": None}, [block | {"type": "compaction_delta"}]
        elif "input" in block:
            start, text = block | {"input": {}}, json.dumps(block["input"], separators=(",", ":"))
            deltas = [{"type": "input_json_delta", "partial_json": piece} for piece in halves(text)]
        yield {"type": "content_block_start", "index": index, "content_block": start}
        yield from ({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas)
        yield {"type": "content_block_stop", "index": index}
    ending = {key: value for key, value in body.items() if key not in ("type", "id", "content")}
    yield {"type": "message_delta", "delta": ending, "usage": {"output_tokens": 4}}
    yield {"type": "message_stop"}


def _gpt_events(body):
    for index, item in enumerate(body["output"]):
        place = {"output_index": index}
        yield {"type": "response.output_item.added", "item": item | {"status": "in_progress"}, **place}
        if item["type"] == "custom_tool_call":
            for piece in halves(item["input"]):
                yield {"type": "response.custom_tool_call_input.delta", "delta": piece, **place}
        elif item["type"] == "web_search_call":
            yield {"type": "response.web_search_call.searching", **place}
        yield {"type": "response.output_item.done", "item": item, **place}
    yield {"type": "response.completed", "response": body}


def _gemini_events(body):
    (candidate,) = body["candidates"]
    yield from ({"candidates": [{"content": {"parts": [part]}}]} for part in candidate["content"]["parts"])
    yield {"candidates": [candidate | {"content": {"parts": []}}]}


def _chat_events(body):
    (choice,) = body["choices"]
    message = dict(choice["message"])
    for index, call in enumerate(message.pop("tool_calls", ())):
        first, *more = halves(call["custom"]["input"])
        pieces = [
            call | {"custom": call["custom"] | {"input": first}},
            *({"custom": {"input": m}} for m in more),
        ]
        yield from ({"choices": [{"delta": {"tool_calls": [piece | {"index": index}]}}]} for piece in pieces)
    yield from ({"choices": [{"delta": {key: value}}]} for key, value in message.items())
    yield {"choices": [{"delta": {}, "finish_reason": choice["finish_reason"]}]}
    yield "[DONE]"


def as_stream(body):
    writers = {
        "content": _claude_events,
        "output": _gpt_events,
        "candidates": _gemini_events,
        "choices": _chat_events,
    }
    return sse(*next(write(body) for key, write in writers.items() if key in body))


def reply_to(request, body, stream=False, middlewares=()):
    """The turn that the standard pipeline makes of `body`."""
    pipeline, _ = canned(as_stream(body) if stream else body, middlewares=middlewares)
    return streamed(pipeline, request)[1] if stream else pipeline.call(request)
