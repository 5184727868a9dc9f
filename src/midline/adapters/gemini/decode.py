"""Reading a reply into a turn."""

from typing import Any, NotRequired

from typing_extensions import TypedDict

from midline.adapters.base.decoding.finish_words import STOP_REASONS, plain
from midline.adapters.base.decoding.turn import ReportedFailure, TurnBuilder, picked
from midline.adapters.gemini.dialect import SIGNATURE, is_generated_image
from midline.adapters.gemini.grounding import add_citations
from midline.adapters.gemini.usage import usage_of, usage_of_reply
from midline.basics.jsonio import Json, without
from midline.errors import MalformedReply
from midline.ir import Assistant
from midline.sensitive.validation import check


class _Call(TypedDict):
    name: str
    id: NotRequired[str | None]


class _Part(TypedDict, total=False):
    text: str
    functionCall: _Call


class _Content(TypedDict, total=False):
    parts: list[_Part]


class _Candidate(TypedDict):
    content: NotRequired[_Content]
    finishReason: str


class _Response(TypedDict, total=False):
    candidates: list[_Candidate]
    promptFeedback: Json


def decode(body: Any, turn: TurnBuilder) -> Assistant:
    if isinstance(body, dict):
        turn.report_usage(body.get("usageMetadata"), usage_of)
        if body.get("error"):
            raise ReportedFailure(body)
    check(_Response, body, MalformedReply, "The reply is not a Gemini response")
    usage = usage_of_reply(body)  # before the items lose their values to the parts
    feedback = body.get("promptFeedback", {})
    if feedback.get("blockReason"):
        message = feedback.get("blockReasonMessage", "The prompt was blocked.")
        raise _failure(body, feedback["blockReason"], message)
    if not body.get("candidates"):
        raise MalformedReply("The reply is not a Gemini response: it has no candidates.")
    candidate, *others = body["candidates"]
    reason = candidate["finishReason"]
    if plain(reason) not in STOP_REASONS:  # its list of failures keeps growing
        raise _failure(body, reason, candidate.get("finishMessage", "The model did not finish its reply."))
    if others:
        turn.note("reply.extra_choices", f"Only the first of {len(others) + 1} candidates is kept.")

    for part in candidate.get("content", {}).get("parts", ()):
        if part.get("text") or not part.keys() <= {"text", "thought"}:
            _add_part(part, turn)
    add_citations(candidate, turn.parts)
    reports = picked(candidate, ["groundingMetadata", "urlContextMetadata", "safetyRatings"])
    if "groundingMetadata" in reports:  # the citations have the sources
        reports["groundingMetadata"] = without(
            reports["groundingMetadata"], "groundingChunks", "groundingSupports"
        )
    return turn.build(
        turn.stop_reason(reason),
        usage,
        id=body.get("responseId"),
        model=body.get("modelVersion"),
        stop=picked(candidate, ["finishMessage"]),
        reports=reports,
    )


def _add_part(part: Json, turn: TurnBuilder) -> None:
    turn.keep(part, opaque=SIGNATURE in part or bool(part.get("thought")))
    if call := part.get("functionCall"):
        call = part["functionCall"] = without(call)
        extras = turn.extras(
            without(part, SIGNATURE, "functionCall.id", "functionCall.name", "functionCall.args")
        )
        call_id, arguments = (("functionCall", key) if key in call else None for key in ("id", "args"))
        turn.call(call_id, ("functionCall", "name"), arguments, as_object=True, extras=extras)
    elif part.get("thought"):
        if part.get("text"):
            turn.reasoning("text")
    elif part.get("text"):
        turn.text("text", extras=turn.extras(without(part, SIGNATURE, "text")))
    elif is_generated_image(part):
        turn.image(("inlineData", "data"), part["inlineData"]["mimeType"])
    elif without(part, SIGNATURE, "text", "thought"):
        turn.native(state=[SIGNATURE])


def _failure(body: Json, code: str, message: str) -> ReportedFailure:
    return ReportedFailure({"code": code, "message": message, "request_id": body.get("responseId")})
