"""Deciding how to shorten a request (clear results, then summarise, then drop steps), and doing it."""

from collections.abc import Hashable, Iterator, Sequence
from math import inf
from typing import NamedTuple

from midline.ir import Message, Note, Request, Text, ToolResult, User
from midline.ir.tokens import SIZE, Sizer
from midline.middlewares.cache_markers import NEXT_EDIT_AFTER
from midline.middlewares.window.cuts import CUT_OFF, Cuts
from midline.middlewares.window.view import View
from midline.targets import Target

_WINDOW_SHARE = 0.8
_HEADROOM = 0.98  # for the error of the estimate, and for ambient text
_LEAST_FREED = 0.25
_KEPT_BESIDE_SUMMARY = 0.1
_KEPT_WITHOUT_RESULTS = 0.5
_INSTRUCTION_TOKENS = 300


class Rules(NamedTuple):
    """The window middlewares' options together. A budget is `None` without its middleware, 0 by default."""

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
    """What an overflow has shown: the real limit, and the factor by which estimates were too small."""

    limit: int
    factor: float


class EarlierAttempts(NamedTuple):
    """What the earlier attempts of a call have found out or paid for."""

    cuts: Cuts | None = None
    """The cuts, if they have a summary that no reply has recorded yet."""
    lesson: Lesson | None = None
    failure: str | None = None
    """Why there is no summary."""


class CutPlan:
    """Works out the cuts for one request, and leaves them in its `view`."""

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
        """The cut for a summary, limited to what one request can hold. `None` if it would free too little."""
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


def fitted(request: Request, plan: CutPlan, progress: EarlierAttempts) -> Request:
    """The request with the plan's cuts made and noted."""
    notes = [*_standing_notes(plan.view), *_passing_notes(plan, progress)]
    return _sending(request, plan.view, []).with_notes(notes)


def asking_for_summary(request: Request, plan: CutPlan, end: int, instructions: str) -> Request:
    """The request for a summary: the steps up to `end` as they were sent, so that the cache has them."""
    view = plan.view
    view.end = end
    view.use(view.cuts._replace(cleared=view.recorded.cleared))
    if view.size > plan.budget:
        view.clip(plan.budget)
    return _sending(request, view, [User(Text(instructions, volatile=True))])


def _sending(request: Request, view: View, more: Sequence[Message]) -> Request:
    profile, cuts = request.target.profile, view.cuts
    # Claude would refuse the reasoning after an edit of ours, and allows one of its own.
    by_provider = profile.clears_results and profile.prefix_binding == "rejects"
    request = request.keep(SIZE, view.size)
    if not (cuts.start or cuts.summary or cuts.cleared or cuts.clips or more):
        return request
    request = request.replace(messages=[*view.sent(blanks=not by_provider), *more])
    if view.blanks_any:
        request = request.keep(NEXT_EDIT_AFTER, view.last_blanks())
    if by_provider and view.blanks_any:
        whole = sum(type(message) is ToolResult for message in view.messages[cuts.cleared : view.end])
        # Counting the uses to keep, and not tokens, has the provider clear the same ones every time.
        edit = {
            "type": "clear_tool_uses_20250919",
            "trigger": {"type": "tool_uses", "value": 1},
            "keep": {"type": "tool_uses", "value": whole},
        } | ({"exclude_tools": sorted(cuts.spared)} if cuts.spared else {})
        body = request.extra_body.thaw()
        given = body.get("context_management") or {}
        body["context_management"] = given | {"edits": [*given.get("edits", ()), edit]}
        request = request.replace(extra_body=body)
    return request


def _standing_notes(view: View) -> Iterator[Note]:
    """A note on each cut that is in force, which is new unless a reply has recorded that cut."""
    cuts, recorded, last = view.cuts, view.recorded, len(view.messages) - 1
    if cuts.summary:
        ending = " It was cut off." if cuts.summary.endswith(CUT_OFF) else ""
        why = f"A summary stands for the steps before this.{ending}"
        yield Note("history.summarized", why, cuts.summarized, is_new=cuts.summarized != recorded.summarized)
    if cuts.start > cuts.summarized:
        why = "The steps before this are left out."
        yield Note("history.trimmed", why, cuts.start, is_new=cuts.start != recorded.start)
    if view.blanks_any:
        is_new = cuts.cleared != recorded.cleared
        # A note on a message that an answered request had, unchanged, would count as old.
        position = last if is_new else cuts.cleared - 1
        yield Note("history.cleared", "Old tool results are blank.", position, is_new=is_new)
    for end in cuts.clips:
        if end > cuts.start:
            why = "A result that is too large is cut in the middle."
            yield Note("result.clipped", why, end - 1, is_new=end not in recorded.clips)


def _passing_notes(plan: CutPlan, progress: EarlierAttempts) -> Iterator[Note]:
    last = len(plan.view.messages) - 1
    if progress.lesson:
        why = f"The request did not fit, so the budget is now {progress.lesson.limit:,} tokens."
        yield Note("history.overflowed", why, last)
    if progress.failure:
        yield Note("history.summary_failed", f"There is no summary yet: {progress.failure}.", last)
    elif plan.due:
        yield Note("history.summary_due", "A call would first ask for a summary.", last)
    elif plan.view.size > plan.budget:
        why = f"About {plan.view.size:,.0f} tokens are sent: what must stay is over the budget."
        yield Note("history.over_budget", why, last)
