"""Reading one of LiteLLM's streams to its end, and letting go of its connection.

For many providers LiteLLM takes no notice of the terminal event. It reads until the server ends the reply,
and only then gives the finish reason and the usage. So its source is made to end for it.
"""

import time
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from midline.concurrency.workers import within
from midline.transports.downloads import hang_up

# The finish reason is the last that can be seen of a reply from here, and the usage may follow it.
_GRACE_SECONDS = 1.5


class ChunkStream:
    def __init__(self, stream: Any) -> None:
        self._stream = stream
        self._chunks: Iterator[Any] = iter(stream)
        self._source: _Source | None = None

    def read(self) -> Any:
        """The next chunk, or `None` at the end."""
        if self._source is None:
            stream = getattr(self._stream, "_source_stream", self._stream)  # a router wraps it in another
            if getattr(stream, "completion_stream", False) is None:  # some connect only when first read
                stream.fetch_sync_stream()
            if isinstance(getattr(stream, "completion_stream", None), Iterator):
                self._source = stream.completion_stream = _Source(stream)
        chunk = next(self._chunks, None)
        if self._source and self._source.deadline and chunk is not None and _says_something(chunk):
            self._source.deadline = None  # the finish reason came early
        return chunk

    def close(self) -> None:
        for holder in self._source, self._stream:
            with suppress(Exception):
                holder.close()  # type: ignore[union-attr]


class _Source:
    """Stands in for the provider's chunks inside LiteLLM's stream."""

    def __init__(self, stream: Any) -> None:
        self._stream, self._chunks = stream, stream.completion_stream
        self._reading = False
        self.deadline: float | None = None

    def __getattr__(self, name: str) -> Any:
        return getattr(self._chunks, name)

    def __iter__(self) -> Iterator[Any]:
        return self

    def __next__(self) -> Any:
        if not self._has_finish_reason():
            return self._next()
        self.deadline = self.deadline or time.monotonic() + _GRACE_SECONDS
        with suppress(TimeoutError):
            if (left := self.deadline - time.monotonic()) > 0:
                return within(left, self._next)
        raise StopIteration

    def close(self) -> None:
        for holder in self._chunks, getattr(self._chunks, "streaming_response", None):
            if self._reading:
                for name in "response", "_response", "http_response":
                    hang_up(getattr(holder, name, None))
            with suppress(Exception):
                holder.close()  # type: ignore[union-attr]

    def _next(self) -> Any:
        self._reading = True
        try:
            return next(self._chunks)
        finally:
            self._reading = False

    def _has_finish_reason(self) -> bool:
        names = "received_finish_reason", "intermittent_finish_reason"
        return any(getattr(self._stream, name, None) for name in names)


def _says_something(chunk: Any) -> bool:
    fields = "content", "reasoning_content", "tool_calls"
    return any(getattr(choice.delta, field, None) for choice in chunk.choices for field in fields)
