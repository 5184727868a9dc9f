"""What a reply is billed for."""

from collections import Counter
from typing import Any

from midline.adapters.base.decoding.charges import objects_at, reported_cost, tiers_of, value_at
from midline.adapters.base.decoding.turn import count
from midline.basics.jsonio import Json
from midline.ir import Usage

_PAID_ITEMS = ("file_search_call", "image_generation_call", "x_search_call")


def usage_of(usage: Any) -> Usage:
    return Usage(
        count(usage, "input_tokens"),
        count(usage, "output_tokens"),
        count(usage, "input_tokens_details", "cached_tokens"),
        count(usage, "input_tokens_details", "cache_write_tokens"),
        count(usage, "input_tokens_details", "cache_write_tokens_details", "ttl_12h_tokens"),
        count(usage, "output_tokens_details", "reasoning_tokens"),
        reported_cost=reported_cost(usage),
    )


def usage_of_reply(body: Json) -> Usage:
    return usage_of(body.get("usage")).replace(
        tool_uses=_tool_uses(body), tiers=tiers_of(body.get("service_tier"))
    )


def _tool_uses(body: Json) -> Counter[str]:
    uses = Counter[str]()
    containers = set()
    for item in objects_at(body, "output"):
        kind = item.get("type")
        if kind in _PAID_ITEMS:
            uses[item["type"].removesuffix("_call")] += 1
        elif kind == "web_search_call":
            # Opening a page, or looking in one, is free. Older replies name no action.
            uses["web_search"] += value_at(item, "action", "type") in ("search", None)
        elif kind == "code_interpreter_call":
            containers.add(str(item.get("container_id")))
        elif kind == "shell_call" and (hosted := value_at(item, "environment", "container_id")):
            containers.add(str(hosted))
    if containers:
        uses["container"] = len(containers)
    if value_at(body, "tool_usage", "web_search", "num_requests") is not None:
        uses["web_search"] = count(body, "tool_usage", "web_search", "num_requests")
    return uses
