"""Folding a stream into a reply."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Sequence
from typing import Any

from midline.adapters.decoding.turn import TurnBuilder
from midline.basics.jsonio import Json
from midline.ir import AnyEvent


class ReportedFailure(Exception):
    """Raise this from `decode` or `feed` with the error object of a failure that came as HTTP 200."""

    def __init__(self, error: Any) -> None:
        self.error = error

    def __str__(self) -> str:
        return "The provider reported a failure."


class Assembler(ABC):
    """Folds a stream into the body that the same reply has when it is not streamed."""

    def __init__(self, turn: TurnBuilder) -> None:
        self.turn = turn
        self.finished = False
        """Set this on the terminal event. A stream that ends without it is an error."""
        self._indices: dict[Hashable, int] = {}

    def index(self, part: Hashable) -> int:
        """The event index of a part: parts are numbered as they first appear."""
        return self._indices.setdefault(part, len(self._indices))

    @abstractmethod
    def feed(self, data: str) -> Sequence[AnyEvent]:
        """Take the data of one server-sent event. A part with deltas needs no `PartStart` or `PartEnd`."""

    @abstractmethod
    def body(self) -> Json:
        """The whole reply, once `finished` is set."""
