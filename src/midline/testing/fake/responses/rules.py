"""The rules of the Responses API."""

from itertools import pairwise

from .. import openai
from ..models import Model
from ..request import Json, Refusal, Request, forbid, forbid_fields, require
from .items import item_id, items_of, kind_of, parts_of, reasoned_reply

_CHAT_PARAMETERS = (
    "max_completion_tokens",
    "max_tokens",
    "messages",
    "reasoning_effort",
    "response_format",
    "stop",
)
_CHAT_FIELDS = ("reasoning_content", "reasoning_details", "tool_call_id", "tool_calls")
_FOREIGN_ITEMS = ("tool", "model", "thinking", "tool_use", "tool_result")
_ID_PREFIXES = {"assistant": "msg", "function_call": "fc", "reasoning": "rs"}


def check(request: Request) -> None:
    items, model = items_of(request), request.model
    stored_history = request.option("previous_response_id") or request.option("conversation")
    require(items or stored_history or request.option("prompt"), "Missing required parameter: 'input'.")
    for index, tool in enumerate(request.each("tools")):
        if tool["type"] == "function":
            require("name" in tool, f"Missing required parameter: 'tools[{index}].name'.")
    ids = set()
    for index, item in enumerate(items):
        _check_item(f"input[{index}]", item)
        if item.get("id"):
            forbid(item["id"] in ids, f"Duplicate item found with id {item['id']}.")
            ids.add(item["id"])
    _check_calls(model, items, stored_history=bool(stored_history))
    if model.native("gpt"):
        _check_settings(request)
        for index, item in enumerate(items):
            _check_openai_item(model, f"input[{index}]", item)
        _check_reasoning(request, items, stored_history=bool(stored_history))


def _check_item(path: str, item: Json) -> None:
    kind = kind_of(item)
    forbid(kind in _FOREIGN_ITEMS, f"Invalid value for '{path}': {kind!r}.")
    for part in parts_of(item):
        fits = (
            part["type"] in ("output_text", "refusal")
            if kind == "assistant"
            else part["type"].startswith("input_")
        )
        require(fits, f"Invalid value in '{path}': {part['type']!r} is not a part of {kind} content.")
    if kind == "function_call":
        require(
            isinstance(item["arguments"], str), f"Invalid type for '{path}.arguments': expected a string."
        )
        openai.check_length(f"{path}.call_id", item["call_id"], 64)
    if kind == "reasoning":
        require(isinstance(item.get("summary"), list), f"Missing required parameter: '{path}.summary'.")


def _check_calls(model: Model, items: list[Json], *, stored_history: bool) -> None:
    unanswered: dict[str, None] = {}
    called = set()
    for item in items:
        kind = kind_of(item)
        if kind.endswith("_call"):
            called.add(item.get("call_id"))
        if kind == "function_call":
            forbid(item["call_id"] in unanswered, f"Duplicate function call with call_id {item['call_id']}.")
            unanswered[item["call_id"]] = None
        elif kind == "function_call_output":
            require(
                item["call_id"] in called or stored_history,
                f"No tool call found for function call output with call_id {item['call_id']}.",
            )
            unanswered.pop(item["call_id"], None)
        elif unanswered and "role" in item and model.native("deepseek"):
            raise Refusal(f"No tool output found for tool call {next(iter(unanswered))}.")
    forbid(unanswered, f"No tool output found for function call {', '.join(unanswered)}.")


def _check_settings(request: Request) -> None:
    forbid_fields(request.body, _CHAT_PARAMETERS, openai.UNKNOWN)
    openai.check_settings(request, request.option("reasoning", "effort"))
    forbid(
        request.option("reasoning", "context") == "all_turns" and request.model.version < (5, 4),
        "Unsupported value: 'all_turns' is not supported with this model.",
    )
    openai.check_answer_format(request.option("text", "format"))
    for index, tool in enumerate(request.each("tools")):
        openai.check_markers(request.model, f"tools[{index}]", tool)
        if tool["type"] == "function":
            openai.check_function(f"tools[{index}]", tool, 128)


def _check_openai_item(model: Model, path: str, item: Json) -> None:
    kind = kind_of(item)
    forbid_fields(item, _CHAT_FIELDS, openai.UNKNOWN.format(path + ".{}"))
    openai.check_markers(model, path, item)
    if (given := item.get("id")) is not None:
        openai.check_length(f"{path}.id", given, 64)
        prefix = _ID_PREFIXES.get(kind, "")
        require(
            given.startswith(prefix),
            f"Invalid '{path}.id': {given!r}. Expected an ID that begins with {prefix!r}.",
        )
    for index, part in enumerate(parts_of(item)):
        openai.check_markers(model, f"{path}.content[{index}]", part, carrier=kind != "assistant")
        forbid(
            (part.get("file_data") or "").startswith("data:audio/"),
            f"Invalid file data: '{path}' has an unsupported MIME type.",
        )


def _check_reasoning(request: Request, items: list[Json], *, stored_history: bool) -> None:
    reasoning_ids = set()
    for item, following in pairwise([*items, {"role": "user"}]):
        name, reply = item.get("id"), reasoned_reply(item)
        if kind_of(item) == "reasoning":
            require(
                request.model.can_reason, "Reasoning input items can only be provided to a reasoning model."
            )
            # This provider stores nothing, but the one that made a trusted item may have.
            if not item.get("encrypted_content") and (request.signatures or request.option("store") is False):
                raise Refusal(f"Item with id '{name}' not found.", 404)
            require(
                _belongs_after(item, following, stored=request.option("store") is not False),
                f"Item '{name}' of type 'reasoning' was provided without its required following item.",
            )
            reasoning_ids.add(name)
        elif reply and not stored_history:
            needed = item_id("rs", reply[0], 0, reasoned=True)
            require(
                needed in reasoning_ids or None in reasoning_ids,
                f"Item '{name}' was provided without its required 'reasoning' item: '{needed}'.",
            )


def _belongs_after(reasoning: Json, item: Json, *, stored: bool) -> bool:
    """That the next item needs its id has been seen only with stored responses."""
    if (reply := reasoned_reply(reasoning)) and (stored or item.get("id")):
        return reasoned_reply(item) == (reply[0], 1)
    kind = kind_of(item)
    from_model = kind not in ("user", "system", "developer") and not kind.endswith("_output")
    return from_model and bool(item.get("id") or not reasoning.get("id") or not stored)
