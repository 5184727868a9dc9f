"""Compaction, and changes of tools and effort in the middle of a conversation."""

from itertools import pairwise, takewhile

from attrs import evolve

from ..compaction import Compaction
from ..openai import UNVERIFIED
from ..prompt import Prompt
from ..request import Json, Refusal, Request, dig, digest, forbid, require
from ..signatures import Notary
from ..window import not_modelled
from .items import items_of, kind_of


def _standing(items: list[Json]) -> list[Json]:
    return list(takewhile(lambda item: kind_of(item) in ("system", "developer"), items))


def after_compaction(request: Request) -> list[Json]:
    """All before the latest summary is ignored, but for the instructions."""
    items = items_of(request)
    for index, item in reversed(list(enumerate(items))):
        if kind_of(item) == "compaction":
            if Notary(request).check(item["encrypted_content"], None) == "invalid":
                raise Refusal(f"Item {item.get('id')}: {UNVERIFIED}", code="invalid_encrypted_content")
            return _standing(items) + items[index:]
    return items


def compact(request: Request, tokens: int) -> Compaction | None:
    items, rules = items_of(request), request.each("context_management")
    if any(rule["type"] != "compaction" for rule in rules):
        raise not_modelled("that kind of `context_management`")
    if any(item.keys() & {"tools", "text"} for item in items if kind_of(item) == "configuration_update"):
        raise not_modelled("a `configuration_update` of anything but the effort")
    on_demand = kind_of(items[-1]) == "compaction_trigger"
    if not (on_demand or any(tokens > rule["compact_threshold"] for rule in rules)):
        return None
    name = f"cmp_{digest(items)}"
    item = {"type": "compaction", "id": name, "encrypted_content": Notary(request).sign(name)}
    return Compaction(
        item, evolve(request, body=request.body | {"input": [*_standing(items), item]}), on_demand
    )


def apply_changes(prompt: Prompt, request: Request, items: list[Json]) -> None:
    prompt.effort, in_tools = request.option("reasoning", "effort"), set(prompt.tools)
    for before, item in pairwise([{"role": "user"}, *items]):
        if kind_of(item) == "additional_tools":
            require(item["role"] == "developer", "Invalid value for 'role': it must be 'developer'.")
            prompt.tools.update(tool["name"] for tool in item["tools"] if "name" in tool)
        elif kind_of(item) == "configuration_update":
            require(request.model.since("gpt", (6, 0)), "This model does not support configuration updates.")
            forbid(kind_of(before) == kind_of(item), "Consecutive configuration updates are not supported.")
            forbid(request.option("context_management"), "Configuration updates do not work with compaction.")
            prompt.effort = dig(item, "reasoning", "effort") or prompt.effort
    if request.option("tool_choice", "type") == "allowed_tools":
        allowed = {
            tool["name"] for tool in request.option("tool_choice", "tools") if tool["type"] == "function"
        }
        deferred = {tool.get("name") for tool in request.each("tools")}
        known = deferred | (prompt.tools if request.model.version >= (5, 6) else in_tools)
        require(allowed <= known, "Tool choice 'allowed_tools' names a tool that is not in 'tools'.")
        prompt.tools &= allowed
