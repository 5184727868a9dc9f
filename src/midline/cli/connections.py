"""The connections of `midline serve`: how many its open files allow, and which to close at that limit."""

import asyncio
import sys
from collections import OrderedDict
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple, cast

from starlette.responses import PlainTextResponse
from uvicorn.protocols.http.h11_impl import H11Protocol

from midline.proxy.gateway.limits import MAX_CALLS

_FILES_FOR_A_CALL = 4  # its connections from the caller and to the provider, and an idle one of each kind
_OTHER_FILES = 128  # for the store, the log, the metrics and name look-ups
_FULL = PlainTextResponse(
    "midline: The gateway is at its limit of connections. Try again shortly.",
    503,
    {"retry-after": "1", "connection": "close"},
)


class Room(NamedTuple):
    """What a worker has room for."""

    files: int
    calls: int
    connections: int
    """From callers. There are more of them than of calls, so at the limit some have no call under way."""


def fit_to_open_files(max_calls: int) -> Room:
    """Raise this process's limit of open files as far as these calls need, and tell what then fits."""
    files = _raised_file_limit(max(max_calls, MAX_CALLS) * _FILES_FOR_A_CALL + _OTHER_FILES)
    for_calls = max(files - _OTHER_FILES, _FILES_FOR_A_CALL)
    calls = min(max_calls, for_calls // _FILES_FOR_A_CALL)
    return Room(files, calls, connections=for_calls // 2)


def _raised_file_limit(wanted: int) -> int:
    """How many of the `wanted` files this process may open, once it has asked for them."""
    if sys.platform == "win32":  # which has no such limit
        return wanted
    from resource import RLIM_INFINITY, RLIMIT_NOFILE, getrlimit, setrlimit

    limits = getrlimit(RLIMIT_NOFILE)
    soft, hard = (wanted if limit == RLIM_INFINITY else min(limit, wanted) for limit in limits)
    if soft < hard:
        with suppress(OSError, ValueError):  # macOS may refuse less than its hard limit
            setrlimit(RLIMIT_NOFILE, (hard, limits[1]))
            return hard
    return soft


class _Connection(H11Protocol):
    """A caller's connection, which makes way for a new one while it only waits for its caller.

    It builds on uvicorn's h11 parser. The faster one, httptools, loses the body of a request that offers an
    upgrade to HTTP/2, as Java's client does.
    """

    def __init__(self, limit: int, waiting: OrderedDict["_Connection", None], **options: Any) -> None:
        super().__init__(**options)
        self._limit, self._waiting = limit, waiting
        """The worker's connections that are idle or have half a request, with the longest silent first."""

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        if len(self.connections) > self._limit:
            if self._waiting:
                self._waiting.popitem(last=False)[0].transport.abort()
            else:
                self.app = _FULL
        self._note_activity()

    def data_received(self, data: bytes) -> None:
        super().data_received(data)
        self._note_activity()

    def on_response_complete(self) -> None:
        super().on_response_complete()
        self._note_activity()

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self._unset_keepalive_if_required()
        self._waiting.pop(self, None)

    def _note_activity(self) -> None:
        self._waiting.pop(self, None)
        is_between_requests = self.cycle is None or self.cycle.response_complete
        if is_between_requests or self.cycle.more_body:
            self._waiting[self] = None
        # uvicorn sets this timer only after an answer, and would wait for ever for a first or a partial head.
        if is_between_requests and self.timeout_keep_alive_task is None:
            self.timeout_keep_alive_task = self.loop.call_later(self.timeout_keep_alive, self.transport.close)


def protocol_for(max_connections: int) -> type[asyncio.Protocol]:
    """What uvicorn takes as its `http` setting, for workers that each hold at most this many connections."""
    return cast(type[asyncio.Protocol], partial(_Connection, max_connections, OrderedDict()))
