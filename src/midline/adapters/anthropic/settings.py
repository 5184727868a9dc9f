"""Writing a request's settings in this format."""

from midline.adapters.base.adapter import Draft
from midline.adapters.base.encoding.settings import THINKING_BUDGETS, changed_setting
from midline.basics.jsonio import Json, present
from midline.ir import Assistant, Request, ToolResult
from midline.ir.extras import written


def container_of(request: Request) -> str | Json | None:
    """Code that waits for a tool's result, or was paused, goes on only in the container that it ran in."""
    for message in reversed(request.messages):
        if isinstance(message, Assistant):
            ours = message.model is not None and message.model.startswith(f"{request.target.provider}/")
            if not (
                message.details.container and ours and (message.tool_calls or message.stop_reason == "pause")
            ):
                return None
            has_settings = isinstance(request.extra_body.get("container"), dict)
            return {"id": message.details.container} if has_settings else message.details.container
        if not isinstance(message, ToolResult):
            return None
    return None


def tool_choice_of(request: Request) -> Json | None:
    choice, serial = request.tool_choice, request.parallel_tool_calls is False
    if choice == "none":
        return {"type": "none"}
    if choice is None and not serial:
        return None
    mode = {None: "auto", "auto": "auto", "required": "any"}.get(choice, "tool")
    return present(
        type=mode, name=choice if mode == "tool" else None, disable_parallel_tool_use=serial or None
    )


def max_tokens_of(request: Request) -> int:
    """The format demands a limit. The default one leaves room for an answer after an exact budget."""
    if request.max_tokens is not None:
        return request.max_tokens
    profile = request.target.profile
    budget = request.reasoning if isinstance(request.reasoning, int) else 0
    wanted = max(profile.default_max_tokens, budget * 4 // 3 + 1)
    return max(profile.default_max_tokens, min(wanted, profile.max_output_tokens or wanted))


def thinking_of(draft: Draft, max_tokens: int) -> tuple[Json | None, str | None]:
    """The `thinking` field and the effort."""
    request, profile = draft.request, draft.request.target.profile
    reasoning = request.reasoning
    if reasoning is None:
        return None, None
    if reasoning == "none":
        return {"type": profile.thinking_off}, None
    if isinstance(reasoning, int):
        if reasoning < max_tokens or _may_pass_the_limit(request):
            return {"type": "enabled", "budget_tokens": reasoning}, None
    elif written(request.extras, "effort_alone"):
        return None, reasoning
    elif profile.reasoning_style == "adaptive":
        return {"type": "adaptive"}, reasoning

    if max_tokens <= profile.min_budget:
        why = f"needs max_tokens above {profile.min_budget} to think"
        draft.notes.append(changed_setting(request, "reasoning", None, why))
        return None, None
    # The budget counts against max_tokens, so a quarter is kept for the answer.
    budget = max(profile.min_budget, max_tokens * 3 // 4)
    if isinstance(reasoning, int):
        draft.notes.append(changed_setting(request, "reasoning", budget, "needs a budget below max_tokens"))
    else:
        budget = min(budget, THINKING_BUDGETS[reasoning])
    return {"type": "enabled", "budget_tokens": budget}, None


def _may_pass_the_limit(request: Request) -> bool:
    """With interleaved thinking, a budget is for the whole tool loop."""
    betas = dict(request.target.headers).get("anthropic-beta")
    interleaved = betas is not None and "interleaved-thinking" in betas.reveal()
    return interleaved or request.reasoning == written(request.extras, "budget")
