"""Connections that all pipelines share: one pool for blocking calls, and one for each event loop."""

import atexit
import os
from collections.abc import AsyncGenerator
from functools import cache
from ssl import SSLContext
from typing import Any
from weakref import WeakKeyDictionary, ref

import httpx2

# A client refers to its loop, so only that loop may hold it, or neither would ever be freed.
_async_clients: WeakKeyDictionary[object, ref[httpx2.AsyncClient]] = WeakKeyDictionary()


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
    from midline.concurrency.tasks import hold, running_loop

    loop = running_loop()
    if (known := _async_clients.get(loop)) and (found := known()):
        return found
    client = httpx2.AsyncClient(**_options())
    _async_clients[loop] = ref(client)

    async def close_with_loop() -> AsyncGenerator[None, None]:
        # asyncio and trio both finalise suspended async generators as they shut down.
        try:
            yield
        finally:
            _async_clients.pop(loop, None)
            let_go()
            await client.aclose()

    closer = close_with_loop()
    let_go = hold(closer)
    await anext(closer)
    return client


def _forget_connections() -> None:
    """A forked child must not talk on its parent's sockets."""
    blocking_client.cache_clear()
    _async_clients.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_connections)
