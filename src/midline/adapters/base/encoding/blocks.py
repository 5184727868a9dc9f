"""Small things that every format's encoder does to a block."""

from collections.abc import Iterable

from midline.adapters.base.encoding.round import Content, Result
from midline.basics.jsonio import Json, with_defaults
from midline.ir import CacheMarker, Extras, Text
from midline.ir.extras import written
from midline.targets import Profile


def flagged(result: Result) -> list[Content]:
    """A result's parts for a format with no error flag, where the text has to say it."""
    if not result.is_error or joined(result.parts[:1])[:5].lower() == "error":
        return result.parts
    first, *others = result.parts or [Text("")]
    if isinstance(first, Text):
        return [first.replace(text=f"Error: {first.text}" if first.text else "Error"), *others]
    return [Text("Error"), first, *others]


def attached(result: Result, parts: list[Content]) -> list[Content]:
    """Parts that have no place in their result, as they follow it in a user message."""
    return [Text(f"Attached to the result of {result.call.id}:"), *parts] if parts else []


def joined(parts: Iterable[Content]) -> str:
    return "\n\n".join([part.text for part in parts if type(part) is Text])


def is_plain_text(parts: Iterable[Content]) -> bool:
    """Whether the parts can be sent as one string."""
    return not [part for part in parts if type(part) is not Text or part.extras]


def marked(block: Json, marker: CacheMarker | None, profile: Profile) -> Json:
    """`block` with the marker in the target's own terms, if it has any."""
    if marker is not None and profile.cache_marker is not None:
        fields = {"type": "ephemeral"} if profile.cache_marker == "cache_control" else {"mode": "explicit"}
        if marker.ttl and profile.cache_ttls:
            fields["ttl"] = marker.nearest(profile.cache_ttls)
        block[profile.cache_marker] = fields
    return block


def with_extras(block: Json, extras: Extras | None) -> Json:
    """`block` with the extra fields, and those that were only a way of writing it. Its own fields win."""
    if extras is None:
        return block
    return with_defaults(with_defaults(block, extras.fields.thaw()), written(extras, "also") or {})
