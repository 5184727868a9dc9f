"""Writing a request's settings in this format."""

from midline.basics.jsonio import Json
from midline.ir import Request
from midline.ir.extras import written


def reasoning_fields(request: Request) -> Json:
    effort, style = (
        request.reasoning,
        written(request.extras, "reasoning_style") or request.target.profile.reasoning_style,
    )
    if effort is None:
        return {}
    if style in ("switch", "switch_and_effort"):
        graded = {"reasoning_effort": effort} if style == "switch_and_effort" and effort != "none" else {}
        return {"thinking": {"type": "disabled" if effort == "none" else "enabled"}} | graded
    return {"reasoning": {"effort": effort}} if style == "nested_effort" else {"reasoning_effort": effort}
