"""Seeing what an app's own SDK calls would send, and get back."""

from typing import Unpack

import httpx2

from midline.archive.memory import MemoryStore as MemoryStore
from midline.ir import Assistant, Request
from midline.middlewares.redact.memory import Memories
from midline.pipeline import CallNext, Middleware, Pipeline, Wire
from midline.proxy.client import CLIENT_DEFAULTS, ClientOptions, PipelineTransport
from midline.testing.fake import FakeProvider
from midline.testing.playback import connect, with_recorder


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
    Those replies are from before any `around` hook. `results` has the turn that each call ended with.

    Args:
        pipeline: The one to test.
        fake: By default, one that answers "OK".
        options: Those of `http_client`, such as `tenant`. By default the `store` is a new `MemoryStore`.
    """

    def __init__(
        self, pipeline: Pipeline, fake: FakeProvider | None = None, **options: Unpack[ClientOptions]
    ) -> None:
        recorder, outermost = _Recorder(), _Recorder()
        if options.get("store") is None:
            options["store"] = MemoryStore()
        self.fake, self.wires, self.replies = fake or FakeProvider(), recorder.wires, recorder.replies
        self.results = outermost.replies
        pipeline = pipeline.replace(middlewares=[outermost, *pipeline.middlewares])
        recorded = connect(with_recorder(pipeline, recorder), self.fake)
        transport = PipelineTransport(recorded, memories=Memories(is_salted=False), **options)
        self.client = httpx2.Client(transport=transport, **CLIENT_DEFAULTS)
        self.async_client = httpx2.AsyncClient(transport=transport, **CLIENT_DEFAULTS)
