"""The saved form of a message, field by field. A field that a class gains is saved once it is named here.

Version 2 only adds to version 1, so one reader serves both.
"""

from midline.ir import (
    Ambient,
    Assistant,
    CacheMarker,
    Citation,
    Extras,
    File,
    Image,
    Message,
    Native,
    Part,
    Reasoning,
    ReplyDetails,
    Summary,
    System,
    Text,
    ToolCall,
    ToolResult,
    Usage,
    User,
)

ROLES: dict[str, type[Message]] = {"system": System, "user": User, "assistant": Assistant, "tool": ToolResult}
PARTS: dict[str, type[Part]] = {
    "text": Text,
    "image": Image,
    "file": File,
    "ambient": Ambient,
    "reasoning": Reasoning,
    "tool_call": ToolCall,
    "summary": Summary,
    "native": Native,
}

_MEDIA = "data", "media_type", "url", "file_id", "cache", "volatile", "extras"
FIELDS: dict[type, tuple[str, ...]] = {
    System: ("parts", "extras"),
    User: ("parts", "extras"),
    ToolResult: ("call_id", "parts", "is_error", "extras"),
    Assistant: ("parts", "state", "model", "stop_reason", "usage", "details", "extras", "records"),
    Text: ("text", "cache", "volatile", "citations", "extras"),
    Image: (*_MEDIA, "detail"),
    File: (*_MEDIA, "filename"),
    Ambient: ("name", "text", "pinned", "trusted", "cache", "volatile"),
    Reasoning: ("text", "extras"),
    ToolCall: ("id", "name", "arguments", "kind", "namespace", "extras", "cache"),
    Summary: ("text", "native", "covers", "cache"),
    Native: ("api", "item", "state", "cache", "volatile"),
    Citation: ("url", "title", "quote", "start", "end", "native"),
    Extras: ("api", "fields", "form", "scope"),
    CacheMarker: ("ttl",),
    ReplyDetails: ("id", "model", "container", "stop", "reports"),
    Usage: (
        *("input_tokens", "output_tokens", "cache_read_tokens"),
        *("cache_write_tokens", "long_cache_write_tokens", "reasoning_tokens"),
        *("tool_prompt_tokens", "audio_input_tokens", "audio_cache_read_tokens"),
        *("audio_output_tokens", "image_output_tokens"),
        *("tool_uses", "tiers", "reported_cost", "model", "last_prompt_tokens", "iterations"),
    ),
}
