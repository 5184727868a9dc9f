"""Seeing what an app's own SDK calls would send, and get back."""

from collections.abc import Mapping, Sequence
from time import monotonic
from typing import Unpack

import httpx2

from midline.archive import Kept
from midline.ir import Assistant, Request
from midline.middlewares.redact.memory import Memories
from midline.pipeline import CallNext, Middleware, Pipeline, Wire
from midline.proxy.client import CLIENT_DEFAULTS, ClientOptions, PipelineTransport
from midline.testing.fake import FakeProvider
from midline.testing.playback import connect, with_recorder


class MemoryStore:
    """A side store for tests, which leaves nothing on disk."""

    def __init__(self) -> None:
        self._entries: dict[bytes, tuple[bytes, bytes | None, float]] = {}

    def recall(self, keys: Sequence[bytes], *, seconds: float) -> Mapping[bytes, Kept]:
        """As `SideStore.recall`."""
        found = {}
        for key in keys:
            value, owner, expires = self._entries.get(key, (b"", None, 0))
            if expires > monotonic():
                self._entries[key] = value, owner, max(expires, monotonic() + seconds)
                found[key] = Kept(value, owner is None)
        return found

    def keep(self, entries: Mapping[bytes, bytes], *, owner: bytes, seconds: float) -> None:
        """As `SideStore.keep`."""
        for key, value in entries.items():
            first, known, _ = self._entries[key] if self.recall([key], seconds=0) else (value, owner, 0)
            self._entries[key] = first, owner if known == owner else None, monotonic() + seconds

    async def arecall(self, keys: Sequence[bytes], *, seconds: float) -> Mapping[bytes, Kept]:
        """`recall`, for asyncio or trio."""
        return self.recall(keys, seconds=seconds)

    async def akeep(self, entries: Mapping[bytes, bytes], *, owner: bytes, seconds: float) -> None:
        """`keep`, for asyncio or trio."""
        self.keep(entries, owner=owner, seconds=seconds)


class _Recorder(Middleware):
    needs_loop = False

    def __init__(self) -> None:
        self.wires: list[Wire] = []
        self.replies: list[Assistant] = []

    async def around(self, request: Request, call_next: CallNext) -> Assistant:
        try:
            self.replies.append(reply := await call_next(request))
        finally:
            self.wires += filter(None, [call_next.wire])
        return reply


class Interception:
    """Clients for an app's SDK that run `pipeline` against a fake provider, whatever the SDK's URL is.

    Give the SDK `client` or `async_client`. Each attempt then adds to `wires` and `replies`, for snapshots.

    Args:
        pipeline: The one to test.
        fake: By default, one that answers "OK".
        options: Those of `http_client`, such as `tenant`. By default the `store` is a new `MemoryStore`.
    """

    def __init__(
        self, pipeline: Pipeline, fake: FakeProvider | None = None, **options: Unpack[ClientOptions]
    ) -> None:
        recorder = _Recorder()
        if options.get("store") is None:
            options["store"] = MemoryStore()
        self.fake, self.wires, self.replies = fake or FakeProvider(), recorder.wires, recorder.replies
        recorded = connect(with_recorder(pipeline, recorder), self.fake)
        transport = PipelineTransport(recorded, memories=Memories(is_salted=False), **options)
        self.client = httpx2.Client(transport=transport, **CLIENT_DEFAULTS)
        self.async_client = httpx2.AsyncClient(transport=transport, **CLIENT_DEFAULTS)
