"""Putting a provider's items together again, from a turn's envelope and its public parts.

The envelope keeps the items with a hole wherever a public part holds the value, and one slot for each
hole: `[item, part, what, *path]`. So nothing is stored twice, and replay is exact.
"""

from base64 import b64encode
from collections.abc import Callable, Sequence
from typing import Any

from midline.basics import jsonio
from midline.basics.jsonio import Json
from midline.ir import CacheMarker, Envelope, TurnPart
from midline.ir.provider_json import object_at

# What a slot takes from its part, where that is not the attribute of the same name.
_VALUES: dict[str, Callable[[Any], Any]] = {
    "citations": lambda text: [citation.native.reveal() for citation in text.citations if citation.native],
    "base64": lambda image: b64encode(image.data).decode(),
    "link": lambda image: image.url or f"data:{image.media_type};base64,{b64encode(image.data).decode()}",
}
# Slots that give fields to the object at their path.
_FIELDS: dict[str, Callable[[Any], Json]] = {
    "native": lambda native: native.reveal(),
    "summary": lambda summary: summary.native.reveal(),
    "payload": lambda call: jsonio.parse(call.arguments),
}


def fill(
    state: Envelope, parts: Sequence[TurnPart], as_object: Callable[[Any], Any]
) -> tuple[list[Json], list[tuple[Json, CacheMarker]], int]:
    """The provider's items, those whose part carries a marker, and how many items were omitted."""
    items, slots, omitted = jsonio.parse(state.reveal())
    markers = []
    for item, index, what, *path in slots:
        part = parts[index]
        if what in _FIELDS:
            object_at(items[item], path).update(_FIELDS[what](part))
        elif what != "marker":  # which has no hole, and only ties a part to its item
            key, holder = path.pop(), items[item]
            for step in path:
                holder = holder[step]
            if what == "object":
                holder[key] = as_object(part)
            elif what == "joined":
                holder[key] = "".join(holder[key])
            else:
                holder[key] = _VALUES[what](part) if what in _VALUES else getattr(part, what)
        if part.cache is not None:
            markers.append((items[item], part.cache))
    return items, markers, omitted
