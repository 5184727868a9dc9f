"""A log's calls, in the order in which they were made."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing

from midline.basics import jsonio
from midline.diagnostics.logs.files import Record, RecordFile, UnreadableLine
from midline.diagnostics.logs.records import Logged, read_record, time_of
from midline.errors import MidlineError


def calls_in(file: RecordFile) -> Iterator[Logged | UnreadableLine]:
    """One record is held at a time. A bad one is reported, and reading goes on."""
    for record in _in_order(file):
        if entry := _call(record) if isinstance(record, Record) else record:
            yield entry


def _in_order(file: RecordFile) -> Iterator[Record | UnreadableLine]:
    """Exports often come newest first, and HAR files in any order."""
    # A database with no name is a private file that is already deleted.
    with closing(sqlite3.connect("")) as waiting:
        waiting.execute("create table records (began real, line integer, value blob)")
        waiting.execute("create index in_order on records (began)")
        for record in file:
            if isinstance(record, UnreadableLine) or (began := time_of(record.value)) is None:
                yield record
                continue
            try:
                waiting.execute(
                    "insert into records values (?, ?, ?)", (began, record.line, jsonio.dump(record.value))
                )
            except MidlineError as error:
                yield UnreadableLine(record.line, str(error).removesuffix("."))
        for line, value in waiting.execute("select line, value from records order by began"):
            yield Record(line, jsonio.parse(value))


def _call(record: Record) -> Logged | UnreadableLine | None:
    try:
        return read_record(*record)
    except MidlineError as error:
        return UnreadableLine(record.line, str(error).removesuffix("."))
    except (AttributeError, LookupError, RecursionError, TypeError, ValueError):
        return UnreadableLine(record.line, "it is not a request body, or a record that holds one")
