"""Keeping a stream's calls back until the reply hooks have seen them."""

from collections.abc import Iterable, Sequence
from itertools import chain, count

from midline.ir import AnyEvent, Assistant, PartStart, ToolCall, ToolCallStart, TurnPart, UsageUpdate
from midline.ir.events import events_of


class HeldCalls:
    def __init__(self) -> None:
        self.decoded: Sequence[TurnPart] = ()
        """The reply's parts before any hook."""
        self._held: dict[int, None] = {}
        self._last = 0

    def others(self, events: Iterable[AnyEvent]) -> list[AnyEvent]:
        """Those that belong to no call."""
        passing: list[AnyEvent] = []
        for event in events:
            if not isinstance(event, UsageUpdate):
                self._last = max(self._last, event.index)
                if type(event) is ToolCallStart or (type(event) is PartStart and event.kind is ToolCall):
                    self._held[event.index] = None
                if event.index in self._held:
                    continue
            passing.append(event)
        return passing

    def released(self, reply: Assistant) -> list[AnyEvent]:
        """The events of the finished reply's calls, and of whatever has taken the place of one."""
        before = self.decoded if len(self.decoded) == len(reply.parts) else reply.parts
        parts = [
            new for old, new in zip(before, reply.parts, strict=True) if ToolCall in (type(old), type(new))
        ]
        indices = chain(self._held, count(self._last + 1))
        return [
            event.replace(index=index)
            for index, part in zip(indices, parts, strict=False)
            for event in events_of([part])
            if not isinstance(event, UsageUpdate)
        ]
