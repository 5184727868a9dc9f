"""A store in one file: safe across threads, processes and crashes."""

from __future__ import annotations

import os
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from typing import TYPE_CHECKING, Any

from midline.archive.recent import Recent
from midline.archive.sql import COUNTERS_VERSION, SqlStore, WouldWait
from midline.archive.sqlite_pool import FILE_SUFFIXES, Pool, create_if_missing
from midline.basics.forks import delays_fork
from midline.basics.private_files import make_private
from midline.errors import StoreError

if TYPE_CHECKING:
    import sqlite3

VERSION = 2
_APPLICATION_ID = int.from_bytes(b"mdln")
_SIDE_SECONDS = 5
"""The longest that the side store waits for a lock, since a request waits with it."""
_MOST_REOPENINGS = 3
_MESSAGES = (
    "CREATE TABLE messages (conversation TEXT NOT NULL, position INTEGER NOT NULL,"
    " entry TEXT NOT NULL, PRIMARY KEY (conversation, position))"
)
_SIDE = (
    "CREATE TABLE IF NOT EXISTS side"
    " (key BLOB PRIMARY KEY, value BLOB NOT NULL, owner BLOB, expires REAL NOT NULL)",
    "CREATE INDEX IF NOT EXISTS side_expires ON side (expires)",
)
_COUNTERS = (
    f"CREATE TABLE counters_version AS SELECT {COUNTERS_VERSION} AS version",
    "CREATE TABLE counters"
    " (key BLOB PRIMARY KEY, requests INTEGER NOT NULL, dollars REAL NOT NULL, expires REAL NOT NULL)",
    "CREATE INDEX counters_expires ON counters (expires)",
)


class _Transaction:
    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database

    def run(self, sql: str, *values: object) -> list[Any]:
        return self._database.execute(_with_tables(sql), values).fetchall()

    def run_each(self, sql: str, rows: Iterable[Sequence[object]]) -> None:
        self._database.executemany(_with_tables(sql), rows)

    def changes(self, sql: str, *values: object) -> int:
        return self._database.execute(_with_tables(sql), values).rowcount

    def make_counters(self) -> None:
        if not self.run("SELECT 1 FROM sqlite_master WHERE name = 'counters_version'"):
            for statement in _COUNTERS:
                self._database.execute(statement)

    def lock(self, conversation: str) -> None:
        # A writer has the whole file already. Version 1 has the same table, and from here on its readers
        # must refuse the file, not misread it.
        self._database.execute(f"PRAGMA user_version = {VERSION}")
        self._database.execute("PRAGMA secure_delete = ON")


def _with_tables(sql: str) -> str:
    return sql.format(messages="messages", side="side", counters="counters")


class SQLiteStore(SqlStore):
    """A store in one file that only its owner can read. It needs no closing.

    Args:
        path: The file, which is made if it is missing. If it is deleted, the store starts again, empty.
        timeout: How many seconds to wait for another writer. As a side store, it waits 5 at most.
        recent: The cache of conversations that were loaded lately. By default the store has its own.
    """

    def __init__(
        self, path: str | os.PathLike[str], *, timeout: float = 60, recent: Recent | None = None
    ) -> None:
        super().__init__(recent, timeout)
        if os.fspath(path) in ("", ":memory:"):
            raise StoreError("A store needs a file. For a conversation in memory, use a list.")
        self._path, self._side_timeout = os.path.abspath(path), min(timeout, _SIDE_SECONDS)
        self._pool: Pool | None = None
        """The side store's connections, since opening one costs more than a query."""
        self._reopening = threading.Lock()
        with self._reporting(), self._connected(timeout):
            pass

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_pool": None, "_reopening": None}

    def __setstate__(self, state: dict[str, object]) -> None:
        vars(self).update(state, _reopening=threading.Lock())

    @contextmanager
    def _transaction(self, *, writes: bool = False) -> Iterator[_Transaction]:
        with self._reporting():
            if self._pool and not self._current_pool():
                self._opened_pool()
            self._make_folder()
            with self._connected(self._timeout, writes=writes) as database:
                yield _Transaction(database)

    @contextmanager
    def _side_transaction(self, *, writes: bool = False) -> Iterator[_Transaction]:
        with self._reporting():
            for _ in range(_MOST_REOPENINGS):
                pool = self._current_pool() or self._opened_pool()
                with pool.connection(waits=True) as database:
                    if writes:  # entries that are read together need not be of one moment
                        database.execute("BEGIN IMMEDIATE")
                    if not writes or pool.is_current:  # the files may have gone while it waited
                        yield _Transaction(database)
                        database.commit()
                        return
                    database.rollback()
        raise StoreError(f"The store at {self._path} failed: its files keep being replaced.")

    @contextmanager
    def _side_transaction_at_once(self) -> Iterator[_Transaction]:
        import sqlite3

        with delays_fork():
            if (pool := self._current_pool()) is None:
                raise WouldWait
            try:
                with pool.connection(waits=False) as database:
                    yield _Transaction(database)
            except sqlite3.Error:
                raise WouldWait from None

    @contextmanager
    def _reporting(self) -> Iterator[None]:
        """Surround each use of SQLite: a fork waits for it, and a failure becomes a `StoreError`."""
        import sqlite3

        try:
            with delays_fork():
                yield
        except (sqlite3.Error, OSError, UnicodeEncodeError) as error:
            raise StoreError(f"The store at {self._path} failed: {error}.") from error

    def _current_pool(self) -> Pool | None:
        pool = self._pool
        return pool if pool and pool.is_current else None

    def _opened_pool(self) -> Pool:
        """A pool on the files that are at the store's path now, in the place of any on former ones."""
        if not self._reopening.acquire(timeout=self._side_timeout):
            raise StoreError(f"The store at {self._path} failed: database is locked.")
        try:
            if pool := self._current_pool():  # another thread was first
                return pool
            if self._pool:
                self._pool.retire()
            self._make_folder()
            with self._connected(self._side_timeout, writes=True) as database:
                for statement in _SIDE:
                    database.execute(statement)
            self._has_counters = False  # the file may be a new one
            self._pool = Pool(os.path.realpath(self._path), self._side_timeout)
            return self._pool
        finally:
            self._reopening.release()

    def _make_folder(self) -> None:
        """Make the file's folder again, if that has been deleted."""
        os.makedirs(os.path.dirname(os.path.realpath(self._path)), mode=0o700, exist_ok=True)

    def _has_schema(self, database: sqlite3.Connection) -> bool:
        owner, version, tables = database.execute(
            "SELECT *, (SELECT count(*) FROM sqlite_master) FROM pragma_application_id, pragma_user_version"
        ).fetchone()
        if (tables or owner) and owner != _APPLICATION_ID:
            raise StoreError(f"{self._path} is another program's database. Give the store a file of its own.")
        if version > VERSION:
            raise StoreError(f"The store is version {version}, and this midline reads {VERSION}. Upgrade it.")
        return bool(tables)

    def _make_private(self, path: str, *, required: bool) -> None:
        """Make the files private, by path: closing a descriptor of one would drop SQLite's locks on it."""
        for suffix in FILE_SUFFIXES:
            try:
                make_private(path + suffix)
            except FileNotFoundError:
                pass
            except OSError as error:
                if required:
                    raise StoreError(f"{path}{suffix} cannot be made private: {error.strerror}.") from None

    @contextmanager
    def _connected(self, timeout: float, *, writes: bool = False) -> Iterator[sqlite3.Connection]:
        """A transaction on a connection of its own. A new file gets its tables first."""
        import sqlite3

        path = os.path.realpath(self._path)  # SQLite puts its side files beside a link's target
        create_if_missing(path)
        with closing(sqlite3.connect(path, timeout=timeout, isolation_level=None)) as database:
            database.execute("PRAGMA synchronous = EXTRA")  # a commit also survives a power cut
            is_new = not self._has_schema(database)  # refuses another program's file before it is touched
            database.execute("BEGIN IMMEDIATE" if writes or is_new else "BEGIN")
            self._make_private(path, required=writes or is_new)
            if is_new and not self._has_schema(database):
                for statement in _MESSAGES, *_SIDE:
                    database.execute(statement)
                database.execute(f"PRAGMA application_id = {_APPLICATION_ID}")
                database.execute(f"PRAGMA user_version = {VERSION}")
            yield database
            database.execute("COMMIT")
