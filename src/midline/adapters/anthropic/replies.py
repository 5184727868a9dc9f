"""Writing the pieces of a reply, for a client of this format."""

from midline.adapters.base.serving.writer import OWN_MARK, own_id
from midline.basics import jsonio
from midline.basics.jsonio import Json
from midline.ir import Assistant, Reasoning, Text, ToolCall, TurnPart, Usage

_STOPS = {"tool_calls": "tool_use", "length": "max_tokens", "refusal": "refusal", "pause": "pause_turn"}
DELTAS = {
    "text": ("text_delta", "text"),
    "thinking": ("thinking_delta", "thinking"),
    "tool_use": ("input_json_delta", "partial_json"),
}
"""By the type of a block, that of its deltas and their field."""


def block_of(part: TurnPart, source: Json | None = None) -> Json | None:
    if isinstance(part, Text):
        return {"type": "text", "text": part.text}
    if isinstance(part, Reasoning):  # clients return thinking that has no signature as text
        return {"type": "thinking", "thinking": part.text, "signature": OWN_MARK}
    if isinstance(part, ToolCall):
        call = {"id": part.id, "name": part.name, "input": jsonio.object_fragment(part.arguments) or {}}
        return (source or {"type": "tool_use"}) | call
    return None


def empty_message(model: str) -> Json:
    return {
        "id": own_id("msg_"),
        "type": "message",
        "role": "assistant",
        "model": model,
        "content": [],
        "stop_reason": None,
        "stop_sequence": None,
        "usage": counts_of(Usage()),
    }


def stop_of(reply: Assistant) -> Json:
    return {
        "stop_reason": _STOPS.get(reply.stop_reason or "", "tool_use" if reply.tool_calls else "end_turn")
    }


def counts_of(usage: Usage) -> Json:
    return {
        "input_tokens": usage.input_tokens - usage.cache_read_tokens - usage.cache_write_tokens,
        "cache_read_input_tokens": usage.cache_read_tokens,
        "cache_creation_input_tokens": usage.cache_write_tokens,
        "output_tokens": usage.output_tokens,
    }


def emptied(block: Json) -> Json:
    """A block as a stream begins it."""
    if block["type"] == "tool_use":
        return block | {"input": {}}
    return block | {block["type"]: ""} if block["type"] in DELTAS else block


def block_event(step: str, index: int, **fields: Json) -> Json:
    return {"type": f"content_block_{step}", "index": index, **fields}
