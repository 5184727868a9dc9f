"""Writing tools and the answer's schema in this format."""

from midline.adapters.base.decoding.turn import picked
from midline.adapters.base.encoding.answer import AnswerForm
from midline.adapters.base.encoding.blocks import with_extras
from midline.adapters.base.encoding.settings import TOOL_MODES
from midline.adapters.base.encoding.tools import Tools, callable_names, function_fields, written_tools
from midline.basics.jsonio import Json, present
from midline.ir import Request, Tool
from midline.ir.changes import Changes
from midline.ir.extras import written


def text_format_of(answer: AnswerForm, request: Request) -> Json | None:
    if answer.schema is not None:
        return {"format": {"type": "json_schema", **answer.named(request)}}
    return {"format": {"type": "json_object"}} if answer.json_mode else None


def tools_of(request: Request) -> list[Json] | None:
    return written_tools(request, _entries) or None


def tool_choice_of(request: Request) -> Json | str | None:
    """A tool that was removed is still in the prompt, so the choice is narrowed to the others."""
    choice = request.tool_choice
    if choice is not None and choice not in TOOL_MODES:
        return {"type": "function", "name": choice}
    if (
        choice == "none"
        or request.context.callable_tools is None
        or request.target.profile.tool_changes != "all"
    ):
        return choice
    allowed = [{"type": "function", "name": name} for name in callable_names(request)]
    specs = (tool.spec.thaw() for tool in request.tools if not isinstance(tool, Tool))
    allowed += (picked(spec, ["type", "name", "server_label"]) for spec in specs)
    return {"type": "allowed_tools", "mode": choice or "auto", "tools": allowed}


def change_items(changes: Changes) -> list[Json]:
    items: list[Json] = []
    if changes.added:
        items.append(
            {"type": "additional_tools", "role": "developer", "tools": [*map(_function, changes.added)]}
        )
    if changes.effort:
        items.append({"type": "configuration_update", "reasoning": {"effort": changes.effort}})
    return items


def _entries(tools: Tools) -> list[Json]:
    return [_function(tool) if isinstance(tool, Tool) else tool.spec.thaw() for tool in tools]


def _function(tool: Tool) -> Json:
    # Left unsaid, `strict` would make every optional parameter required.
    strict = None if written(tool.extras, "strict_unsaid") and not tool.strict else tool.strict
    flags = present(strict=strict, defer_loading=tool.deferred or None)
    return with_extras({"type": "function", **function_fields(tool, "parameters"), **flags}, tool.extras)
