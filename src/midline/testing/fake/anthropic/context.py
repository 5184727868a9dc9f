"""Context editing and compaction."""

from attrs import evolve

from ..compaction import Compaction
from ..request import Json, Request, dig, forbid
from ..signatures import Notary
from ..window import not_modelled
from .messages import Message

CLEARED = {"type": "text", "text": "[cleared]"}


def _edit(request: Request, kind: str) -> Json | None:
    return next(
        (edit for edit in request.option("context_management", "edits") or () if edit["type"] == kind), None
    )


def check_edits_are_modelled(request: Request) -> None:
    for edit in request.option("context_management", "edits") or ():
        if edit["type"] not in ("clear_tool_uses_20250919", "compact_20260112"):
            raise not_modelled(f"the edit `{edit['type']}`")
        for option in "clear_tool_inputs", "clear_at_least":
            if edit.get(option):
                raise not_modelled(f"`{option}`")


def after_compaction(request: Request, messages: list[Message]) -> list[Message]:
    """All before the latest summary is ignored."""
    for index, message in reversed(list(enumerate(messages))):
        for place, (path, block, _) in enumerate(message.content):
            if block["type"] == "compaction" and block.get("content"):
                if signature := block.get("signature"):
                    forbid(index or place, f"{path}: a signed `compaction` block must come first")
                    is_invalid = Notary(request).check(signature, block["content"]) in ("invalid", "altered")
                    forbid(is_invalid, f"{path}: Invalid `signature` in `compaction` block")
                return [message._replace(content=message.content[place:]), *messages[index + 1 :]]
    return messages


def calls_to_clear(request: Request, messages: list[Message], tokens: int) -> set[str]:
    """The ids of those whose results the model does not see. `tokens` is the size with none cleared."""
    if (edit := _edit(request, "clear_tool_uses_20250919")) is None:
        return set()
    calls = [call for message in messages for call in message.blocks("tool_use")]
    trigger = edit.get("trigger") or {"type": "input_tokens", "value": 100_000}
    if (len(calls) if trigger["type"] == "tool_uses" else tokens) <= trigger["value"]:
        return set()
    keep = 3 if edit.get("keep") is None else edit["keep"]["value"]
    old = calls[: max(0, len(calls) - keep)]
    return {call["id"] for call in old if call["name"] not in (edit.get("exclude_tools") or ())}


def compact(request: Request, tokens: int) -> Compaction | None:
    check_edits_are_modelled(request)
    edit, on_demand = _edit(request, "compact_20260112"), bool(request.option("compaction"))
    if not (on_demand or (edit and tokens > (dig(edit, "trigger", "value") or 150_000))):
        return None
    block: Json = {"type": "compaction", "content": f"A summary of a conversation of {tokens} tokens."}
    if on_demand:
        block["signature"] = Notary(request).sign(block["content"])
    body = request.body | {"messages": [{"role": "assistant", "content": [block]}]}
    return Compaction(
        block, evolve(request, body=body), on_demand or bool(dig(edit, "pause_after_compaction"))
    )
