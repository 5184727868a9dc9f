"""Reading a reply into a turn."""

from typing import Any, NotRequired

from typing_extensions import TypedDict

from midline.adapters.base.decoding.turn import ReportedFailure, TurnBuilder, picked
from midline.adapters.responses.items import (
    BOOKKEEPING,
    CALLS,
    call_of,
    citation_of,
    image_type,
    kind_of_call,
    readable_paths,
    unpaired,
    without_reasoning,
)
from midline.adapters.responses.usage import usage_of, usage_of_reply
from midline.basics.jsonio import Json, present, without
from midline.errors import MalformedReply
from midline.ir import Assistant, CallKind
from midline.sensitive.excerpts import label
from midline.sensitive.validation import check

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
    usage = usage_of_reply(body)  # before the items lose their values to the parts
    status = body.get("status")
    turn.stop_reason(status, f"The response is {status}, and has no result.")

    output = body["output"]
    last_answer = max((i for i, item in enumerate(output) if item["type"] != "reasoning"), default=-1)
    answered = {item.get("call_id") for item in output if item["type"].endswith("_output")}
    halves, refused, orphaned = unpaired(output), False, False
    for position, item in enumerate(output):
        match item["type"]:
            case "reasoning":
                orphaned = not _add_reasoning(item, turn, followed=position < last_answer)
            case "message":
                refused |= any(part["type"] == "refusal" for part in item["content"])
                _add_message(item, turn, orphaned=orphaned)
            case "compaction":
                turn.summary(item)
            case _:
                item = without_reasoning(item) if orphaned else item
                if kind := kind_of_call(item, answered):
                    _add_call(item, kind, turn)
                else:
                    _add_other(item, turn, unpaired=item.get("call_id") in halves)

    for change in body.get("input_transformations") or ():
        if change.get("reason") != "turn_boundary":  # routine: earlier turns' reasoning is not read
            turn.dropped_by_provider(change.get("reason"))
    reason = "refusal" if refused else "stop"
    if status == "incomplete":
        reason = (body.get("incomplete_details") or {}).get("reason") or "length"
    return turn.build(
        turn.stop_reason(reason),
        usage,
        id=body.get("id"),
        model=body.get("model"),
        stop=body.get("incomplete_details"),
        reports=picked(body, ["moderation", "prompt_cache_diagnostics", "service_tier"]),
    )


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
    content, phase = item["content"], item.get("phase")
    if orphaned and all(part["type"] in _TEXT_KEYS and not part.get("annotations") for part in content):
        # Without its id a message takes the short form, which holds one string.
        if text := "".join(part[_TEXT_KEYS[part["type"]]] for part in content):
            turn.keep(
                present(type="message", role="assistant", content=text, phase=phase), opaque=bool(phase)
            )
            turn.text("content")
        return
    turn.keep(without_reasoning(item) if orphaned else item, opaque=bool(phase))
    for index, part in enumerate(content):
        if key := _TEXT_KEYS.get(part["type"]):
            turn.text(
                "content",
                index,
                key,
                extras=turn.extras(without(part, "type", key, "annotations", "logprobs")),
            )
            if part.get("annotations"):
                turn.cite(citation_of, "content", index, "annotations")
        else:
            turn.native("content", index)


def _add_call(item: Json, kind: CallKind, turn: TurnBuilder) -> None:
    call, rest = call_of(item, kind)
    also = picked(item, ["caller"]) if "caller_id" in (item.get("caller") or ()) else None
    extras = turn.extras(
        without(rest, *BOOKKEEPING), also=also, keep=kind != "function" or bool(call.namespace)
    )
    turn.keep(item)
    if kind == "function":
        turn.call(["call_id"], ["name"], ["arguments"], namespace=call.namespace, extras=extras)
    elif (shape := CALLS[kind]).payload:
        turn.other_call(call.replace(extras=extras), [shape.id_key], [])
    else:
        turn.other_call(call.replace(extras=extras), [shape.id_key], ["arguments"], merged=False)


def _add_other(item: Json, turn: TurnBuilder, *, unpaired: bool) -> None:
    turn.keep(item)
    if media_type := image_type(item):
        turn.image(
            ["result"], media_type, turn.extras(without(item, "type", "result", *BOOKKEEPING), keep=True)
        )
        return
    if unpaired and item["type"].endswith("_call"):
        kind = label(item["type"])
        turn.note("call.unknown_kind", f"A {kind!r} has no output. If you run it, answer with a Native part.")
    turn.native(bound=unpaired)
