"""What every part can do, so that middlewares cover a kind of part without knowing it."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import Self

from midline.basics.value import Value
from midline.ir.envelope import Envelope
from midline.ir.provider_json import Rewrite


class BasePart(Value):
    """The base of all parts."""

    __slots__ = ()

    @abstractmethod
    def map_strings(self, rewrite: Rewrite) -> Self:
        """This part with `rewrite` applied to each string that a model can read."""

    @abstractmethod
    def identity(self) -> Sequence[str]:
        """All that the part says, for its message's digest. Cache markers and volatility do not count."""

    def sealed(self) -> Sequence[Envelope]:
        """The ciphertext inside the part."""
        return ()

    def strings(self) -> Sequence[str]:
        """The strings that `map_strings` would rewrite."""
        return strings_seen_by(self.map_strings)


def strings_seen_by(map_strings: Callable[[Rewrite], object]) -> list[str]:
    """The strings that `map_strings` passes to its argument."""
    seen: list[str] = []

    def collect(text: str) -> str:
        seen.append(text)
        return text

    map_strings(collect)
    return seen


def sized(content: str | bytes | None) -> str:
    """What a `repr` shows in place of content."""
    if content is None:
        return "None"
    return f"<{len(content)} {'chars' if isinstance(content, str) else 'bytes'}>"
