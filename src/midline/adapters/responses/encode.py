"""Writing a request in this format."""

from itertools import groupby
from typing import assert_never

from midline.adapters.base.adapter import Draft
from midline.adapters.base.encoding.answer import fit_answer
from midline.adapters.base.encoding.blocks import attached, joined, with_extras
from midline.adapters.base.encoding.history import HISTORY
from midline.adapters.base.encoding.inputs import in_instructions
from midline.adapters.base.encoding.round import Content, Round, Said
from midline.adapters.base.encoding.settings import unsupported_setting
from midline.adapters.base.encoding.tag import tagged
from midline.adapters.base.media import base64_of
from midline.adapters.responses.calls import answer_item, call_item
from midline.adapters.responses.content import content_block
from midline.adapters.responses.items import ID_PREFIXES, new_id, without_reasoning
from midline.adapters.responses.tools import change_items, text_format_of, tool_choice_of, tools_of
from midline.basics.jsonio import Json, present, without
from midline.ir import Ambient, Image, Native, Reasoning, Summary, Text, ToolCall, TurnPart
from midline.ir.extras import written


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
    for message in request.messages[-1:]:
        instructions += (
            tagged(p) for p in message.parts if isinstance(p, Ambient) and in_instructions(p, profile)
        )
    return present(
        model=request.target.model,
        tools=tools_of(request),
        tool_choice=tool_choice_of(request),
        parallel_tool_calls=request.parallel_tool_calls,
        input=[*system, HISTORY],
        instructions=joined(instructions) or None,
        max_output_tokens=request.max_tokens,
        reasoning=request.reasoning and {"effort": request.reasoning},
        text=text_format_of(answer, request),
        temperature=request.temperature,
        top_p=request.top_p,
        store=None
        if written(request.extras, "store_unsaid")
        else "store" in profile.body and profile.body["store"],
        stream=draft.stream or None,
    )


def _turn_items(round: Round) -> list[Json]:
    items: list[Json] = []
    for part in round.parts:
        item = _turn_item(part, round)
        if isinstance(part, Text) and written(part.extras, "joins") and _holds_blocks(items):
            items[-1]["content"] += item["content"]
        else:
            items.append(without_reasoning(item) if round.lost_reasoning else item)
    return items


def _holds_blocks(items: list[Json]) -> bool:
    return bool(items) and items[-1]["type"] == "message" and isinstance(items[-1]["content"], list)


def _turn_item(part: TurnPart, round: Round) -> Json:
    match part:
        case Text():
            return _answer(part, round)
        case ToolCall():
            return call_item(part, round)
        case Reasoning():
            return {
                "type": "reasoning",
                "summary": [],
                "content": [{"type": "reasoning_text", "text": part.text}],
            }
        case Native():
            item = part.reveal()
            return (
                _long_answer(item, round) if part.kind.startswith("output_") else {"type": "message"} | item
            )
        case Summary():
            return part.native.reveal() if part.native else {}
        case Image():
            item = with_extras({"type": "image_generation_call", "result": base64_of(part)}, part.extras)
            return {"id": new_id(ID_PREFIXES[item["type"]], round.unique()), "status": "completed"} | item
        case _:
            assert_never(part)


def _answer(part: Text, round: Round) -> Json:
    message = {"type": "message", "role": "assistant"} | (written(part.extras, "message") or {})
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
    """The form that has a list of blocks, and so needs an id."""
    message_id = new_id(ID_PREFIXES["message"], round.unique())
    return {
        "type": "message",
        "role": "assistant",
        "id": message_id,
        "status": "completed",
        "content": [block],
    }


def _input_items(entry: Said, round: Round) -> list[Json]:
    """A message, or several if some of its native parts are items of their own."""

    def is_item(part: Content) -> bool:
        return isinstance(part, Native) and not (
            part.kind.startswith("input_") or written(entry.extras, "list")
        )

    role = "user" if entry.role == "user" else written(entry.extras, "role") or round.profile.system_role
    items: list[Json] = []
    for are_items, parts in groupby(entry.parts, is_item):
        if are_items:
            items += (part.reveal() for part in parts if isinstance(part, Native))
        else:
            content = [content_block(part, round) for part in parts]
            items.append(with_extras({"type": "message", "role": role, "content": content}, entry.extras))
    return items
