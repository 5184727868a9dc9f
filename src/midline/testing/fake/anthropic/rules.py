"""Anthropic's rules for tools and the history."""

import re
from itertools import pairwise

from .. import schemas
from ..models import Model
from ..request import Json, Request, as_parts, forbid, forbid_fields, require
from .images import check_images
from .markers import check_markers
from .messages import THINKING, Located, Message, every_block, inner, is_turn_scoped, merged
from .settings import check_headers, check_model_settings

_EXTRA = "{}: Extra inputs are not permitted"
_FOREIGN_PARAMETERS = (
    "contents", "frequency_penalty", "generationConfig", "include", "input", "instructions",
    "max_completion_tokens", "max_output_tokens", "n", "parallel_tool_calls", "presence_penalty",
    "prompt_cache_key", "prompt_cache_options", "reasoning", "reasoning_effort", "response_format", "seed",
    "stop", "store", "stream_options", "user",
)  # fmt: skip
_FOREIGN_MESSAGE_FIELDS = (
    "cache_control",
    "name",
    "parts",
    "reasoning_content",
    "reasoning_details",
    "tool_calls",
)
_FOREIGN_BLOCK_FIELDS = ("annotations", "prompt_cache_breakpoint", "thoughtSignature")
_FOREIGN_BLOCKS = ("function_call", "image_url", "input_image", "input_text", "output_text", "reasoning")
_AUTHORS = {
    "tool_use": "assistant",
    "thinking": "assistant",
    "redacted_thinking": "assistant",
    "tool_result": "user",
}
_SYSTEM_BLOCKS = ("text", "tool_addition", "tool_removal")
_NOBODY = Message("", "", [])


def check(request: Request) -> None:
    forbid_fields(request.body, _FOREIGN_PARAMETERS, _EXTRA)
    require(request.body["max_tokens"] >= 0, "max_tokens: Input should be greater than or equal to 0")
    require(request.body["messages"], "messages: at least one message is required")
    messages = merged(request)
    blocks = every_block(request, messages)
    if request.model.family == "claude":
        check_headers(request, blocks)
        check_model_settings(request)
    check_markers(request, blocks)
    _check_tools(request.each("tools"))
    for index, message in enumerate(request.body["messages"]):
        _check_message(f"messages.{index}", message, last=index == len(request.body["messages"]) - 1)
    _check_blocks(blocks)
    for before, message in pairwise([_NOBODY, *messages, _NOBODY]):
        _check_system_placement(request.model, before, message)
    _check_pairing(messages)
    if request.model.family == "claude":
        check_images([(path, block) for path, block, _ in blocks if block["type"] == "image"])
        _check_server_calls(messages)
        _check_strict_schemas(request)
    _check_prefill(request.model, messages[-1])


def _check_tools(tools: list[Json]) -> None:
    names = [tool["name"] for tool in tools if "name" in tool]
    require(len(set(names)) == len(names), "tools: Tool names must be unique.")
    for index, tool in enumerate(tools):
        forbid_fields(tool, ("function", "parameters", "prompt_cache_breakpoint"), f"tools.{index}.{_EXTRA}")
        if tool.get("type") in (None, "custom"):
            path, schema = f"tools.{index}.custom", tool["input_schema"]
            require(
                re.fullmatch(r"[a-zA-Z0-9_-]{1,128}", tool["name"]),
                f"{path}.name: String should match pattern",
            )
            require(
                schema.keys().isdisjoint({"oneOf", "allOf", "anyOf"}),
                f"{path}.input_schema: input_schema does not support oneOf, allOf, or anyOf at the top level",
            )
            require(schema.get("type") == "object", f"{path}.input_schema.type: Input should be 'object'")
            require(
                all(re.fullmatch(r"[a-zA-Z0-9_.-]{1,64}", key) for key in schema.get("properties", ())),
                f"{path}.input_schema.properties: Property keys should match pattern",
            )


def _check_strict_schemas(request: Request) -> None:
    strict = [
        tool["input_schema"]
        for tool in request.each("tools")
        if tool.get("strict") and "input_schema" in tool
    ]
    for schema in strict:
        schemas.check_claude_strict("tools.custom", schema)
    if answer := request.option("output_config", "format", "schema"):
        schemas.check_claude_strict("output_config.format.schema", answer)
    if request.model.version < (5, 6):
        schemas.check_claude_totals(strict, answer)


def _check_message(path: str, message: Json, *, last: bool) -> None:
    role, content = message["role"], as_parts(message.get("content") or None)
    require(role in ("user", "assistant", "system"), f"{path}: Unexpected role {role!r}")
    forbid_fields(message, _FOREIGN_MESSAGE_FIELDS, f"{path}.{_EXTRA}")
    forbid(role != "system" and "clear_at" in message, _EXTRA.format(f"{path}.clear_at"))
    require(
        message.get("clear_at") in (None, "never", "next_user_message"),
        f"{path}.clear_at: Input should be 'next_user_message' or 'never'",
    )
    require(
        content or message.get("output_config") or (last and role == "assistant"),
        f"{path}: all messages must have non-empty content except for the optional final assistant message",
    )
    blank = [block["type"] == "text" and not block["text"].strip() for block in content]
    # Claude itself writes whitespace between its other blocks, and takes it back.
    forbid(
        any(blank) and (all(blank) or role != "assistant"),
        f"{path}: text content blocks must be non-empty and contain non-whitespace text",
    )
    forbid(
        content and content[-1]["type"] in THINKING,
        f"{path}: The final block in an assistant message cannot be `thinking`.",
    )
    system_blocks = ("text",) if is_turn_scoped(message) else _SYSTEM_BLOCKS
    for block in content:
        kind = block["type"]
        require(_AUTHORS.get(kind, role) == role, f"{path}: `{kind}` blocks cannot be in a {role} message")
        forbid(role == "system" and kind not in system_blocks, f"{path}: this system message takes only text")


def _check_blocks(blocks: list[Located]) -> None:
    for path, block, _ in blocks:
        kind = block["type"]
        forbid(kind in _FOREIGN_BLOCKS, f"{path}: Input tag {kind!r} does not match any of the expected tags")
        forbid_fields(block, _FOREIGN_BLOCK_FIELDS, f"{path}.{_EXTRA}")
        if kind == "text":
            text = block["text"].strip() if path.startswith("system") else block["text"]
            require(text, f"{path}: text content blocks must be non-empty")
        elif kind == "tool_use":
            pattern = "^[a-zA-Z0-9_-]+$"
            require(
                re.fullmatch(pattern, block["id"]),
                f"{path}.tool_use.id: String should match pattern '{pattern}'",
            )
            require(
                isinstance(block["input"], dict), f"{path}.tool_use.input: Input should be a valid dictionary"
            )
            require(
                len(block["name"]) <= 200, f"{path}.tool_use.name: String should have at most 200 characters"
            )
        elif kind == "tool_result":
            if block.get("is_error"):
                require(inner(block), f"{path}.tool_result: content cannot be empty if `is_error` is true")
                require(
                    all(part["type"] == "text" for part in inner(block)),
                    f"{path}.tool_result: all content must be type `text` if `is_error` is true",
                )
            forbid(block.get("content") == [], f"{path}.tool_result.content: the list must be non-empty")
            forbid(
                "status" in block and "is_error" in block,
                f"{path}: `status` and `is_error` exclude each other",
            )


def _check_system_placement(model: Model, before: Message, message: Message) -> None:
    if message.role == "system":
        # Sonnet 5 accepts the role and ignores the message.
        accepted = model.reads_system_messages or model.since("claude", (5, 0), haiku=(5, 5))
        require(accepted, f"{message.path}: role 'system' is not supported on this model")
        require(before.role == "user", f"{message.path}: a system message must follow a user message")
    forbid(
        before.role == "system" and message.role == "user",
        f"{before.path}: a system message must be last or be followed by an assistant message",
    )


def _check_pairing(messages: list[Message]) -> None:
    running: set[str] = set()
    for before, message in pairwise([_NOBODY, *messages, _NOBODY]):
        unanswered = dict.fromkeys(call["id"] for call in before.blocks("tool_use"))
        # An id may come back in a later message: the API has been seen to accept that.
        unique = len(unanswered) == len(before.blocks("tool_use"))
        require(unique, f"{before.path}: `tool_use` ids must be unique")
        leading = True
        for path, block, _ in message.content:
            if block["type"] != "tool_result":
                leading = False
                continue
            call_id = block["tool_use_id"]
            require(
                call_id in unanswered or call_id in running,
                f"{path}: unexpected `tool_use_id` found in `tool_result` blocks: {call_id}. Each call "
                "in the previous message must have a single result.",
            )
            if leading:
                unanswered.pop(call_id, None)
            (running.add if block.get("status") == "running" else running.discard)(call_id)
        forbid(
            unanswered,
            f"{before.path}: `tool_use` ids were found without `tool_result` blocks immediately after: "
            + ", ".join(unanswered),
        )


def _check_server_calls(messages: list[Message]) -> None:
    """While one has no result, the user may only answer other calls."""
    waiting: set[str] = set()
    for message in messages:
        for _, block, _ in message.content:
            if block["type"] in ("server_tool_use", "mcp_tool_use"):
                waiting.add(block["id"])
            waiting.discard(block.get("tool_use_id", ""))
            forbid(
                waiting and message.role == "user" and block["type"] != "tool_result",
                f"{message.path}: a server tool use was found without a corresponding result block",
            )


def _check_prefill(model: Model, last: Message) -> None:
    if last.role != "assistant" or not last.content:
        return
    paused = last.blocks("server_tool_use", "mcp_tool_use", "compaction")
    forbid(
        model.since("claude", (4, 6)) and not paused, "This model does not support assistant message prefill."
    )
    text = last.content[-1].block.get("text", "")
    require(text == text.rstrip(), "messages: final assistant content cannot end with trailing whitespace")
