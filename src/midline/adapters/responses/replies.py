"""Writing the pieces of a reply, for a client of this format."""

import time
from contextlib import suppress

from midline.adapters.base.media import base64_of
from midline.adapters.base.serving.writer import own_id
from midline.adapters.responses.items import CALLS, kind_of_call, readable_paths
from midline.basics import jsonio
from midline.basics.jsonio import Json, present
from midline.ir import Assistant, Image, Reasoning, Text, ToolCall, TurnPart, Usage

_UNFINISHED = {"length": "max_output_tokens", "refusal": "content_filter"}
_TEXT_EVENTS = {
    "output_text": ("response.content_part", "response.output_text", "content_index"),
    "refusal": ("response.content_part", "response.refusal", "content_index"),
    "reasoning_text": ("response.content_part", "response.reasoning_text", "content_index"),
    "summary_text": ("response.reasoning_summary_part", "response.reasoning_summary_text", "summary_index"),
}
"""By the type of a text: the stems of its part's events and of its own, and the field that numbers it."""


def item_of(part: TurnPart, source: Json | None = None) -> Json | None:
    done = {"status": "completed"}
    if isinstance(part, Text):
        content = [empty_text("output_text") | {"text": part.text}]
        return {"type": "message", "id": own_id("msg_"), "role": "assistant", "content": content} | done
    if isinstance(part, Reasoning):
        summary = [{"type": "summary_text", "text": part.text}] if part.text else []
        return {"type": "reasoning", "id": own_id("rs_"), "summary": summary}
    if isinstance(part, ToolCall):
        return _call(part, source or {"type": "function_call", "id": own_id("fc_"), **done})
    if isinstance(part, Image) and part.data is not None:
        image = {"result": base64_of(part), "output_format": str(part.media_type).removeprefix("image/")}
        return {"type": "image_generation_call", "id": own_id("ig_")} | image | done
    return None


def _call(call: ToolCall, item: Json) -> Json:
    kind = kind_of_call(item) or "function"
    shape = CALLS[kind]
    item = item | {shape.id_key: call.id} | ({"name": call.name} if kind in ("function", "custom") else {})
    if not shape.payload:
        return item | {
            "arguments": call.arguments if kind == "function" else jsonio.object_fragment(call.arguments)
        }
    fields: Json = {}
    with suppress(TypeError, ValueError):
        fields = dict(jsonio.parse(call.arguments))
    return item | {key: fields.get(key) for key in shape.payload if key in fields or key in item}


def as_output(item: Json) -> Json:
    """A message that has lost its reasoning is replayed in a short form, which no reply has."""
    is_short = item["type"] == "message" and isinstance(item["content"], str)
    return item | (item_of(Text(item["content"])) or {}) if is_short else item


def empty_text(kind: str) -> Json:
    fields: Json = {"annotations": [], "logprobs": []} if kind == "output_text" else {}
    return {"type": kind, text_key(kind): "", **fields}


def text_key(kind: str) -> str:
    return "refusal" if kind == "refusal" else "text"


def texts_of(item: Json) -> list[Json]:
    """The objects that hold an item's text."""
    paths = readable_paths(item) if item["type"] in ("message", "reasoning") else ()
    return [item[key][place] for key, place in paths if item[key][place].get("type") in _TEXT_EVENTS]


def empty_response(model: str) -> Json:
    return {
        "id": own_id("resp_"),
        "object": "response",
        "created_at": int(time.time()),
        "status": "in_progress",
        "model": model,
        "output": [],
        "error": None,
        "incomplete_details": None,
        "parallel_tool_calls": True,
        "tool_choice": "auto",
        "tools": [],
    }


def ending_of(reply: Assistant) -> Json:
    reason = _UNFINISHED.get(reply.stop_reason or "")
    details = {"reason": reason} if reason else None
    return {"status": "incomplete" if reason else "completed", "incomplete_details": details}


def counts_of(usage: Usage) -> Json:
    return {
        "input_tokens": usage.input_tokens,
        "input_tokens_details": {
            "cached_tokens": usage.cache_read_tokens,
            "cache_write_tokens": usage.cache_write_tokens,
        },
        "output_tokens": usage.output_tokens,
        "output_tokens_details": {"reasoning_tokens": usage.reasoning_tokens},
        "total_tokens": usage.input_tokens + usage.output_tokens,
    }


class ItemEvents:
    """The events of the item at one place of the output."""

    def __init__(self, item: Json, place: int) -> None:
        self._item, self.place = item, place
        self._where = present(item_id=item.get("id"), output_index=place)
        self._counts: dict[str, int] = {}

    def added(self) -> Json:
        item, kind = dict(self._item), self._item["type"]
        if kind in ("message", "reasoning"):
            item |= {key: [] for key in ("content", "summary") if item.get(key)}
        elif kind in ("function_call", "custom_tool_call"):
            item["arguments" if kind == "function_call" else "input"] = ""
        if kind in ("message", "function_call"):
            item["status"] = "in_progress"
        return {"type": "response.output_item.added", "output_index": self.place, "item": item}

    def text_added(self, kind: str) -> tuple[Json, Json]:
        """The event that begins a text, and the fields of its deltas."""
        part_stem, stem, counter = _TEXT_EVENTS[kind]
        self._counts[counter] = self._counts.get(counter, -1) + 1
        where = self._where | {counter: self._counts[counter]}
        delta: Json = {"type": f"{stem}.delta", **where}
        delta |= {"logprobs": []} if kind == "output_text" else {}
        return {"type": f"{part_stem}.added", **where, "part": empty_text(kind)}, delta

    def text_done(self, text: Json, delta: Json) -> list[Json]:
        part_stem, stem, counter = _TEXT_EVENTS[text["type"]]
        key = text_key(text["type"])
        return [
            delta | {"type": f"{stem}.done", key: text[key]},
            {"type": f"{part_stem}.done", **self._where, counter: delta[counter], "part": text},
        ]

    def arguments(self, text: str) -> Json:
        return {"type": "response.function_call_arguments.delta", **self._where, "delta": text}

    def done(self, item: Json) -> list[Json]:
        events: list[Json] = []
        if item["type"] == "function_call":
            whole = {"name": item["name"], "arguments": item["arguments"]}
            events.append({"type": "response.function_call_arguments.done", **self._where, **whole})
        elif item["type"] == "custom_tool_call":
            for step, key in ("delta", "delta"), ("done", "input"):
                events.append(
                    {"type": f"response.custom_tool_call_input.{step}", **self._where, key: item["input"]}
                )
        return [*events, {"type": "response.output_item.done", "output_index": self.place, "item": item}]

    def whole(self) -> list[Json]:
        events = [self.added()]
        for text in texts_of(self._item):
            added, delta = self.text_added(text["type"])
            events += added, delta | {"delta": text[text_key(text["type"])]}, *self.text_done(text, delta)
        if self._item["type"] == "function_call":
            events.append(self.arguments(self._item["arguments"]))
        return events + self.done(self._item)
