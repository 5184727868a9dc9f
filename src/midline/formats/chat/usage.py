"""What a reply is billed for."""

from typing import Any

from midline.adapters.decoding.turn import count
from midline.basics.jsonio import Json
from midline.ir import Usage


def usage_of(usage: Any) -> Usage:
    prompt = count(usage, "prompt_tokens")
    return Usage(
        prompt,
        # Gemini's endpoint counts reasoning only in the total.
        max(count(usage, "completion_tokens"), count(usage, "total_tokens") - prompt),
        count(usage, "prompt_tokens_details", "cached_tokens")
        or count(usage, "prompt_cache_hit_tokens")
        or count(usage, "cached_tokens"),
        count(usage, "prompt_tokens_details", "cache_write_tokens")
        or count(usage, "cache_creation_input_tokens"),
        count(usage, "prompt_tokens_details", "cache_creation_token_details", "ephemeral_1h_input_tokens"),
        count(usage, "completion_tokens_details", "reasoning_tokens"),
    )


def usage_of_reply(body: Json) -> Usage:
    return usage_of(body.get("usage"))
