"""Writing a request's settings in this format."""

from midline.adapters.adapter import Draft
from midline.adapters.encoding.settings import THINKING_BUDGETS
from midline.basics.jsonio import Json, present
from midline.ir import (
    Assistant,
    Note,
    Request,
    ToolResult,
)
from midline.ir.extras import written

_LEAST_BUDGET = 1024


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


def thinking_of(draft: Draft, max_tokens: int) -> tuple[Json | None, str | None]:
    request = draft.request
    effort = request.reasoning
    if effort is None:
        return None, None
    if isinstance(effort, int):
        if effort < _LEAST_BUDGET:
            draft.notes.append(
                Note("setting.changed", f"reasoning is sent as {_LEAST_BUDGET}, the least budget.")
            )
        return {"type": "enabled", "budget_tokens": max(effort, _LEAST_BUDGET)}, None
    if effort == "none":
        return {"type": "disabled"}, None
    if written(request.extras, "effort_alone"):
        return None, effort
    if request.target.profile.reasoning_style == "adaptive":
        return {"type": "adaptive"}, effort
    if max_tokens <= _LEAST_BUDGET:
        draft.notes.append(Note("setting.changed", "reasoning is left out: it needs max_tokens above 1024."))
        return None, None
    # The budget counts against max_tokens, so a quarter is kept for the answer.
    budget = max(_LEAST_BUDGET, min(THINKING_BUDGETS[effort], max_tokens * 3 // 4))
    return {"type": "enabled", "budget_tokens": budget}, None
