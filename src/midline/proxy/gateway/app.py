"""The gateway's ASGI application."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING

from midline.errors import ConfigurationError
from midline.pipeline import Pipeline
from midline.proxy.core import DAYS_KEPT, Proxy
from midline.proxy.gateway.endpoint import Endpoint
from midline.proxy.gateway.guards import Tokens
from midline.proxy.gateway.health import health
from midline.proxy.gateway.upstreams import upstreams_of
from midline.proxy.side_store import StoreOption
from midline.proxy.tenants import Tenant, checked_tenant
from midline.sensitive.frames import hides_locals

if TYPE_CHECKING:
    from starlette.applications import Starlette
    from starlette.websockets import WebSocket

MAX_BODY = 64 * 2**20


@hides_locals
def gateway(
    pipeline: Pipeline | None = None,
    *,
    upstreams: Mapping[str, str | None] | None = None,
    tokens: Mapping[str, str | Sequence[str]] | None = None,
    keys: Mapping[str, str] | None = None,
    store: StoreOption = None,
    tenant: Tenant = None,
    allow: Iterable[str] = (),
    days: float = DAYS_KEPT,
    max_body: int = MAX_BODY,
    hosts: Iterable[str] = (),
) -> Starlette:
    """An ASGI application that takes each model call through a pipeline. It needs the `serve` extra.

    An upstream is served under `/NAME`, and `/health` says whether the side store works. Each request gets
    a line in the `midline.gateway` log. `store`, `tenant`, `allow` and `days` are as for `http_client`.

    Args:
        pipeline: By default, `standard()`.
        upstreams: By name, a base URL, or `None` for a known provider's usual one. By default, all hosted
            providers that need no more than a key.
        tokens: By tenant, one or more tokens. A caller sends one as its API key, to use the gateway's.
        keys: By upstream, the key to lend. For a usual URL, it is by default the environment's.
        max_body: The most bytes that a request may have.
        hosts: The names by which a gateway on loopback is reached, as through a reverse proxy.
    """
    try:
        from starlette.applications import Starlette
        from starlette.routing import Route, WebSocketRoute

        import midline.transports.aiohttp  # noqa: F401 (so that aiohttp's absence shows now)
    except ImportError:
        raise ConfigurationError("The gateway needs an extra: pip install 'midline[serve]'.") from None
    if type(max_body) is not int or max_body < 1:
        raise ConfigurationError("max_body must be a number of bytes above 0.")
    served, names = upstreams_of(upstreams, keys or {}), [hosts] if isinstance(hosts, str) else hosts
    callers, proxy = Tokens(tokens or {}), Proxy(pipeline, store, allow, days)
    endpoint = Endpoint(served, callers, checked_tenant(tenant), max_body, names, proxy)
    status = Route("/health", partial(health, proxy.store))
    app = Starlette(
        routes=[status, Route("/{path:path}", endpoint), WebSocketRoute("/{path:path}", _no_websocket)]
    )
    app.state.upstreams = served
    return app


async def _no_websocket(websocket: WebSocket) -> None:
    """Codex falls back to HTTP at once on this status, and on any other tries again for seconds."""
    from starlette.responses import PlainTextResponse

    await websocket.send_denial_response(
        PlainTextResponse("WebSockets do not pass the pipeline. Use HTTP.", 426)
    )
