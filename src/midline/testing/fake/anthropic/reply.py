"""Anthropic's message and its event stream."""

from collections.abc import Iterator

import orjson

from ..answer import Answer, named_event, pieces
from ..billing import Bill
from ..prompt import count_tokens
from ..request import Json, without
from .settings import BINDING_BETA, betas


def write(answer: Answer) -> Json:
    say, request = answer.say, answer.request
    content: list[Json] = [answer.compaction.item] if answer.compaction else []
    if say.reasoning is not None and request.option("thinking", "type") != "disabled":
        signature = answer.prompt.notary.sign(say.reasoning)
        content.append({"type": "thinking", "thinking": say.reasoning, "signature": signature})
    if say.text:
        content.append({"type": "text", "text": say.text})
    for call_id, call in answer.calls("toolu_"):
        content.append({"type": "tool_use", "id": call_id, "name": call.name, "input": call.parsed})
    message: Json = {
        "id": f"msg_{answer.seed}",
        "type": "message",
        "role": "assistant",
        "model": request.model.name,
        "content": content,
        "stop_reason": "tool_use" if say.calls else "compaction" if answer.only_compacts else "end_turn",
        "stop_sequence": None,
        "usage": _usage(answer.bill, answer.output_tokens, answer.reasoning_tokens),
    }
    if answer.compaction and answer.compaction_bill:
        summary = _usage(answer.compaction_bill, count_tokens(answer.compaction.item["content"]), 0)
        message["usage"] = message["usage"] | {
            "iterations": [summary | {"type": "compaction"}, message["usage"] | {"type": "message"}]
        }
    if uses := answer.prompt.cleared[0]:
        applied = {"cleared_tool_uses": uses, "cleared_input_tokens": answer.prompt.cleared[1]}
        message["context_management"] = {"applied_edits": [{"type": "clear_tool_uses_20250919", **applied}]}
    if BINDING_BETA in betas(request):
        message["input_transformations"] = [
            {"type": "thinking_dropped", "path": path, "reason": f"{reason}_binding_mismatch"}
            for path, reason in answer.prompt.removed
            if reason != "turn"
        ]
    return message


def _usage(bill: Bill, output_tokens: int, reasoning_tokens: int) -> Json:
    return {
        "input_tokens": bill.uncached,
        "cache_read_input_tokens": bill.read,
        "cache_creation_input_tokens": bill.written,
        "cache_creation": {
            "ephemeral_5m_input_tokens": bill.written - bill.written_long,
            "ephemeral_1h_input_tokens": bill.written_long,
        },
        "output_tokens": output_tokens,
        "output_tokens_details": {"thinking_tokens": reasoning_tokens},
    }


def stream(answer: Answer, whole: Json) -> Iterator[bytes]:
    usage = whole["usage"]
    early_usage = without(usage, "output_tokens_details", "iterations") | {"output_tokens": 1}
    yield named_event(
        "message_start", {"message": whole | {"content": [], "stop_reason": None, "usage": early_usage}}
    )
    yield named_event("ping", {})
    for index, block in enumerate(whole["content"]):
        blanks, deltas = _split(block)
        yield named_event("content_block_start", {"index": index, "content_block": block | blanks})
        for delta in deltas:
            yield named_event("content_block_delta", {"index": index, "delta": delta})
        yield named_event("content_block_stop", {"index": index})
    stop = {"stop_reason": whole["stop_reason"], "stop_sequence": None}
    yield named_event("message_delta", {"delta": stop, "usage": without(usage, "cache_creation")})
    yield named_event("message_stop", {})


def _split(block: Json) -> tuple[Json, list[Json]]:
    """The fields that start out blank, and the deltas that fill them."""
    kind = block["type"]
    if kind == "compaction":
        return {"content": None}, [{"type": "compaction_delta", "content": block["content"]}]
    if kind == "tool_use":
        arguments = pieces(orjson.dumps(block["input"]).decode()) if block["input"] else []
        return {"input": {}}, [
            {"type": "input_json_delta", "partial_json": piece} for piece in ["", *arguments]
        ]
    deltas = [{"type": f"{kind}_delta", kind: piece} for piece in pieces(block[kind])]
    if kind == "text":
        return {"text": ""}, deltas
    return {"thinking": "", "signature": ""}, [
        *deltas,
        {"type": "signature_delta", "signature": block["signature"]},
    ]
