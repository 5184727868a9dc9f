"""A response and its event stream."""

from collections.abc import Callable, Iterator

from ..answer import CREATED_AT, Answer, named_event, pieces
from ..request import Json
from .items import item_id

_Events = Iterator[tuple[str, Json]]


def write(answer: Answer) -> Json:
    request = answer.request
    response = {
        "id": f"resp_{answer.seed}",
        "object": "response",
        "created_at": CREATED_AT,
        "status": "completed",
        "error": None,
        "incomplete_details": None,
        "model": request.model.name,
        "output": _output(answer),
        "parallel_tool_calls": request.option("parallel_tool_calls") is not False,
        "tool_choice": request.option("tool_choice") or "auto",
        "tools": request.each("tools"),
        "usage": _usage(answer),
    }
    if answer.prompt.removed:
        response["input_transformations"] = [
            {
                "type": "reasoning",
                "id": name,
                "action": "removed",
                "reason": "turn_boundary" if reason == "turn" else f"{reason}_mismatch",
            }
            for name, reason in answer.prompt.removed
        ]
    return response


def _output(answer: Answer) -> list[Json]:
    say, model = answer.say, answer.request.model
    reasoned = (
        say.reasoning is not None
        and model.can_reason
        and answer.request.option("reasoning", "effort") != "none"
    )
    output: list[Json] = []

    def add(prefix: str, **fields: object) -> Json:
        output.append({"id": item_id(prefix, answer.seed, len(output), reasoned=reasoned), **fields})
        return output[-1]

    if reasoned:
        summary = [{"type": "summary_text", "text": say.reasoning}] if say.reasoning else []
        item = add("rs", type="reasoning", summary=summary)
        item["encrypted_content"] = answer.prompt.notary.sign(item["id"])
    if say.text:
        part = {"type": "output_text", "text": say.text, "annotations": []}
        item = add("msg", type="message", role="assistant", status="completed", content=[part])
        if model.since("gpt", (5, 3)):
            item["phase"] = "commentary" if say.calls else "final_answer"
    for call_id, call in answer.calls("call_"):
        add(
            "fc",
            type="function_call",
            status="completed",
            call_id=call_id,
            name=call.name,
            arguments=call.json,
        )
    return [answer.compaction.item, *output] if answer.compaction else output


def _usage(answer: Answer) -> Json:
    bill = answer.bill
    by_ttl = {"ttl_30m_tokens": bill.written - bill.written_long, "ttl_12h_tokens": bill.written_long}
    return {
        "input_tokens": bill.total,
        "input_tokens_details": {
            "cached_tokens": bill.read,
            "cache_write_tokens": bill.written,
            "cache_write_tokens_details": by_ttl,
        },
        "output_tokens": answer.output_tokens,
        "output_tokens_details": {"reasoning_tokens": answer.reasoning_tokens},
        "total_tokens": bill.total + answer.output_tokens,
    }


def stream(answer: Answer, whole: Json) -> Iterator[bytes]:
    for number, (name, fields) in enumerate(_events(whole)):
        yield named_event(f"response.{name}", {"sequence_number": number, **fields})


def _events(response: Json) -> _Events:
    begun: Json = response | {"status": "in_progress", "output": [], "usage": None}
    yield "created", {"response": begun}
    yield "in_progress", {"response": begun}
    for index, item in enumerate(response["output"]):
        blanks, fill = _ITEMS[item["type"]]
        yield "output_item.added", {"output_index": index, "item": item | blanks}
        for name, fields in fill(item):
            yield name, {"item_id": item["id"], "output_index": index, **fields}
        yield "output_item.done", {"output_index": index, "item": item}
    yield "completed", {"response": response}


def _parts(parts: list[Json], part_event: str, text_event: str, fields: Json) -> _Events:
    for part in parts:
        yield f"{part_event}.added", {**fields, "part": part | {"text": ""}}
        for piece in pieces(part["text"]):
            yield f"{text_event}.delta", {**fields, "delta": piece}
        yield f"{text_event}.done", {**fields, "text": part["text"]}
        yield f"{part_event}.done", {**fields, "part": part}


def _summary(item: Json) -> _Events:
    return _parts(item["summary"], "reasoning_summary_part", "reasoning_summary_text", {"summary_index": 0})


def _content(item: Json) -> _Events:
    return _parts(item["content"], "content_part", "output_text", {"content_index": 0, "logprobs": []})


def _arguments(item: Json) -> _Events:
    for piece in pieces(item["arguments"]):
        yield "function_call_arguments.delta", {"delta": piece}
    yield "function_call_arguments.done", {"name": item["name"], "arguments": item["arguments"]}


_ITEMS: dict[str, tuple[Json, Callable[[Json], _Events]]] = {
    "compaction": ({}, lambda item: iter(())),
    "reasoning": ({"summary": [], "encrypted_content": None}, _summary),
    "message": ({"content": [], "status": "in_progress"}, _content),
    "function_call": ({"arguments": "", "status": "in_progress"}, _arguments),
}
