"""Connections that all pipelines share: one pool for blocking calls, and one for each event loop."""

import atexit
import os
from collections.abc import AsyncGenerator
from functools import cache
from ssl import SSLContext
from typing import Any

import httpx2

_async_clients: dict[object, tuple[httpx2.AsyncClient, AsyncGenerator[None, None]]] = {}


@cache
def _ssl_context() -> SSLContext:
    return httpx2.create_ssl_context()


def _options() -> dict[str, Any]:
    return {
        "verify": _ssl_context(),
        "limits": httpx2.Limits(max_connections=1000, max_keepalive_connections=100),
    }


@cache
def blocking_client() -> httpx2.Client:
    client = httpx2.Client(**_options())
    atexit.register(client.close)
    return client


async def async_client() -> httpx2.AsyncClient:
    from anyio.lowlevel import current_token

    loop = current_token().native_token
    if loop not in _async_clients:
        client = httpx2.AsyncClient(**_options())
        closer = _close_with_loop(loop, client)
        _async_clients[loop] = client, closer
        await anext(closer)
    return _async_clients[loop][0]


async def _close_with_loop(loop: object, client: httpx2.AsyncClient) -> AsyncGenerator[None, None]:
    # asyncio and trio both finalise suspended async generators as they shut down.
    try:
        yield
    finally:
        _async_clients.pop(loop, None)
        await client.aclose()


def _forget_connections() -> None:
    """A forked child must not talk on its parent's sockets."""
    blocking_client.cache_clear()
    _async_clients.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_connections)
