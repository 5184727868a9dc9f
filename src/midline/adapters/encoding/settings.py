"""Fitting a request's settings to what the target accepts, with a note for each change."""

import re
from collections.abc import Callable
from typing import Any

from midline.adapters.encoding.schema import closed
from midline.adapters.encoding.tag import DEFANGED, defang, defang_json, may_forge
from midline.basics import jsonio
from midline.basics.jsonio import FrozenJson, Json
from midline.errors import InvalidRequest
from midline.ir import Note, ProviderTool, Request, Tool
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

    tools = changes["tools"] = []
    for tool in request.tools:
        if isinstance(tool, Tool) and not re.fullmatch(profile.tool_names, tool.name):
            raise InvalidRequest(
                f"{target.name} takes tool names like {profile.tool_names}. Rename {tool.name!r}."
            )
        if isinstance(tool, Tool) or tool.api == target.api:
            tools.append(tool)
        else:
            notes.append(Note("tool.dropped", f"{tool.name!r} is a tool of the {tool.api!r} format only."))

    effort: str | None = request.reasoning
    if effort is not None and effort not in profile.efforts:
        wanted = EFFORTS.index(effort)
        # Some reasoning is nearer to more reasoning than to none.
        effort = min(
            profile.efforts, key=lambda e: (e == "none", abs(EFFORTS.index(e) - wanted)), default=None
        )
        if effort is None and request.reasoning == "none":
            changes["reasoning"] = None
        else:
            change("reasoning", effort, f"has no effort {request.reasoning!r}")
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
            if getattr(request, setting) is not None:
                when = "" if profile.sampling == "never" else " while reasoning"
                change(setting, None, f"does not take it{when}")

    choice = request.tool_choice
    if choice not in (None, "auto", "none"):
        if not tools or (choice != "required" and all(tool.name != choice for tool in tools)):
            raise InvalidRequest(f"tool_choice={choice!r} needs a tool that the request does not have.")
        if profile.forced_tools == "never" or (reasons and profile.forced_tools == "without_reasoning"):
            change("tool_choice", "auto", "cannot be forced to call a tool")
    if not tools:
        changes |= {"tool_choice": None, "parallel_tool_calls": None}
    return _defanged(request.replace(**changes), notes)


def _defanged(request: Request, notes: list[Note]) -> Request:
    """Tools, the output schema and extra fields can reach the prompt too."""
    sources = [request.extra_body.raw, request.output.raw if request.output else b""]
    for tool in request.tools:
        sources += (
            (tool.parameters.raw, jsonio.utf8(tool.description))
            if isinstance(tool, Tool)
            else (tool.spec.raw,)
        )
    if not may_forge(b"".join(sources).decode(errors="replace")):  # one look settles nearly every request
        return request
    clean = request.replace(
        tools=[_defanged_tool(tool) for tool in request.tools],
        output=request.output and _defanged_json(request.output),
        extra_body=_defanged_json(request.extra_body),
    )
    if clean is not request:
        notes.append(DEFANGED)
    return clean


def _defanged_tool(tool: Tool | ProviderTool) -> Tool | ProviderTool:
    if isinstance(tool, ProviderTool):
        return tool.replace(spec=_defanged_json(tool.spec))
    return tool.replace(description=defang(tool.description), parameters=_defanged_json(tool.parameters))


def _defanged_json(value: FrozenJson) -> FrozenJson:
    text = value.raw.decode()
    return value if (clean := defang_json(text)) == text else FrozenJson(clean.encode())


def _all_required(schema: Json) -> Json:
    return closed(schema)[0]


def function_fields(tool: Tool, schema_key: str, close: Callable[[Json], Json] = _all_required) -> Json:
    """The name, description and schema of a tool. `close` gives a strict tool's schema the format's form."""
    schema = close(tool.parameters.thaw()) if tool.strict else jsonio.verbatim(tool.parameters)
    return jsonio.present(name=tool.name, description=tool.description or None, **{schema_key: schema})


def unsupported_setting(setting: str, api: str) -> Note:
    return Note("setting.changed", f"{setting} is left out: the {api!r} format has no such field.")


def effort_for_budget(tokens: int) -> str:
    return min(THINKING_BUDGETS, key=lambda effort: abs(THINKING_BUDGETS[effort] - tokens))
