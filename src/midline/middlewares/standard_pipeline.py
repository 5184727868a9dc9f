from typing import Unpack, cast

from midline import middlewares as built
from midline.pipeline import STAGES, Pipeline
from midline.pipeline.hooks import hooks_of, put_in_order
from midline.pipeline.middleware import AnyMiddleware
from midline.pipeline.pipeline import Options

# Each built-in in its place, and whether `standard` supplies one.
_SLOTS: dict[type, bool] = {
    built.Budget: False,
    built.Route: False,
    built.Fallback: False,
    built.Retry: True,
    built.Recover: True,
    built.Journal: False,
    built.Trace: False,
    built.Cassette: False,
    built.ClearResults: False,
    built.Summarize: False,
    built.Trim: False,
    built.RepairToolCalls: True,
    built.AppendChanges: True,
    built.AmbientContext: True,  # with no sources it still puts back what a saved history recorded
    built.SteadyPrefix: True,
    built.Redact: True,
    built.ValidateCarriers: True,
    built.RestoreReplay: True,
    built.CacheMarkers: True,
}


def standard(*middlewares: AnyMiddleware, **options: Unpack[Options]) -> Pipeline:
    """Your middlewares, each as early in its stage as its `after` allows, and the safe defaults.

    One of a built-in type takes that built-in's place. `options` are `Pipeline`'s.
    """
    defaults = [
        kind()
        for kind, supplied in _SLOTS.items()
        if supplied and not any(isinstance(m, kind) for m in middlewares)
    ]

    def place(middleware: object) -> tuple[int, int]:
        slots = [slot for slot, kind in enumerate(_SLOTS) if isinstance(middleware, kind)]
        return STAGES.index(hooks_of(middleware).stage), slots[0] if slots else -1

    placed = map(hooks_of, sorted([*middlewares, *defaults], key=place))
    return Pipeline([cast(AnyMiddleware, hooks.middleware) for hooks in put_in_order(placed)], **options)
