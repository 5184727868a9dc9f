"""Reading a reply into a turn."""

from typing import Annotated, Any, NotRequired

from pydantic import Field
from typing_extensions import TypedDict

from midline.adapters.base.decoding.turn import Path, ReportedFailure, TurnBuilder, picked
from midline.adapters.chat import think_tags
from midline.adapters.chat.usage import usage_of, usage_of_reply
from midline.basics.jsonio import Json, present
from midline.errors import MalformedReply
from midline.ir import Assistant, Citation, Text, ToolCall
from midline.sensitive.validation import check

REASONING_FIELDS = ("reasoning_content", "reasoning")
REASONING_LISTS = ("reasoning_details", "thinking_blocks", "reasoning_items")
"""OpenRouter's form of reasoning state, and LiteLLM's two."""
SIGNATURE_FIELDS = ("extra_content", "provider_specific_fields")
"""Where Gemini's OpenAI endpoint and LiteLLM put signatures, on the message and on each call."""

REPORTS = (
    "citations",
    "search_results",
    "web_search",
    "executed_tools",
    "moderation",
    "provider",
    "service_tier",
)


class _Function(TypedDict):
    name: str
    arguments: NotRequired[str | Json | None]


class _Custom(TypedDict):
    name: str
    input: str


class _Call(TypedDict, total=False):
    id: str | None
    function: _Function | None
    custom: _Custom | None


class _Message(TypedDict, total=False):
    content: str | list[Json] | None
    refusal: str | None
    tool_calls: list[_Call] | None
    reasoning_details: list[Json] | None
    annotations: list[Json] | None
    images: list[Json] | None


class _Choice(TypedDict):
    message: _Message
    finish_reason: NotRequired[str | None]


class _Completion(TypedDict):
    choices: Annotated[list[_Choice], Field(min_length=1)]


def decode(body: Any, turn: TurnBuilder) -> Assistant:
    if isinstance(body, dict):
        turn.report_usage(body.get("usage"), usage_of)
        if body.get("error"):
            raise ReportedFailure(body)
    check(_Completion, body, MalformedReply, "The reply is not a chat completion")
    usage = usage_of_reply(body)  # before the items lose their values to the parts
    choice, *others = body["choices"]
    if choice.get("error"):
        raise ReportedFailure(choice["error"])
    if (
        isinstance(upstream := choice.get("native_finish_reason"), str)
        and choice.get("finish_reason") != "content_filter"
    ):
        turn.stop_reason(upstream)  # OpenRouter calls a malformed call "stop"
    message, reason = choice["message"], turn.stop_reason(choice.get("finish_reason"))
    if others:
        turn.note("reply.extra_choices", f"Only the first of {len(others) + 1} choices is kept.")

    # Servers refuse their own reply-only fields, such as `annotations`, so only known ones go back.
    item: Json = {"role": "assistant", "content": message.get("content")}
    if not (item["content"] or message.get("tool_calls") or message.get("refusal")):
        item["content"] = ""
    turn.keep(item)
    _add_reasoning(message, item, turn)
    _add_content(message, item, turn)
    _add_citations(message.get("annotations") or [], turn)
    for number, image in enumerate(message.get("images") or ()):
        item.setdefault("images", []).append(
            {"type": "image_url", "image_url": {"url": image["image_url"]["url"]}}
        )
        turn.image(("images", number, "image_url", "url"), None, turn.extras({}, keep=True))
    for call in message.get("tool_calls") or ():
        _add_call(call, item, turn, cut_off=reason == "length")
    item |= _signatures(message, turn)

    reason = "refusal" if message.get("refusal") else reason
    return turn.build(
        reason,
        usage,
        id=body.get("id"),
        model=body.get("model"),
        stop=picked(choice, ["native_finish_reason", "stop_reason"]),
        reports=picked(body | message, REPORTS),
    )


def _add_call(call: Json, item: Json, turn: TurnBuilder, *, cut_off: bool) -> None:
    calls = item.setdefault("tool_calls", [])
    path, call_id = ("tool_calls", len(calls)), public_id(call.get("id"))
    if custom := call.get("custom"):
        calls.append({"id": call_id, "type": "custom", "custom": {"name": custom["name"], "input": None}})
        arguments, extras = {"input": custom["input"]}, turn.extras({}, keep=True)
        made = ToolCall(call_id, custom["name"], arguments, kind="custom", extras=extras)
        turn.other_call(made, (*path, "id"), (*path, "custom"))
        return
    function = call["function"]
    function = {"name": function["name"], "arguments": function.get("arguments") or ("" if cut_off else "{}")}
    calls.append({"id": call_id, "type": "function", "function": function} | _signatures(call, turn))
    turn.call((*path, "id"), (*path, "function", "name"), (*path, "function", "arguments"))


def public_id(call_id: str | None) -> str:
    """LiteLLM appends Gemini's signature to the id. It is in the call's own fields as well."""
    return (call_id or "").partition("__thought__")[0]


def _text_paths(entry: Json) -> list[Path]:
    """Where one entry of a reasoning list has readable text."""
    if isinstance(entry.get("summary"), list):
        return [("summary", index, "text") for index in range(len(entry["summary"]))]
    return [
        (key,) for key in ("text", "summary", "thinking") if entry.get(key) and isinstance(entry[key], str)
    ]


def _add_reasoning(message: Json, item: Json, turn: TurnBuilder) -> None:
    readable = False
    for field in REASONING_LISTS:
        for index, entry in enumerate(message.get(field) or ()):
            item[field] = message[field]
            paths = _text_paths(entry)
            for path in paths:
                turn.reasoning(field, index, *path)
            if not paths:
                turn.reasoning()
            readable |= bool(paths)
    if not readable:  # otherwise the plain field only repeats the list
        for field in REASONING_FIELDS:
            if message.get(field) and isinstance(message[field], str):
                item[field] = message[field]
                turn.reasoning(field)
                break


def _add_content(message: Json, item: Json, turn: TurnBuilder) -> None:
    if isinstance(item["content"], list):  # Mistral's chunks
        for index, chunk in enumerate(item["content"]):
            if chunk.get("type") == "text":
                turn.text("content", index, "text")
                continue
            if chunk.get("type") != "thinking":
                turn.native("content", index)
                continue
            turn.opaque = True
            for inner, thought in enumerate(chunk.get("thinking") or ()):
                if "text" in thought:
                    turn.reasoning("content", index, "thinking", inner, "text")
    elif pieces := think_tags.split(item["content"] or ""):
        item["content"] = pieces
        if pieces[1] or not pieces[3]:
            turn.reasoning("content", 1)
        if pieces[3]:
            turn.text("content", 3)
        turn.joined("content")
    elif item["content"]:
        turn.text("content")
    elif (message.get("audio") or {}).get("transcript"):
        item["content"] = message["audio"]["transcript"]
        turn.text("content")
    if message.get("refusal"):
        item["refusal"] = message["refusal"]
        turn.text("refusal")


def _add_citations(annotations: list[Json], turn: TurnBuilder) -> None:
    """No server takes these back."""
    sources = [entry["url_citation"] for entry in annotations if entry.get("url_citation")]
    if sources and turn.parts and isinstance(text := turn.parts[-1], Text):
        turn.parts[-1] = text.replace(citations=[_citation(source) for source in sources])


def _citation(source: Json) -> Citation:
    # OpenRouter says 0 to 0 for a source of the whole answer.
    place = (
        {"start": source.get("start_index"), "end": source["end_index"]} if source.get("end_index") else {}
    )
    return Citation.reported(
        url=source.get("url"), title=source.get("title"), quote=source.get("content"), **place
    )


def _signatures(source: Json, turn: TurnBuilder) -> Json:
    fields = present(**{field: source.get(field) or None for field in SIGNATURE_FIELDS})
    if extras := fields.pop("provider_specific_fields", None):
        # LiteLLM repeats public text and the reasoning lists here.
        state = {k: v for k, v in extras.items() if v and ("signature" in k or "replay" in k or k == "phase")}
        fields |= present(provider_specific_fields=state or None)
    turn.opaque |= bool(fields)
    return fields
