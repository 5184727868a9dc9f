"""Posting bytes and reading events. Nothing here looks inside a request or retries one."""

from collections.abc import Awaitable, Callable, Mapping
from typing import Any, NamedTuple, Protocol, TypeVar

from midline.jsonio import EMPTY, FrozenJson
from midline.targets import Target

T = TypeVar("T")

OnData = Callable[[str], Awaitable[None]]


class Post(NamedTuple):
    target: Target
    url: str
    headers: Mapping[str, str]
    key_header: str
    content: bytes
    credentials: FrozenJson = EMPTY
    """Arguments that LiteLLM signs in with."""

    def __repr__(self) -> str:
        return f"Post({self.target!r}, {len(self.content)} bytes)"


class Answer(NamedTuple):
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


async def run_blocking(blocking: bool, function: Callable[..., T], *args: Any) -> T:
    """Call a blocking function: directly in a blocking call, and in a worker thread under an event loop."""
    if blocking:
        return function(*args)
    from anyio import to_thread

    return await to_thread.run_sync(function, *args, abandon_on_cancel=True)
