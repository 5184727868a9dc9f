"""What a reply is billed for."""

from typing import Any

from midline.adapters.decoding.turn import count
from midline.basics.jsonio import Json
from midline.ir import Usage


def usage_of(usage: Any) -> Usage:
    return Usage(
        count(usage, "input_tokens"),
        count(usage, "output_tokens"),
        count(usage, "input_tokens_details", "cached_tokens"),
        count(usage, "input_tokens_details", "cache_write_tokens"),
        count(usage, "input_tokens_details", "cache_write_tokens_details", "ttl_12h_tokens"),
        count(usage, "output_tokens_details", "reasoning_tokens"),
    )


def usage_of_reply(body: Json) -> Usage:
    return usage_of(body.get("usage"))
