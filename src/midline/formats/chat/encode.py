"""Writing a request in this format."""

from collections.abc import Sequence
from typing import Any

from midline.adapters.adapter import Draft
from midline.adapters.encoding.history import HISTORY
from midline.adapters.encoding.media import base64_of, filename_of, link_of
from midline.adapters.encoding.round import Content, Round, flagged, joined, marked
from midline.adapters.encoding.schema import named_schema
from midline.adapters.encoding.settings import PLACEHOLDER_SIGNATURE, TOOL_MODES, function_fields
from midline.basics.jsonio import Json, present
from midline.ir import Image, Request, Text, Tool
from midline.ir.tools import tools_marker

_AUDIO_FORMATS = {"audio/mpeg": "mp3", "audio/mp3": "mp3", "audio/wav": "wav", "audio/x-wav": "wav"}


def path(draft: Draft) -> str:
    return "/chat/completions"


def encode_round(round: Round) -> list[Json]:
    profile = round.profile
    messages = round.replay or ([_assistant(round)] if round.parts else [])

    # Tool messages hold only text, so their media follows them as a user message.
    media: list[Content] = []
    for result in round.results:
        texts = [part for part in flagged(result) if isinstance(part, Text)]
        if attached := [part for part in result.parts if not isinstance(part, Text)]:
            media += Text(f"Attached to the result of {result.call.id}:"), *attached
        messages.append({"role": "tool", "tool_call_id": result.call.id, "content": _content(texts, round)})

    groups = [("user", media)] if media else []
    for entry in round.inputs:
        # Many chat templates refuse two user messages in a row.
        if entry.ambient and groups and groups[-1][0] == entry.role:
            groups[-1][1].extend(entry.parts)
        else:
            groups.append((entry.role, list(entry.parts)))
    if groups and round.results and not profile.user_after_result:
        messages.append({"role": "assistant", "content": "OK"})
        round.note("message.inserted", "The target wants an assistant message after tool results.")
    for role, parts in groups:
        messages.append(
            {"role": profile.system_role if role == "system" else role, "content": _content(parts, round)}
        )

    if profile.reasoning_field and messages and messages[0]["role"] == "assistant":
        messages[0].setdefault(profile.reasoning_field, "")
    return messages


def encode_body(draft: Draft) -> Json:
    request, profile = draft.request, draft.request.target.profile
    tools = [_tool(tool) if isinstance(tool, Tool) else tool.spec.thaw() for tool in request.tools]
    if tools and profile.marks_tools:
        marked(tools[-1], tools_marker(request.tools), profile)

    system, response_format = list(draft.system), None
    if request.output and profile.structured_output == "schema":
        response_format = {"type": "json_schema", "json_schema": named_schema(request.output.thaw())}
    elif request.output:
        response_format = {"type": "json_object"}
        system.append(Text(f"Answer in JSON that follows this schema: {request.output.raw.decode()}"))
    prompt = [{"role": profile.system_role, "content": _content(system, Round(profile))}] if system else []

    choice: Any = request.tool_choice
    if choice is not None and choice not in TOOL_MODES:
        choice = {"type": "function", "function": {"name": choice}}
    return present(
        model=request.target.model,
        tools=tools or None,
        tool_choice=choice,
        parallel_tool_calls=request.parallel_tool_calls,
        messages=[*prompt, HISTORY],
        **{profile.max_tokens_field: request.max_tokens},
        **_reasoning(request),
        response_format=response_format,
        temperature=request.temperature,
        top_p=request.top_p,
        stop=request.stop or None,
        stream=draft.stream or None,
        stream_options={"include_usage": True} if draft.stream and profile.stream_usage else None,
    )


def _assistant(round: Round) -> Json:
    calls: list[Json] = [
        {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": call.arguments}}
        for call in round.calls
    ]
    if calls and round.profile.signs_calls:
        calls[0]["extra_content"] = {"google": {"thought_signature": PLACEHOLDER_SIGNATURE}}
    text = "".join(part.text for part in round.parts if isinstance(part, Text))
    return {"role": "assistant", "content": text or None} | present(tool_calls=calls or None)


def _content(parts: Sequence[Content], round: Round) -> str | list[Json]:
    """A string where possible. Only a list can carry a marker, and the form must not change with it."""
    if all(isinstance(part, Text) for part in parts):
        text = joined(parts)
        if not (text and round.profile.cache_marker):
            return text
    return [marked(_part(part, round), part.cache, round.profile) for part in parts]


def _part(part: Content, round: Round) -> Json:
    if isinstance(part, Text):
        return {"type": "text", "text": part.text}
    if isinstance(part, Image):
        if part.file_id is None:
            return {"type": "image_url", "image_url": present(url=link_of(part), detail=part.detail)}
    elif part.file_id is not None:
        return {"type": "file", "file": {"file_id": part.file_id}}
    elif part.data is not None and part.media_type in _AUDIO_FORMATS:
        audio = {"data": base64_of(part), "format": _AUDIO_FORMATS[part.media_type]}
        return {"type": "input_audio", "input_audio": audio}
    elif part.data is not None:
        return {"type": "file", "file": {"filename": filename_of(part), "file_data": link_of(part)}}
    return _part(round.unsupported(part), round)


def _tool(tool: Tool) -> Json:
    function = function_fields(tool, "parameters") | present(strict=tool.strict or None)
    return {"type": "function", "function": function}


def _reasoning(request: Request) -> Json:
    effort, style = request.reasoning, request.target.profile.reasoning_style
    if effort is None:
        return {}
    if style == "switch":
        return {"thinking": {"type": "disabled" if effort == "none" else "enabled"}}
    return {"reasoning": {"effort": effort}} if style == "nested_effort" else {"reasoning_effort": effort}
