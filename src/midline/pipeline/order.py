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
                right = ", ".join(hooks.name for hooks in _sorted(given))
                raise ConfigurationError(
                    f"{second.name} (stage {second.stage!r}) must come before {first.name} "
                    f"(stage {first.stage!r}). Use this order: [{right}]."
                )
    return given


def _must_follow(first: Hooks, second: Hooks) -> bool:
    later_stage = STAGES.index(first.stage) > STAGES.index(second.stage)
    return later_stage or isinstance(second.middleware, getattr(first.middleware, "after", ()))


def _sorted(given: tuple[Hooks, ...]) -> list[Hooks]:
    return sorted(given, key=lambda h: (STAGES.index(h.stage), sum(_must_follow(h, o) for o in given)))
