"""Reading what a coroutine emits, from any task of asyncio or trio."""

from __future__ import annotations

from typing import TYPE_CHECKING, Generic, Self, TypeVar

from midline.errors import ConfigurationError, IncompleteStream
from midline.pipeline.drivers import Start
from midline.sensitive.frames import clear_locals

if TYPE_CHECKING:
    from anyio.streams.memory import MemoryObjectReceiveStream

    from midline.concurrency.tasks import DetachedTask

E = TypeVar("E")
T = TypeVar("T")

_READ_AHEAD = 256


class Feed(Generic[E, T]):
    """Iterate it inside `async with`. Leaving the block early cancels the coroutine."""

    _reply: T | None = None
    _error: BaseException | None = None
    _producer: DetachedTask
    _events: MemoryObjectReceiveStream[E] | None = None
    _unseen_exit: BaseException | None = None
    _has_ended = False

    def __init__(self, start: Start[E, T]) -> None:
        self._work = start

    async def __aenter__(self) -> Self:
        import anyio

        from midline.concurrency.tasks import DetachedTask

        if self._events is not None:
            raise ConfigurationError("A stream can be opened only once. Call astream() again.")
        self._sender, self._events = anyio.create_memory_object_stream[E](_READ_AHEAD)
        self._empty, self._ended = anyio.WouldBlock, (anyio.EndOfStream, anyio.ClosedResourceError)
        self._producer = DetachedTask(self._produce, self._end)
        return self

    async def __aexit__(self, kind: type[BaseException] | None, *_: object) -> None:
        assert self._events is not None
        self._has_ended = True
        with self._events:
            # The garbage collector may be closing the caller inside some other task, which a scope would hit.
            await self._producer.stop(shield=kind is not GeneratorExit)
        self._sender.close()
        if self._unseen_exit is not None:
            raise self._unseen_exit

    async def _produce(self) -> None:
        try:
            self._reply = await self._work(self._emit)
        except BaseException as error:
            clear_locals(error)
            raise

    async def _emit(self, event: E) -> None:
        # The `nowait` forms spare a trip through the event loop for each delta.
        try:
            return self._sender.send_nowait(event)
        except self._empty:
            pass
        return await self._sender.send(event)

    def _end(self, error: BaseException | None, stopped: bool) -> None:
        if isinstance(error, KeyboardInterrupt | SystemExit):
            self._unseen_exit = error
        self._error, self._has_ended = error, True
        if error is None and self._reply is None and not stopped:
            self._error = IncompleteStream("The stream was cancelled, but not by its reader.")
        self._sender.close()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> E:
        if self._events is None:
            raise ConfigurationError(
                "Open the stream first: `async with pipeline.astream(request) as stream:`."
            )
        try:
            try:
                return self._events.receive_nowait()
            except self._empty:
                pass
            return await self._events.receive()
        except self._ended:
            pass
        self._unseen_exit = None
        raise self._error or StopAsyncIteration
