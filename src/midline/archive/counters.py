"""Counters of requests and dollars: what midline asks of their store, and the one that is in memory."""

import time
from typing import NamedTuple, Protocol

from midline.basics.forks import Lock
from midline.errors import StoreError

_MOST_IN_MEMORY = 100_000
_lock = Lock()
"""One for all counters in memory, so that they can be pickled."""


class Spent(NamedTuple):
    """A number of requests and an amount of US dollars."""

    requests: int = 0
    dollars: float = 0.0


class CounterStore(Protocol):
    """Where `Budget` keeps its counters. A failure is a `StoreError`, and so is a wait that is too long."""

    def count(self, key: bytes, amount: Spent, *, expires: float, below: Spent | None = None) -> bool:
        """Add `amount` to a counter, and tell whether it was added. All of that is one atomic step.

        It is added only if both of the counter's figures are less than those of `below`. A new counter starts
        at nothing. It may be deleted after the Unix time `expires`, which is the same for each use of a key.
        """

    def counted(self, key: bytes) -> Spent:
        """What has been added to a counter."""


def is_below(spent: Spent, limit: Spent | None) -> bool:
    """Whether neither figure has reached its limit."""
    return limit is None or (spent.requests < limit.requests and spent.dollars < limit.dollars)


class MemoryCounters:
    """A `CounterStore` for one process. When it is full, it refuses new counters and forgets none."""

    def __init__(self) -> None:
        self._by_expiry: dict[float, dict[bytes, Spent]] = {}

    def count(self, key: bytes, amount: Spent, *, expires: float, below: Spent | None = None) -> bool:
        with _lock.held():
            if expires not in self._by_expiry:
                now = time.time()
                self._by_expiry = {end: live for end, live in self._by_expiry.items() if end > now}
            counters = self._by_expiry.setdefault(expires, {})
            if not is_below(spent := counters.get(key, Spent()), below):
                return False
            if below is not None and key not in counters and len(counters) >= _MOST_IN_MEMORY:
                raise StoreError(f"At most {_MOST_IN_MEMORY:,} counters are kept in memory. Give a store.")
            counters[key] = Spent(spent.requests + amount.requests, spent.dollars + amount.dollars)
            return True

    def counted(self, key: bytes) -> Spent:
        with _lock.held():
            return next((counters[key] for counters in self._by_expiry.values() if key in counters), Spent())
