"""The aiohttp session of a gateway's event loop."""

import asyncio
import selectors
from typing import Any
from weakref import WeakSet

import aiohttp
from aiohttp.connector import Connection

from midline.transports import pool
from midline.transports.pool import kept_alive_socket

_IDLE_SECONDS = 5  # as httpx2 has it
_HEADER_BYTES, _HEADERS = 100 * 1024, 1000
_Selector = getattr(selectors, "PollSelector", selectors.SelectSelector)  # Windows cannot poll


class _Connector(aiohttp.TCPConnector):
    """aiohttp would reuse a connection whose end has arrived, and has not yet been read by the event loop."""

    def __init__(self) -> None:
        super().__init__(
            ssl=pool.ssl_context(),
            limit=0,  # the gateway limits its calls, and one that it has admitted must not wait
            keepalive_timeout=_IDLE_SECONDS,
            socket_factory=kept_alive_socket,
            resolver=aiohttp.ThreadedResolver(),  # the system's, even where aiodns is installed
        )
        self._used: WeakSet[object] = WeakSet()

    async def connect(self, *arguments: Any, **options: Any) -> Connection:
        while (connection := await super().connect(*arguments, **options)).protocol in self._used:
            if not _is_readable(connection):
                return connection
            connection.close()
        self._used.add(connection.protocol)
        if connection.protocol is not None and (closed := connection.protocol.closed):
            closed.add_done_callback(_take_error)
        return connection


def _is_readable(connection: Connection) -> bool:
    assert connection.transport is not None
    with _Selector() as selector:
        selector.register(connection.transport.get_extra_info("socket"), selectors.EVENT_READ)
        return bool(selector.select(0))


def _take_error(closed: asyncio.Future[None]) -> None:
    """Or asyncio would log the reset of an idle connection."""
    if not closed.cancelled():
        closed.exception()


def _new_session() -> aiohttp.ClientSession:
    return aiohttp.ClientSession(
        connector=_Connector(),
        cookie_jar=aiohttp.DummyCookieJar(),  # or one caller's cookies would go with another's requests
        skip_auto_headers=["accept"],
        max_field_size=_HEADER_BYTES,
        max_headers=_HEADERS,
    )


sessions = pool.PerLoop(_new_session, aiohttp.ClientSession.close)
