"""What a reply is billed for."""

from typing import Any

from midline.adapters.decoding.turn import count
from midline.basics.jsonio import Json
from midline.ir import Usage


def usage_of(usage: Any) -> Usage:
    thoughts = count(usage, "thoughtsTokenCount")
    return Usage(
        count(usage, "promptTokenCount"),
        count(usage, "candidatesTokenCount") + thoughts,
        count(usage, "cachedContentTokenCount"),
        reasoning_tokens=thoughts,
    )


def usage_of_reply(body: Json) -> Usage:
    return usage_of(body.get("usageMetadata"))
