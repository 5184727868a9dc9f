"""Writing tools and the answer's schema in this format."""

from midline.adapters.encoding.blocks import with_extras
from midline.adapters.encoding.tools import function_fields
from midline.basics.jsonio import Json, present
from midline.ir import Tool


def tool_of(tool: Tool) -> Json:
    function = function_fields(tool, "parameters") | present(strict=tool.strict or None)
    return with_extras({"type": "function", "function": function}, tool.extras)
