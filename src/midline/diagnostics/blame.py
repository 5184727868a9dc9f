"""Finding the middleware behind a difference between two rendered requests."""

from collections.abc import Callable

from midline.ir import Request
from midline.ir.history import leading_system
from midline.pipeline import Wire
from midline.pipeline.steps import SETTINGS

CALLER = "the caller"

Holds = Callable[[Request, Request], bool]


def _lasting(request: Request) -> list[str]:
    return [digest for message in request.messages if (digest := message.lasting_digest)]


def _only_appended(previous: Request, current: Request) -> bool:
    before = _lasting(previous)
    return _lasting(current)[: len(before)] == before


def _same(aspect: Callable[[Request], object]) -> Holds:
    return lambda previous, current: aspect(previous) == aspect(current)


def _tools(request: Request) -> object:
    return [tool.replace(cache=None) if tool.cache else tool for tool in request.tools]


def _markers(request: Request) -> object:
    parts = (part for message in request.messages for part in message.parts)
    return [part.cache for part in parts], [tool.cache for tool in request.tools]


_INVARIANTS: dict[str, Holds] = {
    "model_changed": _same(lambda request: request.target.name),
    "setting_changed": _same(lambda request: [getattr(request, name) for name in SETTINGS]),
    "tools_reordered": _same(_tools),
    "tools_changed": _same(_tools),
    "system_changed": _same(lambda r: [m.digest for m in r.messages[: leading_system(r.messages)]]),
    "reasoning_withheld": _only_appended,
    "history_trimmed": _only_appended,
    "history_edited": _only_appended,
    "marker_after_volatile": _only_appended,
}


def culprit(cause: str, previous: Wire, current: Wire) -> str | None:
    """The last middleware that got a request which was in order and returned one that was not."""
    if cause == "below_minimum":
        return None
    holds = _INVARIANTS.get(cause)
    if holds and not holds(previous.request, current.request):
        if [step.name for step in previous.steps] != [step.name for step in current.steps]:
            return None
        pairs = reversed(list(zip(previous.steps, current.steps, strict=True)))
        return next((now.name for then, now in pairs if holds(then.before, now.before)), CALLER)
    if cause == "reasoning_withheld":
        return next((note.middleware for note in current.notes if note.code.startswith("state.")), None)
    if holds and cause != "marker_after_volatile":
        return None
    steps = reversed((current if cause == "look_back_exceeded" else previous).steps)
    marking = (s.name for s in steps if s.stage == "cache" and _markers(s.before) != _markers(s.after))
    return next(marking, None)
