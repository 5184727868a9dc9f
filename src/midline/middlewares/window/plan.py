"""Deciding what to do to one request: clear results, then summarise, then drop steps."""

from collections.abc import Hashable
from math import inf
from typing import NamedTuple

from midline.ir import Request
from midline.middlewares.window.cuts import Cuts
from midline.middlewares.window.view import View
from midline.targets import Target
from midline.toolkit import Sizer

_WINDOW_SHARE = 0.8
_HEADROOM = 0.98  # for the error of the estimate, and for ambient text
_LEAST_FREED = 0.25
_KEPT_BESIDE_SUMMARY = 0.1
_KEPT_WITHOUT_RESULTS = 0.5
_INSTRUCTION_TOKENS = 300


class Rules(NamedTuple):
    """What the middlewares ask for together. A budget is `None` without its middleware, and 0 by default."""

    sizer: Sizer = Sizer()
    clear: int | None = None
    keep_last: int = 0
    spared: frozenset[str] | None = None
    summarize: int | None = None
    summarizer: Target | None = None
    instructions: str = ""
    trim: int | None = None
    keep: float = 0.5


class Lesson(NamedTuple):
    """What an overflow has shown."""

    limit: int
    factor: float


class EarlierAttempts(NamedTuple):
    """What earlier attempts of a call have come to."""

    cuts: Cuts | None = None
    """Those with a summary that no reply has recorded yet."""
    lesson: Lesson | None = None
    failure: str | None = None
    """Why there is no summary."""


class CutPlan:
    def __init__(self, request: Request, rules: Rules, progress: EarlierAttempts, reader: Hashable) -> None:
        self.view = view = View(request, rules.sizer, reader, rules.spared)
        self._request, self._rules = request, rules
        view.use(progress.cuts or view.cuts)
        if lesson := progress.lesson:
            view.factor = lesson.factor
            view.use(view.cuts._replace(limits={**view.cuts.limits, request.target.scope: lesson.limit}))
        self.due: Cuts | None = None
        """The cut that a summary is needed for."""
        self.lasting = view.cuts
        """The cuts to record."""

        clear, summarize, trim = map(self._budget, (rules.clear, rules.summarize, rules.trim))
        only_clears = rules.summarize is None and rules.trim is None
        self.budget = clear if only_clears else min(summarize, trim)
        if view.size <= min(clear, self.budget):
            return
        view.clip(self.budget)
        # With no record of them, the cuts fall where each earlier request would have had them.
        for end in view.request_ends() if rules.summarize is None else [view.end]:
            view.end = end
            if view.size > clear:
                self._clear(clear, drops=only_clears)
            if view.size > summarize:
                self.due = self._summary_cut(summarize)
            if view.size > trim and (self.due is None or progress.failure):
                view.use(view.cut_to(trim * rules.keep, trim))
        self.lasting = view.cuts
        if progress.lesson and progress.failure and view.size > self.budget:
            view.use(view.cut_to(self.budget, self.budget))  # for this request alone

    def _budget(self, given: int | None) -> float:
        if given is None:
            return inf
        request, taught = self._request, self.view.cuts.limits.get(self._request.target.scope, inf)
        return min(given or _default_budget(request.target, request.max_tokens), taught) * _HEADROOM

    def _clear(self, budget: float, *, drops: bool) -> None:
        view = self.view
        cleared = view.clearing(self._rules.keep_last)
        frees_enough = view.size_with(cleared) <= budget * (1 - _LEAST_FREED)
        if frees_enough or drops:
            view.use(cleared)
        if drops and not frees_enough:  # the calls and the reasoning alone have filled the budget
            view.use(view.cut_to(budget * _KEPT_WITHOUT_RESULTS, budget))

    def _summary_cut(self, budget: float) -> Cuts | None:
        """As far as is wanted, or as one request for a summary can hold. `None` if too little is freed."""
        view, summarizer = self.view, self._rules.summarizer
        least = view.size_with(view.cut_to(0, budget))
        if view.size - least < budget * _KEPT_BESIDE_SUMMARY:
            return None
        wanted = view.cut_to(least + budget * _KEPT_BESIDE_SUMMARY / 2, budget).start
        room = min(budget, _default_budget(summarizer, None) if summarizer else inf) - _INSTRUCTION_TOKENS
        starts = [start for start in view.boundaries() if start <= wanted]
        fitting = [start for start in starts if view.size_with(view.cuts, start) <= room]
        return view.cut_at((fitting or starts[:1])[-1], budget)


def _default_budget(target: Target, max_tokens: int | None) -> float:
    window = target.profile.context_window
    return max(window / 2, min(window * _WINDOW_SHARE, window - (max_tokens or 0))) if window else inf
