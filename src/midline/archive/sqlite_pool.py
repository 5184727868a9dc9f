"""Connections to a SQLite file that stay open, and what to do when its files are deleted under them.

A database is three files: the main one, its write-ahead log (`-wal`) and the log's index (`-shm`). SQLite
does not notice when one is deleted or replaced. Open connections go on with the old file, and new ones pair
the new file with what is left of the old, which damages it.
"""

from __future__ import annotations

import os
import sys
import time
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from midline.basics.forks import before_fork
from midline.basics.private_files import create_private

if TYPE_CHECKING:
    import sqlite3

FILE_SUFFIXES = ("", "-wal", "-shm", "-journal")
_FOLDER_SECONDS = 1

_FileId = tuple[int, int] | None
"""A file's device and inode, or `None` if it is missing."""


class Pool:
    """The open connections to the files that were at `path` when it was made. Use it inside `delays_fork`."""

    def __init__(self, path: str, timeout: float) -> None:
        self._path, self._timeout = path, timeout
        self._idle: dict[bool, list[sqlite3.Connection]] = {True: [], False: []}
        """By whether they wait for a lock."""
        self._lent: set[sqlite3.Connection] = set()
        main = _id_of(path)
        self._anchor = [self._connect(waits=True)]
        """A connection that is never lent. It keeps the files open, so that no others get their inodes."""
        weakref.finalize(self, _close, *self._idle.values(), self._anchor)
        self._anchor[0].execute("SELECT count(*) FROM sqlite_master").fetchall()  # which opens the log
        self._ids = [main, *self._ids_now()[1:]]
        _pools.add(self)

    @property
    def is_current(self) -> bool:
        """Whether the pool is open, and its files are still the ones at its path."""
        return bool(self._anchor) and self._ids == self._ids_now()

    @contextmanager
    def connection(self, *, waits: bool) -> Iterator[sqlite3.Connection]:
        """Lend a connection. Without `waits`, it fails at once where it would have to wait for a lock."""
        try:
            database = self._idle[waits].pop()
        except IndexError:
            database = self._connect(waits=waits)
        self._lent.add(database)
        try:
            yield database
        except BaseException:
            database.close()
            raise
        else:
            self._idle[waits].append(database)
        finally:
            self._lent.discard(database)

    def retire(self) -> None:
        """Close a pool that is not current, and leave its path fit for new connections."""
        import sqlite3

        if not self._anchor:
            return
        _wait_until(lambda: not self._lent, self._timeout)
        main, log, _ = self._ids_now()
        if [main, log] != self._ids[:2]:
            is_emptied = _wait_until(self._empty_log, self._timeout)
            if main == self._ids[0] and not is_emptied:
                raise sqlite3.OperationalError("its log has been deleted, and the file is locked")
        with _folder_locked(self._path):
            if _id_of(self._path) != self._ids[0]:
                for suffix, own in zip(FILE_SUFFIXES[1:], self._ids[1:], strict=False):
                    if _id_of(self._path + suffix) == own:
                        with suppress(OSError):
                            os.unlink(self._path + suffix)
        self.close()

    def close(self) -> None:
        _close(*self._idle.values(), self._anchor)

    def _empty_log(self) -> bool:
        """Save what is only in the log, which is still open even if it is deleted. False if it is in use."""
        import sqlite3

        try:
            return not self._anchor[0].execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()[0][0]
        except sqlite3.Error:  # another process has done it already, and has begun a new log
            return True

    def _ids_now(self) -> list[_FileId]:
        return [_id_of(self._path + suffix) for suffix in FILE_SUFFIXES[:3]]

    def _connect(self, *, waits: bool) -> sqlite3.Connection:
        """Open a connection with a write-ahead log, under which commits are cheap and readers never wait."""
        import sqlite3

        database = sqlite3.connect(
            Path(self._path).as_uri() + "?mode=rw",  # a file that SQLite made would not be private
            uri=True,
            timeout=self._timeout if waits else 0,
            isolation_level=None,
            check_same_thread=False,
        )
        try:
            database.execute("PRAGMA synchronous = EXTRA")
        except sqlite3.Error:
            database.close()
            raise
        with suppress(sqlite3.OperationalError):  # it is in use just now, and a later connection will do it
            database.execute("PRAGMA journal_mode = WAL")
        return database


def create_if_missing(path: str) -> None:
    """Make an empty private file, without the log of a deleted one. Of several processes, just one does."""
    if not os.path.exists(path):
        with _folder_locked(path), suppress(OSError):  # SQLite will create it, or say what is wrong
            if not os.path.exists(path):
                for suffix in FILE_SUFFIXES[1:]:
                    Path(path + suffix).unlink(missing_ok=True)
                create_private(path)


def _id_of(path: str) -> _FileId:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_dev, status.st_ino


@contextmanager
def _folder_locked(path: str) -> Iterator[None]:
    """Keep other processes from adding or removing a store's files, where the folder can be locked."""
    if sys.platform == "win32" or not os.access(folder := os.path.dirname(path), os.R_OK):
        yield  # Windows does not let an open file be deleted
        return
    import fcntl

    def is_taken() -> bool:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:  # some file systems have no locks
            return not isinstance(error, BlockingIOError)
        return True

    descriptor = os.open(folder, os.O_RDONLY)
    try:
        _wait_until(is_taken, _FOLDER_SECONDS)
        yield
    finally:
        os.close(descriptor)


def _wait_until(holds: Callable[[], bool], seconds: float) -> bool:
    deadline = time.monotonic() + seconds
    while not (has_held := holds()) and time.monotonic() < deadline:
        time.sleep(0.001)
    return has_held


def _close(*lists: list[sqlite3.Connection]) -> None:
    for connections in lists:
        with suppress(IndexError):  # another thread may take the last one
            while True:
                connections.pop().close()


def _close_all() -> None:
    """Close all pools before a fork: a child would believe that it has its parent's locks."""
    for pool in list(_pools):
        try:
            if not pool.is_current:
                pool.retire()
        finally:
            pool.close()


_pools: weakref.WeakSet[Pool] = weakref.WeakSet()
before_fork.append(_close_all)
