"""An HTTP reply, ready for either the transport or the server."""

from collections.abc import Mapping, Sequence
from typing import Self

import orjson
from attrs import evolve, field, frozen


@frozen
class Reply:
    status: int
    chunks: Sequence[bytes]
    streamed: bool = False
    extra_headers: Mapping[str, str] = field(factory=dict)

    @classmethod
    def json(cls, status: int, body: object, headers: Mapping[str, str] | None = None) -> Self:
        return cls(status, [orjson.dumps(body)], extra_headers=headers or {})

    @property
    def headers(self) -> dict[str, str]:
        if self.streamed:
            framing = {"content-type": "text/event-stream; charset=utf-8", "transfer-encoding": "chunked"}
        else:
            framing = {"content-type": "application/json", "content-length": str(len(self.chunks[0]))}
        return {**framing, **self.extra_headers}

    def halved(self) -> Self:
        """The first half of the events or of the body, in framing that shows no damage."""
        if self.streamed:
            return evolve(self, chunks=self.chunks[: len(self.chunks) // 2])
        return evolve(self, chunks=[self.chunks[0][: len(self.chunks[0]) // 2]])
