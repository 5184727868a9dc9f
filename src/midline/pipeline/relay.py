"""Taking a stream's events through the `on_event` hooks to the caller."""

import weakref
from collections.abc import Iterable, Sequence
from types import AsyncGeneratorType, CoroutineType
from typing import Any, get_args

from midline.adapters import TurnBuilder
from midline.errors import MidlineError
from midline.ir import AnyEvent, Assistant, ProgressEvent, StreamEnd, Usage
from midline.ir.events import events_of
from midline.pipeline.drivers import Emit, wait_for
from midline.pipeline.hooks import blame, mark_as_a_hooks, wrong_return
from midline.pipeline.progress_events import Bypass, HeldCalls, Outline
from midline.pipeline.wire import StepLog
from midline.sensitive.frames import calls_hooks

_PROGRESS = frozenset(get_args(ProgressEvent))
_ASYNC = frozenset((CoroutineType, AsyncGeneratorType))


class Outrun(MidlineError):
    """Another attempt of the call has begun to stream first, so this one is dropped."""


class Channel:
    """Sends stream events to the caller, and records which attempt has begun to stream."""

    def __init__(self, emit: Emit[AnyEvent], progress: bool, *, tells_usage: bool, blocking: bool) -> None:
        self.emit, self.progress, self.tells_usage, self.blocking = emit, progress, tells_usage, blocking
        self.speaker: Relay | None = None
        """The attempt whose events the caller has seen. No other may follow it."""
        self.answered: Relay | None = None
        """The latest attempt that got a reply."""

    async def finish(self, reply: Assistant) -> None:
        """Deliver what was kept back for the reply hooks, or a reply that no attempt produced."""
        answered = self.answered
        steps = [step for step in answered.steps if not step[0].on_reply] if answered else ()
        if self.speaker is None and not (answered and answered.live):
            await Relay(self, steps).finish(reply)
        elif answered and answered.held and (events := answered.held.released(reply)):
            self.speaker = rest = Relay(self, steps)
            await rest.pass_on(events, final=Usage())


class Relay:
    """Takes one attempt's events through the `on_event` hooks."""

    def __init__(self, channel: Channel, steps: StepLog) -> None:
        # Weakly, or the two would keep the whole request alive until the garbage collector runs.
        self._channel: Channel = weakref.proxy(channel)
        self.steps, self._fed, self.has_hook_raised = steps, False, False
        self._outline = Outline() if channel.progress else None
        self._hooks = [
            (
                hooks.name,
                Bypass(hooks.on_event) if channel.progress and not hooks.sees_progress else hooks.on_event,
                kept,
            )
            for hooks, _, kept in reversed(steps)
            if hooks.on_event
        ]
        # Streaming must not be a way round an output filter that sees only whole replies.
        self.live = not any(hooks.holds_stream_of(steps[-1][2]) for hooks, _, _ in steps)
        self.held = HeldCalls() if any(hooks.holds_calls for hooks, _, _ in steps) else None

    async def finish(self, reply: Assistant) -> None:
        """End the stream. A reply that came whole is passed on as events first."""
        self._check_not_outrun()
        self._channel.answered = self
        if self.held:
            self.held.decoded = reply.parts
        await self.pass_on([*(() if self._fed else events_of(reply.parts))], final=reply.usage)

    @calls_hooks
    async def pass_on(
        self, events: Sequence[AnyEvent], turn: TurnBuilder | None = None, *, final: Usage | None = None
    ) -> None:
        """Send events to the caller. `turn` has the usage so far, and the last events bring the `final`."""
        self._fed, end = True, final is not None
        if not self.live:
            return
        if self.held:
            events = self.held.others(events)
        if self._outline:
            usage = turn.usage if turn and self._channel.tells_usage else None
            events = self._outline.completed(events, final or usage, end=end)
        else:
            events = [event for event in events if type(event) not in _PROGRESS]
        for name, hook, request in self._hooks:
            passed: list[Any] = []
            for event in (*events, StreamEnd()) if end else events:
                try:
                    result = hook(event, request)
                    if type(result) in _ASYNC:
                        result = (
                            wait_for(_settled(result)) if self._channel.blocking else await _settled(result)
                        )
                    passed += (result,) if result is event and not end else _as_events(name, result)
                except MidlineError as error:
                    self.has_hook_raised = True
                    mark_as_a_hooks(error)
                    raise
                except Exception as error:
                    raise blame(name, "on_event", error, request.context.secrets) from error
            events = passed + hook.ends if end and isinstance(hook, Bypass) else passed
        for event in events:
            if self._channel.speaker is not self:
                self.claim()
            await self._channel.emit(event)

    @property
    def is_speaking(self) -> bool:
        """Whether the events that reach the caller come through here, or are of the reply that did."""
        return self in (self._channel.speaker, self._channel.answered)

    def claim(self) -> None:
        """Record that the caller gets this attempt's reply, so that no other may follow it."""
        self._check_not_outrun()
        self._channel.speaker, self._fed = self, True

    def _check_not_outrun(self) -> None:
        if self._channel.speaker not in (None, self):
            raise Outrun("Another attempt spoke first.")


@calls_hooks
async def _settled(result: Any) -> Any:
    """What an async `on_event` hook returns or yields."""
    return await result if type(result) is CoroutineType else [event async for event in result]


@calls_hooks
def _as_events(name: str, result: Any) -> list[AnyEvent]:
    if result is None:
        return []
    results = list(result) if isinstance(result, Iterable) else [result]
    for event in results:
        if not isinstance(event, AnyEvent | StreamEnd):
            raise wrong_return(name, "on_event", "events", event)
    return [event for event in results if not isinstance(event, StreamEnd)]
