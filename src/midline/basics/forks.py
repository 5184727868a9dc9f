"""Keeping a fork out of work that a child could not take over.

A forked child has only the thread that forked. A lock that another thread held stays locked there for ever.
"""

import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_gate = threading.RLock()
_working: set[int] = set()
"""The threads that are inside `delays_fork`."""
before_fork: list[Callable[[], None]] = []
"""What is called before a fork, once no other thread is inside `delays_fork`."""


@contextmanager
def delays_fork() -> Iterator[None]:
    """Make a fork on another thread wait for the end of this block, which must not `await`."""
    thread = threading.get_ident()
    if thread in _working:
        yield
        return
    try:
        with _gate:
            _working.add(thread)
        yield
    finally:
        _working.discard(thread)


class Lock:
    """A lock that is never held at a fork."""

    def __init__(self) -> None:
        self._lock = threading.Lock()

    @contextmanager
    def held(self) -> Iterator[None]:
        with delays_fork(), self._lock:
            yield


def _close_gate() -> None:
    _gate.acquire()
    while _working - {threading.get_ident()}:
        time.sleep(0.001)
    for prepare in before_fork:
        prepare()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_close_gate, after_in_parent=_gate.release, after_in_child=_gate.release)
