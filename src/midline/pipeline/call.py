"""One call through a pipeline: the `around` hooks, and inside them each attempt."""

from __future__ import annotations

import time
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

from midline.adapters import Adapter, built_in
from midline.errors import CallError, MiddlewareError, MidlineError, Timeout
from midline.ir import Assistant, Event, Request, StreamEnd
from midline.ir.events import events_of
from midline.pipeline.drivers import Emit, wait_for
from midline.pipeline.exchange import exchange
from midline.pipeline.middleware import Hooks, blame, wrong_return
from midline.pipeline.rules import Strict, abridged, check_step, sign_notes
from midline.pipeline.wire import StepLog, Wire
from midline.targets import Target
from midline.targets.access import public_headers, url_of
from midline.transports import Post, Transport
from midline.value import wrong_type

T = TypeVar("T")
Noted = TypeVar("Noted", Request, Assistant)


class Plan(NamedTuple):
    """What a pipeline works out once."""

    arounds: Sequence[Hooks]
    steps: Sequence[Hooks]
    adapters: Mapping[str, Adapter]
    strict: Strict
    transport_for: Callable[[Target], Transport]


class CallNext:
    """The rest of the pipeline, as an `around` hook gets it."""

    def __init__(self, call: Call, depth: int, request: Request, outer: CallNext | None) -> None:
        self._call, self._depth, self._request, self._outer = call, depth, request, outer
        self.wire: Wire | None = None
        """What the latest attempt through here sent, or `None` if it failed before that."""

    async def __call__(self, request: Request, *, delay: float = 0) -> Assistant:
        """Wait `delay` seconds, make the call and return the finished turn. Deltas go to the caller."""
        call, name = self._call, self._call.plan.arounds[self._depth].name
        if not isinstance(request, Request):
            raise MiddlewareError(f"{name} gave call_next {type(request).__name__}, not a Request.")
        if call.streaming_attempt is not None:
            raise MiddlewareError(f"{name} tried again after part of a reply had reached the caller.")
        if request is not self._request:
            request = call.signed(request.continuing(self._request).replace(withheld=None), name)
        self.wire = None
        if delay > 0:
            await call.sleep(delay)
        return await call.enter(self._depth + 1, request, self)


class Call:
    def __init__(self, plan: Plan, *, blocking: bool, emit: Emit | None = None) -> None:
        self.plan, self.blocking, self.emit = plan, blocking, emit
        self.streaming_attempt: object = None
        """The attempt whose deltas the caller is getting. No other may follow it."""
        self._relay: _Relay | None = None

    async def run(self, request: Request) -> Assistant:
        reply = await self.enter(0, _begin(request), None)
        if self.emit and not (self._relay and self._relay.live):
            # The reply hooks have had their say. Those that see only events still must.
            await _Relay(self, self._relay.event_only if self._relay else ()).replay(reply)
        return reply

    async def render(self, request: Request) -> Wire:
        return (await self._render(_begin(request)))[0]

    async def enter(self, depth: int, request: Request, outer: CallNext | None) -> Assistant:
        if depth == len(self.plan.arounds):
            return await self._attempt(request, outer)
        hooks = self.plan.arounds[depth]
        assert hooks.around is not None
        try:
            reply = await hooks.around(request, CallNext(self, depth, request, outer))
        except MidlineError:
            raise
        except TimeoutError as error:
            timeout = Timeout(f"The call ran out of the time that {hooks.name} allows.")
            timeout.delivered = self.streaming_attempt is not None
            raise timeout from error
        except Exception as error:
            raise blame(hooks.name, "around", error) from error
        if not isinstance(reply, Assistant):
            raise wrong_return(hooks.name, "around", "an Assistant", reply)
        return self.signed(reply, hooks.name)

    async def sleep(self, seconds: float) -> None:
        if self.blocking:
            time.sleep(seconds)
        else:
            import anyio

            await anyio.sleep(seconds)

    def signed(self, value: Noted, name: str) -> Noted:
        if value.notes and value.notes[-1].middleware is None:
            return value.replace(notes=sign_notes(value.notes, name, self.plan.strict))
        return value

    async def _hook(self, hooks: Hooks, hook: str, returns: type[T], *args: Any) -> T:
        try:
            result = getattr(hooks, hook)(*args)
            if type(result) is not returns and isinstance(result, Awaitable):
                result = wait_for(result) if self.blocking else await result
        except MidlineError as error:
            error.add_note(f"Raised in {hook} of {hooks.name}.")
            raise
        except Exception as error:
            raise blame(hooks.name, hook, error, args[-1].secrets) from error
        if not isinstance(result, returns):
            raise wrong_return(hooks.name, hook, returns.__name__, result)
        return result

    async def _render(self, request: Request) -> tuple[Wire, Adapter, Post, StepLog]:
        trace = []
        for hooks in self.plan.steps:
            before = request
            if hooks.on_request:
                request = await self._hook(hooks, "on_request", Request, before)
                if request is not before:
                    request = self.signed(request.continuing(before), hooks.name)
                    check_step(hooks, before, request)
            trace.append((hooks, before, request))

        target = request.target
        adapter = self.plan.adapters.get(target.api) or built_in(target.api)
        try:
            path, headers, content, notes = adapter.encode(request, stream=self.emit is not None)
        except MidlineError:
            raise
        except Exception as error:
            raise blame(type(adapter).__name__, "encode", error, request.secrets) from error
        post = Post(
            target, url_of(target, path), public_headers(target, headers), adapter.key_header, content
        )
        all_notes = request.notes + sign_notes(notes, type(adapter).__name__, self.plan.strict)
        return Wire(post, request, all_notes, trace), adapter, post, trace

    async def _attempt(self, request: Request, outer: CallNext | None) -> Assistant:
        wire, adapter, post, trace = await self._render(request)
        while outer is not None:
            outer.wire, outer = wire, outer._outer
        relay = self._relay = _Relay(self, trace) if self.emit else None
        try:
            transport = self.plan.transport_for(post.target)
            reply = await exchange(
                transport, adapter, post, wire.request, relay.pass_on if relay else None, self.blocking
            )
        except CallError as error:
            error.delivered = self.streaming_attempt is not None
            raise
        except MidlineError:
            raise
        except Exception as error:
            raise blame("The transport", "send", error, wire.request.secrets) from error
        if relay:
            await (relay.pass_on((), end=True) if relay.fed else relay.replay(reply))

        reply = self.signed(reply.replace(notes=abridged(wire.notes) + reply.notes), type(adapter).__name__)
        for hooks, _, kept in reversed(trace):
            if hooks.on_reply:
                reply = self.signed(await self._hook(hooks, "on_reply", Assistant, reply, kept), hooks.name)
        return reply


class _Relay:
    """Takes one attempt's events through the `on_event` hooks to the caller."""

    def __init__(self, call: Call, trace: StepLog) -> None:
        self._call = call
        self._hooks = [
            (hooks.name, hooks.on_event, kept) for hooks, _, kept in reversed(trace) if hooks.on_event
        ]
        # Streaming must not be a way round an output filter that sees only whole replies.
        self.live = not any(hooks.on_reply and not hooks.on_event for hooks, _, _ in trace)
        self.event_only = [entry for entry in trace if not entry[0].on_reply]
        self.fed = False

    async def replay(self, reply: Assistant) -> None:
        """Pass on a reply that did not come as a stream."""
        await self.pass_on(list(events_of(reply.parts)), end=True)

    async def pass_on(self, events: Sequence[Event], *, end: bool = False) -> None:
        call, self.fed = self._call, True
        if not self.live or call.emit is None:
            return
        for name, hook, request in self._hooks:
            passed: list[Event] = []
            for event in (*events, StreamEnd()) if end else events:
                try:
                    result = hook(event, request)
                    if result is event and not end:
                        passed.append(result)  # type: ignore[arg-type]
                    else:
                        passed += _as_events(name, result)
                except MidlineError:
                    raise
                except Exception as error:
                    raise blame(name, "on_event", error, request.secrets) from error
            events = passed
        for event in events:
            if call.streaming_attempt is not self:
                if call.streaming_attempt is not None:
                    raise MiddlewareError("Two attempts of one call tried to stream to the caller at once.")
                call.streaming_attempt = self
            await call.emit(event)


def _as_events(name: str, result: Any) -> list[Event]:
    results = list(result) if isinstance(result, Iterable) else [] if result is None else [result]
    for event in results:
        if not isinstance(event, Event | StreamEnd):
            raise wrong_return(name, "on_event", "events", event)
    return [event for event in results if not isinstance(event, StreamEnd)]


def _begin(request: Request) -> Request:
    if not isinstance(request, Request):
        raise wrong_type("A pipeline's input", "a Request", request, "Write Request(target, messages).")
    return request.begin_call()
