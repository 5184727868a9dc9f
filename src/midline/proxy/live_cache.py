"""A bounded cache that does not thrash when more conversations take turns than it holds."""

import time
from collections import OrderedDict
from collections.abc import Hashable
from typing import Generic, NamedTuple, TypeVar

from cachetools import LRUCache

T = TypeVar("T")

_IDLE_SECONDS = 60
_MOST_ABSENT = 2**14


class Use(NamedTuple, Generic[T]):
    """A key's latest use, with its value if that has been kept."""

    time: float
    value: T | None = None
    size: int = 0


class LiveCache(Generic[T]):
    """Keeps the values that are used most often, up to a total `capacity`. The caller does any locking.

    Dropping the least recently used value would drop each conversation just before its next turn, so that
    none is ever found. Here a value takes the place only of those that have been idle since its own last use,
    or for a minute if it is new.
    """

    def __init__(self, capacity: int) -> None:
        self._capacity = self._room = capacity
        self._kept: OrderedDict[Hashable, Use[T]] = OrderedDict()
        self._absent: LRUCache[int, Use[T]] = LRUCache(_MOST_ABSENT)
        """The last uses of keys that have no value, by hash, since a key may be large."""

    def take(self, key: Hashable) -> Use[T] | None:
        """Remove a key, and give its last use."""
        if use := self._kept.pop(key, None):
            self._room += use.size
        return use or self._absent.pop(hash(key), None)

    def put(self, key: Hashable, value: T, size: int, last_use: Use[T] | None) -> None:
        """Keep a value if there is room. `last_use` is what `take` gave for it, perhaps under another key."""
        now, size = time.monotonic(), min(size, self._capacity)
        last_use = self.take(key) or last_use
        idle_since, room, leaving = last_use.time if last_use else now - _IDLE_SECONDS, self._room, []
        for other, use in self._kept.items():
            if room >= size or use.time > idle_since:
                break
            room += use.size
            leaving.append(other)
        if room < size:
            self._absent[hash(key)] = Use(now)
            return
        for other in leaving:
            self._absent[hash(other)] = Use(self._kept.pop(other).time)
        self._kept[key], self._room = Use(now, value, size), room - size

    def get(self, key: Hashable) -> T | None:
        """A key's value, if it is kept. That counts as a use."""
        if (use := self._kept.get(key)) is None:
            return None
        self._kept[key] = use._replace(time=time.monotonic())
        self._kept.move_to_end(key)
        return use.value
