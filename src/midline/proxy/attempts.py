"""What one attempt got from the provider, kept so that the client can have it as it came."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, Protocol

from midline.adapters import Assembler, Front, StreamWriter, TurnBuilder
from midline.adapters.base.serving.front import Original
from midline.basics import jsonio
from midline.basics.jsonio import Json
from midline.ir import AnyEvent, Assistant
from midline.pipeline import Wire
from midline.pipeline.wire import StepLog
from midline.transports import Answer


class Asked(NamedTuple):
    """What a client asked for."""

    api: str
    front: Front
    fields: Json
    model: str
    is_stream: bool


class Flusher(Protocol):
    latest: "Attempt | None"
    """The attempt that last had an event."""
    streaming: "Attempt | None"
    """The one whose stream the client is getting."""

    async def flush(self, attempt: "Attempt") -> None: ...


class Attempt:
    """A `Witness`. The client gets its stream in one of three ways.

    - *Verbatim*, if the format is the client's and no hook may change the reply.
    - *Rewritten* as it arrives, by a `StreamWriter`.
    - *Whole* at the end, if a hook needs the whole reply or none was streamed.
    """

    def __init__(
        self, asked: Asked, wire: Wire, steps: StepLog, renames_tools: bool, responder: Flusher
    ) -> None:
        self.wire, self._asked, self._responder = wire, asked, responder
        self.is_own_format = wire.request.target.api == asked.api
        self.renames_tools = renames_tools
        self.may_change = self.renames_tools or any(hooks.may_change_reply(kept) for hooks, _, kept in steps)
        self.is_verbatim = self.is_own_format and not self.may_change
        self.is_held = any(hooks.holds_stream for hooks, _, _ in steps)
        self.filters_only_events = any(hooks.on_event and not hooks.on_reply for hooks, _, _ in steps)

        self.headers: Mapping[str, str] = {}
        self.answer: Answer | None = None
        self.turns: list[Assistant] = []
        """As it was decoded, and after each hook."""
        self.has_events = False
        self.has_lulls = False
        """Whether the transport tells when to write, so that a batch of events costs one write."""
        self.is_finished = False
        self.failure: tuple[str, Json] | None = None
        """The event that reported one."""
        self.writer: StreamWriter | None = None
        self.unsent: list[tuple[str, Json]] = []
        """The provider's events that the client may yet get as they are."""
        self.ending: list[tuple[str, Json]] = []
        """The events that end the provider's stream. They wait until the turn is in the side store."""

    def opened(self, headers: Mapping[str, str]) -> None:
        self.headers, self.has_lulls = headers, True

    async def lull(self) -> None:
        await self._responder.flush(self)

    def answered(self, answer: Answer) -> None:
        self.answer, self.headers = answer, answer.headers or self.headers

    def passed(self, reply: Assistant) -> None:
        self.turns.append(reply)

    def received(self, data: str, made: Sequence[AnyEvent] | None, assembler: Assembler) -> bool:
        self.is_finished = assembler.finished
        if self.is_own_format and data != "[DONE]":
            # A writer needs a copy of its own, since the assembler goes on to change what it has parsed.
            self._take(data, assembler.parsed if self.is_verbatim else jsonio.parse(data), made, assembler)
        self.has_events |= bool(made) and not self.is_held
        self._responder.latest = self
        return not (self.is_verbatim and self.has_lulls and self._responder.streaming is self)

    def _take(self, data: str, event: Json, made: Sequence[AnyEvent] | None, assembler: Assembler) -> None:
        if made is None:
            self.failure = data, event
            return
        if self.is_verbatim or not self.has_events:
            is_ending = self.ending or assembler.finished or self._asked.front.is_ending(event)
            (self.ending if is_ending else self.unsent).append((data, event))
        if not (self.is_verbatim or self.is_held):
            self.writer = self.writer or self._asked.front.writer(self._asked.model, assembler)
            self.writer.original(event, made)

    def original(self) -> Original | None:
        """The provider's whole reply, unless it has been streamed to the client."""
        if not (self.is_own_format and self.answer and self.turns):
            return None
        if self.answer.content is not None:
            return Original(jsonio.parse(self.answer.content), self.turns[0])
        assembler = self.wire.adapter.assembler(TurnBuilder(self.wire.request))
        for data, _ in *self.unsent, *self.ending:
            assembler.feed(data)
        assembler.close()
        return Original(assembler.body(), self.turns[0])

    def gave(self, reply: Assistant) -> bool:
        return reply is self.turns[-1] or reply.details == self.turns[-1].details

    def is_unchanged(self, reply: Assistant) -> bool:
        first = self.turns[0]
        is_same = (reply.parts, reply.stop_reason) == (first.parts, first.stop_reason)
        return self.is_own_format and is_same and not self.renames_tools
