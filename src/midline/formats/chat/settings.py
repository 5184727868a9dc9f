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
    if style == "switch":
        return {"thinking": {"type": "disabled" if effort == "none" else "enabled"}}
    return {"reasoning": {"effort": effort}} if style == "nested_effort" else {"reasoning_effort": effort}
