"""A store on PostgreSQL, for workers on any number of machines."""

from __future__ import annotations

import os
import time
import weakref
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from hashlib import sha256
from typing import TYPE_CHECKING, Any, Self

from midline.archive.recent import Recent
from midline.archive.sql import COUNTERS_VERSION, SqlStore
from midline.errors import ConfigurationError, StoreError
from midline.sensitive.frames import hides_locals
from midline.sensitive.secret import Secret

if TYPE_CHECKING:
    from psycopg import Connection
    from psycopg_pool import ConnectionPool

    from midline.archive.postgres_deadline import TimedConnection

VERSION = 1
_SCHEMA = f"""
    CREATE TABLE midline_version AS SELECT {VERSION} AS version;
    CREATE TABLE midline_messages (
        conversation bytea, position integer, entry bytea NOT NULL, PRIMARY KEY (conversation, position)
    );
    CREATE TABLE midline_side (
        key bytea PRIMARY KEY, value bytea NOT NULL, owner bytea, expires float8 NOT NULL
    );
    CREATE INDEX ON midline_side (expires);
"""
_COUNTERS = f"""
    CREATE TABLE midline_counters_version AS SELECT {COUNTERS_VERSION} AS version;
    CREATE TABLE midline_counters (
        key bytea PRIMARY KEY, requests bigint NOT NULL, dollars float8 NOT NULL, expires float8 NOT NULL
    );
    CREATE INDEX ON midline_counters (expires);
"""
_OPTIONS: dict[str, Any] = {"autocommit": True, "prepare_threshold": None}
"""`TimedConnection.begin` starts each transaction. Nothing is prepared, since PgBouncer shares sessions."""
_PAUSE_SECONDS = 0.05


class _Transaction:
    """A transaction on psycopg. Text goes as bytes, since PostgreSQL's text type takes no NUL."""

    def __init__(self, connection: Connection[Any]) -> None:
        self._connection = connection

    def run(self, sql: str, *values: object) -> list[Any]:
        cursor = self._connection.execute(_translated(sql), _encoded(values), binary=True)
        return cursor.fetchall() if cursor.pgresult and cursor.pgresult.nfields else []

    def run_each(self, sql: str, rows: Iterable[Sequence[object]]) -> None:
        with self._connection.cursor() as cursor:
            cursor.executemany(_translated(sql), map(_encoded, rows))

    def changes(self, sql: str, *values: object) -> int:
        return self._connection.execute(_translated(sql), _encoded(values)).rowcount

    def make_counters(self) -> None:
        self.lock("")
        # Not to_regclass, whose cache may predate the wait for the lock.
        known = (
            "SELECT 1 FROM pg_class WHERE relname = 'midline_counters_version' AND pg_table_is_visible(oid)"
        )
        if not self.run(known):
            self._connection.execute(_COUNTERS.encode())

    def lock(self, conversation: str) -> None:
        number = int.from_bytes(sha256(f"midline {conversation}".encode()).digest()[:8], signed=True)
        self.run("SELECT pg_advisory_xact_lock(?::bigint)", number)


def _translated(sql: str) -> bytes:
    named = sql.format(messages="midline_messages", side="midline_side", counters="midline_counters")
    return named.replace("?", "%s").encode()


def _encoded(values: Sequence[object]) -> list[object]:
    return [value.encode() if isinstance(value, str) else value for value in values]


class PostgresStore(SqlStore):
    """A store in a few tables, which it makes when it needs them. It needs the `postgres` extra.

    Args:
        url: A connection URL or string. libpq's `PG*` variables fill in the rest.
        connections: The most that each process holds.
        timeout: How many seconds an operation may wait, whether for a connection, a lock or a silent server.
        recent: The cache of conversations that were loaded lately. By default the store has its own.
    """

    @hides_locals
    def __init__(
        self, url: str, *, connections: int = 10, timeout: float = 10, recent: Recent | None = None
    ) -> None:
        super().__init__(recent, timeout)
        try:
            import psycopg
            import psycopg_pool  # noqa: F401 (so that its absence shows now)
        except ImportError:
            raise ConfigurationError(
                "PostgresStore needs an extra: pip install 'midline[postgres]'."
            ) from None
        try:
            given = psycopg.conninfo.conninfo_to_dict(url)
        except psycopg.Error:  # which would quote the password
            raise ConfigurationError("The store's URL should be like postgresql://user@host/name.") from None
        patience = {"connect_timeout": max(2, int(timeout)), "tcp_user_timeout": int(timeout * 1000)}
        self._url = Secret(psycopg.conninfo.make_conninfo("", **(patience | given)))
        self._connections = connections
        self._pools: dict[int, ConnectionPool[TimedConnection]] = {}
        """The pool of each process, since a forked child must not talk on its parent's sockets."""
        weakref.finalize(self, _close, self._pools)

    def close(self) -> None:
        """Let go of this process's connections. Another use opens new ones."""
        _close(self._pools)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    @contextmanager
    def _transaction(self, *, writes: bool = False) -> Iterator[_Transaction]:
        import psycopg

        deadline = time.monotonic() + self._timeout
        try:
            with _begun(self._pools.get(os.getpid()) or self._opened(deadline), deadline) as connection:
                yield _Transaction(connection)
        except (psycopg.Error, UnicodeEncodeError) as error:
            reason = str(error).partition("\n")[0].rstrip(".")  # later lines can quote a row
            raise StoreError(f"The PostgreSQL store failed: {reason}.") from None

    @hides_locals
    def _opened(self, deadline: float) -> ConnectionPool[TimedConnection]:
        from psycopg_pool import ConnectionPool

        from midline.archive.postgres_deadline import TimedConnection

        # On a connection of its own, because a pool would hide why it cannot connect.
        with TimedConnection.connect(self._url.reveal(), **_OPTIONS) as connection:
            connection.begin(deadline)
            _prepare(connection)
        pool = ConnectionPool(
            self._url.reveal(),
            connection_class=TimedConnection,
            kwargs=_OPTIONS,
            min_size=1,
            max_size=self._connections,
            reconnect_timeout=self._timeout,  # or its waits between tries would grow to minutes
            open=False,
        )
        pool = self._pools.setdefault(os.getpid(), pool)  # another thread may have been first
        pool.open()
        return pool


@contextmanager
def _begun(pool: ConnectionPool[TimedConnection], deadline: float) -> Iterator[TimedConnection]:
    """A connection in a transaction. One that turns out to be dead is replaced while there is time."""
    import psycopg

    while True:
        with pool.connection(max(0, deadline - time.monotonic())) as connection:
            try:
                connection.begin(deadline)
            except psycopg.OperationalError:
                connection.close()
                pool.drain()  # after a restart the others are dead too, and trying each would take long
                if time.monotonic() + _PAUSE_SECONDS > deadline:
                    raise
            else:
                yield connection
                return
        time.sleep(_PAUSE_SECONDS)


def _prepare(connection: Connection[Any]) -> None:
    database = _Transaction(connection)
    database.lock("")
    if database.run("SELECT to_regclass('midline_version') IS NULL")[0][0]:
        connection.execute(_SCHEMA.encode())
    if (version := database.run("SELECT version FROM midline_version")[0][0]) > VERSION:
        raise StoreError(f"The store is version {version}, and this midline reads {VERSION}. Upgrade it.")


def _close(pools: dict[int, ConnectionPool[TimedConnection]]) -> None:
    if pool := pools.pop(os.getpid(), None):
        pool.close()
