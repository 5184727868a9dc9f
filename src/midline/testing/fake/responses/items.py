"""Input items, and ids that remember which reasoning item they came with."""

import re

from ..request import Json, Request, as_parts, digest


def items_of(request: Request) -> list[Json]:
    items = request.option("input")
    return [{"role": "user", "content": items}] if isinstance(items, str) and items else items or []


def kind_of(item: Json) -> str:
    """The item's type, or its role if it is a message."""
    kind = item.get("type") or "message"
    return str(item["role"] if kind == "message" else kind)


def parts_of(item: Json) -> list[Json]:
    kind = kind_of(item)
    if kind == "function_call_output":
        return as_parts(item["output"], "input_text")
    if kind in ("user", "assistant", "system", "developer"):
        return as_parts(item["content"], "output_text" if kind == "assistant" else "input_text")
    return []


def item_id(prefix: str, seed: str, index: int, *, reasoned: bool) -> str:
    return f"{prefix}_{seed}{index:04x}{digest(seed, reasoned)[:8]}"


def reasoned_reply(item: Json) -> tuple[str, int] | None:
    """The seed of the reply and the item's index in it, if that reply came from here with reasoning."""
    match = re.fullmatch(r"([a-z]+)_([0-9a-f]{32})([0-9a-f]{4})[0-9a-f]{8}", item.get("id") or "")
    if match and match[0] == item_id(match[1], match[2], int(match[3], 16), reasoned=True):
        return match[2], int(match[3], 16)
    return None
