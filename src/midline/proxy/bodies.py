"""Parsing a request's body, all but its history, most of which has been seen before."""

from typing import NamedTuple

import msgspec

from midline.adapters.base.serving.front import Action, Front
from midline.archive.text import parse_document
from midline.basics import jsonio
from midline.basics.jsonio import Json
from midline.errors import InvalidRequest, LimitExceeded
from midline.ir.history import MAX_MESSAGES

_fields = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
_entries = msgspec.json.Decoder(list[msgspec.Raw]).decode


class Body(NamedTuple):
    fields: Json
    entries: list[msgspec.Raw]
    """The history's entries, unparsed. If there are any, `fields` lacks it."""
    size: int
    tools: bytes = b""
    """The JSON of that field, if the body has `entries`."""


def body_of(content: bytes, front: Front, action: Action) -> Body:
    jsonio.check_size(len(content))
    try:
        raw = _fields(content)
        entries = _entries(raw[front.history_field]) if action != "count" else []
    except (msgspec.DecodeError, KeyError, RecursionError):
        entries = []  # a lone surrogate, a history that is one string, or a fault for the parser to name
    if len(entries) > MAX_MESSAGES:
        raise LimitExceeded(f"{len(entries):,} messages are over the limit of {MAX_MESSAGES:,}.")
    if entries:
        fields = {name: parsed(value) for name, value in raw.items() if name != front.history_field}
        return Body(fields, entries, len(content), bytes(raw.get("tools", b"")))
    if not isinstance(whole := parse_document(content), dict):
        raise InvalidRequest("The body should be a JSON object.")
    return Body(front.opened(whole, action), [], len(content))


def parsed(value: msgspec.Raw) -> object:
    return parse_document(bytes(value))
