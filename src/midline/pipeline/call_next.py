"""The `call_next` that an `around` hook gets, and the record of the attempts that go through it."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterator
from math import inf
from operator import attrgetter
from typing import TYPE_CHECKING, Protocol, TypeVar

from midline.concurrency.threads import run_on_threads_of
from midline.errors import IncompleteStream, MiddlewareError
from midline.ir import Assistant, Cost, Prices, Request, Usage
from midline.pipeline.attempt import Attempt
from midline.pipeline.drivers import wait_for
from midline.pipeline.entering import continuing
from midline.pipeline.hooks import Hooks, mark_as_a_hooks
from midline.pipeline.steps import SETTINGS
from midline.pipeline.wire import StepLog, Wire
from midline.sensitive.frames import clear_locals
from midline.transports import Transport

if TYPE_CHECKING:
    import anyio

T = TypeVar("T")

_what_is_sent = attrgetter("target", "messages", "tools", *SETTINGS)
_EDITED = "The around hook changed the request, which render does not show. Do that in on_request."


class Call(Protocol):
    """What `call_next` needs of the call that it belongs to."""

    blocking: bool

    def speaker(self) -> Attempt | None: ...
    def signed(self, value: Request, name: str) -> Request: ...
    def beside(self, *, lenient: bool = False) -> Call: ...
    async def sleep(self, seconds: float) -> None: ...
    async def enter(self, depth: int, request: Request, descent: Descent) -> Assistant: ...
    async def rendered(self, depth: int, request: Request, steps: StepLog) -> Attempt: ...


class Ledger:
    """The attempts that have been made through one `call_next`."""

    def __init__(self) -> None:
        self.attempts: list[Attempt] = []
        self.latest: Attempt | None = None
        """The last attempt of its latest use, apart from side calls."""


class Descent:
    """One use of a `call_next`, within the use of an outer one."""

    def __init__(
        self,
        outer: Descent | None = None,
        ledger: Ledger | None = None,
        steps: StepLog = (),
        *,
        is_aside: bool = False,
        through: Callable[[Transport], Transport] | None = None,
    ) -> None:
        self._outer, self._ledger, self._is_aside, self._through = outer, ledger, is_aside, through
        self.steps = steps
        """What the `call` stage has done to the request so far."""
        self.attempts: list[Attempt] = []

    def _outwards(self) -> Iterator[Descent]:
        descent: Descent | None = self
        while descent:
            yield descent
            descent = descent._outer

    def begin(self, attempt: Attempt, transport: Transport) -> Transport:
        """Tell each `call_next` on the way of an attempt, and give what carries it."""
        is_aside = False
        for descent in self._outwards():
            is_aside |= descent._is_aside
            descent.attempts.append(attempt)
            if ledger := descent._ledger:
                ledger.attempts.append(attempt)
                ledger.latest = ledger.latest if is_aside else attempt
            transport = descent._through(transport) if descent._through else transport
        return transport


class Next:
    """The `CallNext` of the `around` hook at one depth of a call."""

    def __init__(self, call: Call, hooks: Hooks, depth: int, request: Request, outer: Descent) -> None:
        self._call, self._hooks, self._depth, self._request = call, hooks, depth + 1, request
        self._outer, self._ledger, self._is_used = outer, Ledger(), False
        self._running: dict[Descent, anyio.Event | None] = {}
        """Its uses that are under way, each with an event for its end if another waits for that."""
        self.reply: Assistant | None = None
        """What it has returned last."""

    @property
    def wire(self) -> Wire | None:
        return self._ledger.latest.wire if self._ledger.latest else None

    @property
    def usage(self) -> Usage | None:
        used = [(attempt, usage) for attempt in self._ledger.attempts if (usage := attempt.usage())]
        if not used:
            return None
        own = (self._ledger.latest or used[-1][0]).model
        return sum((u if each.model == own else u.billed_to(each.model) for each, u in used), Usage())

    def cost(self, prices: Prices | None = None) -> Cost | None:
        total: Cost | None = Cost()
        for attempt in self._ledger.attempts:
            cost = attempt.cost(prices)
            total = None if total is None or cost is None else total + cost
        return total

    async def __call__(
        self, request: Request, *, delay: float = 0, through: Callable[[Transport], Transport] | None = None
    ) -> Assistant:
        try:
            if self._call.speaker() and not self._running:
                await self._call.sleep(0)  # in which a racer is cancelled, if the race has just been won
                name = self._hooks.name
                raise MiddlewareError(f"{name} tried again after part of a reply had reached the caller.")
            request, steps = self._with_edit_noted(self._checked(request))
            if not self._running:
                self._ledger.latest = self.reply = None
            descent = Descent(self._outer, self._ledger, steps, through=through)
            return await self._descend(request, descent, delay)
        except BaseException as error:  # the hook may well report it to an error tracker
            del request
            clear_locals(error)
            raise

    async def aside(self, request: Request) -> Assistant:
        try:
            request = self._checked(request).with_context(is_aside=True)
            if request.metadata is not self._request.metadata:  # it is still made for the same tenant
                request = request.replace(metadata=self._request.metadata.thaw() | request.metadata.thaw())
            descent = Descent(self._outer, self._ledger, self._outer.steps, is_aside=True)
            return await self._call.beside().enter(self._depth, request, descent)
        except BaseException as error:
            del request
            mark_as_a_hooks(error)
            clear_locals(error)
            raise

    async def result_of(self, value: T | Awaitable[T]) -> T:
        if not isinstance(value, Awaitable):
            return value
        result: T = wait_for(value) if self._call.blocking else await value
        return result

    async def render(self, request: Request) -> Wire:
        lenient = self._call.beside(lenient=True)
        return (await lenient.rendered(self._depth, self._checked(request), self._outer.steps)).wire

    async def run_blocking(self, function: Callable[[], T], *, shield: bool = False) -> T:
        if self._call.blocking:
            return function()
        import anyio

        with anyio.CancelScope(shield=shield):
            return await run_on_threads_of(type(self._hooks.middleware), function, inf)
        raise AssertionError("unreachable")

    def _checked(self, request: Request) -> Request:
        name = self._hooks.name
        if not isinstance(request, Request):
            raise MiddlewareError(f"{name} gave call_next {type(request).__name__}, not a Request.")
        if request is self._request:
            return request
        return self._call.signed(continuing(request, self._request).with_context(withheld=None), name)

    def _with_edit_noted(self, request: Request) -> tuple[Request, StepLog]:
        """The request and the steps so far, with the hook's edit as one of them if it has made any."""
        given, is_first, self._is_used = self._request, not self._is_used, True
        if request is given or _what_is_sent(request) == _what_is_sent(given):
            return request, self._outer.steps
        if is_first and request.notes == given.notes:  # or else it has said so itself
            request = self._call.signed(request.with_note("request.edited", _EDITED), self._hooks.name)
        return request, (*self._outer.steps, (self._hooks.as_an_edit(), given, request))

    async def _descend(self, request: Request, descent: Descent, delay: float) -> Assistant:
        """Make the call. Where several race to stream, each gives the reply of the first to speak."""
        self._running[descent] = None
        try:
            if delay > 0:
                await self._call.sleep(delay)
            if not self._has_lost(descent):
                try:
                    reply = await self._call.enter(self._depth, request, descent)
                except Exception:
                    if not self._has_lost(descent):
                        raise
                else:
                    if not self._has_lost(descent):
                        self.reply = reply
                        return reply
        finally:
            if ended := self._running.pop(descent):
                ended.set()
        return await self._winners_reply()

    def _has_lost(self, descent: Descent) -> bool:
        """Whether the caller has had events from another use of this `call_next`."""
        speaker = self._call.speaker()
        return speaker in self._ledger.attempts and speaker not in descent.attempts

    async def _winners_reply(self) -> Assistant:
        import anyio

        speaker = self._ledger.latest = self._call.speaker()
        for winner in [descent for descent in self._running if speaker in descent.attempts]:
            ended = self._running[winner] = self._running[winner] or anyio.Event()
            await ended.wait()
        if self.reply is None:
            raise IncompleteStream("The attempt that spoke first broke off.", delivered=True)
        return self.reply
