"""The blocking and async faces of a streamed call, and the `Feed` that the async one reads from."""

from __future__ import annotations

from collections.abc import Coroutine
from itertools import islice
from typing import TYPE_CHECKING, Any, Generic, Self, cast

from typing_extensions import TypeVar

from midline.errors import ConfigurationError, IncompleteStream
from midline.ir import AnyEvent, Assistant, Event, Request
from midline.pipeline.call import PipelineCall, Plan
from midline.pipeline.drivers import Driver, Emit, Start, by_hand, finish
from midline.sensitive.frames import clear_locals, hides_locals

if TYPE_CHECKING:
    from anyio.streams.memory import MemoryObjectReceiveStream

    from midline.concurrency.tasks import DetachedTask

Item = TypeVar("Item")
Result = TypeVar("Result")

_READ_AHEAD = 256

E = TypeVar("E", bound=AnyEvent, default=Event)


class Feed(Generic[Item, Result]):
    """Iterates over what a coroutine emits, inside `async with`. Leaving the block early cancels it."""

    _reply: Result | None = None
    _error: BaseException | None = None
    _producer: DetachedTask
    _events: MemoryObjectReceiveStream[Item] | None = None
    _unseen_exit: BaseException | None = None
    _has_ended = _has_returned = False

    def __init__(self, start: Start[Item, Result]) -> None:
        self._work = start
        self._ahead: list[Item] = []
        """An item that has been read early."""

    async def __aenter__(self) -> Self:
        import anyio

        from midline.concurrency.tasks import DetachedTask

        if self._events is not None:
            raise ConfigurationError("A stream can be opened only once. Call astream() again.")
        self._sender, self._events = anyio.create_memory_object_stream[Item](_READ_AHEAD)
        self._empty, self._ended = anyio.WouldBlock, (anyio.EndOfStream, anyio.ClosedResourceError)
        self._producer = DetachedTask(self._produce, self._end)
        return self

    async def __aexit__(self, kind: type[BaseException] | None, *_: object) -> None:
        assert self._events is not None
        self._has_ended, self._ahead = True, []
        with self._events:
            # The garbage collector may be closing the caller inside some other task, which a scope would hit.
            await self._producer.stop(shield=kind is not GeneratorExit)
        self._sender.close()
        if self._unseen_exit is not None:
            raise self._unseen_exit

    async def _produce(self) -> None:
        try:
            self._reply, self._has_returned = await self._work(self._emit), True
        except BaseException as error:
            clear_locals(error)
            raise

    async def _emit(self, event: Item) -> None:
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
        if error is None and not (self._has_returned or stopped):
            self._error = IncompleteStream("The stream was cancelled, but not by its reader.")
        self._sender.close()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Item:
        if self._events is None:
            raise ConfigurationError(
                "Open the stream first: `async with pipeline.astream(request) as stream:`."
            )
        if self._ahead:
            return self._ahead.pop()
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


class Streaming:
    """One streamed call, which is made once there is somewhere for its events to go."""

    def __init__(self, plan: Plan, request: Request, blocking: bool, progress: bool) -> None:
        self._plan, self._request, self._blocking, self._progress = plan, request, blocking, progress
        self._call: PipelineCall | None = None

    def __call__(self, emit: Emit[AnyEvent]) -> Coroutine[Any, Any, Assistant]:
        self._call = PipelineCall(self._plan, blocking=self._blocking, emit=emit, progress=self._progress)
        return self._call.run(self._request)

    async def turn_so_far(self, *, blocking: bool) -> Assistant | None:
        return await self._call.turn_so_far(blocking=blocking) if self._call else None


class _Outcome:
    _start: Streaming
    _partial: Assistant | None = None
    _reply: Assistant | None = None
    _error: BaseException | None = None

    @hides_locals
    def _turn_so_far(self) -> Assistant | None:
        if self._reply is None and self._partial is None:
            self._partial = finish(by_hand(lambda _: self._start.turn_so_far(blocking=True)))
        return self._reply or self._partial

    def _result(self) -> Assistant:
        if self._error is not None:
            raise self._error
        if self._reply is None:
            raise IncompleteStream("The stream has no reply, because it was not read to its end.")
        return self._reply


class Stream(_Outcome, Generic[E]):
    """A streamed call's events. Iterate it inside `with`. Leaving the block early cancels the call."""

    def __init__(self, start: Streaming, driver: Driver) -> None:
        self._start, self._driven = start, driver(start)
        self._entered, self._ahead = False, list[E]()

    def __enter__(self) -> Self:
        self._entered = True
        self._ahead = list(islice(self, 1))  # so that a refusal is raised here
        return self

    def __exit__(self, *exception: object) -> None:
        self._ahead = []
        self._driven.close()

    def __iter__(self) -> Self:
        if not self._entered:
            raise ConfigurationError("Open the stream first: `with pipeline.stream(request) as stream:`.")
        return self

    def __next__(self) -> E:
        if self._ahead:
            return self._ahead.pop()
        try:
            return cast(E, next(self._driven))
        except StopIteration as finished:
            self._reply = self._reply or finished.value
            raise StopIteration from None
        except BaseException as error:
            clear_locals(error)
            self._error = error if isinstance(error, Exception) else None
            raise

    @property
    def reply(self) -> Assistant:
        """The finished turn. Inside the `with` block, this first reads whatever is left."""
        for _ in self:
            pass
        return self._result()

    @property
    def partial(self) -> Assistant | None:
        """The turn as far as it came, or `None` if nothing did. Reading this ends a call that is still going.

        It has the finished parts with their state, the text so far and the usage, which is an estimate
        where none was reported. Unless the stream was whole, its `stop_reason` is `interrupted`.
        """
        self.__exit__()
        return self._turn_so_far()


class AsyncStream(_Outcome, Feed[E, Assistant]):
    """A streamed call's events. Iterate it inside `async with`. Leaving the block early cancels the call."""

    def __init__(self, start: Streaming) -> None:
        self._start = start
        Feed.__init__(self, cast(Start[E, Assistant], start))

    async def __aenter__(self) -> Self:
        await super().__aenter__()
        try:
            self._ahead = [await anext(self)]  # so that a refusal is raised here
        except StopAsyncIteration:
            pass
        except BaseException as error:
            await self.__aexit__(type(error))
            raise
        return self

    @property
    def reply(self) -> Assistant:
        """The finished turn, once the stream has been read to its end."""
        return self._result()

    @property
    def partial(self) -> Assistant | None:
        """The turn as far as it came, after the block. If an `on_reply` hook is async, use `apartial`."""
        self._check_ended()
        return self._turn_so_far()

    @hides_locals
    async def apartial(self) -> Assistant | None:
        """`partial`, with async `on_reply` hooks run on the caller's event loop."""
        self._check_ended()
        if self._reply is None and self._partial is None:
            self._partial = await self._start.turn_so_far(blocking=False)
        return self._reply or self._partial

    def _check_ended(self) -> None:
        if self._events is not None and not self._has_ended:
            raise ConfigurationError("Leave the `async with` block before you ask for the partial turn.")
