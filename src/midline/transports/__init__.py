"""Posting bytes and reading events. Nothing here looks inside a request or retries one."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Protocol

from attrs import frozen

from midline.basics.jsonio import EMPTY, FrozenJson
from midline.basics.value import Value
from midline.targets import Target

OnData = Callable[[str], Awaitable[bool]]
"""Takes an event's data. True means that the reply is over, so that more is not worth waiting for."""


RawEvent = tuple[bytes, str]
"""One event of a stream: its bytes as they came, and its data. A comment has no data."""


class Listener(Protocol):
    """Gets a stream in the place of `on_data`, from a transport that has its head and its bytes."""

    async def opened(self, headers: Mapping[str, str]) -> None:
        """The stream has begun."""

    async def take(self, events: Sequence[RawEvent]) -> bool:
        """Take the events that have arrived together. The result means what that of `on_data` does."""


# Neither of these is a tuple, because error trackers print a tuple's items whatever its `repr` says.
@frozen(repr=False)
class Post(Value):
    """One HTTP request to a provider, without its credentials."""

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
    is_stream: bool = False
    """Whether it asks for the reply as a stream."""

    def __repr__(self) -> str:
        return f"Post({self.target!r}, {len(self.content)} bytes)"


@frozen(repr=False)
class Answer(Value):
    """A provider's HTTP response."""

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
    """What carries a request to a provider."""

    async def send(self, post: Post, on_data: OnData | None, *, blocking: bool) -> Answer:
        """Post once. A stream's events go to `on_data`. If `blocking`, there is no event loop to await."""
