"""Writing a request in this format."""

from typing import assert_never

from midline.adapters.anthropic.betas import betas_for_blocks, betas_for_fields, betas_for_message
from midline.adapters.anthropic.changes import change_messages
from midline.adapters.anthropic.mending import mended_turn, with_known_tools
from midline.adapters.anthropic.settings import (
    container_of,
    max_tokens_of,
    thinking_of,
    tool_choice_of,
)
from midline.adapters.anthropic.tools import answer_format_of, tools_of
from midline.adapters.base.adapter import Draft
from midline.adapters.base.encoding.answer import fit_answer
from midline.adapters.base.encoding.blocks import attached, marked, with_extras
from midline.adapters.base.encoding.history import HISTORY, RESTART
from midline.adapters.base.encoding.inputs import demote_system
from midline.adapters.base.encoding.round import Content, Result, Round, Said
from midline.adapters.base.media import base64_of
from midline.basics.jsonio import Json, present
from midline.ir import (
    File,
    Image,
    Native,
    Reasoning,
    Summary,
    Text,
    ToolCall,
    TurnPart,
)
from midline.ir.extras import written

_ONE_TURN = "next_user_message"


def encode_round(round: Round) -> list[Json]:
    for block, marker in round.replay_markers:
        marked(block, marker, round.profile)
    turn = mended_turn(round.replay or [_block(part, round) for part in round.parts], round)
    if compactions := [block for block in turn if block.get("type") == "compaction"]:
        round.features.update(betas_for_blocks(compactions))
        if compactions[0].get("signature"):  # such a block goes first, in place of what it summarises
            round.features.add(RESTART)
    # A system message must follow a user message and precede the next turn.
    if not round.results and all(entry.role == "system" for entry in round.inputs):
        demote_system(round)

    messages = [with_extras({"role": "assistant", "content": turn}, round.extras)] if turn else []
    if round.results:
        following: list[Json] = []
        results = [_result(result, following, round) for result in round.results]
        messages.append({"role": "user", "content": results + following})
    last = change_messages(round.changes, round) if round.changes else []
    if (
        round.changes
        and round.changes.effort
        and all(said.role != "user" or said.ambient for said in round.inputs)
    ):
        round.note("message.inserted", "A new effort waits for the user's next words, so it gets some.")
        round.inputs.insert(0, Said("user", [Text("Continue.")], ambient=True))
    for entry in round.inputs:
        if entry.role == "system":
            (messages if written(entry.extras, "early") else last).append(_system_message(entry, round))
            continue
        if not messages or messages[-1]["role"] != "user":
            messages.append({"role": "user", "content": []})
        messages[-1]["content"] += (_block(part, round) for part in entry.parts)
        messages[-1] = with_extras(messages[-1], entry.extras)
    return messages + last


def encode_body(draft: Draft) -> Json:
    request = draft.request
    answer = fit_answer(request, draft.notes)
    prompt, system, early = Round(request.target.route), list[Json](), []
    for entry in answer.system(draft.system_messages):
        if written(entry.extras, "early"):
            early.append(_system_message(entry, prompt))
        else:
            system += (_block(part, prompt) for part in entry.parts)
    draft.features.update(prompt.features, betas_for_fields(request.extra_body))
    max_tokens = max_tokens_of(request)
    thinking, effort = thinking_of(draft, max_tokens)
    return present(
        model=request.target.model,
        max_tokens=max_tokens,
        tools=tools_of(request),
        tool_choice=tool_choice_of(request),
        system=system or None,
        messages=[*early, HISTORY],
        container=container_of(request),
        thinking=thinking,
        output_config=present(effort=effort, format=answer_format_of(answer)) or None,
        temperature=request.temperature,
        top_p=request.top_p,
        stop_sequences=request.stop or None,
        stream=draft.stream or None,
    )


def _block(part: Content | TurnPart, round: Round) -> Json:
    block: Json
    match part:
        case Text():
            block = {"type": "text", "text": part.text}
            if part.citations:
                block["citations"] = [cited.native.reveal() for cited in part.citations if cited.native]
            block = with_extras(block, part.extras)
        case ToolCall():
            block = {"type": "tool_use", "id": part.id, "name": part.name, "input": round.arguments(part)}
            block = with_extras(block | present(toolset_name=part.namespace), part.extras)
        case Reasoning():
            block = {"type": "thinking", "thinking": part.text, "signature": ""}
        case Native():
            block = part.reveal()
            round.features.update(betas_for_blocks([block]))
            (block,) = with_known_tools([block], round)
        case Summary():
            block = (part.native.reveal() if part.native else {}) | present(content=part.text or None)
        case Image() | File():
            if (source := _source(part)) is None:
                return _block(round.unsupported(part), round)
            block = {"type": "document" if isinstance(part, File) else "image", "source": source}
            block = with_extras(block, part.extras)
        case _:
            assert_never(part)
    return marked(block, part.cache, round.profile) if part.cache else block


def _source(part: Image | File) -> Json | None:
    if isinstance(part, File) and (text := part.text) is not None:
        return {"type": "text", "media_type": "text/plain", "data": text}
    if isinstance(part, File) and part.media_type not in (None, "application/pdf"):
        return None
    if part.data is not None:
        return {"type": "base64", "media_type": part.media_type, "data": base64_of(part)}
    return {"type": "url", "url": part.url} if part.url else {"type": "file", "file_id": part.file_id}


def _result(result: Result, following: list[Json], round: Round) -> Json:
    """What has no place in the result is added to `following`."""
    parts = result.parts
    if result.is_error and not (parts and all(isinstance(part, Text) and part.text for part in parts)):
        round.note("result.mended", "An error result must have text, and nothing else. Any media follows it.")
        following += (
            _block(part, round) for part in attached(result, [p for p in parts if not isinstance(p, Text)])
        )
        texts = [part for part in parts if isinstance(part, Text)] or [Text("")]
        parts = [part.replace(text=part.text or "Error") for part in texts]
    content = [_block(part, round) for part in parts]
    marker = content[-1].pop("cache_control", None) if content else None
    block = present(
        type="tool_result",
        tool_use_id=result.call.id,
        toolset_name=None if written(result.extras, "whole") else result.call.namespace,
        content=[block for block in content if block.get("text") != ""] or None,
        is_error=result.is_error or None,
        cache_control=marker,
    )
    return with_extras(block, result.extras)


def _system_message(entry: Said, round: Round) -> Json:
    message: Json = {"role": "system", "content": [_block(part, round) for part in entry.parts]}
    message = with_extras(message | present(clear_at=_ONE_TURN if entry.turn_scoped else None), entry.extras)
    if message.get("clear_at") == _ONE_TURN:  # it can carry no marker
        for block in message["content"]:
            block.pop("cache_control", None)
    round.features.update(betas_for_message(message))
    return message
