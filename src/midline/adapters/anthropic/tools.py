"""Writing tools and the answer's schema in this format."""

from midline.adapters.base.encoding.answer import AnswerForm
from midline.adapters.base.encoding.blocks import marked, with_extras
from midline.adapters.base.encoding.tools import Tools, function_fields, written_tools
from midline.basics.jsonio import Json, present, verbatim
from midline.ir import Request, Tool
from midline.ir.tools import tools_marker


def answer_format_of(answer: AnswerForm) -> Json | None:
    return None if answer.schema is None else {"type": "json_schema", "schema": verbatim(answer.schema)}


def tools_of(request: Request) -> list[Json] | None:
    tools = written_tools(request, _entries)
    if last_in_prompt := next((tool for tool in reversed(tools) if not tool.get("defer_loading")), None):
        marked(last_in_prompt, tools_marker(request.tools), request.target.profile)
    return tools or None


def _entries(tools: Tools) -> list[Json]:
    return [function_of(tool) if isinstance(tool, Tool) else tool.spec.thaw() for tool in tools]


def function_of(tool: Tool) -> Json:
    flags = present(strict=tool.strict or None, defer_loading=tool.deferred or None)
    return with_extras(function_fields(tool, "input_schema") | flags, tool.extras)
