"""Writes a request in the Responses format: its history, tools and settings."""

from collections.abc import Callable
from itertools import groupby
from typing import Any, assert_never

from midline import ir
from midline.adapters.base.adapter import Draft
from midline.adapters.base.decoding.turn import picked
from midline.adapters.base.encoding.history import HISTORY
from midline.adapters.base.encoding.inputs import in_instructions
from midline.adapters.base.encoding.round import (
    Content,
    Result,
    Round,
    Said,
    attached,
    flagged,
    is_plain_text,
    joined,
    marked,
    with_extras,
)
from midline.adapters.base.encoding.settings import TOOL_MODES, unsupported_setting
from midline.adapters.base.encoding.tag import tagged
from midline.adapters.base.encoding.tools import (
    AnswerForm,
    callable_names,
    fit_answer,
    function_fields,
    written_tools,
)
from midline.adapters.base.media import base64_of, filename_of, link_of
from midline.adapters.responses.items import CALLS, ID_PREFIXES, NAMED, OF_MESSAGE, new_id, without_reasoning
from midline.basics import jsonio
from midline.basics.jsonio import Json, present, with_defaults, without
from midline.ir.extras import written
from midline.ir.tools import Changes

APPROVE = "approve"
"""The text of a result that lets an MCP call go ahead. Any other is the reason for refusing it."""
_WHITE_PIXEL = (
    "data:image/png;base64,"
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAAAAAA6fptVAAAACklEQVR4nGP4DwABAQEAsTj2FAAAAABJRU5ErkJggg=="
)

Answer = tuple[Json, list[Content]]
"""The fields of an answer, and the parts that have no place in it."""


def encode_round(round: Round) -> list[Json]:
    items = round.replay or _turn_items(round)
    following: list[Content] = []
    for result in round.results:
        item, leftover = answer_item(result, round)
        items.append(item)
        if leftover:
            following += attached(result, leftover)
    # Ambient text is an item of its own: deleting a whole item does not count as an edit.
    for entry in [Said("user", following), *round.inputs] if following else round.inputs:
        items += _input_items(entry, round)
    return items + change_items(round.changes) if round.changes else items


def encode_body(draft: Draft) -> Json:
    request, profile = draft.request, draft.request.target.profile
    if request.stop:
        draft.notes.append(unsupported_setting("stop", "responses"))
    answer = fit_answer(request, draft.notes)
    # From GPT-6.2 `instructions` is never cached, so the system prompt is a message.
    system: list[Json] = []
    instructions: list[Content] = []
    for entry in answer.system(draft.system_messages):
        if written(entry.extras, "instructions"):
            instructions += entry.parts
        else:
            system += _input_items(entry, Round(request.target.route))
    for message in request.messages[ir.round_start(request.messages, len(request.messages)) :]:
        instructions += (
            tagged(p) for p in message.parts if isinstance(p, ir.Ambient) and in_instructions(p, profile)
        )
    store = "store" in profile.body and profile.body["store"]
    return present(
        model=request.target.model,
        tools=written_tools(request, _function) or None,
        tool_choice=tool_choice_of(request),
        parallel_tool_calls=request.parallel_tool_calls,
        input=[*system, HISTORY],
        instructions=joined(instructions) or None,
        max_output_tokens=request.max_tokens,
        reasoning=request.reasoning and {"effort": request.reasoning},
        text=text_format_of(answer, request),
        temperature=request.temperature,
        top_p=request.top_p,
        store=None if written(request.extras, "store_unsaid") else store,
        stream=draft.stream or None,
    )


def _turn_items(round: Round) -> list[Json]:
    items: list[Json] = []
    for part in round.parts:
        item = _turn_item(part, round)
        if isinstance(part, ir.Text) and written(part.extras, "joins") and _holds_blocks(items):
            items[-1]["content"] += item["content"]
        else:
            items.append(without_reasoning(item) if round.lost_reasoning else item)
    return items


def _holds_blocks(items: list[Json]) -> bool:
    return bool(items) and items[-1]["type"] == "message" and isinstance(items[-1]["content"], list)


def _turn_item(part: ir.TurnPart, round: Round) -> Json:
    match part:
        case ir.Text():
            return _answer(part, round)
        case ir.ToolCall():
            return call_item(part, round)
        case ir.Reasoning():
            content = [{"type": "reasoning_text", "text": part.text}]
            return {"type": "reasoning", "summary": [], "content": content}
        case ir.Native() if part.kind.startswith("output_"):
            return _long_answer(part.reveal(), round)
        case ir.Native():
            return {"type": "message"} | part.reveal()
        case ir.Summary():
            return part.native.reveal() if part.native else {}
        case ir.Image():
            item = with_extras({"type": "image_generation_call", "result": base64_of(part)}, part.extras)
            return {"id": new_id(ID_PREFIXES[item["type"]], round.unique()), "status": "completed"} | item
        case _:
            assert_never(part)


def _answer(part: ir.Text, round: Round) -> Json:
    message = {"type": "message", "role": "assistant"} | (written(part.extras, "message") or {})
    if part.extras and OF_MESSAGE in part.extras.fields:
        fields = part.extras.fields.thaw()
        message |= fields.pop(OF_MESSAGE)
        part = part.replace(extras=part.extras.replace(fields=fields))
    as_list = written(part.extras, "list")
    if not (as_list or part.citations or (part.extras and part.extras.fields)):
        return without(message, "id") | {"content": part.text}
    if written(part.extras, "refusal"):
        block: Json = {"type": "refusal", "refusal": part.text}
    else:
        annotations = [citation.native.reveal() for citation in part.citations if citation.native]
        block = {"type": "output_text", "text": part.text, "annotations": annotations}
    block = with_extras(block, part.extras)
    return message | {"content": [block]} if as_list else _long_answer(block, round) | message


def _long_answer(block: Json, round: Round) -> Json:
    """An assistant message whose content is a list of blocks. That form needs an id."""
    id = new_id(ID_PREFIXES["message"], round.unique())
    return {"type": "message", "role": "assistant", "id": id, "status": "completed", "content": [block]}


def _input_items(entry: Said, round: Round) -> list[Json]:
    """A message's items: one, or several if some of its native parts are items of their own."""
    is_listed = written(entry.extras, "list")

    def is_item(part: Content) -> bool:
        return isinstance(part, ir.Native) and not (is_listed or part.kind.startswith("input_"))

    role = "user" if entry.role == "user" else written(entry.extras, "role") or round.profile.system_role
    items: list[Json] = []
    for are_items, parts in groupby(entry.parts, is_item):
        if are_items:
            items += (part.reveal() for part in parts if isinstance(part, ir.Native))
        else:
            content = [content_block(part, round) for part in parts]
            items.append(with_extras({"type": "message", "role": role, "content": content}, entry.extras))
    return items


def call_item(call: ir.ToolCall, round: Round) -> Json:
    kind = _kind_sent(call)
    shape = CALLS[kind]
    item: Json = {"type": shape.call, shape.id_key: call.id}
    if kind in NAMED:
        item |= present(name=call.name, namespace=call.namespace)
    if kind != call.kind:
        round.note(
            "call.invalid_arguments", f"The {call.kind!r} call lacks its fields, so it goes as a function's."
        )
        return item | {"arguments": call.arguments}
    if shape.payload:
        item |= jsonio.parse(call.arguments)
    else:
        item["arguments"] = call.arguments if kind == "function" else round.arguments(call)
    item = with_defaults(with_extras(item, call.extras), dict(shape.required))
    if shape.call in ID_PREFIXES:
        item.setdefault("id", new_id(ID_PREFIXES[shape.call], call.id))
    return item


def answer_item(result: Result, round: Round) -> Answer:
    call = result.call
    kind = written(result.extras, "kind") or (call.kind if round.replay else _kind_sent(call))
    shape = CALLS[kind]
    fields, leftover = _ANSWERS.get(kind, _output)(result, round)
    item = {"type": shape.answer, written(result.extras, "id_key") or shape.answer_id_key: call.id, **fields}
    if call.extras and not written(result.extras, "whole"):
        item |= present(caller=caller_of(call))
    return with_extras(item, result.extras), leftover


def caller_of(call: ir.ToolCall) -> Json | None:
    """The provider's program that made a call, which its answer has to name."""
    caller: Json = (written(call.extras, "also") or {}).get("caller", {})
    return caller if "caller_id" in caller else None


def _kind_sent(call: ir.ToolCall) -> ir.CallKind:
    """The kind that a call is sent as: its own, or `function` if an edit has broken its arguments."""
    payload = CALLS[call.kind].payload
    if not payload:
        return call.kind
    arguments = jsonio.held_in(call.arguments)
    fits = isinstance(arguments, dict) and arguments and arguments.keys() <= set(payload)
    return call.kind if fits else "function"


def _output(result: Result, round: Round) -> Answer:
    parts = flagged(result)
    text = joined(parts)
    # Only a list can carry a marker, and the form must not change when a marker moves on.
    as_list = (
        (text and round.profile.cache_marker) or not is_plain_text(parts) or written(result.extras, "list")
    )
    return {"output": [content_block(part, round) for part in parts] if as_list else text}, []


def _first_text(parts: list[Content]) -> tuple[str, list[Content]]:
    first = parts[0] if parts else None
    return (first.text, parts[1:]) if isinstance(first, ir.Text) else ("", parts)


def _all_text(parts: list[Content]) -> tuple[str, list[Content]]:
    return joined(parts), [part for part in parts if not isinstance(part, ir.Text)]


def _patch(result: Result, round: Round) -> Answer:
    text, leftover = _all_text(result.parts)
    return present(status="failed" if result.is_error else "completed", output=text or None), leftover


def _local_shell(result: Result, round: Round) -> Answer:
    text, leftover = _all_text(flagged(result))
    return {"output": text}, leftover


def _shell(result: Result, round: Round) -> Answer:
    text, leftover = _first_text(result.parts)
    output = jsonio.held_in(text)
    if not _is_list_of(output, "stdout", "stderr", "outcome"):
        text, leftover = _all_text(result.parts)
        streams = {"stdout": "", "stderr": text} if result.is_error else {"stdout": text, "stderr": ""}
        output = [streams | {"outcome": {"type": "exit", "exit_code": int(result.is_error)}}]
    action = None if written(result.extras, "whole") else jsonio.parse(result.call.arguments).get("action")
    limit = action.get("max_output_length") if isinstance(action, dict) else None  # OpenAI wants it echoed
    return present(output=output, max_output_length=limit), leftover


def _computer(result: Result, round: Round) -> Answer:
    parts = flagged(result)
    shot = next((part for part in reversed(parts) if isinstance(part, ir.Image)), None)
    if shot is None:
        round.note("message.inserted", "A computer call is answered by a screenshot, so a blank one is sent.")
    source = present(image_url=link_of(shot), file_id=shot.file_id) if shot else {"image_url": _WHITE_PIXEL}
    leftover = [part for part in parts if part is not shot and (type(part) is not ir.Text or part.text)]
    return {"output": {"type": "computer_screenshot", **source}}, leftover


def _tool_search(result: Result, round: Round) -> Answer:
    text, leftover = _first_text(result.parts)
    if (tools := jsonio.held_in(text)) != [] and not _is_list_of(tools, "type"):
        tools, leftover = [], flagged(result)
    return present(execution=None if written(result.extras, "whole") else "client", tools=tools), leftover


def _approval(result: Result, round: Round) -> Answer:
    text, leftover = _first_text(result.parts)
    if text.strip().lower() == APPROVE and not result.is_error:
        return {"approve": True}, leftover
    return present(approve=False, reason=text or None), leftover


def _is_list_of(value: Any, *keys: str) -> bool:
    entries = value if isinstance(value, list) else ()
    return bool(entries) and all(isinstance(entry, dict) and entry.keys() >= set(keys) for entry in entries)


_ANSWERS: dict[ir.CallKind, Callable[[Result, Round], Answer]] = {
    "apply_patch": _patch,
    "shell": _shell,
    "local_shell": _local_shell,
    "computer": _computer,
    "tool_search": _tool_search,
    "mcp_approval": _approval,
}


def content_block(part: Content, round: Round) -> Json:
    match part:
        case ir.Text():
            block = {"type": "input_text", "text": part.text}
        case ir.Native():
            return marked(part.reveal(), part.cache, round.profile)
        case ir.Image():
            detail = part.detail or "auto"
            block = present(type="input_image", image_url=link_of(part), file_id=part.file_id, detail=detail)
        case ir.File():
            if (part.media_type or "").startswith(("audio/", "video/")) and not part.extras:
                return content_block(round.unsupported(part), round)
            if part.data is None:
                block = present(type="input_file", file_url=part.url, file_id=part.file_id)
            else:
                block = present(type="input_file", filename=filename_of(part), file_data=link_of(part))
        case _:
            assert_never(part)
    return marked(with_extras(block, part.extras), part.cache, round.profile)


def text_format_of(answer: AnswerForm, request: ir.Request) -> Json | None:
    if answer.schema is not None:
        return {"format": {"type": "json_schema", **answer.named(request)}}
    return {"format": {"type": "json_object"}} if answer.json_mode else None


def tool_choice_of(request: ir.Request) -> Json | str | None:
    """The `tool_choice`, narrowed to the callable tools if one that was removed is still in the prompt."""
    choice = request.tool_choice
    if choice is not None and choice not in TOOL_MODES:
        return {"type": "function", "name": choice}
    can_narrow = request.context.callable_tools is not None and request.target.profile.tool_changes == "all"
    if choice == "none" or not can_narrow:
        return choice
    allowed = [{"type": "function", "name": name} for name in callable_names(request)]
    specs = (tool.spec.thaw() for tool in request.tools if not isinstance(tool, ir.Tool))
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


def _function(tool: ir.Tool) -> Json:
    # Left unsaid, `strict` would make every optional parameter required.
    strict = None if written(tool.extras, "strict_unsaid") and not tool.strict else tool.strict
    flags = present(strict=strict, defer_loading=tool.deferred or None)
    return with_extras({"type": "function", **function_fields(tool, "parameters"), **flags}, tool.extras)
