"""Reading a reply into a turn."""

from typing import Any, NotRequired

from typing_extensions import TypedDict

from midline.adapters.decoding.assembler import ReportedFailure
from midline.adapters.decoding.turn import TurnBuilder, count
from midline.basics.jsonio import Json, present
from midline.errors import MalformedReply
from midline.ir import Assistant, Usage
from midline.sensitive.validation import check

_STOP_REASONS = {"max_output_tokens": "length", "content_filter": "refusal"}
_TEXT_KEYS = {"output_text": "text", "refusal": "refusal"}


class _Item(TypedDict):
    type: str


class _Response(TypedDict):
    output: list[_Item]
    status: NotRequired[str | None]
    incomplete_details: NotRequired[dict[str, str | None] | None]
    input_transformations: NotRequired[list[Json] | None]


def decode(body: Any, turn: TurnBuilder) -> Assistant:
    if isinstance(body, dict):
        turn.report_usage(body.get("usage"), usage_of)
        if body.get("error"):
            raise ReportedFailure(body["error"])
    check(_Response, body, MalformedReply, "The reply is not a Responses object")
    status = body.get("status")
    if status in ("queued", "in_progress", "cancelled", "failed"):
        raise ReportedFailure({"code": status, "message": f"The response is {status}, and has no result."})

    output = body["output"]
    last_answer = max((i for i, item in enumerate(output) if item["type"] != "reasoning"), default=-1)
    refused = orphaned = False
    for position, item in enumerate(output):
        match item["type"]:
            case "reasoning":
                orphaned = not _add_reasoning(item, turn, followed=position < last_answer)
            case "message":
                refused |= any(part["type"] == "refusal" for part in item["content"])
                _add_message(item, turn, orphaned=orphaned)
            case "function_call":
                # An item's id is refused unless the reasoning that led to it is sent too.
                turn.keep({k: v for k, v in item.items() if k != "id"} if orphaned else item)
                turn.opaque |= bool(item.get("namespace"))
                turn.call(["call_id"], ["name"], ["arguments"])
            case _:
                turn.keep(item, opaque=True)

    for change in body.get("input_transformations") or ():
        if change.get("reason") != "turn_boundary":  # routine: earlier turns' reasoning is not read
            turn.dropped_by_provider(change.get("reason"))
    reason = "refusal" if refused else "stop"
    if status == "incomplete":
        reason = (body.get("incomplete_details") or {}).get("reason") or "length"
    return turn.build(_STOP_REASONS.get(reason, reason), usage_of(body.get("usage")))


def readable_paths(item: Json) -> list[tuple[str, int]]:
    return [(key, index) for key in ("summary", "content") for index in range(len(item.get(key) or ()))]


def _add_reasoning(item: Json, turn: TurnBuilder, *, followed: bool) -> bool:
    paths = readable_paths(item)
    # Open models return their reasoning in the clear, and take it back that way.
    whole = item.get("encrypted_content") or (item.get("content") and not turn.profile.signs_reasoning)
    if not (whole and followed):
        why = "nothing after it" if whole else "no ciphertext"
        turn.omit(f"A reasoning item came with {why}.", [item[key][index]["text"] for key, index in paths])
        return False
    item["summary"] = item.get("summary") or []
    turn.keep(item)
    for path in paths:
        turn.reasoning(*path, "text")
    if not paths:
        turn.reasoning()
    return True


def _add_message(item: Json, turn: TurnBuilder, *, orphaned: bool) -> None:
    texts = [
        (i, _TEXT_KEYS[part["type"]]) for i, part in enumerate(item["content"]) if part["type"] in _TEXT_KEYS
    ]
    phase = item.get("phase")
    if not orphaned:
        turn.keep(item, opaque=bool(phase) or len(texts) < len(item["content"]))
        for index, key in texts:
            turn.text("content", index, key)
        return
    # Without its id a message has to take the short form, which holds one string.
    text = "".join(item["content"][index][key] for index, key in texts)
    if text:
        turn.keep(present(type="message", role="assistant", content=text, phase=phase), opaque=bool(phase))
        turn.text("content")


def usage_of(usage: Any) -> Usage:
    return Usage(
        count(usage, "input_tokens"),
        count(usage, "output_tokens"),
        count(usage, "input_tokens_details", "cached_tokens"),
        count(usage, "input_tokens_details", "cache_write_tokens"),
        count(usage, "input_tokens_details", "cache_write_tokens_details", "ttl_12h_tokens"),
        count(usage, "output_tokens_details", "reasoning_tokens"),
    )
