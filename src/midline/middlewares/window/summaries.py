"""Asking a model for a summary."""

from typing import NamedTuple

from midline.errors import CallError, ContextOverflow
from midline.ir import Request, Usage
from midline.middlewares.window.plan import EarlierAttempts, Rules
from midline.pipeline import CallNext

INSTRUCTIONS = (
    "Stop here, and write a summary that will take the place of everything above, apart from the user's "
    "latest messages. Whoever goes on with the work will have nothing else. Say what the user wants, "
    "what has been done and found, "
    "what was decided or ruled out and why, and what is still to do. Keep names, paths, numbers and error "
    "messages exact, and carry over what still matters from any earlier summary."
)
_LENGTH = " Use at most {words} words. Call no tool, and write nothing but the summary."
CUT_OFF = "\n\n[The summary was cut off here.]"
_BUDGET_SHARE = 0.25
_LONGEST = 16_000


class Wanted(NamedTuple):
    """Kept on a request, this turns it into one for a summary of the steps before `end`."""

    end: int
    instructions: str


class SummaryResult(NamedTuple):
    text: str
    usage: Usage
    failure: str | None = None


async def summary_of(
    request: Request, end: int, budget: float, rules: Rules, call_next: CallNext
) -> SummaryResult:
    """A model that calls a tool or runs on is asked once more.

    One that runs on again has failed, unless the steps have overflowed and could not be sent in any case.
    """
    room, spent = int(min(budget * _BUDGET_SHARE, _LONGEST)), Usage()
    request, is_other = _with_settings(request, rules, room), rules.summarizer not in (None, request.target)
    for words in room // 5, room // 15:
        wanted = Wanted(end, rules.instructions + _LENGTH.format(words=max(20, words)))
        try:
            reply = await call_next.aside(request.keep(Wanted, wanted))
        except CallError as error:
            if isinstance(error, ContextOverflow) and not is_other:
                raise
            return SummaryResult("", spent, f"asking for one raised {type(error).__name__}")
        spent += _billed_to(reply.model, reply.usage) if is_other else reply.usage
        if reply.stop_reason in ("stop", None) and reply.text.strip():
            return SummaryResult(reply.text.strip(), spent)
        if reply.stop_reason == "tool_calls":  # not from the start, since on Claude it costs the cache
            request = request.replace(tool_choice="none")
        elif reply.stop_reason != "length":
            break
    if reply.stop_reason == "length" and reply.text.strip() and request.kept(EarlierAttempts).lesson:
        return SummaryResult(reply.text.strip() + CUT_OFF, spent)
    return SummaryResult("", spent, "the model wrote none")


def _with_settings(request: Request, rules: Rules, room: int) -> Request:
    """Whatever is part of the cache's key stays as it is."""
    choice = request.tool_choice if request.tool_choice in (None, "auto") else "none"
    request = request.replace(output=None, stop=None, tool_choice=choice)
    if rules.summarizer not in (None, request.target):
        return request.replace(
            target=rules.summarizer or request.target,
            tool_choice="none",
            reasoning=None,
            extra_body=None,
            max_tokens=room,
        )
    # A budget for thinking follows from the limit.
    thinks_by_budget = type(request.reasoning) is int or (
        request.reasoning is not None and request.target.profile.reasoning_style == "budget"
    )
    return request if thinks_by_budget else request.replace(max_tokens=room)


def _billed_to(model: str | None, usage: Usage) -> Usage:
    parts = [part.replace(model=part.model or model) for part in usage.iterations or [usage]]
    return usage.replace(iterations=parts)
