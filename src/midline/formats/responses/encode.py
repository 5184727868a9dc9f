"""Writing a request in this format."""

from midline.adapters.adapter import Draft
from midline.adapters.encoding.history import HISTORY
from midline.adapters.encoding.media import filename_of, link_of
from midline.adapters.encoding.round import (
    Content,
    Result,
    Round,
    Said,
    flagged,
    in_instructions,
    joined,
    marked,
)
from midline.adapters.encoding.schema import named_schema
from midline.adapters.encoding.settings import TOOL_MODES, function_fields, unsupported_setting
from midline.adapters.encoding.tag import tagged
from midline.basics.jsonio import Json, present
from midline.ir import Ambient, File, Image, Text, Tool, ToolCall


def path(draft: Draft) -> str:
    return "/responses"


def encode_round(round: Round) -> list[Json]:
    items = round.replay or [_turn_item(part) for part in round.parts]
    items += (_result(result, round) for result in round.results)
    # Ambient text is an item of its own: deleting a whole item does not count as an edit.
    items += (_message(entry, round) for entry in round.inputs)
    return items


def encode_body(draft: Draft) -> Json:
    request, profile = draft.request, draft.request.target.profile
    if request.stop:
        draft.notes.append(unsupported_setting("stop", "responses"))
    # From GPT-6.2 `instructions` is never cached, so the system prompt is a message.
    system = [_message(Said("system", list(draft.system)), Round(profile))] if draft.system else []
    guidance = [
        tagged(part)
        for message in request.messages[-1:]
        for part in message.parts
        if isinstance(part, Ambient) and in_instructions(part, profile)
    ]
    choice = request.tool_choice
    return present(
        model=request.target.model,
        tools=[_tool(tool) if isinstance(tool, Tool) else tool.spec for tool in request.tools] or None,
        tool_choice=choice
        if choice is None or choice in TOOL_MODES
        else {"type": "function", "name": choice},
        parallel_tool_calls=request.parallel_tool_calls,
        input=[*system, HISTORY],
        instructions=joined(guidance) or None,
        max_output_tokens=request.max_tokens,
        reasoning=request.reasoning and {"effort": request.reasoning},
        text=request.output and {"format": {"type": "json_schema", **named_schema(request.output.thaw())}},
        temperature=request.temperature,
        top_p=request.top_p,
        store="store" in profile.body and profile.body["store"],
        stream=draft.stream or None,
    )


def _turn_item(part: Text | ToolCall) -> Json:
    if isinstance(part, Text):
        return {"type": "message", "role": "assistant", "content": part.text}
    return {"type": "function_call", "call_id": part.id, "name": part.name, "arguments": part.arguments}


def _message(entry: Said, round: Round) -> Json:
    role = round.profile.system_role if entry.role == "system" else "user"
    return {"type": "message", "role": role, "content": [_content(part, round) for part in entry.parts]}


def _result(result: Result, round: Round) -> Json:
    parts = flagged(result)
    text, plain = joined(parts), all(isinstance(part, Text) for part in parts)
    # Only a list can carry a marker, and the form must not change when a marker moves on.
    as_list = not plain or (text and round.profile.cache_marker)
    output = [_content(part, round) for part in parts] if as_list else text
    return {"type": "function_call_output", "call_id": result.call.id, "output": output}


def _content(part: Content, round: Round) -> Json:
    if isinstance(part, Text):
        block = {"type": "input_text", "text": part.text}
    elif isinstance(part, Image):
        detail = part.detail or "auto"
        block = present(type="input_image", image_url=link_of(part), file_id=part.file_id, detail=detail)
    elif _is_recording(part):
        return _content(round.unsupported(part), round)
    elif part.data is None:
        block = present(type="input_file", file_url=part.url, file_id=part.file_id)
    else:
        block = present(type="input_file", filename=filename_of(part), file_data=link_of(part))
    return marked(block, part.cache, round.profile)


def _is_recording(part: File) -> bool:
    return (part.media_type or "").startswith(("audio/", "video/"))


def _tool(tool: Tool) -> Json:
    # Left unsaid, `strict` would make every optional parameter required.
    return {"type": "function", **function_fields(tool, "parameters"), "strict": tool.strict}
