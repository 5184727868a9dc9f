"""Writing tools and the answer's schema in this format."""

from midline.adapters.encoding.blocks import with_extras
from midline.adapters.encoding.tools import function_fields
from midline.basics.jsonio import Json, present
from midline.ir import Tool
from midline.ir.extras import written


def tool_of(tool: Tool) -> Json:
    # Left unsaid, `strict` would make every optional parameter required.
    strict = None if written(tool.extras, "strict_unsaid") and not tool.strict else tool.strict
    flags = present(strict=strict, defer_loading=tool.deferred or None)
    return with_extras({"type": "function", **function_fields(tool, "parameters"), **flags}, tool.extras)
