"""One message as JSON data, and back. The archive and the store share this form."""

from base64 import b64decode, b64encode
from typing import Any

import attrs
import orjson

from midline.basics import jsonio
from midline.basics.jsonio import FrozenJson, Json
from midline.errors import ArchiveError
from midline.ir import (
    Ambient,
    Assistant,
    CacheMarker,
    Envelope,
    File,
    Image,
    Message,
    Part,
    Reasoning,
    System,
    Text,
    ToolCall,
    ToolResult,
    Usage,
    User,
)
from midline.sensitive.placeholders import kinds_restored

_ROLES: dict[str, type[Message]] = {
    "system": System,
    "user": User,
    "assistant": Assistant,
    "tool": ToolResult,
}
_PARTS: dict[str, type[Part]] = {
    "text": Text,
    "image": Image,
    "file": File,
    "ambient": Ambient,
    "reasoning": Reasoning,
    "tool_call": ToolCall,
}
_NAMES: dict[type, str] = {kind: name for name, kind in (_ROLES | _PARTS).items()}


def to_entry(message: Message) -> bytes:
    return jsonio.dump({"role": _NAMES[type(message)], **_fields(message)})


def _fields(value: Any) -> Json:
    """The fields that differ from their defaults."""
    return {
        field.name: _plain(getattr(value, field.name))
        for field in attrs.fields(type(value))
        if field.name == "parts" or (field.eq and getattr(value, field.name) != field.default)
    }


def _plain(value: Any) -> Any:
    match value:
        case tuple():
            return [{"type": _NAMES[type(part)], **_fields(part)} for part in value]
        case CacheMarker() | Usage():
            return _fields(value)
        case Envelope():
            return value.to_archive()
        case FrozenJson():
            return orjson.Fragment(value.raw)
        case bytes():
            return b64encode(value).decode()
    return value


def from_entries(entries: Any, source: str) -> list[Message]:
    from midline.archive.shapes import Entries
    from midline.sensitive.validation import check

    damaged = f"{source} is damaged"
    messages = []
    for position, entry in enumerate(
        check(Entries, {"messages": entries}, ArchiveError, damaged)["messages"]
    ):
        try:
            messages.append(_message(entry))
        except ValueError as error:
            raise ArchiveError(f"{damaged}: messages[{position}]: {error}") from None
    return messages


def _message(entry: Json) -> Message:
    for index, kinds in kinds_restored(entry["records"]).items() if "records" in entry else ():
        if index < len(entry["parts"]) and entry["parts"][index]["type"] == "tool_call":
            entry["parts"][index]["restored"] = kinds
    entry["parts"] = tuple([_part(part) for part in entry["parts"]])
    if "usage" in entry:
        entry["usage"] = Usage(**entry["usage"])
    if "records" in entry:
        entry["records"] = FrozenJson(jsonio.dump(entry["records"], option=orjson.OPT_SORT_KEYS))
    return _ROLES[entry.pop("role")](**entry)


def _part(entry: Json) -> Part:
    if "cache" in entry:
        entry["cache"] = CacheMarker(**entry["cache"])
    if "data" in entry:
        entry["data"] = b64decode(entry["data"], validate=True)
    return _PARTS[entry.pop("type")](**entry)
