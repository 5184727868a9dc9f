"""Splitting a provider's reply into public parts and an envelope, and putting it together again.

The envelope keeps the provider's items with a hole wherever a public part holds the value, and one slot
for each hole: `[item, part, field, *path]`. So nothing is stored twice, and replay is exact.
"""

import json
import re
from collections.abc import Callable, Sequence
from hashlib import sha256
from typing import Any, cast

import orjson

from midline.basics import jsonio
from midline.basics.jsonio import Json
from midline.ir import (
    Assistant,
    CacheMarker,
    Envelope,
    Note,
    Reasoning,
    Request,
    StopReason,
    Text,
    ToolCall,
    Usage,
)
from midline.ir.messages import digest_of
from midline.ir.parts import TurnPart

Path = Sequence[str | int]


class TurnBuilder:
    """`keep` each provider item in order, and after each, lift its public values out by their paths."""

    def __init__(self, request: Request) -> None:
        self.request = request
        self.profile = request.target.profile
        self.parts: list[TurnPart] = []
        self.notes: list[Note] = []
        self.opaque = False
        """Whether any item holds more than public values and ids."""
        self._items: list[Json] = []
        self._slots: list[list[str | int]] = []
        self._omitted = 0
        self._reported: tuple[Any, Callable[[Any], Usage]] | None = None

    def report_usage(self, counts: Any, read: Callable[[Any], Usage]) -> None:
        """Record the provider's counts as soon as they come, so that they outlive a later failure."""
        if counts:  # some streams repeat them in every event, so they are read only on demand
            self._reported = counts, read

    @property
    def usage(self) -> Usage | None:
        """What the provider has reported so far."""
        if self._reported is None:
            return None
        counts, read = self._reported
        return read(counts)

    def keep(self, item: Json, *, opaque: bool = False) -> None:
        """Add an item to replay. It is `opaque` if it holds more than public values and ids."""
        self._items.append(item)
        self.opaque |= opaque

    def omit(self, why: str, reasoning: Sequence[str] = ()) -> None:
        """Leave out an item that no provider takes back, keeping its readable reasoning."""
        self._omitted += 1
        self.parts += map(Reasoning, reasoning)
        self.note("state.unreplayable", why)

    def note(self, code: str, message: str) -> None:
        """Leave a note on the reply."""
        self.notes.append(Note(code, message))

    def dropped_by_provider(self, reason: object) -> None:
        """Note that the provider ignored replayed reasoning."""
        why = (
            reason if isinstance(reason, str) and re.fullmatch(r"[a-z_]{1,40}", reason) else "no reason given"
        )
        self.note("state.dropped_by_provider", f"The provider ignored replayed reasoning: {why}.")

    def text(self, *path: str | int) -> None:
        """Make a `Text` part of the string at `path` in the latest item."""
        self.parts.append(Text(self._lift("text", path)))

    def reasoning(self, *path: str | int) -> None:
        """With no path: a part that shows only that the model reasoned."""
        self.parts.append(Reasoning(self._lift("text", path) if path else ""))
        self.opaque = True

    def call(self, id: Path | None, name: Path, arguments: Path | None, *, as_object: bool = False) -> None:
        """Without `id` or `arguments`, the item has none and gets none on replay."""
        call = ToolCall(
            (id and self._lift("id", id)) or self.new_call_id(sum(type(p) is ToolCall for p in self.parts)),
            self._lift("name", name),
            self._lift("object" if as_object else "arguments", arguments) if arguments else "{}",
        )
        if arguments_object(call.arguments) is None:
            self.note("call.invalid_arguments", f"The arguments of {call.name!r} are not a JSON object.")
        self.parts.append(call)

    def new_call_id(self, number: int) -> str:
        """For a provider that gives none. The same whether or not the reply is streamed."""
        messages = self.request.messages
        return "call_" + sha256(f"{len(messages)} {messages[-1].digest} {number}".encode()).hexdigest()[:16]

    def build(self, stop_reason: str | None, usage: Usage) -> Assistant:
        """The finished turn, with the kept items sealed in its state."""
        target = self.request.target
        if self._reported is None and usage != Usage():  # from an adapter that reports nothing earlier
            self.report_usage(usage, lambda same: same)
        if stop_reason in ("stop", None) and any(type(part) is ToolCall for part in self.parts):
            stop_reason = "tool_calls"
        payload = jsonio.dump([self._items, self._slots, self._omitted]).decode()
        return Assistant(
            self.parts,
            state=Envelope(target.scope, digest_of("Assistant", self.parts), "", self.opaque, payload),
            model=f"{target.provider}/{target.model}",
            stop_reason=cast(StopReason | None, stop_reason),  # a provider's own word passes through
            usage=usage,
            notes=self.notes,
        )

    def _lift(self, field: str, path: Path) -> Any:
        holder: Any = self._items[-1]
        for step in path[:-1]:
            holder = holder[step]
        value, holder[path[-1]] = holder.get(path[-1]), None
        self._slots.append([len(self._items) - 1, len(self.parts), field, *path])
        # A stream can split a surrogate pair between two deltas.
        return jsonio.mend(value, "surrogatepass") if isinstance(value, str) else value


def fill(
    state: Envelope, parts: Sequence[TurnPart], as_object: Callable[[Any], Any]
) -> tuple[list[Json], list[tuple[Json, CacheMarker]], int]:
    """The provider's items, those whose part carries a marker, and how many items were omitted."""
    items, slots, omitted = jsonio.parse(state.reveal())
    markers = []
    for item, index, field, *path, key in slots:
        holder, part = items[item], parts[index]
        for step in path:
            holder = holder[step]
        holder[key] = as_object(part) if field == "object" else getattr(part, field)
        if part.cache is not None:
            markers.append((items[item], part.cache))
    return items, markers, omitted


def arguments_object(arguments: str) -> Any:
    """JSON text as a value that serialises to the same object, or `None` if it is not an object."""
    try:
        return orjson.Fragment(arguments) if type(orjson.loads(arguments)) is dict else None
    except orjson.JSONDecodeError:
        pass
    try:  # orjson also refuses lone surrogates and enormous integers
        value = json.loads(arguments, parse_constant=int)
        jsonio.dump(value)
    except (ValueError, RecursionError):
        return None
    return value if type(value) is dict else None


def count(usage: Any, *path: str) -> int:
    """A token count that a provider may leave out or send as null."""
    for key in path:
        usage = usage.get(key) if isinstance(usage, dict) else None
    return usage if type(usage) is int and 0 <= usage < 2**53 else 0
