"""The saved form of a message, its *entry*: writing and reading it. Archives and stores share this form.

A field that a class gains is saved once `FIELDS` names it. Each version only adds to the one before, so one
reader serves all.
"""

from base64 import b64decode, b64encode
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any

import attrs

from midline import ir
from midline.basics import jsonio
from midline.basics.jsonio import FrozenJson, Json
from midline.errors import ArchiveError, LimitExceeded
from midline.sensitive.placeholders import RESTORED, kinds_restored
from midline.sensitive.scrub import label

ROLES: dict[str, type[ir.Message]] = {
    "system": ir.System,
    "user": ir.User,
    "assistant": ir.Assistant,
    "tool": ir.ToolResult,
}
PARTS: dict[str, type[ir.Part]] = {
    "text": ir.Text,
    "image": ir.Image,
    "file": ir.File,
    "ambient": ir.Ambient,
    "reasoning": ir.Reasoning,
    "tool_call": ir.ToolCall,
    "summary": ir.Summary,
    "native": ir.Native,
}

_MEDIA = "data", "media_type", "url", "file_id", "cache", "volatile", "extras"
FIELDS: dict[type, tuple[str, ...]] = {
    ir.System: ("parts", "extras"),
    ir.User: ("parts", "extras"),
    ir.ToolResult: ("call_id", "parts", "is_error", "extras"),
    ir.Assistant: (
        "parts",
        "state",
        "model",
        "stop_reason",
        "usage",
        "details",
        "extras",
        "records",
        "drafts",
    ),
    ir.Text: ("text", "cache", "volatile", "citations", "extras"),
    ir.Image: (*_MEDIA, "detail"),
    ir.File: (*_MEDIA, "filename"),
    ir.Ambient: ("name", "text", "pinned", "trusted", "cache", "volatile"),
    ir.Reasoning: ("text", "extras"),
    ir.ToolCall: ("id", "name", "arguments", "kind", "namespace", "extras", "cache"),
    ir.Summary: ("text", "native", "covers", "cache"),
    ir.Native: ("api", "item", "state", "cache", "volatile"),
    ir.Citation: ("url", "title", "quote", "start", "end", "native"),
    ir.Extras: ("api", "fields", "form", "scope"),
    ir.CacheMarker: ("ttl",),
    ir.ReplyDetails: ("id", "model", "container", "stop", "reports"),
    ir.Usage: (
        *("input_tokens", "output_tokens", "cache_read_tokens"),
        *("cache_write_tokens", "long_cache_write_tokens", "reasoning_tokens"),
        *("tool_prompt_tokens", "audio_input_tokens", "audio_cache_read_tokens"),
        *("audio_output_tokens", "image_output_tokens"),
        *("tool_uses", "tiers", "reported_cost", "model", "last_prompt_tokens", "iterations"),
    ),
}

_NAMES: dict[type, str] = {kind: name for name, kind in (ROLES | PARTS).items()}
_DEFAULTS = {kind: {field.name: field.default for field in attrs.fields(kind)} for kind in FIELDS}
_KNOWN = {kind: frozenset(names) for kind, names in FIELDS.items()}


def to_entry(message: ir.Message) -> bytes:
    """The message as one line of JSON."""
    return jsonio.dump(_entry(message))


def _entry(message: ir.Message) -> Json:
    return {"role": _NAMES[type(message)], **_written(message)}


def _written(value: Any) -> Json:
    """A value as JSON data, without the fields that have their defaults."""
    defaults = _DEFAULTS[type(value)]
    fields = {name: getattr(value, name) for name in FIELDS[type(value)]}
    return {
        name: _plain(name, field)
        for name, field in fields.items()
        if name == "parts" or field != defaults[name]
    }


def _plain(name: str, value: Any) -> Any:
    match value:
        case str() | int() | float():
            return value
        case tuple() if name == "parts":
            return [{"type": _NAMES[type(part)], **_written(part)} for part in value]
        case tuple() if name == "drafts":
            return list(map(_entry, value))
        case tuple():
            return [_plain(name, entry) for entry in value]
        case ir.Envelope():
            return value.to_archive()
        case FrozenJson():  # as a string, since a store may sort keys, and a provider's JSON must not change
            return jsonio.fragment(value.raw) if name == "records" else value.raw.decode()
        case bytes():
            return b64encode(value).decode()
    return _written(value)


def from_entries(entries: Iterable[Any], source: str, first: int = 0) -> list[ir.Message]:
    """The messages in parsed `entries`, which are used up. Errors name `source`, and count from `first`."""
    messages = []
    for position, entry in enumerate(entries, first):
        try:
            messages.append(_message(entry))
            continue
        except LimitExceeded:
            raise
        except ValueError as error:
            problem = str(error).rstrip(".")
        raise ArchiveError(f"{source} is damaged: messages[{position}]: {problem}.")
    return messages


def _message(entry: Any) -> ir.Message:
    message: ir.Message = _tagged(ROLES, "role", entry)
    if "parts" not in entry:
        raise ValueError("it lacks 'parts'")
    if type(message) is ir.Assistant and RESTORED in message.records:
        parts = list(message.parts)
        for index, kinds in kinds_restored(message.records).items():
            if index < len(parts) and isinstance(call := parts[index], ir.ToolCall):
                parts[index] = call.replace(restored=kinds)
        return attrs.evolve(message, parts=parts)  # to `replace`, these parts are equal to the old
    return message


def _tagged(kinds: Mapping[str, type], tag: str, entry: Any) -> Any:
    try:
        kind = kinds[entry.pop(tag)]
    except (AttributeError, LookupError, TypeError):
        raise ValueError(f"its {tag!r} should be one of: {', '.join(kinds)}") from None
    return _read(kind, entry)


def _read(kind: type, entry: Any) -> Any:
    if type(entry) is not dict:
        raise ValueError(f"a {kind.__name__} should be an object")
    if not _KNOWN[kind].issuperset(entry):  # ignoring it would lose it
        raise ValueError(f"a {kind.__name__} has no field {label(min(entry.keys() - _KNOWN[kind]))!r}")
    for name in filter(_READERS.__contains__, entry):
        entry[name] = _READERS[name](entry[name])
    try:
        return kind(**entry)
    except TypeError:
        required = (name for name, default in _DEFAULTS[kind].items() if default is attrs.NOTHING)
        missing = [name for name in required if name not in entry]
    raise ValueError(f"a {kind.__name__} lacks {missing[0]!r}" if missing else "a field has the wrong type")


def _each(read: Callable[[Any], Any], entries: Any) -> tuple[Any, ...]:
    if type(entries) is not list:
        raise ValueError("parts, citations, drafts and iterations should be lists")
    return tuple(map(read, entries))


def _data(text: Any) -> bytes:
    if type(text) is not str:
        raise ValueError("data should be base64")
    return b64decode(text, validate=True)


def _json_text(text: Any) -> FrozenJson:
    if type(text) is not str or not text.startswith("{"):
        raise ValueError("a provider's JSON should be a string that holds an object")
    return jsonio.freeze(jsonio.parse(text))


def _records(records: Any) -> FrozenJson:
    if type(records) is not dict:
        raise ValueError("records should be an object")
    return FrozenJson(jsonio.dump(records, sort_keys=True))


_READERS: dict[str, Callable[[Any], Any]] = {
    "parts": partial(_each, partial(_tagged, PARTS, "type")),
    "citations": partial(_each, partial(_read, ir.Citation)),
    "drafts": partial(_each, _message),
    "cache": partial(_read, ir.CacheMarker),
    "details": partial(_read, ir.ReplyDetails),
    "extras": partial(_read, ir.Extras),
    "native": partial(_read, ir.Native),
    "usage": partial(_read, ir.Usage),
    "iterations": partial(_each, partial(_read, ir.Usage)),
    # Damaged state must not keep the public parts from loading, and this never raises.
    "state": lambda stored: None if stored is None else ir.Envelope.from_archive(stored),
    "data": _data,
    "records": _records,
    **dict.fromkeys(("item", "fields", "form", "stop", "reports"), _json_text),
}
