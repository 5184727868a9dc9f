"""Writing a request in this format."""

from typing import Any
from urllib.parse import quote

from midline.adapters.adapter import Draft
from midline.adapters.encoding.history import HISTORY
from midline.adapters.encoding.media import base64_of
from midline.adapters.encoding.round import Content, Round, joined
from midline.adapters.encoding.settings import (
    PLACEHOLDER_SIGNATURE,
    THINKING_BUDGETS,
    function_fields,
    unsupported_setting,
)
from midline.basics.jsonio import Json, present
from midline.ir import ProviderTool, Request, Text, Tool, ToolCall

_MODES = {"auto": "AUTO", "none": "NONE", "required": "ANY"}


def path(draft: Draft) -> str:
    target = draft.request.target
    model = quote(target.model.removeprefix("models/"), safe="")
    method = "streamGenerateContent?alt=sse" if draft.stream else "generateContent"
    return f"/{target.profile.api_version or 'v1'}/models/{model}:{method}"


def encode_round(round: Round) -> list[Json]:
    turn = round.replay or [_part(part, round) for part in round.parts]
    calls = [part for part in turn if "functionCall" in part]
    if calls and round.profile.signs_calls and not round.replay:
        calls[0]["thoughtSignature"] = PLACEHOLDER_SIGNATURE
    opening = []
    if calls and round.follows_turn:
        opening = [{"text": "Continue."}]
        round.note("message.inserted", "Gemini wants a user message before a turn that calls tools.")

    # Responses go in the order of the calls, and name an id only if the call had one.
    order = {call.id: number for number, call in enumerate(round.calls)}
    with_id = {part["functionCall"].get("id") for part in calls}
    responses: list[Json] = []
    user: list[Json] = []
    for result in sorted(round.results, key=lambda result: order.get(result.call.id, len(order))):
        media = [_part(part, round) for part in result.parts if not isinstance(part, Text)]
        inside = [part for part in media if round.profile.media_in_results and _fits_in_response(part)]
        user += (part for part in media if part not in inside)
        response = present(
            id=result.call.id if result.call.id in with_id else None,
            name=result.call.name,
            response={"error" if result.is_error else "output": joined(result.parts)},
            parts=inside or None,
        )
        responses.append({"functionResponse": response})
    # Text may not share a content with function responses.
    user += (_part(part, round) for entry in round.inputs for part in entry.parts)
    contents = ("user", opening), ("model", turn), ("user", responses), ("user", user)
    return [{"role": role, "parts": parts} for role, parts in contents if parts]


def encode_body(draft: Draft) -> Json:
    request = draft.request
    if request.parallel_tool_calls is False:
        draft.notes.append(unsupported_setting("parallel_tool_calls", "gemini"))
    functions = [function_fields(t, "parametersJsonSchema") for t in request.tools if isinstance(t, Tool)]
    tools: list[Any] = [{"functionDeclarations": functions}] if functions else []
    tools += (tool.spec for tool in request.tools if isinstance(tool, ProviderTool))
    config = present(
        maxOutputTokens=request.max_tokens,
        temperature=request.temperature,
        topP=request.top_p,
        stopSequences=request.stop or None,
        thinkingConfig=_thinking(request),
        responseMimeType=request.output and "application/json",
        responseJsonSchema=request.output,
    )
    return present(
        tools=tools or None,
        toolConfig=_tool_config(request.tool_choice) if functions and request.tool_choice else None,
        systemInstruction={"parts": [{"text": part.text} for part in draft.system]} if draft.system else None,
        contents=[HISTORY],
        generationConfig=config or None,
    )


def _part(part: Content | ToolCall, round: Round) -> Json:
    if isinstance(part, Text):
        return {"text": part.text}
    if isinstance(part, ToolCall):
        return {"functionCall": {"id": part.id, "name": part.name, "args": round.arguments(part)}}
    if part.data is not None:
        return {"inlineData": {"mimeType": part.media_type, "data": base64_of(part)}}
    return {"fileData": present(mimeType=part.media_type, fileUri=part.url or part.file_id)}


def _fits_in_response(part: Json) -> bool:
    return "inlineData" in part and part["inlineData"]["mimeType"].startswith(("image/", "application/pdf"))


def _tool_config(choice: str) -> Json:
    names = None if choice in _MODES else [choice]
    return {"functionCallingConfig": present(mode=_MODES.get(choice, "ANY"), allowedFunctionNames=names)}


def _thinking(request: Request) -> Json | None:
    if request.reasoning is None:
        return None
    if request.target.profile.reasoning_style == "budget":
        return {"thinkingBudget": THINKING_BUDGETS[request.reasoning]}
    return {"thinkingLevel": request.reasoning.upper()}
