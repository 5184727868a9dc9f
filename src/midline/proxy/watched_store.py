"""A worker's side store, watched so that a fault in it wastes no money.

A provider is asked only while the store is known to take writes. If it stops taking them during a call, the
reply's entries wait in a backlog. From any failure on, new calls are refused, but for one now and then that
tries a tiny write and then the backlog. Once those are stored, all calls pass again.
"""

import logging
import os
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from math import inf
from time import monotonic
from typing import NamedTuple

import anyio

from midline.archive import Kept, SideStore
from midline.errors import StoreError

logger = logging.getLogger("midline.store")

TRUSTED_SECONDS = 10
"""How long after a write the store is taken to be writable."""
_PAUSE_SECONDS = 0.25
"""The least time between two tries at a store that is down."""
_LONGEST_WAIT = 30
"""The seconds after which an async operation is given up, should the store have no deadline of its own."""
_PATIENCE_SECONDS = 30
"""How long a store may refuse the backlog while it takes tiny writes. It may never take one that large."""
_BACKLOG_BYTES = 64 * 2**20
_PROBE_BYTES, _PROBE_SECONDS = 20, 60


class Write(NamedTuple):
    """The arguments of one `SideStore.keep`."""

    entries: Mapping[bytes, bytes]
    owner: bytes
    seconds: float

    @property
    def size(self) -> int:
        return sum(map(len, self.entries.values()))


class WatchedStore:
    """A side store, as all the requests of one worker share it."""

    def __init__(self, store: SideStore) -> None:
        self._store, self._backlog = store, deque[Write]()
        self.fault: str | None = None
        """What the latest failure said, until the store has recovered."""
        self._written_at = self._tried_at = -inf
        self._refused_since = inf
        """Since when the store has taken tiny writes and refused the backlog."""
        self._trying: dict[int, object] = {}
        """The request that is trying the store again, by process, since a fork leaves it behind."""

    async def recall(self, keys: Sequence[bytes], seconds: float, *, blocking: bool) -> Mapping[bytes, Kept]:
        with self._watching(blocking):
            if blocking:
                return self._store.recall(keys, seconds=seconds)
            return await self._store.arecall(keys, seconds=seconds)

    async def keep(self, write: Write, *, blocking: bool) -> None:
        with self._watching(blocking):
            if blocking:
                self._store.keep(write.entries, owner=write.owner, seconds=write.seconds)
            else:
                await self._store.akeep(write.entries, owner=write.owner, seconds=write.seconds)
        self._written_at = monotonic()

    def keep_later(self, write: Write) -> None:
        """Put a write that has failed in the backlog, if there is room."""
        if write.size + sum(waiting.size for waiting in self._backlog.copy()) <= _BACKLOG_BYTES:
            self._backlog.append(write)
        else:
            logger.warning("A reply is not stored, since too many wait for the side store already.")

    async def check_writable(self, *, blocking: bool, trusted: float = TRUSTED_SECONDS) -> None:
        """Raise a `StoreError` unless the store works. A write in the last `trusted` seconds shows that."""
        if self.fault is not None or self._backlog:
            await self._recover(blocking)
        elif monotonic() > self._written_at + trusted:
            await self._probe(blocking)

    async def check_readable(self, *, blocking: bool) -> None:
        """Raise a `StoreError` if the store cannot be read."""
        await self.recall([bytes(_PROBE_BYTES)], _PROBE_SECONDS, blocking=blocking)

    async def _probe(self, blocking: bool) -> None:
        key = os.urandom(_PROBE_BYTES)  # a frozen session could hold the lock on a fixed one
        await self.keep(Write({key: b"probe"}, key, _PROBE_SECONDS), blocking=blocking)

    async def _recover(self, blocking: bool) -> None:
        """Try the store again, or fail at once if another request is doing so or just has."""
        process, own = os.getpid(), object()
        if monotonic() < self._tried_at + _PAUSE_SECONDS or self._trying.setdefault(process, own) is not own:
            raise StoreError(self.fault or "The side store is catching up.")
        try:
            await self.check_readable(blocking=blocking)
            await self._probe(blocking)
            await self._write_backlog(blocking)
            self.fault, self._refused_since = None, inf
            logger.info("The side store works again.")
        except StoreError:
            self._tried_at = monotonic()
            raise
        finally:
            del self._trying[process]

    async def _write_backlog(self, blocking: bool) -> None:
        while self._backlog:
            try:
                await self.keep(self._backlog[0], blocking=blocking)
            except StoreError as error:
                self._refused_since = min(self._refused_since, monotonic())
                if monotonic() < self._refused_since + _PATIENCE_SECONDS:
                    raise
                logger.warning("A reply is not stored, since the side store keeps refusing it: %s", error)
            self._backlog.popleft()

    @contextmanager
    def _watching(self, blocking: bool) -> Iterator[None]:
        """Give an async operation its deadline, and take note of a failure."""
        try:
            if blocking:
                yield
                return
            with anyio.move_on_after(_LONGEST_WAIT):
                yield
                return
            raise StoreError(f"The side store did not answer within {_LONGEST_WAIT} seconds.")
        except StoreError as error:
            if self.fault is None:
                logger.warning("New calls are refused until the side store works again. %s", error)
            self.fault = str(error)
            raise
