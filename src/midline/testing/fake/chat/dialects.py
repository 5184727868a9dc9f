"""The rules that each vendor adds to Chat Completions."""

import json
import re
from itertools import pairwise

from .. import openai, schemas
from ..anthropic.markers import check_marker_sequence
from ..gemini.rules import MISSING_SIGNATURE
from ..models import Model
from ..request import Json, Request, as_parts, forbid, forbid_fields, require
from .messages import calls_of, google_signature, turns_of

_RESPONSES_PARAMETERS = ("include", "input", "instructions", "max_output_tokens", "reasoning", "text")
_FOREIGN_FIELDS = ("reasoning_content", "reasoning_details", "thinking_blocks")


def check_dialect(request: Request) -> None:
    model = request.model
    if model.family != "gpt":
        _check_arguments(request)
    if model.family == "claude":
        _check_claude(request)
    elif not model.routed and model.family in _VENDORS:
        _VENDORS[model.family](request)


def _check_openai(request: Request) -> None:
    model, effort = request.model, request.option("reasoning_effort")
    forbid_fields(request.body, _RESPONSES_PARAMETERS, openai.UNKNOWN)
    openai.check_settings(request, effort)
    forbid(effort == "max", "Unsupported value: 'reasoning_effort' does not support 'max' on this API.")
    forbid(
        model.can_reason and request.option("max_tokens") is not None,
        "Unsupported parameter: 'max_tokens' is not supported with this model. Use 'max_completion_tokens'.",
    )
    excludes_tools = model.version == (5, 4) or model.version >= (5, 6)
    needs_responses = model.tier == "terra" and model.version >= (6, 1)
    forbid(
        request.each("tools")
        and (needs_responses or (excludes_tools and openai.is_reasoning(model, effort))),
        f"Function tools with reasoning_effort are not supported for {model.name} in /v1/chat/completions.",
    )
    openai.check_answer_format(request.option("response_format", "json_schema"))
    for index, tool in enumerate(request.each("tools")):
        openai.check_markers(model, f"tools[{index}]", tool)
        if tool["type"] == "function":
            openai.check_function(f"tools[{index}].function", tool["function"], 64)
    for index, message in enumerate(request.body["messages"]):
        _check_openai_message(model, f"messages[{index}]", message)


def _check_openai_message(model: Model, path: str, message: Json) -> None:
    role = message["role"]
    forbid_fields(message, _FOREIGN_FIELDS, openai.UNKNOWN.format(path + ".{}"))
    openai.check_markers(model, path, message)
    forbid(
        role in ("system", "developer") and model.identity == "o1-mini",
        f"Unsupported value: '{path}.role' does not support {role!r} with this model.",
    )
    for key in ("content", "tool_calls"):
        forbid(message.get(key) == [], f"Invalid '{path}.{key}': empty array.")
    for index, call in enumerate(calls_of(message)):
        openai.check_length(f"{path}.tool_calls[{index}].id", call["id"], 40)
    for index, part in enumerate(as_parts(message.get("content"))):
        kind = part["type"]
        openai.check_markers(model, f"{path}.content[{index}]", part, carrier=kind != "refusal")
        require(
            role == "user" or kind in ("text", "refusal"),
            f"Invalid '{path}': {role} messages take only text.",
        )
        forbid(
            kind == "input_audio" and "audio" not in model.name,
            f"Invalid '{path}'. Content blocks are expected to be either text or image_url type.",
        )


def _check_claude(request: Request) -> None:
    parts = [part for message in request.body["messages"] for part in as_parts(message.get("content"))]
    carriers = [*request.each("tools"), *parts, request.body]
    check_marker_sequence([value["cache_control"] for value in carriers if value.get("cache_control")])


def _calling_now(request: Request) -> list[Json]:
    """The messages of the current turn that call tools."""
    return [
        message for message in request.body["messages"][turns_of(request).current + 1 :] if calls_of(message)
    ]


def _check_arguments(request: Request) -> None:
    """Servers of open models parse past calls, for the chat template."""
    for message in request.body["messages"]:
        for call in calls_of(message):
            if "function" in call:
                try:
                    arguments = json.loads(call["function"]["arguments"] or "{}")
                except ValueError:
                    arguments = None
                require(isinstance(arguments, dict), "The arguments of a tool call must be a JSON object.")


def _check_deepseek(request: Request) -> None:
    parts = [part for message in request.body["messages"] for part in as_parts(message.get("content"))]
    forbid(
        any(part["type"] == "image_url" for part in parts)
        and not re.search("flash|vision", request.model.name),
        "Failed to deserialize the JSON body: unknown variant `image_url`, expected `text`",
    )
    default = "disabled" if request.model.tier == "chat" else "enabled"
    if (request.option("thinking", "type") or default) == "disabled":
        return
    require(
        request.option("tool_choice") in (None, "auto", "none"),
        "Thinking mode does not support this tool_choice",
    )
    require(
        all(message.get("reasoning_content") is not None for message in _calling_now(request)),
        "The `reasoning_content` in the thinking mode must be passed back to the API.",
    )


def _check_gemini(request: Request) -> None:
    if request.model.version >= (3, 0):
        require(
            all(google_signature(calls_of(message)[0]) for message in _calling_now(request)),
            MISSING_SIGNATURE,
        )


def _check_kimi(request: Request) -> None:
    for function in (tool["function"] for tool in request.each("tools") if tool["type"] == "function"):
        require(re.fullmatch(r"[a-zA-Z_][\w-]*", function["name"]), "function name is invalid")
        schemas.check_kimi(function.get("parameters") or {"type": "object"})


def _check_mistral(request: Request) -> None:
    messages = request.body["messages"]
    for message in messages:
        for call in calls_of(message):
            require(
                re.fullmatch(r"[a-zA-Z0-9]{9}", call["id"]),
                f"Tool call id was {call['id']} but must be a-z, A-Z, 0-9, with a length of 9.",
            )
    roles = (message["role"] for message in messages)
    forbid(("tool", "user") in pairwise(roles), "Unexpected role 'user' after role 'tool'")


_VENDORS = {
    "gpt": _check_openai,
    "deepseek": _check_deepseek,
    "gemini": _check_gemini,
    "kimi": _check_kimi,
    "mistral": _check_mistral,
}
