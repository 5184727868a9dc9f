"""Durable conversations: append-only, safe across threads, processes and crashes."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from typing import TYPE_CHECKING, Protocol

from midline.archive.entries import from_entries, to_entry
from midline.basics import jsonio
from midline.basics.private_files import create_private, make_private
from midline.errors import Conflict, StoreError
from midline.ir import Message
from midline.ir.history import checked_messages
from midline.sensitive.frames import hides_locals

if TYPE_CHECKING:
    import sqlite3

VERSION = 2
_APPLICATION_ID = int.from_bytes(b"mdln")
_FILE_SUFFIXES = ("", "-journal", "-wal", "-shm")


class Store(Protocol):
    """Where conversations are kept between processes."""

    def load(self, conversation: str) -> list[Message]:
        """The conversation's messages. One that was never written is empty."""

    def append(self, conversation: str, messages: Iterable[Message], *, after: int) -> int:
        """Add all of `messages` or none, and return the new length.

        `after` is how many messages the writer has seen. Any other length is a `Conflict`.
        """


class SQLiteStore:
    """A `Store` in one file that only its owner can read. It holds no connection, so it needs no closing."""

    def __init__(self, path: str | os.PathLike[str], *, timeout: float = 60) -> None:
        if os.fspath(path) in ("", ":memory:"):
            raise StoreError("A store needs a file. For a conversation in memory, use a list.")
        self._path, self._timeout = os.path.abspath(path), timeout
        with self._transaction() as database:
            if self._has_schema(database):
                return
        with self._transaction(writes=True) as database:
            if not self._has_schema(database):
                database.execute(
                    "CREATE TABLE messages (conversation TEXT NOT NULL, position INTEGER NOT NULL,"
                    " entry TEXT NOT NULL, PRIMARY KEY (conversation, position))"
                )
                database.execute(f"PRAGMA application_id = {_APPLICATION_ID}")
                database.execute(f"PRAGMA user_version = {VERSION}")

    @hides_locals
    def load(self, conversation: str, *, after: int = 0) -> list[Message]:
        """The messages of `conversation`, without the first `after`. One that was never written is empty."""
        with self._transaction() as database:
            _check_position(database, conversation, after)
            query = "SELECT position, entry FROM messages WHERE conversation = ? AND position >= ? ORDER BY 1"
            rows = database.execute(query, (conversation, after)).fetchall()
        source = f"Conversation {conversation!r}"
        if rows and rows[-1][0] != after + len(rows) - 1:
            raise StoreError(f"{source} is damaged: some of its messages are missing.")
        try:
            entries = [jsonio.parse(entry) for _, entry in rows]
        except (TypeError, ValueError):
            raise StoreError(f"{source} is damaged: one of its messages is not JSON.") from None
        return from_entries(entries, source)

    @hides_locals
    def append(self, conversation: str, messages: Iterable[Message], *, after: int) -> int:
        """Add `messages` to a `conversation` of the length `after`, and return its new length."""
        entries = [to_entry(message).decode() for message in checked_messages(messages)]
        for entry in entries:
            jsonio.check_size(len(entry))
        with self._transaction(writes=True) as database:
            if (length := _length(database, conversation)) != after:
                raise Conflict(
                    f"Conversation {conversation!r} has {length} messages, not {after}. Load it again."
                )
            # Version 1 has the same table. From here on its readers must refuse the file, not misread it.
            database.execute(f"PRAGMA user_version = {VERSION}")
            rows = ((conversation, position, entry) for position, entry in enumerate(entries, after))
            database.executemany("INSERT INTO messages VALUES (?, ?, ?)", rows)
        return after + len(entries)

    def fork(self, conversation: str, name: str, *, at: int | None = None) -> int:
        """Start `name` with the first `at` messages of `conversation`, or all. Returns how many that is."""
        with self._transaction(writes=True) as database:
            length = _length(database, conversation) if at is None else at
            _check_position(database, conversation, length)
            if _length(database, name):
                raise Conflict(f"Conversation {name!r} exists already. Fork to a new name.")
            database.execute(
                "INSERT INTO messages SELECT ?, position, entry FROM messages"
                " WHERE conversation = ? AND position < ?",
                (name, conversation, length),
            )
        return length

    def conversations(self) -> list[str]:
        """The names of all conversations, in order."""
        with self._transaction() as database:
            return [
                name for (name,) in database.execute("SELECT DISTINCT conversation FROM messages ORDER BY 1")
            ]

    def delete(self, conversation: str) -> None:
        """Remove `conversation`, overwriting its content in the file."""
        with self._transaction(writes=True) as database:
            database.execute("PRAGMA secure_delete = ON")
            database.execute("DELETE FROM messages WHERE conversation = ?", (conversation,))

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
        """By path, since closing a descriptor of the file would drop SQLite's locks on it."""
        for suffix in _FILE_SUFFIXES:
            try:
                make_private(path + suffix)
            except FileNotFoundError:
                pass
            except OSError as error:
                if required:
                    raise StoreError(f"{path}{suffix} cannot be made private: {error.strerror}.") from None

    @contextmanager
    def _transaction(self, *, writes: bool = False) -> Iterator[sqlite3.Connection]:
        import sqlite3

        path = os.path.realpath(self._path)  # SQLite puts its side files beside a link's target
        if not os.path.exists(path):
            with suppress(OSError):  # another writer was first, or SQLite will create it or say what is wrong
                create_private(path)
        try:
            with closing(sqlite3.connect(path, timeout=self._timeout, isolation_level=None)) as database:
                database.execute("PRAGMA synchronous = EXTRA")  # a commit also survives a power cut
                database.execute("BEGIN IMMEDIATE" if writes else "BEGIN")
                self._has_schema(database)  # refuses another program's file before its mode is touched
                self._make_private(path, required=writes)
                yield database
                database.execute("COMMIT")
        except (sqlite3.Error, UnicodeEncodeError) as error:
            raise StoreError(f"The store at {self._path} failed: {error}.") from error


def _length(database: sqlite3.Connection, conversation: str) -> int:
    query = "SELECT coalesce(max(position) + 1, 0) FROM messages WHERE conversation = ?"
    return int(database.execute(query, (conversation,)).fetchone()[0])


def _check_position(database: sqlite3.Connection, conversation: str, position: int) -> None:
    if type(position) is not int or position < 0:
        raise StoreError(f"A position in a conversation is a whole number, 0 or more, not {position!r}.")
    if position > (length := _length(database, conversation)):
        raise Conflict(f"Conversation {conversation!r} has {length} messages, not {position}. Load it again.")
