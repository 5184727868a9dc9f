"""The rules that the runner holds middlewares to: their shape, their order and what each stage may change.

`hooks_of` reads a middleware of any shape into the one form that the runner uses. Each error here names the
middleware at fault.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from inspect import isasyncgenfunction, iscoroutinefunction
from typing import Any, Literal, NamedTuple, get_args

from midline.basics.value import Value
from midline.errors import CallError, ConfigurationError, MiddlewareError
from midline.ir import Message, Request, per_message
from midline.ir.history import differences
from midline.sensitive.scrub import Scrubber, printable
from midline.sensitive.secret import Secret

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

    @property
    def is_a_step(self) -> bool:
        """Whether it has a hook besides `around`."""
        return bool(self.on_request or self.on_reply or self.on_event)

    @property
    def runs_once(self) -> bool:
        """Whether its `on_request` runs once for a call. With reply hooks, it runs for each attempt."""
        return self.stage == "call" and bool(self.on_request) and not (self.on_reply or self.on_event)

    @property
    def needs_loop(self) -> bool:
        """Whether a blocking call has to be given an event loop for it."""
        is_async = iscoroutinefunction(self.on_event) or isasyncgenfunction(self.on_event)
        return is_async or bool(self.around and getattr(self.middleware, "needs_loop", True))

    def as_an_edit(self) -> "Hooks":
        """What stands for its `around` hook among a wire's steps, when that has edited the request."""
        return Hooks(self.name, "call", self.around, None, None, None, None, False, False, False)

    def holds_stream_of(self, sent: Request) -> bool:
        """Whether the whole stream must wait for it, given the request as that is sent."""
        only_calls = getattr(self.middleware, "holds_calls", None)
        return not only_calls(sent) if callable(only_calls) else self.holds_stream

    def may_change_reply(self, request: Request) -> bool:
        """Whether it may change the reply to `request`, which is the one that its `on_request` returned."""
        is_idle = getattr(self.middleware, "is_idle", None)
        can_change = bool(self.on_event or self.holds_stream or self.holds_calls)
        return can_change and not (is_idle and is_idle(request))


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
            raise ConfigurationError(f"{name}.{hook} is no hook. They are {', '.join(_HOOK_NAMES)}.")
    wraps = getattr(middleware, "wraps", ())
    declared: Any = getattr(middleware, "stage", None) or ("call" if around and not wraps else "edit")
    if declared not in STAGES:
        raise ConfigurationError(f"{name} has the stage {declared!r}. The stages are: {', '.join(STAGES)}.")
    if around and declared != "call" and not wraps:
        raise ConfigurationError(
            f"{name} has an around hook, which runs in the 'call' stage. Remove its stage."
        )
    holds_calls = bool(getattr(middleware, "holds_calls", False))
    holds_stream = bool(on_reply and not (on_event or holds_calls) and getattr(middleware, "filters", True))
    after = getattr(middleware, "after", ())
    if not all(isinstance(kind, type) for kind in (after if isinstance(after, tuple) else [after])):
        raise ConfigurationError(f"{name}.after must be a tuple of classes, such as (Trim,).")
    sees_progress = bool(getattr(middleware, "sees_progress", False))
    hooks = on_request, on_reply, on_event, around
    return Hooks(name, declared, *hooks, middleware, holds_stream, holds_calls, sees_progress)


def in_order(middlewares: Iterable[object]) -> tuple[Hooks, ...]:
    """The hooks of each middleware, or an error that shows the right order."""
    given = tuple(map(hooks_of, middlewares))
    for position, first in enumerate(given):
        for second in given[position + 1 :]:
            same_type = type(first.middleware) is type(second.middleware)
            if same_type and getattr(first.middleware, "unique", False):
                raise ConfigurationError(f"A pipeline takes one {first.name}. Give it the options of both.")
            if _must_follow(first, second):
                right = ", ".join(hooks.name for hooks in put_in_order(given))
                raise ConfigurationError(
                    f"{second.name} (stage {second.stage!r}) must come before {first.name} "
                    f"(stage {first.stage!r}). Use this order: [{right}]."
                )
    return given


def _must_follow(first: Hooks, second: Hooks) -> bool:
    later_stage = STAGES.index(first.stage) > STAGES.index(second.stage)
    return later_stage or isinstance(second.middleware, getattr(first.middleware, "after", ()))


def put_in_order(given: Iterable[Hooks]) -> list[Hooks]:
    """The hooks in a legal order: as given, but each waits for its stage and for those it comes `after`."""
    waiting, ordered = list(given), []
    while waiting:
        ready = (h for h in waiting if not any(o is not h and _must_follow(h, o) for o in waiting))
        if (first := next(ready, None)) is None:
            names = ", ".join(hooks.name for hooks in waiting if getattr(hooks.middleware, "after", ()))
            raise ConfigurationError(
                f"No order fits the `after` of {names}. It may name no later stage, and make no circle."
            )
        waiting = [hooks for hooks in waiting if hooks is not first]
        ordered.append(first)
    return ordered


def layers_in_order(given: Iterable[Hooks]) -> list[Hooks]:
    """The middlewares that a call passes on its way to an attempt, the outermost first."""
    ordered: list[Hooks] = []
    for hooks in given:
        if hooks.around or hooks.runs_once:
            wrapped = getattr(hooks.middleware, "wraps", ())
            places = (place for place, other in enumerate(ordered) if isinstance(other.middleware, wrapped))
            ordered.insert(next(places, len(ordered)), hooks)
    return ordered


def blame(name: str, hook: str, error: Exception, secrets: Iterable[Secret] = ()) -> MiddlewareError:
    reason = printable(Scrubber(*(secret.reveal() for secret in secrets))(str(error)))
    return MiddlewareError(
        f"{name} raised {type(error).__name__} in {hook}: {reason[:500]}".removesuffix(": ")
    )


def mark_as_a_hooks(error: BaseException) -> None:
    """Say that an error is not the target's fault, even if the hook got it from a call of its own."""
    if isinstance(error, CallError):
        error.is_from_target = False


def wrong_return(name: str, hook: str, expected: str, result: object) -> MiddlewareError:
    hint = " Is a return statement missing?" if result is None else ""
    return MiddlewareError(f"{name} returned {type(result).__name__} from {hook}, not {expected}.{hint}")


def check_step(hooks: Hooks, before: Request, after: Request) -> None:
    """Refuse a step that releases state outside `replay`, or changes content once state is judged by it."""
    if after.context.withheld is not before.context.withheld and hooks.stage != "replay":
        raise MiddlewareError(
            f"{hooks.name} changed which state is released, which only the 'replay' stage may do. "
            "Return request.replace(...), not a new Request."
        )
    if hooks.stage in ("replay", "cache") and (changed := _changed_content(before, after)):
        raise MiddlewareError(
            f"{hooks.name} changed {changed} in the {hooks.stage!r} stage, where content is final. "
            "Move it to the 'edit' stage."
        )


def _changed_content(before: Request, after: Request) -> str | None:
    if before.target is not after.target and before.target != after.target:
        return "the target"
    if before.tools is not after.tools and not _same_but_for_markers(before.tools, after.tools):
        return "the tools"
    if before.messages is after.messages:
        return None
    if len(before.messages) != len(after.messages):
        return "the number of messages"
    for position in differences(before.messages, after.messages):
        if not _same_content(before.messages[position], None, after.messages[position]):
            return f"messages[{position}]"
    return None


@per_message
def _same_content(old: Message, _: None, new: Message) -> bool:
    return old.equals(new, but_for="parts") and _same_but_for_markers(old.parts, new.parts)


def _same_but_for_markers(old: Sequence[Value], new: Sequence[Value]) -> bool:
    return len(old) == len(new) and all(
        a is b or a.equals(b, but_for="cache") for a, b in zip(old, new, strict=True)
    )
