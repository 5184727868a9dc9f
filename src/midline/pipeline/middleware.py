"""What a middleware is, and the order that a list of them must keep."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterable
from functools import partial
from inspect import iscoroutinefunction
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypeVar, get_args

from midline.errors import ConfigurationError, MiddlewareError
from midline.ir import Assistant, Event, Request, StreamEnd
from midline.sensitive.scrub import Scrubber, printable
from midline.sensitive.secret import Secret

if TYPE_CHECKING:
    from midline.pipeline.call import CallNext

F = TypeVar("F")
Passed = Event | StreamEnd | Iterable[Event | StreamEnd] | None

Stage = Literal["call", "edit", "ambient", "redact", "replay", "cache"]
STAGES: tuple[Stage, ...] = get_args(Stage)


class Middleware:
    """An optional base for a middleware with more than a request transform. Define any of these hooks:

    - `on_request(request) -> Request`, sync or async, in list order.
    - `on_reply(reply, request) -> Assistant`, sync or async, in reverse order.
    - `on_event(event, request)`, giving an event, several or `None`, in reverse order. It gets a
      `StreamEnd` last. With `on_reply` but no `on_event`, a stream is delivered only once it is whole.
    - `async around(request, call_next) -> Assistant`, in the `call` stage only.

    The `request` that the reply hooks get is the one that this middleware's `on_request` returned.
    """

    stage: Stage = "edit"
    after: tuple[type, ...] = ()
    """Middlewares of the same stage that must come first if they are in the pipeline."""
    unique = False
    """Whether a pipeline may have only one of this type."""
    needs_loop = True
    """Make this false if `around` awaits nothing but `call_next`: blocking calls then need no event loop."""

    if TYPE_CHECKING:  # at run time a hook exists only where it is defined

        def on_request(self, request: Request) -> Request | Awaitable[Request]: ...
        def on_reply(self, reply: Assistant, request: Request) -> Assistant | Awaitable[Assistant]: ...
        def on_event(self, event: Event | StreamEnd, request: Request) -> Passed: ...
        async def around(self, request: Request, call_next: CallNext) -> Assistant: ...

    def __repr__(self) -> str:
        return f"<{type(self).__name__}>"


AnyMiddleware = Middleware | Callable[[Request], Request | Awaitable[Request]]


def stage(name: Stage) -> Callable[[F], F]:
    """Put a plain function in a stage other than `edit`."""

    def declare(function: F) -> F:
        vars(function)["stage"] = name
        return function

    return declare


class Hooks(NamedTuple):
    """A middleware of any shape, as the runner sees it."""

    name: str
    stage: Stage
    on_request: Callable[..., Any] | None
    on_reply: Callable[..., Any] | None
    on_event: Callable[..., Any] | None
    around: Callable[..., Any] | None
    middleware: object


def hooks_of(middleware: object) -> Hooks:
    named = middleware.func if isinstance(middleware, partial) else middleware
    name = getattr(named, "__name__", type(named).__name__)
    if isinstance(middleware, type):
        raise ConfigurationError(f"{name} is a class. Pass an instance: {name}().")
    on_request, *others = (getattr(middleware, hook, None) for hook in Hooks._fields[2:6])
    on_reply, on_event, around = others
    if on_request is None and callable(middleware):
        on_request = middleware
    if on_request is None and not any(others):
        raise ConfigurationError(
            f"{name} is not a middleware. Pass a function from Request to Request, "
            "or an object with on_request, on_reply, on_event or around."
        )
    for hook in dir(type(middleware)):
        if hook.startswith("on_") and hook not in Hooks._fields and callable(getattr(middleware, hook)):
            raise ConfigurationError(f"{name}.{hook} is no hook. They are on_request, on_reply and on_event.")
    if iscoroutinefunction(on_event):
        raise ConfigurationError(f"{name}.on_event cannot be async.")
    declared: Any = getattr(middleware, "stage", "edit")
    if declared not in STAGES:
        raise ConfigurationError(f"{name} has the stage {declared!r}. The stages are: {', '.join(STAGES)}.")
    if around and declared != "call":
        raise ConfigurationError(f"{name} has an around hook, so it must declare stage = 'call'.")
    return Hooks(name, declared, on_request, on_reply, on_event, around, middleware)


def in_order(middlewares: Iterable[object]) -> tuple[Hooks, ...]:
    """The hooks of each middleware, or an error that shows the right order."""
    given = tuple(map(hooks_of, middlewares))

    def must_follow(first: Hooks, second: Hooks) -> bool:
        later_stage = STAGES.index(first.stage) > STAGES.index(second.stage)
        return later_stage or isinstance(second.middleware, getattr(first.middleware, "after", ()))

    for position, first in enumerate(given):
        for second in given[position + 1 :]:
            if getattr(first.middleware, "unique", False) and type(first.middleware) is type(
                second.middleware
            ):
                raise ConfigurationError(f"A pipeline takes one {first.name}. Give it the options of both.")
            if must_follow(first, second):
                right = sorted(
                    given, key=lambda h: (STAGES.index(h.stage), sum(must_follow(h, o) for o in given))
                )
                raise ConfigurationError(
                    f"{second.name} (stage {second.stage!r}) must come before {first.name} "
                    f"(stage {first.stage!r}). Use this order: [{', '.join(hooks.name for hooks in right)}]."
                )
    return given


def blame(name: str, hook: str, error: Exception, secrets: Iterable[Secret] = ()) -> MiddlewareError:
    reason = printable(Scrubber(*(secret.reveal() for secret in secrets))(str(error)))
    return MiddlewareError(
        f"{name} raised {type(error).__name__} in {hook}: {reason[:500]}".removesuffix(": ")
    )


def wrong_return(name: str, hook: str, expected: str, result: object) -> MiddlewareError:
    hint = " Is a return statement missing?" * (result is None)
    return MiddlewareError(f"{name} returned {type(result).__name__} from {hook}, not {expected}.{hint}")
