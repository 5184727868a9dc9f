"""Splitting a file into its records, one at a time: JSON Lines, or a JSON document that lists them."""

import io
import json
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import ijson  # type: ignore[import-untyped]

from midline.basics import jsonio
from midline.errors import LimitExceeded

LONGEST_RECORD = 32 * 2**20

_TOO_LONG = f"it is over the limit of {LONGEST_RECORD >> 20} MiB"
_LISTS = {
    r"\[\s*(\{|\]|$)": "item",
    r'\{\s*"log"\s*:\s*\{': "log.entries.item",  # HAR
    r'\{\s*"data"\s*:\s*\[': "data.item",  # a page of LiteLLM's spend logs
    r'\{\s*"interactions"\s*:\s*\[': "interactions.item",  # a VCR cassette
    r"\{[ \t]*[\r\n]": "",  # indented objects, as jq prints them
}
"""By how a file begins, where its records are. Any other file has one on each line."""

_OTHER_KINDS = {
    "\x1f|\\(.\\/|PK\x03\x04|BZh|.7zXZ": "compressed. Unpack it into `midline audit -`",
    "SQLite format": "a database. Export its requests as JSON",
    "PAR1": "a Parquet file. Export its requests as JSON",
    r"(---\s+)?(http_)?interactions:": "a cassette in YAML. Convert it with `yq -o=json`",
    r'.{0,40}"version":\s*\d+,\s*"messages"': "a saved conversation, which holds no requests. See Journal",
    r'\{.*"(sessionId|leafUuid)"': "a Claude Code transcript, which has the messages and not the requests",
    r'\{.*"type":\s*"session_meta"': "a Codex transcript, which has the messages and not the requests",
    r'\{\s*"resource(Spans|Logs)"': "an OpenTelemetry export, which has no request bodies",
    r"(event|data):": "one reply's event stream",
    "<": "HTML or XML",
    r'[\w" .]+([,;\t][\w" .]+)+[\r\n]': "a table. Export it as JSON",
}
"""By how a file begins, what it is if no request is found in it."""


class Record(NamedTuple):
    line: int
    """In a list, its position."""
    value: Any


class UnreadableLine(NamedTuple):
    line: int
    problem: str


class RecordFile:
    def __init__(self, file: io.BufferedReader) -> None:
        self._file, start = file, file.peek(4096)[:4096]
        self._encoding = json.detect_encoding(start)
        self._start = start.decode(self._encoding, "replace").lstrip(" \t\r\n")
        self._path = next((path for begins, path in _LISTS.items() if re.match(begins, self._start)), None)

    @property
    def unit(self) -> str:
        """What a record's number counts."""
        return "line" if self._path is None else "entry"

    @property
    def other_kind(self) -> str | None:
        kinds = (kind for begins, kind in _OTHER_KINDS.items() if re.match(begins, self._start, re.DOTALL))
        return next(kinds, None)

    def __iter__(self) -> Iterator[Record | UnreadableLine]:
        text = io.TextIOWrapper(self._file, self._encoding, errors="surrogateescape")
        number = 0
        try:
            for record in _lines(text) if self._path is None else _listed(text, self._path):
                number = record.line
                yield record
        except UnicodeError:
            yield UnreadableLine(number + 1, f"the rest of the file is not {text.encoding}")
        except ijson.JSONError:
            yield UnreadableLine(number + 1, "the rest of the file is not JSON, or is cut short")
        except LimitExceeded:
            yield UnreadableLine(number + 1, f"{_TOO_LONG}, and the rest of the file is not read")
        finally:
            text.detach()


def _lines(text: io.TextIOWrapper) -> Iterator[Record | UnreadableLine]:
    number = 0
    while line := text.readline(LONGEST_RECORD):
        number += 1
        if len(line) == LONGEST_RECORD and line[-1] != "\n":
            while (line := text.readline(2**20)) and line[-1] != "\n":
                pass
            yield UnreadableLine(number, _TOO_LONG)
        elif line.strip("\ufeff \t\n"):
            yield _parsed(number, line.removeprefix("\ufeff"))  # joined files keep their marks


def _parsed(number: int, line: str) -> Record | UnreadableLine:
    if not line.isascii() and re.search("[\udc80-\udcff]", line):
        return UnreadableLine(number, "it is not UTF-8; save the file as UTF-8")
    try:
        return Record(number, jsonio.parse(line.rstrip()))
    except json.JSONDecodeError as error:
        return UnreadableLine(
            number, f"it is not JSON: {jsonio.syntax_problem(error)} at column {error.colno}"
        )
    except LimitExceeded as error:
        return UnreadableLine(number, str(error).removesuffix("."))


class _Metered:
    """The text in UTF-8, which ijson needs, up to the limit for each record."""

    def __init__(self, text: io.TextIOWrapper) -> None:
        self._text, self.since_record = text, 0

    def read(self, size: int) -> bytes:
        self.since_record += size
        if self.since_record > LONGEST_RECORD:
            raise LimitExceeded(_TOO_LONG)
        return self._text.read(size).encode()


def _listed(text: io.TextIOWrapper, path: str) -> Iterator[Record]:
    source = _Metered(text)
    # Records that share a buffer with a fault are lost with it, so the buffer is small.
    values = ijson.items(source, path, multiple_values=True, use_float=True, buf_size=4096)
    for number, value in enumerate(values, 1):
        source.since_record = 0
        yield Record(number, value)
