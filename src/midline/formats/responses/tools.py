"""Writing tools and the answer's schema in this format."""

from midline.adapters.encoding.answer import Answer
from midline.adapters.encoding.blocks import with_extras
from midline.adapters.encoding.tools import Tools, function_fields, written_tools
from midline.basics.jsonio import Json, present
from midline.ir import Request, Tool
from midline.ir.extras import written


def text_format_of(answer: Answer, request: Request) -> Json | None:
    if answer.schema is not None:
        return {"format": {"type": "json_schema", **answer.named(request)}}
    return {"format": {"type": "json_object"}} if answer.json_mode else None


def tools_of(request: Request) -> list[Json] | None:
    return written_tools(request, _entries) or None


def _entries(tools: Tools) -> list[Json]:
    return [_function(tool) if isinstance(tool, Tool) else tool.spec.thaw() for tool in tools]


def _function(tool: Tool) -> Json:
    # Left unsaid, `strict` would make every optional parameter required.
    strict = None if written(tool.extras, "strict_unsaid") and not tool.strict else tool.strict
    flags = present(strict=strict, defer_loading=tool.deferred or None)
    return with_extras({"type": "function", **function_fields(tool, "parameters"), **flags}, tool.extras)
