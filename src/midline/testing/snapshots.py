"""midline's values as text or data for a snapshot: in wire order, opaque state as digests, no credentials."""

import re
from collections import OrderedDict
from collections.abc import Iterable, Mapping
from difflib import unified_diff
from typing import Any

import attrs

from midline import ir
from midline.archive.entries import to_entry
from midline.basics import jsonio
from midline.basics.jsonio import FrozenJson, Json
from midline.basics.value import wrong_type
from midline.errors import InvalidRequest
from midline.ir import Assistant, Note, Request
from midline.ir.events import Delta
from midline.middlewares.redact.middleware import with_placeholders
from midline.middlewares.redact.records import masked_before
from midline.pipeline import Pipeline, Step, Wire
from midline.pipeline.middleware import AnyMiddleware
from midline.pipeline.secrets import secrets_of, without_credentials
from midline.pipeline.steps import Change
from midline.sensitive.scrub import HIDDEN, Scrubber, digest, printable, scrub
from midline.sensitive.secret import Secret, secrets_in
from midline.targets import Target
from midline.targets.endpoint import public_headers

WITH_CONTENT = (
    Wire | Request | ir.Message | ir.Part | ir.Citation | ir.Tool | ir.ProviderTool | ir.Extras
) | (Step | Change | Delta | FrozenJson)
"""The values whose `repr` leaves their content out."""
_LEFT_OUT = ("context", "details")


def as_data(value: object, masked: Iterable[Secret]) -> Any:
    """All the content of a value as JSON data, in ordered dicts, which syrupy does not sort.

    The `masked` values are hidden in it. A part or an event cannot tell which were put back into it.
    """
    secrets = set(masked)
    data = _plain(value, secrets)
    clean = Scrubber(*(secret.reveal() for secret in secrets))(data)
    if isinstance(value, ir.ToolCall) and value.restored and HIDDEN not in clean["arguments"]:
        raise InvalidRequest("Redact has put a value back into this call. Compare the whole reply instead.")
    return _ordered(clean)


def _plain(value: Any, secrets: set[Secret]) -> Any:
    """A value as JSON data without opaque state. What else must be hidden in it is added to `secrets`."""
    match value:
        case Wire():
            sent = {"url": value.url, "headers": dict(value.headers), "body": value.scrubbed()}
            return {"type": "Wire", **sent, "notes": _plain(value.notes, secrets)}
        case Step():
            after = value._scrub(_plain(value.after, secrets))
            about = {"name": value.name, "stage": value.stage, "changes": value.lines(limit=None)}
            return {"type": "Step", **about, "after": after}
        case Request():
            secrets |= secrets_of(value, value.target.base_url or "")
            return jsonio.parse(without_credentials(jsonio.dump(_fields(value, secrets)), value))
        case Assistant():  # records hold text as it was before masking
            secrets.update(claim.value for claim in masked_before(value))
            records = jsonio.present(records=sorted(value.records) or None)
            return _fields(with_placeholders(value), secrets) | records
        case Target():
            headers = dict.fromkeys(value.private_headers, HIDDEN) | dict(public_headers(value, {}))
            place = {name: getattr(value, name) for name in ("base_url", "region", "project", "resource")}
            return jsonio.present(name=value.name, api=value.api, **place, headers=headers or None)
        case ir.Image() | ir.File() if value.url and "?" in value.url:  # the query may be a signature
            secrets.add(Secret(value.url.partition("?")[2]))
            return _fields(value, secrets)
        case ir.ProviderTool() | ir.Native():
            fields = _fields(value, secrets)
            secrets.update(map(Secret, secrets_in(fields)))
            return fields
        case ir.Envelope():
            return f"{value.scope} {digest(value.reveal())}"
        case Note():
            return str(value)
        case bytes():
            return digest(value.decode("latin-1"))
        case type():
            return value.__name__
        case Mapping():
            return {name: _plain(item, secrets) for name, item in value.items()}
        case tuple() | list():
            return [_plain(item, secrets) for item in value]
        case str() | int() | float() | None:
            return value
    if attrs.has(type(value)) and type(value).__module__.startswith("midline."):
        return _fields(value, secrets)
    raise wrong_type(
        "A wire snapshot",
        "a Wire, a reply, another of midline's values or text",
        value,
        "Compare pipeline.render(request).",
    )


def _fields(value: Any, secrets: set[Secret]) -> Json:
    """The type of a value, and those of its fields that do not have their defaults."""
    return {"type": type(value).__name__} | {
        field.name: _plain(given, secrets)
        for field in attrs.fields(type(value))
        if field.name not in _LEFT_OUT and (given := getattr(value, field.name)) != field.default
    }


def _ordered(data: Any) -> Any:
    if isinstance(data, dict):
        return OrderedDict((name, _ordered(value)) for name, value in data.items())
    if isinstance(data, list):
        return [*map(_ordered, data)]
    return printable(data) if isinstance(data, str) else data  # syrupy would take a "\r\n" for a "\n"


def as_text(value: object, masked: Iterable[Secret]) -> str:
    """A value as the text of a snapshot file."""
    if isinstance(value, Wire):
        return describe(value)
    if isinstance(value, Assistant):
        return describe_reply(value)
    if isinstance(value, str):
        return str(scrub(value))
    return _text(_lines(as_data(value, masked)), ())


def describe(wire: Wire, *, content: bool = True) -> str:
    headers = [f"{name}: {value}" for name, value in wire.headers.items()]
    return _text([f"POST {wire.url}", *headers, "", *_lines(wire.scrubbed(content=content))], wire.notes)


def describe_reply(reply: Assistant) -> str:
    """A reply as text: its model, stop reason and parts, with placeholders where values were put back."""
    reply = with_placeholders(reply)
    parts = jsonio.parse(to_entry(Assistant(reply.parts)))["parts"]
    for holder in (holder for part in parts for holder in (part, part.get("native") or {})):
        holder.pop("state", None)
    state = (
        reply.state and reply.state.opaque and ("kept" if reply.state.carrier == reply.digest else "edited")
    )
    about = jsonio.present(model=reply.model, stop_reason=reply.stop_reason, state=state or None)
    return _text(_lines(scrub(about | {"parts": parts})), reply.notes)


def without_content(wire: Wire) -> str:
    """A request as snapshot text with digests in place of all content, for when that must not be stored."""
    return describe(wire, content=False)


def effect(middleware: AnyMiddleware, request: Request) -> str:
    """What one middleware alone changes on the wire, as a diff for a snapshot."""
    before, after = Pipeline().render(request), Pipeline([middleware]).render(request)
    hide = after.scrubber()
    old, new = ([f"POST {wire.url}", *_lines(hide(wire.scrubbed()))] for wire in (before, after))
    # Line numbers would change the snapshot whenever the sample grew.
    diff = ["@@" if line.startswith("@@") else line for line in unified_diff(old, new, lineterm="")][2:]
    return _text(diff or ["no change"], (note for note in after.notes if note not in before.notes))


def _lines(body: Json) -> list[str]:
    """Indented JSON, with long strings broken at their own line ends so that a diff can point at one."""
    lines: list[str] = []
    for line in jsonio.pretty(body).split("\n"):
        indent = " " * (len(line) - len(line.lstrip()) + 2)
        first, *rest = re.findall(r"(?:[^\\]|\\[^n])*+(?:\\n)?", line)[:-1] if len(line) > 80 else [line]
        lines += first, *(indent + piece for piece in rest)
    return lines


def _text(lines: list[str], notes: Iterable[Note]) -> str:
    return printable("\n".join([*lines, *(f"# {note}" for note in notes)])) + "\n"
