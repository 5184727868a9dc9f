"""Carrying out a plan: the shortened request with its notes, and the request for a summary."""

from collections.abc import Iterator, Sequence

from midline.adapters.anthropic.clearing import with_clearing
from midline.ir import Message, Note, Request, Text, ToolResult, User
from midline.ir.tokens import SIZE
from midline.middlewares.cache_markers import NEXT_EDIT_AFTER
from midline.middlewares.window.cuts import CUT_OFF, Cuts
from midline.middlewares.window.plan import Lesson, Plan, clipped_to_fit
from midline.middlewares.window.view import View


def fitted(plan: Plan, lesson: Lesson | None) -> Request:
    """The request with the plan's cuts made and noted."""
    notes = [*_standing_notes(plan.view, plan.cuts), *_passing_notes(plan, lesson)]
    return _sending(plan.view, plan.cuts, len(plan.view.messages), []).with_notes(notes)


def asking_for_summary(plan: Plan, end: int, instructions: str) -> Request:
    """The request for a summary: the steps up to `end` as they were sent, so that the cache has them."""
    view = plan.view
    cuts = plan.cuts._replace(cleared=max(view.mark.cuts.cleared, plan.cuts.emptied))
    if view.tokens(cuts, end) > plan.budget:
        cuts = clipped_to_fit(view, cuts, end, plan.budget)
    return _sending(view, cuts, end, [User(Text(instructions, volatile=True))])


def _sending(view: View, cuts: Cuts, end: int, more: Sequence[Message]) -> Request:
    request = view.request.keep(SIZE, view.tokens(cuts, end))
    if not (cuts.start or cuts.summary or cuts.cleared or cuts.clips or cuts.stripped or more):
        return request
    request = request.replace(messages=[*view.sent(cuts, end), *more])
    if view.blanks_any(cuts, end):
        request = request.keep(NEXT_EDIT_AFTER, view.last_blanks(cuts))
        if view.provider_clears:
            whole = sum(type(message) is ToolResult for message in view.messages[cuts.cleared : end])
            request = with_clearing(request, whole, cuts.spared)
    return request


def _standing_notes(view: View, cuts: Cuts) -> Iterator[Note]:
    """A note on each cut that is in force, which is new unless a reply has recorded that cut."""
    recorded, last = view.mark.cuts, len(view.messages) - 1
    if cuts.summary:
        ending = " It was cut off." if cuts.summary.endswith(CUT_OFF) else ""
        why = f"A summary stands for the steps before this.{ending}"
        yield Note("history.summarized", why, cuts.summarized, is_new=cuts.summarized != recorded.summarized)
    if cuts.start > cuts.summarized:
        why = "The steps before this are left out."
        yield Note("history.trimmed", why, cuts.start, is_new=cuts.start != recorded.start)
    if view.blanks_any(cuts, last + 1):
        is_new = (cuts.cleared, cuts.emptied) != (recorded.cleared, recorded.emptied)
        # A note on a message that an answered request had, unchanged, would count as old.
        position = last if is_new else cuts.cleared - 1
        yield Note("history.cleared", "Old tool results are blank.", position, is_new=is_new)
    if cuts.stripped:
        is_new = cuts.stripped != recorded.stripped
        why = "Old images and files are left out, since the body would be too large."
        yield Note("history.media_dropped", why, last if is_new else cuts.stripped - 1, is_new=is_new)
    for end in cuts.clips:
        if end > cuts.start:
            why = "A result that is too large is cut in the middle."
            yield Note("result.clipped", why, end - 1, is_new=end not in recorded.clips)


def _passing_notes(plan: Plan, lesson: Lesson | None) -> Iterator[Note]:
    last = len(plan.view.messages) - 1
    if lesson:
        limit = f"{lesson.tokens:,} tokens" if lesson.tokens else f"{lesson.body_bytes:,} bytes"
        yield Note("history.overflowed", f"The request did not fit, so the budget is now {limit}.", last)
    if plan.failure:
        yield Note("history.summary_failed", f"There is no summary yet: {plan.failure}.", last)
    elif plan.due:
        yield Note("history.summary_due", "A call would first ask for a summary.", last)
    elif plan.tokens > plan.budget:
        why = f"About {plan.tokens:,.0f} tokens are sent: what must stay is over the budget."
        yield Note("history.over_budget", why, last)
    elif plan.bulk > 1:
        yield Note("history.over_budget", "What must stay is over the limit on bytes or images.", last)
