"""The gateway's answer at `/health`."""

from __future__ import annotations

from typing import TYPE_CHECKING

import anyio

from midline.errors import StoreError
from midline.proxy.gateway.call_log import logger
from midline.proxy.watched_store import WatchedStore

if TYPE_CHECKING:
    from starlette.requests import Request
    from starlette.responses import Response

_SECONDS = 2


async def health(store: WatchedStore, request: Request) -> Response:
    from starlette.responses import JSONResponse

    with anyio.move_on_after(_SECONDS):
        try:
            await store.check(blocking=False)
            return JSONResponse({"status": "ok"})
        except StoreError as error:
            logger.warning("%s", error)
    return JSONResponse({"status": "the side store is down"}, 503)
