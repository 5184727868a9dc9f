"""Sharing a gateway's event loop, so that one caller's CPU work does not hold up the others.

Work is sorted by its size into a few *lanes*, each of which runs one step at a time, with the tenants taking
turns. So a small step never waits for a huge one, and few steps need their working memory at once. The first
lane is the loop itself, which has a queue only while it is busy. The others are threads.
"""

from __future__ import annotations

import threading
import time
from bisect import bisect
from collections.abc import AsyncIterator, Callable, Coroutine, Hashable
from contextlib import asynccontextmanager
from contextvars import copy_context
from typing import TYPE_CHECKING, Any, TypeVar, TypeVarTuple
from weakref import WeakValueDictionary

from midline.sensitive.frames import calls_hooks

if TYPE_CHECKING:
    from anyio import CapacityLimiter

T = TypeVar("T")
Arguments = TypeVarTuple("Arguments")

_THREAD_LANES = 2**14, 2**18, 2**21
"""The least work of each lane but the first, in bytes of new text."""
_BUSY_SECONDS = 0.01
"""After this much work on the loop, it goes round once to pass on deltas."""

_thread = threading.local()


def in_a_lane() -> bool:
    """Whether this thread is doing a lane's work. Such work waits by blocking."""
    return getattr(_thread, "is_working", False)


class Lanes:
    """The lanes of one event loop."""

    def __init__(self) -> None:
        self.busy_seconds = 0.0
        """How much work the loop has done since it was last made to go round."""
        self._queues: WeakValueDictionary[Hashable, CapacityLimiter] = WeakValueDictionary()

    @asynccontextmanager
    async def turn(self, lane: int, tenant: Hashable, *, shield: bool) -> AsyncIterator[None]:
        """Have a lane to oneself. A tenant has only one step in its queue, and the rest wait before that."""
        from anyio import CancelScope, CapacityLimiter

        own, shared = (self._queues.setdefault(key, CapacityLimiter(1)) for key in ((lane, tenant), lane))
        with CancelScope(shield=shield):
            async with own, shared:  # which lets the loop go round, even if they are free
                yield


class Workload:
    """Runs the CPU work of one request in a lane. Without `lanes`, it runs where it is called."""

    def __init__(self, lanes: Lanes | None = None, tenant: Hashable = None) -> None:
        self._lanes, self._tenant, self._lane = lanes, tenant, 0

    def expect(self, size: int) -> None:
        """Say that each further step may take as long as reading `size` bytes of new text."""
        self._lane = max(self._lane, bisect(_THREAD_LANES, size))

    @calls_hooks
    async def run(self, step: Callable[[*Arguments], T], *arguments: *Arguments, shield: bool = False) -> T:
        """Call `step`. Once begun it runs to its end, and with `shield` a cancelled call begins it too."""
        if (lanes := self._lanes) is None:
            return step(*arguments)
        if self._lane:
            async with lanes.turn(self._lane, self._tenant, shield=shield):
                return await _on_a_thread(step, arguments)
        start = await self._turn_on_the_loop(lanes, shield)
        try:
            return step(*arguments)
        finally:
            lanes.busy_seconds += time.perf_counter() - start

    async def finish(self, step: Callable[[*Arguments], Coroutine[Any, Any, T]], *arguments: *Arguments) -> T:
        """`run`, for an async step that waits for nothing but the side store."""
        if (lanes := self._lanes) is None:
            return await step(*arguments)
        if self._lane:
            return await self.run(lambda: result_of(step(*arguments)))
        start = await self._turn_on_the_loop(lanes, False)
        try:
            return await step(*arguments)
        finally:
            lanes.busy_seconds += time.perf_counter() - start

    async def _turn_on_the_loop(self, lanes: Lanes, shield: bool) -> float:
        """Wait while the loop is busy, and give the time."""
        if lanes.busy_seconds > _BUSY_SECONDS:
            async with lanes.turn(0, self._tenant, shield=shield):
                lanes.busy_seconds = 0
        return time.perf_counter()


async def _on_a_thread(step: Callable[..., T], arguments: tuple[Any, ...]) -> T:
    from anyio import CapacityLimiter, to_thread

    context = copy_context()
    try:
        # With a limiter of its own, so that it does not wait for the threads of the store.
        return await to_thread.run_sync(context.run, _work, step, arguments, limiter=CapacityLimiter(1))
    finally:
        for variable, value in context.items():  # a hook may have set one for its other hooks
            variable.set(value)


@calls_hooks
def _work(step: Callable[..., T], arguments: tuple[Any, ...]) -> T:
    _thread.is_working = True
    try:
        return step(*arguments)
    finally:
        _thread.is_working = False


def result_of(work: Coroutine[Any, Any, T]) -> T:
    """Run a coroutine that waits only by blocking."""
    try:
        work.send(None)
    except StopIteration as finished:
        result: T = finished.value
        return result
    raise AssertionError("A blocking step has suspended.")
