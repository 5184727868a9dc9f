"""Serves a handler in process, to sync and async clients alike."""

from collections.abc import AsyncIterator, Callable, Iterator, Sequence

import httpx2

from .reply import Reply

Handler = Callable[[httpx2.Request], Reply]


class _Chunks(httpx2.SyncByteStream, httpx2.AsyncByteStream):
    """No async generator, since trio warns about one that a reader abandons."""

    def __init__(self, chunks: Sequence[bytes]) -> None:
        self._chunks = iter(chunks)

    def __iter__(self) -> Iterator[bytes]:
        return self._chunks

    def __aiter__(self) -> AsyncIterator[bytes]:
        return self

    async def __anext__(self) -> bytes:
        for chunk in self._chunks:
            return chunk
        raise StopAsyncIteration


def transport(handle: Handler) -> httpx2.MockTransport:
    def respond(request: httpx2.Request) -> httpx2.Response:
        reply = handle(request)
        return httpx2.Response(reply.status, headers=reply.headers, stream=_Chunks(reply.chunks))

    return httpx2.MockTransport(respond)
