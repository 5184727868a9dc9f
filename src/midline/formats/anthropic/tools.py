"""Writing tools and the answer's schema in this format."""

from midline.adapters.encoding.blocks import with_extras
from midline.adapters.encoding.schema import closed, is_as_written
from midline.adapters.encoding.tools import function_fields
from midline.basics.jsonio import Json, present
from midline.errors import InvalidRequest
from midline.ir import (
    Request,
    Tool,
)

_UNENFORCED_KEYWORDS = (
    *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"),
    *("minLength", "maxLength", "minItems", "maxItems", "uniqueItems"),
)


def answer_format_of(request: Request) -> Json | None:
    if request.output is None:
        return None
    schema = request.output.thaw()
    return {
        "type": "json_schema",
        "schema": schema if is_as_written(request.output, request.extras) else _strict(schema),
    }


def _strict(schema: Json) -> Json:
    return closed(schema, require_all=False, describe=_UNENFORCED_KEYWORDS)[0]


def tool_of(tool: Tool) -> Json:
    if b'Of"' in tool.parameters.raw and {"oneOf", "allOf", "anyOf"} & tool.parameters.keys():
        raise InvalidRequest(
            f"Anthropic takes no oneOf, allOf or anyOf at the top of {tool.name!r}. Nest it."
        )
    flags = present(strict=tool.strict or None, defer_loading=tool.deferred or None)
    return with_extras(function_fields(tool, "input_schema", _strict) | flags, tool.extras)
