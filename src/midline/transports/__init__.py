"""Posting bytes and reading events. Nothing here looks inside a request or retries one."""

from collections.abc import Awaitable, Callable, Mapping
from typing import Protocol

from attrs import frozen

from midline.basics.jsonio import EMPTY, FrozenJson
from midline.basics.value import Value
from midline.targets import Target

OnData = Callable[[str], Awaitable[bool]]
"""Takes an event's data. True means that the reply is over, so that more is not worth waiting for."""


class Listener(Protocol):
    def opened(self, headers: Mapping[str, str]) -> None:
        """The reply's headers have come. `lull` will follow each batch of its events."""

    async def lull(self) -> None:
        """All events that have arrived so far have been passed on."""


# Neither of these is a tuple, because error trackers print a tuple's items whatever its `repr` says.
@frozen(repr=False)
class Post(Value):
    target: Target
    url: str
    headers: Mapping[str, str]
    key_header: str
    content: bytes
    credentials: FrozenJson = EMPTY
    """Arguments that LiteLLM signs in with."""
    timeout_header: str | None = None
    timeout: Mapping[str, float | None] | None = None
    """In place of the transport's own."""
    listener: Listener | None = None
    is_served: bool = False
    """Whether a gateway makes it."""

    def __repr__(self) -> str:
        return f"Post({self.target!r}, {len(self.content)} bytes)"


@frozen(repr=False)
class Answer(Value):
    status: int
    headers: Mapping[str, str]
    content: bytes | None
    """`None` if the reply came as a stream."""
    secrets: tuple[str, ...] = ()
    """The credentials that were sent, which an error might echo."""
    scope_known: bool = True
    """False if another model than the target's may have answered."""

    def __repr__(self) -> str:
        return f"Answer({self.status})"


class Transport(Protocol):
    async def send(self, post: Post, on_data: OnData | None, *, blocking: bool) -> Answer:
        """Post once. A stream's events go to `on_data`. If `blocking`, there is no event loop to await."""
