"""Reading the many shapes in which providers, clouds and gateways report a failure."""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from midline.basics import jsonio
from midline.basics.jsonio import Json

_LONGEST_WORDS = 16_000
_MOST_LABELS = 50
_CODE_KEYS = ("code", "type", "status", "__type", "error_code", "error_type", "reason")
_STATUS_KEYS = ("code", "status_code", "statusCode", "status", "http_code")


class FailureReport(NamedTuple):
    fields: Json
    """The error object, over whatever surrounds it."""
    words: str
    code: str | None
    """The one to show."""
    codes: list[str]
    """Every code and type in lower case, the outermost first."""
    statuses: list[int]
    """HTTP statuses that the body names."""
    quotas: list[str]
    """The ids of the quotas that Google says were exceeded, in lower case."""


def read_report(body: Any) -> FailureReport:
    fields = _error_object(body)
    metadata = fields.get("metadata")
    upstream = metadata.get("raw") if isinstance(metadata, dict) else None  # OpenRouter
    said = [
        part
        for part in (fields.get("message") or fields.get("Message") or fields.get("detail"), upstream)
        if part
    ]
    words = " ".join(part if isinstance(part, str) else jsonio.dump(part).decode() for part in said)
    # A gateway passes on its upstream's whole body as a message.
    layers = [
        fields,
        *(_error_object(part.encode(errors="replace")) for part in said if isinstance(part, str)),
    ]
    labelled = [inner for layer in layers for inner in (layer, *_details(layer))]
    return FailureReport(
        fields,
        words[:_LONGEST_WORDS],
        next((fields[key] for key in _CODE_KEYS if isinstance(fields.get(key), str)), None),
        [_plain_code(label) for label in _labels(labelled, _CODE_KEYS)],
        [int(label) for label in _labels(layers, _STATUS_KEYS) if re.fullmatch("[45][0-9][0-9]", label)],
        list(_labels(labelled, ("quotaId",))),
    )


def _error_object(body: Any) -> Json:
    if isinstance(body, bytes):
        text = body[: 2**20].decode(errors="replace")
        try:
            body = jsonio.parse(text)
        except ValueError:
            return {"message": " ".join(text.split())}
    if isinstance(body, list) and body:  # Gemini wraps a stream's error in a list
        body = body[0]
    if not isinstance(body, dict):
        return {"message": body}
    inner = body.get("error") or next(iter(_objects(body.get("errors"))), {})  # Cloudflare sends a list
    if isinstance(inner, dict):
        return body | inner
    # Beside a message, a string is the error's name.
    if isinstance(inner, str) and isinstance(body.get("message"), str):
        return body | {"message": f"{inner}: {body['message']}"}
    return body | {"message": inner}


def _details(error: Json) -> Iterator[Json]:
    for key in "details", "innererror", "metadata":
        for detail in _objects(error.get(key)):
            yield detail
            yield from _objects(detail.get("violations"))


def _objects(value: Any) -> list[Json]:
    entries = value[:_MOST_LABELS] if isinstance(value, list) else [value]
    return [entry for entry in entries if isinstance(entry, dict)]


def _labels(objects: list[Json], keys: tuple[str, ...]) -> Iterator[str]:
    values = (holder.get(key) for holder in objects for key in keys)
    return (str(value)[:200].lower() for value in values if value and type(value) in (str, int))


def _plain_code(code: str) -> str:
    """AWS may write `namespace#Name:url`."""
    return code.partition(":")[0].rpartition("#")[2]
