"""What a reply is billed for."""

from typing import Any

from midline.adapters.decoding.turn import count
from midline.basics.jsonio import Json
from midline.ir import Usage


def usage_of(usage: Any) -> Usage:
    read, written = count(usage, "cache_read_input_tokens"), count(usage, "cache_creation_input_tokens")
    return Usage(
        count(usage, "input_tokens") + read + written,
        count(usage, "output_tokens"),
        read,
        written,
        count(usage, "cache_creation", "ephemeral_1h_input_tokens"),
        count(usage, "output_tokens_details", "thinking_tokens"),
    )


def usage_of_reply(body: Json) -> Usage:
    return usage_of(body.get("usage"))
