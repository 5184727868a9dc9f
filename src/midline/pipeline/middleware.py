"""What a middleware is."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterable
from typing import TYPE_CHECKING, Protocol, TypeVar

from midline.ir import AnyEvent, Assistant, Event, Request, StreamEnd, Usage
from midline.pipeline.hooks import Stage
from midline.pipeline.wire import Wire

F = TypeVar("F")
Passed = AnyEvent | StreamEnd | Iterable[AnyEvent | StreamEnd] | None


class CallNext(Protocol):
    """The rest of the pipeline, as an `around` hook gets it."""

    @property
    def wire(self) -> Wire | None:
        """What the latest attempt through here sent, or `None` if it failed before that."""

    @property
    def usage(self) -> Usage | None:
        """What the provider reported for the latest attempt, even if that then failed or was cancelled."""

    async def __call__(self, request: Request, *, delay: float = 0) -> Assistant:
        """Wait `delay` seconds, make the call and return the finished turn. Deltas go to the caller."""

    async def aside(self, request: Request) -> Assistant:
        """Make a call for the middleware's own use. The caller gets none of its deltas."""

    async def render(self, request: Request) -> Wire:
        """What a call would send, as far as the `on_request` hooks decide. `strict` raises nothing."""


class Middleware:
    """An optional base for a middleware with more than a request transform. Define any of these hooks:

    - `on_request(request) -> Request`, sync or async, in list order.
    - `on_reply(reply, request) -> Assistant`, sync or async, in reverse order.
    - `on_event(event, request)`, giving an event, several or `None`, in reverse order. It gets a
      `StreamEnd` last. With `on_reply` but no `on_event`, a stream is delivered only once it is whole,
      unless `filters` is false.
    - `async around(request, call_next) -> Assistant`, in the `call` stage or with `wraps`.

    The `request` that the reply hooks get is the one that this middleware's `on_request` returned.
    """

    stage: Stage = "edit"
    after: tuple[type, ...] = ()
    """Middlewares of the same stage that must come first if they are in the pipeline."""
    wraps: tuple[type, ...] = ()
    """Lets a middleware of a later stage have an `around` hook. That runs just outside the first of these."""
    unique = False
    """Whether a pipeline may have only one of this type."""
    filters = True
    """Make this false if `on_reply` leaves the reply's content alone: a stream then does not wait for it."""
    holds_calls = False
    """Make this true if `on_reply` only replaces calls, each by one part: a stream holds just those."""
    sees_progress = False
    """Make this true if `on_event` takes a `ProgressEvent` too. A `PartEnd` must follow all its text."""
    needs_loop = True
    """Make this false if `around` awaits nothing but `call_next`: blocking calls then need no event loop."""

    def is_idle(self, request: Request) -> bool:
        """Whether the reply hooks will change nothing this time, so that another client can get raw bytes."""
        return False

    if TYPE_CHECKING:  # at run time a hook exists only where it is defined

        def on_request(self, request: Request) -> Request | Awaitable[Request]: ...
        def on_reply(self, reply: Assistant, request: Request) -> Assistant | Awaitable[Assistant]: ...
        def on_event(self, event: Event | StreamEnd, request: Request) -> Passed: ...
        async def around(self, request: Request, call_next: CallNext) -> Assistant: ...

    def __repr__(self) -> str:
        return f"<{type(self).__name__}>"


AnyMiddleware = Middleware | Callable[[Request], Request | Awaitable[Request]]


def stage(name: Stage) -> Callable[[F], F]:
    """A decorator that puts a plain function in the stage `name`, in place of `edit`."""

    def declare(function: F) -> F:
        vars(function)["stage"] = name
        return function

    return declare
