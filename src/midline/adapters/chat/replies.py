"""Writing the pieces of a reply, for a client of this format."""

import time
from contextlib import suppress

from midline.adapters.base.media import base64_of
from midline.adapters.base.serving.writer import own_id
from midline.basics import jsonio
from midline.basics.jsonio import Json
from midline.ir import Assistant, Image, ToolCall, Usage

_STOPS = {"length": "length", "refusal": "content_filter"}


def call_of(call: ToolCall, source: Json | None = None) -> Json:
    entry = {key: value for key, value in (source or {}).items() if key not in ("function", "custom")}
    if source and source.get("custom"):
        text = ""
        with suppress(LookupError, TypeError, ValueError):
            text = jsonio.parse(call.arguments)["input"]
        return entry | {"id": call.id, "type": "custom", "custom": {"name": call.name, "input": text}}
    return entry | {
        "id": call.id,
        "type": "function",
        "function": {"name": call.name, "arguments": call.arguments},
    }


def image_of(image: Image) -> Json:
    """OpenRouter's form."""
    url = image.url or f"data:{image.media_type};base64,{base64_of(image)}"
    return {"type": "image_url", "image_url": {"url": url}}


def frame_of(model: str, kind: str) -> Json:
    return {"id": own_id("chatcmpl-"), "object": kind, "created": int(time.time()), "model": model}


def stop_of(reply: Assistant) -> str:
    return _STOPS.get(reply.stop_reason or "", "tool_calls" if reply.tool_calls else "stop")


def counts_of(usage: Usage) -> Json:
    return {
        "prompt_tokens": usage.input_tokens,
        "completion_tokens": usage.output_tokens,
        "total_tokens": usage.input_tokens + usage.output_tokens,
        "prompt_tokens_details": {
            "cached_tokens": usage.cache_read_tokens,
            "cache_write_tokens": usage.cache_write_tokens,
        },
        "completion_tokens_details": {"reasoning_tokens": usage.reasoning_tokens},
    }
