"""What midline asks of a database."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple, Protocol

from midline.ir import Message


class Store(Protocol):
    """Where conversations are kept between processes."""

    def load(self, conversation: str) -> list[Message]:
        """The conversation's messages. One that was never written is empty."""

    def append(self, conversation: str, messages: Iterable[Message], *, after: int) -> int:
        """Add all of `messages` or none, and return the new length.

        `after` is how many messages the writer has seen. Any other length is a `Conflict`.
        """


class Kept(NamedTuple):
    """An entry of a `SideStore`: its first `value`, and whether a second owner has written to its key."""

    value: bytes
    is_shared: bool


class SideStore(Protocol):
    """Where midline keeps what another client cannot. Values are encrypted.

    A failure is a `StoreError`, and so is a wait that is too long for a request. A write that has failed may
    be repeated later.
    """

    def recall(self, keys: Sequence[bytes], *, seconds: float) -> Mapping[bytes, Kept]:
        """The entries that have not expired. Those with less than half of `seconds` left get it anew."""

    def keep(self, entries: Mapping[bytes, bytes], *, owner: bytes, seconds: float) -> None:
        """Store all or none, durably. A key that is in use keeps its value, and lasts `seconds` from now."""

    async def arecall(self, keys: Sequence[bytes], *, seconds: float) -> Mapping[bytes, Kept]:
        """`recall`, for asyncio or trio."""

    async def akeep(self, entries: Mapping[bytes, bytes], *, owner: bytes, seconds: float) -> None:
        """`keep`, for asyncio or trio."""
