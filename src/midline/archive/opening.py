"""Opening the store that a path or a URL names."""

import os
import re
from typing import TypeVar

from midline.archive.counters import CounterStore, MemoryCounters
from midline.archive.postgres import PostgresStore
from midline.archive.sql import SqlStore
from midline.archive.sqlite import SQLiteStore
from midline.errors import ConfigurationError
from midline.sensitive.frames import hides_locals

T = TypeVar("T")

_POSTGRES = re.compile(r"postgres(ql)?://|\s*(host|hostaddr|port|dbname|user|password|service|sslmode)\s*=")


@hides_locals
def opened(given: T | str | os.PathLike[str], kind: str, method: str) -> T | SqlStore:
    """The store at a path or a URL. Anything else must be a store of this `kind`, known by its `method`."""
    if isinstance(given, str) and _POSTGRES.match(given):
        return PostgresStore(given)
    if isinstance(given, os.PathLike) or (isinstance(given, str) and "://" not in given):
        return SQLiteStore(given)
    if isinstance(given, str) or not hasattr(given, method):
        raise ConfigurationError(f"store must be a path, a postgresql:// URL or a {kind}.")
    return given


@hides_locals
def counters_of(store: CounterStore | str | os.PathLike[str] | None) -> CounterStore:
    """The counters in a store, a SQLite file or a PostgreSQL database. With `None` they are in memory."""
    return MemoryCounters() if store is None else opened(store, "CounterStore", "counted")
