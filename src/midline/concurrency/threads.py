"""Worker threads for one owner, such as a store, so that its stuck calls hold up nobody else's."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from time import monotonic
from typing import TYPE_CHECKING, TypeVar
from weakref import WeakKeyDictionary

if TYPE_CHECKING:
    from anyio import CapacityLimiter
    from anyio.lowlevel import RunVar

T = TypeVar("T")

_THREADS = 40
"""For each owner and event loop. anyio has as many for all its other users together."""


async def run_on_threads_of(owner: object, function: Callable[[], T], seconds: float) -> T:
    """Call a blocking function on a thread, or raise `TimeoutError` if none came free within `seconds`."""
    from anyio import CapacityLimiter, to_thread

    if (limiters := _limiters().get(None)) is None:
        _limiters().set(limiters := WeakKeyDictionary())
    limiter = limiters.get(owner) or limiters.setdefault(owner, CapacityLimiter(_THREADS))
    deadline = monotonic() + seconds if limiter.available_tokens < 1 else None

    def in_time() -> T:
        if deadline and monotonic() > deadline:
            raise TimeoutError
        return function()

    return await to_thread.run_sync(in_time, abandon_on_cancel=True, limiter=limiter)


@cache
def _limiters() -> RunVar[WeakKeyDictionary[object, CapacityLimiter]]:
    from anyio.lowlevel import RunVar

    return RunVar("limiters")
