"""What a reply is billed for."""

from collections.abc import Collection
from typing import Any

from midline.adapters.base.decoding.charges import objects_at, reported_cost, tiers_of, value_at
from midline.adapters.base.decoding.turn import count
from midline.basics.jsonio import Json
from midline.billing.prices import WAIVED
from midline.billing.usage import total_of
from midline.ir import Usage

_TURNS = ("message", "fallback_message")
_FREE_REFUSALS = ("cyber", "cryptanalysis", "general_harms", None)
"""A refusal in these categories is free if it comes before any output."""


def usage_of(usage: Any, declined_free: Collection[Any] = ()) -> Usage:
    """The top-level counts leave out compactions, advisors and models that declined."""
    tiers = tiers_of(*(value_at(usage, key) for key in ("service_tier", "speed", "inference_geo")))
    overall = _tokens(
        usage,
        tiers,
        tool_uses={"web_search": count(usage, "server_tool_use", "web_search_requests")},
        reported_cost=reported_cost(usage),
    )
    entries = objects_at(usage, "iterations")
    kinds = [entry.get("type") for entry in entries]
    if kinds in ([], ["message"]):
        return overall

    parts = [_iteration(entry, tiers, fell_back="fallback_message" in kinds) for entry in entries]
    parts = [_waived(part) if part.model in declined_free else part for part in parts]
    if overall.reported_cost is not None:  # a gateway's one figure covers them all
        parts = [part.replace(reported_cost=0.0) for part in parts]
    if turns := [place for place, kind in enumerate(kinds) if kind in _TURNS]:
        last = parts[turns[-1]].replace(tool_uses=overall.tool_uses, reported_cost=overall.reported_cost)
        parts[turns[-1]] = last
    else:
        parts.append(last := overall)
    total = total_of(parts)
    return total.replace(
        reasoning_tokens=max(total.reasoning_tokens, overall.reasoning_tokens),
        tiers=tiers,
        model=None,
        last_prompt_tokens=last.input_tokens,
        iterations=parts,
    )


def usage_of_reply(body: Json) -> Usage:
    declined_free = [
        model
        for block in objects_at(body, "content")
        if block.get("type") == "fallback" and _is_free(block.get("trigger"))
        if (model := value_at(block, "from", "model"))
    ]
    usage = usage_of(body.get("usage"), declined_free)
    if body.get("stop_reason") != "refusal" or not _is_free(body.get("stop_details")):
        return usage
    if usage.iterations:
        return usage.replace(iterations=[*usage.iterations[:-1], _waived(usage.iterations[-1])])
    return _waived(usage)


def _tokens(usage: Any, tiers: list[str], **charges: Any) -> Usage:
    read, written = count(usage, "cache_read_input_tokens"), count(usage, "cache_creation_input_tokens")
    return Usage(
        count(usage, "input_tokens") + read + written,
        count(usage, "output_tokens"),
        read,
        written,
        # After a compaction, a stream restates the writes and not their lifetimes.
        min(written, count(usage, "cache_creation", "ephemeral_1h_input_tokens")),
        count(usage, "output_tokens_details", "thinking_tokens"),
        tiers=tiers,
        **charges,
    )


def _iteration(entry: Json, tiers: list[str], *, fell_back: bool) -> Usage:
    advises, model = entry.get("type") == "advisor_message", entry.get("model")
    usage = _tokens(entry, [tier for tier in tiers if not (advises and tier == "fast")])
    is_other = fell_back or entry.get("type") not in _TURNS
    return usage.replace(model=model) if is_other and type(model) is str else usage


def _is_free(refusal: Any) -> bool:
    return isinstance(refusal, dict) and refusal.get("category") in _FREE_REFUSALS


def _waived(usage: Usage) -> Usage:
    return usage if usage.output_tokens else usage.replace(tiers=[WAIVED])
