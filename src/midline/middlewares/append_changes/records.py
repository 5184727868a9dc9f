"""What a conversation began with on one target, and what has changed since, as its turns record it."""

from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from hashlib import sha256
from typing import Any, NamedTuple

from midline.errors import InvalidRequest
from midline.ir import Assistant, Message, ProviderTool, Tool, Variant, over_history
from midline.toolkit import EMPTY, Changes, Json, present, tool_from_json, tool_to_json

OPENING, CHANGES = "opening", "changes"


class Offer(NamedTuple):
    """A request's tools, without the deferred ones, which come and go freely."""

    functions: tuple[Tool, ...]
    others: str
    """A digest of the provider's own."""


class Setup(NamedTuple):
    """How things stand after the turn at `position`."""

    position: int
    declared: Offer
    """What the request's own `tools` stay."""
    declared_reasoning: Any
    is_refused: bool
    """Whether the target has refused changes."""
    known: dict[str, Tool]
    offered: tuple[Tool, ...]
    reasoning: Any
    changed: tuple[tuple[Assistant, Changes], ...] = ()
    """Each change, with the turn that followed it."""

    def after(self, changes: Changes) -> "Setup":
        known = self.known | {tool.name: tool for tool in changes.added}
        names = {tool.name for tool in (*self.offered, *changes.added)}.union(changes.restored)
        offered = tuple(known[name] for name in sorted(names.difference(changes.removed)))
        return self._replace(known=known, offered=offered, reasoning=changes.effort or self.reasoning)


@lru_cache(maxsize=64)
def offer_of(tools: tuple[Tool | ProviderTool, ...], defers: bool) -> Offer:
    loaded = sorted((tool for tool in tools if not (defers and tool.deferred)), key=lambda tool: tool.name)
    others = b"".join(tool.spec.raw for tool in loaded if isinstance(tool, ProviderTool))
    functions = (tool.replace(cache=None, deferred=False) for tool in loaded if isinstance(tool, Tool))
    return Offer(tuple(functions), sha256(others).hexdigest()[:16] if others else "")


def opening_record(offer: Offer, reasoning: Any, is_refused: bool) -> Json:
    tools = [tool_to_json(tool) for tool in offer.functions]
    return present(tools=tools, others=offer.others or None, reasoning=reasoning, refused=is_refused or None)


@over_history
def setups(messages: Sequence[Message], start: int, found: list[Setup], scope: Variant[str]) -> None:
    for position in range(start, len(messages)):
        turn = messages[position]
        if (
            type(turn) is not Assistant
            or turn.records is EMPTY
            or not turn.state
            or turn.state.scope != scope.value
        ):
            continue
        # With a damaged record, the tools seem to have changed, and are sent as they are now.
        with suppress(AttributeError, InvalidRequest, LookupError, TypeError, ValueError):
            if OPENING in turn.records:
                found.append(_opened(position, turn.records[OPENING]))
            elif found and CHANGES in turn.records:
                changes = Changes.from_json(turn.records[CHANGES])
                changed = (*found[-1].changed, (turn, changes))
                found.append(found[-1].after(changes)._replace(position=position, changed=changed))


def _opened(position: int, record: Json) -> Setup:
    tools, reasoning = tuple(map(tool_from_json, record["tools"])), record.get("reasoning")
    declared, known = Offer(tools, record.get("others", "")), {tool.name: tool for tool in tools}
    return Setup(position, declared, reasoning, "refused" in record, known, tools, reasoning)
