"""Fitting a request's tools to what the target accepts, with a note for each change."""

from collections.abc import Callable, Sequence

from midline.adapters.encoding.fitting import fitted_extras
from midline.adapters.encoding.schema import closed, is_as_written
from midline.adapters.encoding.tag import DEFANGED, defang, defang_frozen, may_forge
from midline.adapters.names import legal_name
from midline.basics import jsonio
from midline.basics.jsonio import Json
from midline.ir import Note, ProviderTool, Request, Tool
from midline.ir.extras import written
from midline.sensitive.excerpts import label
from midline.targets import Profile

AnyTool = Tool | ProviderTool


def fit_tools(request: Request, notes: list[Note]) -> list[AnyTool]:
    target, profile = request.target, request.target.profile

    def note(code: str, message: str) -> None:
        notes.append(Note(code, message))

    tools: list[AnyTool] = []
    for tool in request.tools:
        if isinstance(tool, Tool):
            if (name := legal_name(tool.name, profile.tool_names)) != tool.name:
                note(
                    "tool.renamed", f"{label(tool.name)!r} is sent as {name!r}, and its calls are named back."
                )
                tool = tool.replace(name=name)
            tools.append(
                tool.replace(extras=fitted_extras(tool.extras, target.route, note)) if tool.extras else tool
            )
        elif tool.api == target.api:
            tools.append(tool)
        else:
            note("tool.dropped", f"{tool.name!r} is a tool of the {tool.api!r} format only.")

    hidden = [tool for tool in tools if isinstance(tool, Tool) and tool.deferred]
    if hidden and not _can_find_deferred(request.tools, tools, profile):
        note("tool.not_deferred", f"{target.model} could not find deferred tools, so they are sent in full.")
        tools = [tool.replace(deferred=False) if isinstance(tool, Tool) else tool for tool in tools]
    return _defanged(tools, notes)


def _can_find_deferred(given: Sequence[AnyTool], sent: Sequence[AnyTool], profile: Profile) -> bool:
    if profile.deferred_tools == "none" or all(tool.deferred for tool in sent):
        return False
    # Without a search of its own, the caller's results refer to the tools.
    return _has_search(sent) or (profile.deferred_tools == "referenced" and not _has_search(given))


def _has_search(tools: Sequence[AnyTool]) -> bool:
    return any(isinstance(tool, ProviderTool) and tool.name.startswith("tool_search") for tool in tools)


def _defanged(tools: list[AnyTool], notes: list[Note]) -> list[AnyTool]:
    sources: list[bytes] = []
    for tool in tools:
        sources += (
            (tool.parameters.raw, jsonio.utf8(tool.description))
            if isinstance(tool, Tool)
            else (tool.spec.raw,)
        )
    if not may_forge(b"".join(sources).decode(errors="replace")):  # one look settles nearly every request
        return tools
    clean = [
        tool.replace(description=defang(tool.description), parameters=defang_frozen(tool.parameters))
        if isinstance(tool, Tool)
        else tool.replace(spec=defang_frozen(tool.spec))
        for tool in tools
    ]
    if clean != tools:
        notes.append(DEFANGED)
    return clean


def _all_required(schema: Json) -> Json:
    return closed(schema)[0]


def function_fields(tool: Tool, schema_key: str, close: Callable[[Json], Json] = _all_required) -> Json:
    """The name, description and schema of a tool. `close` gives a strict tool's schema the format's form."""
    fields = jsonio.present(name=tool.name, description=tool.description or None)
    if tool.extras and is_as_written(tool.parameters, tool.extras):
        stand_in = written(tool.extras, "no_schema")
        return fields | (stand_in if stand_in is not None else {schema_key: jsonio.verbatim(tool.parameters)})
    fields[schema_key] = close(tool.parameters.thaw()) if tool.strict else jsonio.verbatim(tool.parameters)
    return fields
