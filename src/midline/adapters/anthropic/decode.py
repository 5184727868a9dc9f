"""Reading a reply into a turn."""

from typing import Any, NotRequired

from typing_extensions import TypedDict

from midline.adapters.anthropic.blocks import (
    CALL_FIELDS,
    SERVER_CALLS,
    citation_of,
    is_summary,
    pair_id,
    unpaired,
)
from midline.adapters.anthropic.usage import usage_of, usage_of_reply
from midline.adapters.base.decoding.turn import ReportedFailure, TurnBuilder, picked
from midline.basics.jsonio import Json, without
from midline.errors import MalformedReply
from midline.ir import Assistant
from midline.sensitive.validation import check

_VOID_AFTER_FALLBACK = ("thinking", "redacted_thinking", "connector_text", "tool_use")


class _Block(TypedDict):
    type: str
    text: NotRequired[str]
    thinking: NotRequired[str]
    signature: NotRequired[str | None]
    id: NotRequired[str | None]
    tool_use_id: NotRequired[str | None]
    citations: NotRequired[list[Json] | None]


class _Message(TypedDict):
    content: list[_Block]
    stop_reason: NotRequired[str | None]
    input_transformations: NotRequired[list[Json] | None]


def decode(body: Any, turn: TurnBuilder) -> Assistant:
    if isinstance(body, dict):
        turn.report_usage(body.get("usage"), usage_of)
        if body.get("type") == "error":
            raise ReportedFailure(body)
    check(_Message, body, MalformedReply, "The reply is not an Anthropic message")
    usage = usage_of_reply(body)  # before the items lose their values to the parts
    reason = turn.stop_reason(body.get("stop_reason"))
    content = _after_fallback(body["content"], turn)
    results_only, halves = _server_tool_waits(content), unpaired(content)
    for block in content:
        _add_block(block, turn, halves)
    if body.get("incomplete_content"):
        turn.note("reply.unfinished_item", "The reply stopped inside a block, which is left out.")
    for change in body.get("input_transformations") or ():
        if change.get("type") == "thinking_dropped":
            turn.dropped_by_provider(change.get("reason"))
    reply = turn.build(
        reason,
        usage,
        id=body.get("id"),
        model=body.get("model"),
        container=container.get("id") if isinstance(container := body.get("container"), dict) else container,
        stop=(stop if isinstance(stop := body.get("stop_details"), dict) else {})
        | picked(body, ["stop_sequence"]),
        reports=picked(body, ["context_management", "diagnostics"]),
    )
    return reply.awaiting_results() if results_only else reply


def _after_fallback(content: list[Json], turn: TurnBuilder) -> list[Json]:
    """When another model took over, what the first one thought or asked for must not be run or sent back."""
    last = max((n for n, block in enumerate(content) if block["type"] == "fallback"), default=0)
    if not last:
        return content
    unanswered = unpaired(content)
    kept = [
        block
        for block in content[:last]
        if block["type"] not in _VOID_AFTER_FALLBACK
        and not (block["type"] in SERVER_CALLS and block["id"] in unanswered)
    ]
    if len(kept) < last:
        turn.note(
            "reply.unfinished_item",
            "Another model took over, so the first one's thinking and calls are left out.",
        )
    return kept + content[last:]


def _add_block(block: Json, turn: TurnBuilder, halves: set[str]) -> None:
    match block["type"]:
        case "text":
            if block["text"]:  # an empty one is refused on return
                turn.keep(block)
                turn.text("text", extras=turn.extras(without(block, "type", "text", "citations")))
                if block.get("citations"):
                    turn.cite(citation_of, "citations")
        case "thinking" if block.get("signature") or not turn.profile.signs_reasoning:
            turn.keep(block)
            turn.reasoning("thinking")
        case "thinking":
            turn.omit("A thinking block came without its signature.", [block["thinking"]])
        case "redacted_thinking":
            turn.keep(block)
            turn.reasoning()
        case "tool_use":
            turn.keep(block)
            toolset, by_code = block.get("toolset_name"), "tool_id" in (block.get("caller") or ())
            also = picked(block, ["caller"]) if by_code else None
            extras = turn.extras(without(block, *CALL_FIELDS, "caller"), also=also, keep=bool(toolset))
            turn.call(["id"], ["name"], ["input"], as_object=True, namespace=toolset, extras=extras)
        case "compaction" if is_summary(block):
            turn.summary(block, "content" if block.get("content") else None)
        case _:
            bound = pair_id(block) in halves
            turn.keep(block)
            turn.native(bound=bound)


def _server_tool_waits(content: list[Json]) -> bool:
    answered = {block.get("tool_use_id") for block in content}
    return any(
        (block["type"] == "server_tool_use" and block.get("id") not in answered)
        or (block["type"] == "tool_use" and "tool_id" in (block.get("caller") or ()))
        for block in content
    )
