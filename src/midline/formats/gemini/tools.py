"""Writing tools and the answer's schema in this format."""

from midline.adapters.encoding.blocks import with_extras
from midline.adapters.encoding.schema import is_as_written
from midline.adapters.encoding.tools import function_fields
from midline.basics.jsonio import Json
from midline.formats.gemini.dialect import with_types
from midline.ir import (
    Tool,
)
from midline.ir.extras import written


def function_of(tool: Tool) -> Json:
    case = written(tool.extras, "openapi") if is_as_written(tool.parameters, tool.extras) else None
    function = function_fields(tool, "parameters" if case else "parametersJsonSchema")
    if case == "capitals":
        function["parameters"] = with_types(tool.parameters.thaw(), str.upper)
    return with_extras(function, tool.extras)
