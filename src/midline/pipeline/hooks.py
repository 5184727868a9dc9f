"""Reading a middleware of any shape into the one form that the runner uses."""

from collections.abc import Callable
from functools import partial
from inspect import iscoroutinefunction
from typing import Any, Literal, NamedTuple, get_args

from midline.errors import ConfigurationError
from midline.ir import Request

Stage = Literal["call", "edit", "ambient", "redact", "replay", "cache"]
STAGES: tuple[Stage, ...] = get_args(Stage)
_HOOK_NAMES = ("on_request", "on_reply", "on_event", "around")


class Hooks(NamedTuple):
    """A middleware of any shape, as the runner sees it."""

    name: str
    stage: Stage
    on_request: Callable[..., Any] | None
    on_reply: Callable[..., Any] | None
    on_event: Callable[..., Any] | None
    around: Callable[..., Any] | None
    middleware: object
    holds_stream: bool
    """Whether it may filter whole replies only, so that a stream must wait for it."""
    holds_calls: bool
    sees_progress: bool

    def may_change_reply(self, request: Request) -> bool:
        """`request` is the one that its `on_request` returned."""
        is_idle = getattr(self.middleware, "is_idle", None)
        return bool(self.on_event or self.holds_stream or self.holds_calls) and not (
            is_idle and is_idle(request)
        )


def hooks_of(middleware: object) -> Hooks:
    """The hooks of a function or object, or an error that says why it is no middleware."""
    named = middleware.func if isinstance(middleware, partial) else middleware
    name = getattr(named, "__name__", type(named).__name__)
    if isinstance(middleware, type):
        raise ConfigurationError(f"{name} is a class. Pass an instance: {name}().")
    on_request, on_reply, on_event, around = (getattr(middleware, hook, None) for hook in _HOOK_NAMES)
    if on_request is None and callable(middleware):
        on_request = middleware
    if not (on_request or on_reply or on_event or around):
        raise ConfigurationError(
            f"{name} is not a middleware. Pass a function from Request to Request, "
            "or an object with on_request, on_reply, on_event or around."
        )
    for hook in dir(type(middleware)):
        if hook.startswith("on_") and hook not in _HOOK_NAMES and callable(getattr(middleware, hook)):
            raise ConfigurationError(f"{name}.{hook} is no hook. They are on_request, on_reply and on_event.")
    if iscoroutinefunction(on_event):
        raise ConfigurationError(f"{name}.on_event cannot be async.")
    declared: Any = getattr(middleware, "stage", "edit")
    if declared not in STAGES:
        raise ConfigurationError(f"{name} has the stage {declared!r}. The stages are: {', '.join(STAGES)}.")
    if around and declared != "call" and not getattr(middleware, "wraps", ()):
        raise ConfigurationError(f"{name} has an around hook, so it must declare stage = 'call'.")
    holds_calls = bool(getattr(middleware, "holds_calls", False))
    holds_stream = bool(on_reply and not (on_event or holds_calls) and getattr(middleware, "filters", True))
    after = getattr(middleware, "after", ())
    if not (isinstance(after, tuple) and all(isinstance(kind, type) for kind in after)) and not isinstance(
        after, type
    ):
        raise ConfigurationError(f"{name}.after must be a tuple of classes, such as (Trim,).")
    sees_progress = bool(getattr(middleware, "sees_progress", False))
    return Hooks(
        name,
        declared,
        on_request,
        on_reply,
        on_event,
        around,
        middleware,
        holds_stream,
        holds_calls,
        sees_progress,
    )
