"""Writing tools and the answer's schema in this format."""

from midline.adapters.base.encoding.answer import AnswerForm
from midline.adapters.base.encoding.blocks import marked, with_extras
from midline.adapters.base.encoding.tools import Tools, function_fields, written_tools
from midline.basics.jsonio import Json, present
from midline.ir import Request, Tool
from midline.ir.tools import tools_marker


def response_format_of(answer: AnswerForm, request: Request) -> Json | None:
    if answer.schema is not None:
        return {"type": "json_schema", "json_schema": answer.named(request)}
    return {"type": "json_object"} if answer.json_mode else None


def tools_of(request: Request) -> list[Json] | None:
    tools, profile = written_tools(request, _entries), request.target.profile
    if tools and profile.marks_tools:
        marked(tools[-1], tools_marker(request.tools), profile)
    return tools or None


def _entries(tools: Tools) -> list[Json]:
    return [_function(tool) if isinstance(tool, Tool) else tool.spec.thaw() for tool in tools]


def _function(tool: Tool) -> Json:
    function = function_fields(tool, "parameters") | present(strict=tool.strict or None)
    return with_extras({"type": "function", "function": function}, tool.extras)
