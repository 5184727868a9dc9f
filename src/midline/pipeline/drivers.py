"""Running the pipeline's one async implementation from blocking code.

Usually nothing in a call really suspends: the transport blocks, and so do waits. Then the coroutine is
stepped by hand on the caller's thread. Anything that does need an event loop gets one to itself.
"""

from __future__ import annotations

import threading
from collections.abc import Awaitable, Callable, Coroutine, Generator
from contextvars import copy_context
from types import coroutine
from typing import Any, TypeVar

from midline.concurrency import CLEAN_UP_SECONDS
from midline.errors import MiddlewareError
from midline.ir import AnyEvent, Assistant
from midline.sensitive.frames import calls_hooks

T = TypeVar("T")
E = TypeVar("E")

Emit = Callable[[E], Awaitable[None]]
Start = Callable[[Emit[E]], Coroutine[Any, Any, T]]
Driven = Generator[E, None, T]
"""Yields what the call emits, and returns its result. Closing it cancels the call."""
Driver = Callable[[Start[AnyEvent, Assistant]], Driven[AnyEvent, Assistant]]


@coroutine
def _hand_over(event: E) -> Generator[list[E], None, None]:
    yield [event]  # no event loop yields a list


def by_hand(start: Start[E, T]) -> Driven[E, T]:
    # Its own context, so that what a middleware sets is not in force while the caller handles an event.
    call, context = start(_hand_over), copy_context()
    try:
        while type(handed := context.run(call.send, None)) is list:
            yield handed[0]
        raise MiddlewareError("An around hook with needs_loop = False awaited something besides call_next.")
    except StopIteration as finished:
        result: T = finished.value
        return result
    finally:
        context.run(call.close)


def on_loop(start: Start[E, T]) -> Driven[E, T]:
    from queue import SimpleQueue

    from midline.concurrency import loops

    events: SimpleQueue[E | None] = SimpleQueue()

    async def emit(event: E) -> None:
        events.put(event)

    def end() -> None:
        loops.release(thread)  # first, so that the caller's next call finds it
        events.put(None)

    thread = loops.lease()
    job = loops.Job(thread, lambda: start(emit), end)
    try:
        job.start()
        while (event := thread.take(events)) is not None:
            yield event
    except BaseException:
        job.cancel()
        # The garbage collector may be closing the stream on a thread that the clean-up needs.
        if thread.is_working and thread is not threading.current_thread() and not loops.on_home_loop():
            job.wait(CLEAN_UP_SECONDS)
        if isinstance(job.error, KeyboardInterrupt | SystemExit):
            raise job.error from None
        raise
    return job.result()


def finish(driven: Driven[Any, T]) -> T:
    while True:
        try:
            next(driven)
        except StopIteration as finished:
            result: T = finished.value
            return result


def wait_for(awaitable: Awaitable[T]) -> T:
    @calls_hooks
    async def awaited(_: Emit[Any]) -> T:
        return await awaitable

    return finish(on_loop(awaited))
