"""Connections that all pipelines share: one pool for blocking calls, and one for each event loop.

Their sockets use TCP keep-alive, since load balancers and NAT gateways drop a connection that is quiet for a
few minutes, as it is while a model works on a reply that is not streamed.
"""

import atexit
import os
import socket
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import suppress
from functools import cache
from ssl import SSLContext
from typing import Any, Generic, TypeVar
from weakref import WeakKeyDictionary, ref

import httpx2

Client = TypeVar("Client")

MAX_CONNECTIONS = 1000

_TIMINGS = {"TCP_KEEPIDLE": 60, "TCP_KEEPALIVE": 60, "TCP_KEEPINTVL": 60, "TCP_KEEPCNT": 5}
"""The keep-alive options, of which each system has only some. TCP_KEEPALIVE is macOS's TCP_KEEPIDLE."""
_OPTIONS = [
    (socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1),
    *((socket.IPPROTO_TCP, getattr(socket, key), n) for key, n in _TIMINGS.items() if hasattr(socket, key)),
]


@cache
def ssl_context() -> SSLContext:
    return httpx2.create_ssl_context()


def _options(*, is_limited: bool = True) -> dict[str, Any]:
    return {
        "verify": ssl_context(),
        "limits": httpx2.Limits(
            max_connections=MAX_CONNECTIONS if is_limited else None, max_keepalive_connections=100
        ),
    }


def _forget_at_fork(forget: Callable[[], None]) -> None:
    """Call `forget` in a forked child, which must not talk on its parent's sockets."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=forget)


@cache
def blocking_client() -> httpx2.Client:
    client = httpx2.Client(**_options())
    atexit.register(client.close)
    atexit.register(blocking_client.cache_clear)  # so that a handler which runs later gets a new one
    return client


_forget_at_fork(blocking_client.cache_clear)


class PerLoop(Generic[Client]):
    """A client for each event loop, which is closed when that loop ends."""

    def __init__(self, make: Callable[[], Client], close: Callable[[Client], Awaitable[None]]) -> None:
        self._make, self._close = make, close
        # A client refers to its loop, so only that loop may hold it, or neither would ever be freed.
        self._clients: WeakKeyDictionary[object, ref[Client]] = WeakKeyDictionary()
        _forget_at_fork(self._clients.clear)

    async def get(self, loop: object) -> Client:
        """The client of `loop`, which must be the running one."""
        if (known := self._clients.get(loop)) and (found := known()):
            return found
        from midline.concurrency.tasks import hold

        client = self._make()
        self._clients[loop] = ref(client)

        async def close_with_loop() -> AsyncGenerator[None, None]:
            # asyncio and trio both finalise suspended async generators as they shut down.
            try:
                yield
            finally:
                self._clients.pop(loop, None)
                let_go()
                await self._close(client)

        closer = close_with_loop()
        let_go = hold(closer)
        await anext(closer)
        return client


_async_clients = PerLoop(lambda: httpx2.AsyncClient(**_options()), httpx2.AsyncClient.aclose)
_gateway_clients = PerLoop(
    lambda: httpx2.AsyncClient(**_options(is_limited=False)), httpx2.AsyncClient.aclose
)


async def async_client() -> httpx2.AsyncClient:
    from midline.concurrency.tasks import running_loop

    return await _async_clients.get(running_loop())


async def gateway_client() -> httpx2.AsyncClient:
    """A client that never makes a call wait for a connection, since a gateway has limits of its own."""
    from midline.concurrency.tasks import running_loop

    return await _gateway_clients.get(running_loop())


def keep_alive(event: str, info: dict[str, Any]) -> None:
    """An httpx2 `trace` hook that turns keep-alive on. A transport with socket options would lose proxies."""
    if event.endswith(".connect_tcp.complete"):
        _set_options(info["return_value"].get_extra_info("socket"))


async def keep_alive_async(event: str, info: dict[str, Any]) -> None:
    keep_alive(event, info)


def kept_alive_socket(address: tuple[Any, ...]) -> socket.socket:
    """A socket for one of `getaddrinfo`'s results."""
    connection = socket.socket(*address[:3])
    _set_options(connection)
    return connection


def _set_options(connection: socket.socket) -> None:
    for option in _OPTIONS:
        with suppress(OSError):  # some sandboxes name an option, and refuse it
            connection.setsockopt(*option)
