"""SQLite connections that stay open between uses, since opening one costs more than a side store's query."""

from __future__ import annotations

import os
import weakref
from contextlib import suppress
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from sqlite3 import Connection


class ConnectionPool:
    def __init__(self) -> None:
        self.idle: list[Connection] = []
        weakref.finalize(self, _close, self.idle)
        _all.add(self)

    def take(self) -> Connection | None:
        with suppress(IndexError):
            return self.idle.pop()
        return None


_all: weakref.WeakSet[ConnectionPool] = weakref.WeakSet()


def _close(idle: list[Connection]) -> None:
    with suppress(IndexError):  # another thread may take the last one
        while True:
            idle.pop().close()


def _close_all() -> None:
    """A child that inherits an open database believes that it has its parent's locks."""
    for held in list(_all):
        _close(held.idle)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_close_all)
