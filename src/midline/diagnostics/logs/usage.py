"""Finding the provider's token counts in a logged reply, whole or streamed."""

from base64 import b64decode
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from midline.adapters import Adapter
from midline.adapters.registry import adapter_for
from midline.basics import jsonio
from midline.basics.jsonio import Json, present
from midline.ir import Usage
from midline.transports.sse import EventDecoder

_COUNTS = ("usage", "usageMetadata", "usage_metadata", "usage_object")
_HOLDERS = (
    *("response", "reply", "response_body", "body", "body_raw", "parsed_body", "string", "events", "data"),
    *("message", "choices", "x_groq", "metadata"),
)
# A gateway can report usage in another format than the request's.
_API_BY_COUNT = {
    "prompt_tokens": "chat",
    "promptTokenCount": "gemini",
    "input_tokens_details": "responses",
    "cache_read_input_tokens": "anthropic",
}


def usage_in(record: Json, adapter: Adapter | None) -> Usage | None:
    """`adapter` is that of the request. A stream's later counts override its earlier ones."""
    counts: Json = {}
    for reported in _reported(record):
        counts |= present(**reported)
    api = next((api for name, api in _API_BY_COUNT.items() if name in counts), None)
    reader = adapter_for(api) if api else adapter
    usage = reader.usage(counts) if reader and counts else None
    return usage if usage and usage.input_tokens else None


def _reported(value: Any) -> Iterator[Json]:
    if isinstance(value, str):
        yield from _reported(_decoded(value))
    elif isinstance(value, list):
        for entry in value:
            yield from _reported(entry)
    elif isinstance(value, dict):
        if own := [value[key] for key in _COUNTS if isinstance(value.get(key), dict) and value[key]]:
            yield own[0]
        elif isinstance(content := value.get("content"), dict) and "mimeType" in content:
            yield from _reported(_har_text(content))
        else:
            yield from _reported([value[key] for key in _HOLDERS if key in value])


def _decoded(text: str) -> Any:
    """JSON, or the data of each server-sent event that speaks of usage."""
    if "usage" not in text:
        return None
    if text.lstrip().startswith(("{", "[")):
        with suppress(ValueError):
            return jsonio.parse(text)
    return EventDecoder().feed(jsonio.utf8(text) + b"\n\n")


def _har_text(content: Json) -> Any:
    if content.get("encoding") != "base64":
        return content.get("text")
    with suppress(ValueError):
        return b64decode(content.get("text") or "").decode()
    return None
