"""The order that a list of middlewares must keep."""

from collections.abc import Iterable

from midline.errors import ConfigurationError
from midline.pipeline.hooks import STAGES, Hooks, hooks_of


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
    """As given, except that each one waits for its stage and for those that it comes `after`."""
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


def arounds_in_order(given: Iterable[Hooks]) -> list[Hooks]:
    """Those with an `around` hook, the outermost first."""
    ordered: list[Hooks] = []
    for hooks in given:
        if hooks.around:
            wrapped = getattr(hooks.middleware, "wraps", ())
            places = (place for place, other in enumerate(ordered) if isinstance(other.middleware, wrapped))
            ordered.insert(next(places, len(ordered)), hooks)
    return ordered
