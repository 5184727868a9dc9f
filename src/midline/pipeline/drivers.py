"""Running the pipeline's one async implementation from blocking code.

Usually nothing in a call really suspends: the transport blocks, and so do waits. Then the coroutine is
stepped by hand on the caller's thread. Anything that does need an event loop gets one on a shared thread.
"""

from __future__ import annotations

import os
import sys
import threading
from collections.abc import Awaitable, Callable, Coroutine, Generator
from contextvars import copy_context
from functools import cache
from types import coroutine
from typing import TYPE_CHECKING, Any, TypeVar

from midline.errors import ConfigurationError, MiddlewareError
from midline.ir import Event

if TYPE_CHECKING:
    import asyncio

T = TypeVar("T")

Emit = Callable[[Event], Awaitable[None]]
Start = Callable[[Emit], Coroutine[Any, Any, T]]
Driven = Generator[Event, None, T]
"""Yields what the call emits, and returns its result. Closing it cancels the call."""

_LOOP_THREAD = "midline-loop"
_loop_lock = threading.Lock()


@coroutine
def _hand_over(event: Event) -> Generator[Event, None, None]:
    yield event


def by_hand(start: Start[T]) -> Driven[T]:
    # Its own context, so that what a middleware sets is not in force while the caller handles an event.
    call, context = start(_hand_over), copy_context()
    try:
        while isinstance(event := context.run(call.send, None), Event):
            yield event
        raise MiddlewareError("An around hook with needs_loop = False awaited something besides call_next.")
    except StopIteration as finished:
        result: T = finished.value
        return result
    finally:
        context.run(call.close)


@cache
def _loop() -> asyncio.AbstractEventLoop:
    import asyncio

    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name=_LOOP_THREAD, daemon=True).start()
    return loop


def on_loop(start: Start[T]) -> Driven[T]:
    from queue import SimpleQueue

    if threading.current_thread().name == _LOOP_THREAD:
        raise ConfigurationError("A hook made a blocking call that would deadlock. Await acall() instead.")
    with _loop_lock:
        loop = _loop()
    queue: SimpleQueue[Event | None] = SimpleQueue()
    tasks: list[asyncio.Task[T]] = []

    async def emit(event: Event) -> None:
        queue.put(event)

    def begin() -> None:
        # The caller's context comes along, and it may say that trio is running.
        if sniffio := sys.modules.get("sniffio"):
            sniffio.current_async_library_cvar.set(None)
        tasks.append(loop.create_task(start(emit)))
        tasks[0].add_done_callback(lambda _: queue.put(None))

    loop.call_soon_threadsafe(begin)
    try:
        while (event := queue.get()) is not None:
            yield event
    except BaseException:
        loop.call_soon_threadsafe(lambda: tasks[0].cancel() or tasks[0].exception())
        while queue.get() is not None:
            pass
        raise
    return tasks[0].result()


def finish(driven: Driven[T]) -> T:
    while True:
        try:
            next(driven)
        except StopIteration as finished:
            result: T = finished.value
            return result


def wait_for(awaitable: Awaitable[T]) -> T:
    async def awaited(_: Emit) -> T:
        return await awaitable

    return finish(on_loop(awaited))


def _forget_loop() -> None:
    """A forked child has no loop thread."""
    global _loop_lock
    _loop_lock = threading.Lock()
    _loop.cache_clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_loop)
