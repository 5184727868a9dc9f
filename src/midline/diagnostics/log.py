"""Reading a JSON Lines log of requests, from midline's journal or from any other tool."""

import io
import json
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from midline.basics import jsonio
from midline.basics.jsonio import Json
from midline.diagnostics.cache import MeasuredBody
from midline.errors import ArchiveError, ConfigurationError, MidlineError
from midline.formats.registry import adapter_for, adapter_of
from midline.ir import Usage
from midline.middlewares.journal import VERSION as JOURNAL_VERSION

LONGEST_LINE = 32 * 2**20

_BODY_KEYS = ("body", "request", "request_body")
_REPLY_KEYS = ("response", "reply", "response_body")


class Logged(NamedTuple):
    line: int
    sent: MeasuredBody
    usage: Usage | None
    failed: bool


class Unreadable(NamedTuple):
    line: int
    problem: str


def read_log(file: io.BufferedReader) -> Iterator[Logged | Unreadable]:
    """One line is held at a time. A bad line is reported, and reading goes on."""
    text = io.TextIOWrapper(file, json.detect_encoding(file.peek(4)[:4]), errors="surrogateescape")
    number = 0
    try:
        while line := text.readline(LONGEST_LINE):
            number += 1
            if number == 1 and line.strip() == "[":
                raise ArchiveError(
                    "The file is a JSON array. A log has one object a line: try `jq -c '.[]'`."
                )
            if len(line) == LONGEST_LINE and line[-1] != "\n":
                while (line := text.readline(2**20)) and line[-1] != "\n":
                    pass
                yield Unreadable(number, f"it is over the limit of {LONGEST_LINE >> 20} MiB")
            elif line.strip("\ufeff \t\n"):
                entry = _read_line(number, line.removeprefix("\ufeff"))  # joined files keep their marks
                if entry is not None:
                    yield entry
    except UnicodeError:
        yield Unreadable(number + 1, f"the rest of the file is not {text.encoding}")
    finally:
        text.detach()


def _read_line(number: int, line: str) -> Logged | Unreadable | None:
    if not line.isascii() and re.search("[\udc80-\udcff]", line):
        return Unreadable(number, "it is not UTF-8; save the file as UTF-8")
    if line.lstrip().startswith("["):
        return Unreadable(number, "it opens an array, and a log has one object a line")
    try:
        return _logged(number, jsonio.parse(line.rstrip()))
    except json.JSONDecodeError as error:
        return Unreadable(number, f"it is not JSON: {jsonio.syntax_problem(error)} at column {error.colno}")
    except MidlineError as error:
        return Unreadable(number, str(error).removesuffix("."))
    except (TypeError, ValueError, AttributeError):
        return Unreadable(number, "it is not a request body, or a record that holds one")


def _inner(record: Json, keys: tuple[str, ...]) -> Json:
    """What is under one of `keys`, however often it is wrapped or held as a string."""
    for key in keys:
        if isinstance(held := record.get(key), dict | str):
            return _inner(jsonio.parse(held) if isinstance(held, str) else held, (*keys, "body"))
    return record


def _logged(number: int, record: Json) -> Logged | None:
    """`None` for an attempt that ended before anything was sent."""
    if record.get("midline_journal", JOURNAL_VERSION) != JOURNAL_VERSION:
        raise ArchiveError("it is from a later version of midline's journal")
    if "midline_journal" in record and "error" in record and "body" not in record:
        return None
    body = _inner(record, _BODY_KEYS)
    try:
        adapter = adapter_for(str(record.get("api")))
    except ConfigurationError:  # another tool's word, or none
        adapter = adapter_of(body)
    in_url = re.search(r"models/([^:/]+):", str(record.get("url")))
    sent = MeasuredBody(
        body, adapter, body.get("model") or record.get("model") or (in_url[1] if in_url else None)
    )

    status = record.get("status")
    failed = bool(record.get("error")) or (isinstance(status, int) and status >= 400)
    usage: Usage | None = None
    if "midline_journal" in record:
        usage = Usage(**record.get("usage", {}))
    elif counts := _usage_field(record):
        usage = adapter.usage(counts)
    return Logged(number, sent, usage if usage and usage.input_tokens else None, failed)


def _usage_field(record: Json) -> Any:
    try:
        reply = _inner(record, _REPLY_KEYS)
    except (ValueError, AttributeError):  # a stream's raw text
        reply = record
    return reply.get("usage") or reply.get("usageMetadata") or record.get("usage")
