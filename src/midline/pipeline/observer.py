"""How the code that answers another client follows a call, byte for byte."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

from midline.adapters import Assembler, TurnBuilder
from midline.ir import AnyEvent, Assistant, Request
from midline.pipeline.wire import StepLog, Wire
from midline.transports import Answer, Listener, Post


class Witness(Listener, Protocol):
    """It is told what one attempt gets from the provider."""

    def received(self, data: str, made: Sequence[AnyEvent] | None, assembler: Assembler) -> bool:
        """An event's data and what the assembler made of it, before any hook. `None` for a failure.

        Returns whether those events are of any use to the hooks or the caller.
        """

    def answered(self, answer: Answer) -> None: ...

    def passed(self, reply: Assistant) -> None:
        """The turn as it was decoded, and again after each `on_reply` hook."""


class Observer(NamedTuple):
    aimed: Callable[[Request], Request]
    """Gives the request to encode, once the middlewares are done with it."""
    posted: Callable[[Post, Listener | None], Post]
    """Gives what to hand to the transport."""
    witness: Callable[[Wire, StepLog, TurnBuilder], Witness]
    """Gives one for each attempt whose reply may be the call's."""
