"""Writing a request in this format."""

from midline.adapters.adapter import Draft
from midline.adapters.encoding.history import HISTORY
from midline.adapters.encoding.media import base64_of
from midline.adapters.encoding.round import Content, Result, Round, Said, marked
from midline.adapters.encoding.schema import closed
from midline.adapters.encoding.settings import THINKING_BUDGETS, function_fields
from midline.basics.jsonio import Json, present
from midline.errors import InvalidRequest
from midline.ir import File, Note, Request, Text, Tool, ToolCall
from midline.ir.tools import tools_marker

_VERSION = "2026-10-21"
_VERSION_WITH_SAMPLING = "2023-06-01"  # the current version refuses temperature and top_p
_CLEAR_AT_BETA = "mid-conversation-system-clear-at-2026-08-21"
_UNENFORCED_KEYWORDS = (
    *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"),
    *("minLength", "maxLength", "minItems", "maxItems", "uniqueItems"),
)


def path(draft: Draft) -> str:
    return "/v1/messages"


def headers(draft: Draft) -> dict[str, str]:
    request = draft.request
    samples = request.temperature is not None or request.top_p is not None or "top_k" in request.extra_body
    version = request.target.profile.api_version or (_VERSION_WITH_SAMPLING if samples else _VERSION)
    betas = ",".join(sorted(draft.features))
    return {"anthropic-version": version} | ({"anthropic-beta": betas} if betas else {})


def encode_round(round: Round) -> list[Json]:
    for block, marker in round.replay_markers:
        marked(block, marker, round.profile)
    turn = round.replay or [_block(part, round) for part in round.parts]
    # A system message must follow a user message and precede the next turn.
    if not round.results and all(entry.role == "system" for entry in round.inputs):
        round.demote_system()

    user = [_result(result, round) for result in round.results]
    system = []
    for entry in round.inputs:
        if entry.role == "user":
            user += (_block(part, round) for part in entry.parts)
        else:
            system.append(_system_message(entry, round))
    messages = [{"role": "assistant", "content": turn}, {"role": "user", "content": user}]
    return [message for message in messages if message["content"]] + system


def encode_body(draft: Draft) -> Json:
    request, profile = draft.request, draft.request.target.profile
    tools = [_tool(tool) if isinstance(tool, Tool) else tool.spec.thaw() for tool in request.tools]
    if tools:
        marked(tools[-1], tools_marker(request.tools), profile)
    max_tokens = profile.default_max_tokens if request.max_tokens is None else request.max_tokens
    thinking, effort = _thinking(draft, max_tokens)
    answer = request.output and {"type": "json_schema", "schema": _strict(request.output.thaw())}
    return present(
        model=request.target.model,
        max_tokens=max_tokens,
        tools=tools or None,
        tool_choice=_tool_choice(request),
        system=[marked({"type": "text", "text": p.text}, p.cache, profile) for p in draft.system] or None,
        messages=[HISTORY],
        thinking=thinking,
        output_config=present(effort=effort, format=answer) or None,
        temperature=request.temperature,
        top_p=request.top_p,
        stop_sequences=request.stop or None,
        stream=draft.stream or None,
    )


def _block(part: Content | ToolCall, round: Round) -> Json:
    block: Json
    if isinstance(part, Text):
        block = {"type": "text", "text": part.text}
    elif isinstance(part, ToolCall):
        block = {"type": "tool_use", "id": part.id, "name": part.name, "input": round.arguments(part)}
    elif isinstance(part, File) and part.media_type not in (None, "application/pdf"):
        return _block(round.unsupported(part), round)
    else:
        if part.data is not None:
            source = {"type": "base64", "media_type": part.media_type, "data": base64_of(part)}
        else:
            source = (
                {"type": "url", "url": part.url} if part.url else {"type": "file", "file_id": part.file_id}
            )
        block = {"type": "document" if isinstance(part, File) else "image", "source": source}
    return marked(block, part.cache, round.profile) if part.cache else block


def _result(result: Result, round: Round) -> Json:
    content = [_block(part, round) for part in result.parts]
    marker = content[-1].pop("cache_control", None) if content else None
    return present(
        type="tool_result",
        tool_use_id=result.call.id,
        content=[block for block in content if block.get("text") != ""] or None,
        is_error=result.is_error or None,
        cache_control=marker,
    )


def _system_message(entry: Said, round: Round) -> Json:
    if not entry.turn_scoped:
        return {"role": "system", "content": [_block(part, round) for part in entry.parts]}
    round.features.add(_CLEAR_AT_BETA)
    content = [_block(part.replace(cache=None), round) for part in entry.parts]
    return {"role": "system", "content": content, "clear_at": "next_user_message"}


def _strict(schema: Json) -> Json:
    return closed(schema, require_all=False, describe=_UNENFORCED_KEYWORDS)[0]


def _tool(tool: Tool) -> Json:
    if b'Of"' in tool.parameters.raw and {"oneOf", "allOf", "anyOf"} & tool.parameters.keys():
        raise InvalidRequest(
            f"Anthropic takes no oneOf, allOf or anyOf at the top of {tool.name!r}. Nest it."
        )
    return function_fields(tool, "input_schema", _strict) | present(strict=tool.strict or None)


def _tool_choice(request: Request) -> Json | None:
    choice, serial = request.tool_choice, request.parallel_tool_calls is False
    if choice == "none":
        return {"type": "none"}
    if choice is None and not serial:
        return None
    mode = {None: "auto", "auto": "auto", "required": "any"}.get(choice, "tool")
    return present(
        type=mode, name=choice if mode == "tool" else None, disable_parallel_tool_use=serial or None
    )


def _thinking(draft: Draft, max_tokens: int) -> tuple[Json | None, str | None]:
    effort = draft.request.reasoning
    if effort is None:
        return None, None
    if effort == "none":
        return {"type": "disabled"}, None
    if draft.request.target.profile.reasoning_style == "adaptive":
        return {"type": "adaptive"}, effort
    if max_tokens <= 1024:
        draft.notes.append(Note("setting.changed", "reasoning is left out: it needs max_tokens above 1024."))
        return None, None
    # The budget counts against max_tokens, so a quarter is kept for the answer.
    budget = max(1024, min(THINKING_BUDGETS[effort], max_tokens * 3 // 4))
    return {"type": "enabled", "budget_tokens": budget}, None
