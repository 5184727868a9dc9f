"""Turning a plan into the request to send."""

from collections.abc import Iterator, Sequence

from midline.ir import Message, Note, Request, Text, ToolResult, User
from midline.middlewares.cache_markers import NEXT_EDIT_AFTER
from midline.middlewares.window.plan import CutPlan, EarlierAttempts
from midline.middlewares.window.summaries import CUT_OFF
from midline.middlewares.window.view import View
from midline.toolkit import SIZE


def fitted(request: Request, plan: CutPlan, progress: EarlierAttempts) -> Request:
    notes = [*_standing_notes(plan.view), *_passing_notes(plan, progress)]
    return _sending(request, plan.view, []).with_notes(notes)


def asking_for_summary(request: Request, plan: CutPlan, end: int, instructions: str) -> Request:
    """What earlier requests sent of the steps up to `end`, so that it is read from the cache."""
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
    cuts, recorded, last = view.cuts, view.recorded, len(view.messages) - 1
    if cuts.summary:
        yield Note(
            "history.summarized",
            "A summary stands for the steps before this."
            + (" It was cut off." if cuts.summary.endswith(CUT_OFF) else ""),
            cuts.summarized,
            is_new=cuts.summarized != recorded.summarized,
        )
    if cuts.start > cuts.summarized:
        yield Note(
            "history.trimmed",
            "The steps before this are left out.",
            cuts.start,
            is_new=cuts.start != recorded.start,
        )
    if view.blanks_any:
        # A note on a message that an answered request had, unchanged, would count as old.
        is_new = cuts.cleared != recorded.cleared
        yield Note(
            "history.cleared",
            "Old tool results are blank.",
            last if is_new else cuts.cleared - 1,
            is_new=is_new,
        )
    for end in cuts.clips:
        if end > cuts.start:
            yield Note(
                "result.clipped",
                "A result that is too large is cut in the middle.",
                end - 1,
                is_new=end not in recorded.clips,
            )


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
