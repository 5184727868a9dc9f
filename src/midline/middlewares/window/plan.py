"""Deciding how to shorten a request. `plan_for` is a pure function from a history and rules to cuts.

A prompt with too many tokens has its results cleared, is then summarised, and then loses steps. A body with
too many bytes or images first loses its old media, and goes the same way only if that is not enough.
"""

from bisect import bisect_left
from collections.abc import Callable, Hashable
from math import inf
from typing import NamedTuple

from midline.ir import Assistant, Request
from midline.ir.tokens import Sizer
from midline.middlewares.window.cuts import Cuts, back_to
from midline.middlewares.window.view import View
from midline.targets import Target

_WINDOW_SHARE = 0.8
_HEADROOM = 0.98  # for the error of the estimate, and for ambient text
_LEAST_FREED = 0.25
_KEPT_BESIDE_SUMMARY = 0.1
_KEPT_WITHOUT_RESULTS = 0.5
_KEPT_OF_A_BODY = 0.5
_INSTRUCTION_TOKENS = 300
_BYTES_PER_TOKEN = 5  # of text, with its escapes
_LONGEST_WAIT = 64  # steps from one failed summary to the next try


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
    """What a call's refusals have shown. A limit is 0 unless a refusal was about it."""

    tokens: int = 0
    factor: float = 1
    """By how much the estimates of tokens were too small."""
    body_bytes: int = 0


class EarlierAttempts(NamedTuple):
    """What the earlier attempts of a call have found out or paid for."""

    cuts: Cuts | None = None
    """The cuts, if they have a summary that no reply has recorded yet."""
    lesson: Lesson | None = None
    failure: str | None = None
    """Why there is no summary."""


class Plan(NamedTuple):
    """How one request is shortened."""

    view: View
    budget: float
    cuts: Cuts
    """The cuts to make."""
    bulk: float
    """How full the body is under those cuts. Above 1, the target would refuse it."""
    lasting: Cuts
    """The cuts to record. They differ if steps are left out of this request alone."""
    due: Cuts | None = None
    """The cut that a summary is needed for."""
    failure: str | None = None
    """Why there is no summary, though one is needed."""

    @property
    def tokens(self) -> float:
        return self.view.tokens(self.cuts, len(self.view.messages))


def plan_for(request: Request, rules: Rules, earlier: EarlierAttempts, reader: Hashable) -> Plan:
    """The cuts that make a request fit. `reader` tells apart callers that see different copies of it."""
    lesson, last = earlier.lesson or Lesson(), len(request.messages)
    view = View(request, rules.sizer, reader, rules.spared, lesson.factor)
    cuts = _taught(earlier.cuts or view.mark.cuts, lesson, request.target.scope)
    clear, summarize, trim = (_budget(n, request, cuts) for n in (rules.clear, rules.summarize, rules.trim))
    only_clears = rules.summarize is None and rules.trim is None
    budget = clear if only_clears else min(summarize, trim)
    bulk = view.bulk(cuts, last)
    if view.tokens(cuts, last) <= min(clear, budget) and bulk <= 1:
        return Plan(view, budget, cuts, bulk, cuts)

    cuts = clipped_to_fit(view, cuts, last, budget)
    due, failure, is_bulky = None, earlier.failure, False
    # With no record of them, the cuts fall where each earlier request would have had them.
    for end in view.request_ends() if rules.summarize is None else [last]:
        if view.tokens(cuts, end) > clear:
            cuts = _cleared(view, cuts, end, clear, rules.keep_last, drops=only_clears)
        is_bulky = False
        if bulk > 1 and view.bulk(cuts, end) > 1:
            cuts, is_bulky = _lightened(view, cuts, end, budget, rules, was_refused=bool(lesson.body_bytes))
        if rules.summarize is not None and (is_bulky or view.tokens(cuts, end) > summarize):
            due = _summary_cut(view, cuts, end, summarize, rules.summarizer, is_bulky=is_bulky)
            failure = failure or (_reason_to_wait(view, lesson) if due else None)
        if due and not failure:
            break
        if view.tokens(cuts, end) > trim:
            cuts = _cut_to(view, cuts, end, trim, trim * rules.keep)
        if is_bulky and (rules.trim is not None or only_clears):
            cuts = _cut_for_bulk(view, cuts, end, budget)

    lasting = cuts
    if failure and lesson.tokens and view.tokens(cuts, last) > budget:
        cuts = _cut_to(view, cuts, last, budget, budget)
    if failure and is_bulky:
        cuts = _cut_for_bulk(view, cuts, last, budget)
    return Plan(view, budget, cuts, view.bulk(cuts, last), lasting, None if failure else due, failure)


def _taught(cuts: Cuts, lesson: Lesson, scope: str) -> Cuts:
    if lesson.tokens:
        cuts = cuts._replace(limits={**cuts.limits, scope: lesson.tokens})
    if lesson.body_bytes:
        cuts = cuts._replace(byte_limits={**cuts.byte_limits, scope: lesson.body_bytes})
    return cuts


def _budget(given: int | None, request: Request, cuts: Cuts) -> float:
    if given is None:
        return inf
    taught = cuts.limits.get(request.target.scope, inf)
    return min(given or _default_budget(request.target, request.max_tokens), taught) * _HEADROOM


def _default_budget(target: Target, max_tokens: int | None) -> float:
    window = target.profile.context_window
    return max(window / 2, min(window * _WINDOW_SHARE, window - (max_tokens or 0))) if window else inf


def _least_cut(view: View, cuts: Cuts, end: int, budget: float, fits: Callable[[Cuts], bool]) -> Cuts:
    """The cuts that drop the fewest steps and fit, or else those that drop the most."""
    if not (starts := list(view.boundaries(cuts, end))):
        return cuts
    least = bisect_left(starts[:-1], True, key=lambda start: fits(view.cut_at(cuts, start, budget)))
    return view.cut_at(cuts, starts[least], budget)


def _cut_to(view: View, cuts: Cuts, end: int, budget: float, tokens: float) -> Cuts:
    return _least_cut(view, cuts, end, budget, lambda cut: view.tokens(cut, end) <= tokens)


def _cut_for_bulk(view: View, cuts: Cuts, end: int, budget: float) -> Cuts:
    if view.bulk(cuts, end) <= _KEPT_OF_A_BODY:
        return cuts
    return _least_cut(view, cuts, end, budget, lambda cut: view.bulk(cut, end) <= _KEPT_OF_A_BODY)


def clipped_to_fit(view: View, cuts: Cuts, end: int, budget: float) -> Cuts:
    """If the latest step cannot fit at all, cut its results down to half of the room that there is."""
    room = min(budget, view.largest_body(cuts).size / _BYTES_PER_TOKEN)
    excess = view.tokens(_cut_to(view, cuts, end, budget, 0), end) - room
    return view.clipping(cuts, end, excess) if excess > 0 else cuts


def _cleared(view: View, cuts: Cuts, end: int, budget: float, keep_last: int, *, drops: bool) -> Cuts:
    """The cuts that blank old results, if that frees enough. With `drops`, steps go where it does not."""
    cleared = view.clearing(cuts, end, keep_last)
    if view.tokens(cleared, end) <= budget * (1 - _LEAST_FREED):
        return cleared
    return _cut_to(view, cleared, end, budget, budget * _KEPT_WITHOUT_RESULTS) if drops else cuts


def _lightened(
    view: View, cuts: Cuts, end: int, budget: float, rules: Rules, *, was_refused: bool
) -> tuple[Cuts, bool]:
    """The cuts that take old media and results out of a body that is too large, and whether steps must go."""
    shortest = _cut_to(view, cuts, end, budget, 0)._replace(emptied=cuts.cleared)
    if view.bulk(shortest._replace(stripped=end), end) > 1 and not was_refused:
        return cuts, False  # no loss would help, and the host may take more than is documented

    def stripped_to(position: int) -> Cuts:
        return cuts._replace(stripped=max(position, cuts.stripped), emptied=cuts.cleared)

    turns = [p for p in range(max(cuts.start, cuts.stripped), end) if type(view.messages[p]) is Assistant]
    if not turns or view.bulk(shortest._replace(stripped=turns[-1]), end) > 1:
        turns.append(end)  # the latest step's own media cannot fit
    least = bisect_left(turns[:-1], True, key=lambda p: view.bulk(stripped_to(p), end) <= _KEPT_OF_A_BODY)
    lighter = stripped_to(turns[least])
    if view.body(lighter, end) == view.body(stripped_to(0), end):
        lighter = stripped_to(0)  # there are no media to leave out
    if rules.clear is not None and view.bulk(lighter, end) > 1 - _LEAST_FREED:
        lighter = view.clearing(lighter, end, rules.keep_last)
        lighter = lighter._replace(emptied=lighter.cleared)
    return lighter, view.bulk(lighter, end) > 1 - _LEAST_FREED


def _summary_cut(
    view: View, cuts: Cuts, end: int, budget: float, summarizer: Target | None, *, is_bulky: bool
) -> Cuts | None:
    """The cut for a summary, limited to what one request can hold. `None` if it would free too little."""
    shortest = _cut_to(view, cuts, end, budget, 0)
    least = view.tokens(shortest, end)
    if shortest == cuts or (view.tokens(cuts, end) - least < budget * _KEPT_BESIDE_SUMMARY and not is_bulky):
        return None
    wanted = (
        shortest if is_bulky else _cut_to(view, cuts, end, budget, least + budget * _KEPT_BESIDE_SUMMARY / 2)
    )
    room = min(budget, _default_budget(summarizer, None) if summarizer else inf) - _INSTRUCTION_TOKENS
    starts = [start for start in view.boundaries(cuts, end) if start <= wanted.start]
    fitting = bisect_left(starts, True, key=lambda p: view.tokens(cuts, p) > room or view.bulk(cuts, p) > 1)
    return view.cut_at(cuts, starts[max(0, fitting - 1)], budget)


def _reason_to_wait(view: View, lesson: Lesson) -> str | None:
    """Why no summary is asked for now. Each failure doubles the steps until the next try.

    The first overflow does not wait, since only then is a summary that was cut off of use.
    """
    mark = view.mark
    if not mark.failures or (lesson.tokens and view.request.target.scope not in mark.cuts.limits):
        return None
    wait = min(2 ** (mark.failures - 1), _LONGEST_WAIT)
    if back_to(view.messages, len(view.messages), Assistant, wait) >= mark.failed_at:
        return None
    return f"the last {mark.failures} tries failed, so the next comes {wait} steps after the last"
