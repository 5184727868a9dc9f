"""What the fake provider is told to answer."""

import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Literal, Self

import orjson
from attrs import field, frozen

from .request import Json


@frozen
class Call:
    """A tool call. String arguments go out as written, even if broken, where the format carries a string."""

    name: str
    arguments: Mapping[str, Any] | str = field(factory=dict)

    @property
    def json(self) -> str:
        """The arguments as text."""
        if isinstance(self.arguments, str):
            return self.arguments
        return orjson.dumps(self.arguments, default=dict).decode()

    @property
    def parsed(self) -> Any:
        """The arguments as data."""
        return orjson.loads(self.json or "{}")


def _as_tuple(calls: Sequence[Call]) -> tuple[Call, ...]:
    return tuple(calls)


@frozen
class Say:
    """One turn. `reasoning=None` means no reasoning, and `""` signed state with no readable text."""

    text: str = ""
    reasoning: str | None = field(default=None, kw_only=True)
    calls: tuple[Call, ...] = field(default=(), kw_only=True, converter=_as_tuple)


@frozen
class Fault:
    """A failure in place of a turn, in the shape of the format that was asked."""

    kind: Literal["rate_limit", "quota", "overload", "cut"]
    retry_after: float | None = None

    @classmethod
    def rate_limit(cls, retry_after: float | None = None) -> Self:
        """A 429 that passes, with a hint in seconds if one is given."""
        return cls("rate_limit", retry_after)

    @classmethod
    def quota(cls) -> Self:
        """A 429 that waiting does not cure."""
        return cls("quota")

    @classmethod
    def overload(cls) -> Self:
        """A 529 from Anthropic and a 503 from the others."""
        return cls("overload")

    @classmethod
    def cut(cls) -> Self:
        """A 200 that stops halfway: a stream without its terminal event, or half a JSON body."""
        return cls("cut")


Entry = Say | str | Fault
Script = Entry | Iterable[Entry] | Callable[[Json], Entry]

_OK = Say("OK", reasoning="Nothing is scripted, so I agree.")


def player(script: Script) -> Callable[[Json], Entry]:
    """The script as a function of the request body, which any thread may call."""
    if callable(script):
        return script
    entries, lock = iter([script] if isinstance(script, Entry) else script), threading.Lock()

    def play(_body: Json) -> Entry:
        with lock:
            entry = next(entries, _OK)
        if not isinstance(entry, Entry):
            raise TypeError(f"A script holds Say, str and Fault values, not {type(entry).__name__}.")
        return entry

    return play
