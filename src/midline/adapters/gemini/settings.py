"""Writing a request's settings in this format."""

from midline.adapters.base.encoding.settings import THINKING_BUDGETS
from midline.basics.jsonio import Json, present
from midline.ir import Request, Tool

_MODES = {"auto": "AUTO", "none": "NONE", "required": "ANY"}


def tool_config_of(request: Request) -> Json | None:
    functions = sum(isinstance(tool, Tool) for tool in request.tools)
    if not functions:
        return None
    config: Json = {}
    if choice := request.tool_choice:
        names = None if choice in _MODES else [choice]
        config["functionCallingConfig"] = present(mode=_MODES.get(choice, "ANY"), allowedFunctionNames=names)
    if functions < len(request.tools) and request.target.profile.provider_tools_with_functions == "declared":
        config["includeServerSideToolInvocations"] = True
    return config or None


def thinking_of(request: Request) -> Json | None:
    if request.reasoning is None:
        return None
    if isinstance(request.reasoning, int):
        return {"thinkingBudget": request.reasoning}
    if request.target.profile.reasoning_style == "budget":
        return {"thinkingBudget": THINKING_BUDGETS[request.reasoning]}
    return {"thinkingLevel": request.reasoning.upper()}
