"""Fitting a request's settings to what the target accepts, with a note for each change."""

from typing import Any

from midline.adapters.encoding.fitting import fitted_extras
from midline.adapters.encoding.tag import DEFANGED, defang_frozen, may_forge
from midline.adapters.encoding.tools import fit_tools
from midline.adapters.names import legal_name
from midline.errors import InvalidRequest
from midline.ir import Note, Request
from midline.targets.profile import EFFORTS

TOOL_MODES = ("auto", "none", "required")
PLACEHOLDER_SIGNATURE = "skip_thought_signature_validator"
"""What Gemini accepts, on either of its APIs, on a call that it did not make."""
THINKING_BUDGETS = dict(zip(EFFORTS, (0, 1024, 2048, 8192, 16384, 20480, 24576), strict=True))


def fit_settings(request: Request, notes: list[Note]) -> Request:
    target, profile = request.target, request.target.profile
    changes: dict[str, Any] = {}

    def change(setting: str, value: Any, why: str) -> None:
        changes[setting] = value
        sent = "left out" if value is None else f"sent as {value!r}"
        notes.append(Note("setting.changed", f"{setting} is {sent}: {target.model} {why}."))

    tools = changes["tools"] = fit_tools(request, notes)
    if request.extras:
        changes["extras"] = fitted_extras(request.extras, target.route, lambda *_: None)

    effort: str | None = effort_for(request.reasoning)
    if isinstance(request.reasoning, int):
        if not (request.reasoning and profile.takes_budget and profile.efforts):
            changes["reasoning"] = effort
            if request.reasoning and effort in profile.efforts:
                change("reasoning", effort, "takes no budget of tokens")
        elif effort not in profile.efforts:
            effort = profile.efforts[-1]  # the budget is sent as it is
    if effort is not None and effort not in profile.efforts:
        given, wanted = effort, EFFORTS.index(effort)
        # Some reasoning is nearer to more reasoning than to none.
        effort = min(
            profile.efforts, key=lambda e: (e == "none", abs(EFFORTS.index(e) - wanted)), default=None
        )
        if effort is None and given == "none":
            changes["reasoning"] = None
        else:
            change("reasoning", effort, f"has no effort {given!r}")
    reasons = profile.reasons_by_default if effort is None else effort != "none"

    if tools and reasons and not profile.tools_with_reasoning:
        if effort is not None or "none" not in profile.efforts:
            raise InvalidRequest(
                f"{target.model} cannot both reason and call tools on the {target.api!r} API. "
                f"Use Target({target.name!r}, api='responses')."
            )
        change("reasoning", "none", "calls tools on this API only without reasoning")
        reasons = False

    if profile.sampling == "never" or (reasons and profile.sampling == "without_reasoning"):
        for setting in "temperature", "top_p":
            # While they reason, models still take the default temperature by its number.
            is_default = setting == "temperature" and request.temperature == 1 and profile.sampling != "never"
            if getattr(request, setting) is not None and not is_default:
                when = "" if profile.sampling == "never" else " while reasoning"
                change(setting, None, f"does not take it{when}")

    choice = request.tool_choice
    if choice is not None and choice not in ("auto", "none"):
        choice = changes["tool_choice"] = legal_name(choice, profile.tool_names)
        if not tools or (choice != "required" and all(tool.name != choice for tool in tools)):
            raise InvalidRequest(
                f"tool_choice={request.tool_choice!r} needs a tool that the request does not have."
            )
        if profile.forced_tools == "never" or (reasons and profile.forced_tools == "without_reasoning"):
            change("tool_choice", "auto", "cannot be forced to call a tool")
    if not tools:
        changes |= {"tool_choice": None, "parallel_tool_calls": None}
    return _defanged(request.replace(**changes), notes)


def _defanged(request: Request, notes: list[Note]) -> Request:
    """The output schema and extra fields can reach the prompt too."""
    if not may_forge((request.extra_body.raw + (request.output.raw if request.output else b"")).decode()):
        return request
    clean = request.replace(
        output=request.output and defang_frozen(request.output), extra_body=defang_frozen(request.extra_body)
    )
    if clean is not request and DEFANGED not in notes:
        notes.append(DEFANGED)
    return clean


def unsupported_setting(setting: str, api: str) -> Note:
    return Note("setting.changed", f"{setting} is left out: the {api!r} format has no such field.")


def effort_for(reasoning: str | int | None) -> str | None:
    """An effort as it is, or the one that is nearest to a budget. Only a budget of 0 is none."""
    if not isinstance(reasoning, int):
        return reasoning
    efforts = EFFORTS[1:] if reasoning else EFFORTS
    return min(efforts, key=lambda effort: abs(THINKING_BUDGETS[effort] - reasoning))
