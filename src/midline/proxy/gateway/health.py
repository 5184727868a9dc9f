"""The gateway's answer at `/health`."""

from __future__ import annotations

from contextlib import suppress
from typing import TYPE_CHECKING

import anyio

from midline.errors import StoreError
from midline.proxy.watched_store import WatchedStore

if TYPE_CHECKING:
    from starlette.requests import Request
    from starlette.responses import Response

_SECONDS = 2
_TRUSTED_SECONDS = 1
"""However often it is asked, it writes to the store about once in this time."""


async def health(store: WatchedStore, request: Request) -> Response:
    """200 if the side store can be read and written, and else 503."""
    from starlette.responses import JSONResponse

    with anyio.move_on_after(_SECONDS), suppress(StoreError):
        await store.check_writable(blocking=False, trusted=_TRUSTED_SECONDS)
        await store.check_readable(blocking=False)
        return JSONResponse({"status": "ok"})
    return JSONResponse({"status": "the side store is down"}, 503)
