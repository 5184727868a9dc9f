"""Writing tools and the answer's schema in this format."""

from midline.adapters.base.encoding.answer import AnswerForm
from midline.adapters.base.encoding.blocks import with_extras
from midline.adapters.base.encoding.schema import is_as_written
from midline.adapters.base.encoding.tools import Tools, function_fields, written_tools
from midline.adapters.gemini.dialect import with_types
from midline.basics.jsonio import Json, verbatim
from midline.ir import ProviderTool, Request, Tool
from midline.ir.extras import written


def answer_fields_of(answer: AnswerForm, request: Request) -> Json:
    case = written(request.extras, "openapi")
    if case and answer.schema is not None and is_as_written(answer.schema, request.extras):
        schema = with_types(answer.schema.thaw(), str.upper if case == "capitals" else str)
        return {"responseMimeType": "application/json", "responseSchema": schema}
    if answer.schema is not None:
        return {"responseMimeType": "application/json", "responseJsonSchema": verbatim(answer.schema)}
    return {"responseMimeType": "application/json"} if answer.json_mode else {}


def tools_of(request: Request) -> list[Json] | None:
    return written_tools(request, _entries) or None


def _entries(tools: Tools) -> list[Json]:
    functions = [_function(tool) for tool in tools if isinstance(tool, Tool)]
    built_in = [tool.spec.thaw() for tool in tools if isinstance(tool, ProviderTool)]
    return [{"functionDeclarations": functions}, *built_in] if functions else built_in


def _function(tool: Tool) -> Json:
    case = written(tool.extras, "openapi") if is_as_written(tool.parameters, tool.extras) else None
    function = function_fields(tool, "parameters" if case else "parametersJsonSchema")
    if case == "capitals":
        function["parameters"] = with_types(tool.parameters.thaw(), str.upper)
    return with_extras(function, tool.extras)
