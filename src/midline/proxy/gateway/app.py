"""The gateway's ASGI application."""

from __future__ import annotations

import os
import time
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING

import anyio
import httpx2

from midline.errors import ConfigurationError, MidlineError, StoreError
from midline.pipeline import Pipeline
from midline.proxy.core import DAYS_KEPT, Outcome, Proxy
from midline.proxy.failures import Refusal
from midline.proxy.gateway.call_log import CallLog
from midline.proxy.gateway.guards import Tokens, refuse_web_pages, with_lent_key
from midline.proxy.gateway.upstreams import Upstream, upstreams_of
from midline.proxy.http import Head, Incoming, Tenant, checked_tenant, forwarded, keys_of, tenant_of
from midline.proxy.side_store import StoreOption
from midline.sensitive.frames import hides_locals
from midline.sensitive.secret import Secret

if TYPE_CHECKING:
    from starlette.applications import Starlette
    from starlette.requests import Request
    from starlette.responses import Response
    from starlette.types import Receive, Scope, Send

MAX_BODY = 64 * 2**20
_HUNG_UP = 499


@hides_locals
def gateway(
    pipeline: Pipeline | None = None,
    *,
    upstreams: Mapping[str, str | None] | None = None,
    tokens: Mapping[str, str] | None = None,
    keys: Mapping[str, str] | None = None,
    store: StoreOption = None,
    tenant: Tenant = None,
    allow: Iterable[str] = (),
    days: float = DAYS_KEPT,
    max_body: int = MAX_BODY,
    hosts: Iterable[str] = (),
) -> Starlette:
    """An ASGI application that takes each model call through a pipeline. It needs the `serve` extra.

    An upstream is served under `/NAME`, and `/health` says whether the side store answers. Each request gets
    a line in the `midline.gateway` log. `store`, `tenant`, `allow` and `days` are as for `http_client`.

    Args:
        pipeline: By default, `standard()`.
        upstreams: By name, a base URL, or `None` for a known provider's usual one. By default, all hosted
            providers that need no more than a key.
        tokens: By tenant, a token that a caller sends in place of an API key, to use the gateway's.
        keys: By upstream, the key to lend. For a usual URL, it is by default the environment's.
        max_body: The most bytes that a request may have.
        hosts: The names by which a gateway on loopback is reached, as through a reverse proxy.
    """
    try:
        from starlette.applications import Starlette
        from starlette.routing import Route
    except ImportError:
        raise ConfigurationError("The gateway needs midline's serve extra.") from None
    if type(max_body) is not int or max_body < 1:
        raise ConfigurationError("max_body must be a number of bytes above 0.")
    served, names = upstreams_of(upstreams, keys or {}), [hosts] if isinstance(hosts, str) else hosts
    endpoint = _Endpoint(
        served,
        Tokens(tokens or {}),
        checked_tenant(tenant),
        max_body,
        names,
        Proxy(pipeline, store, allow, days),
    )
    app = Starlette(routes=[Route("/health", endpoint.health), Route("/{path:path}", endpoint)])
    app.state.upstreams = served
    return app


class _Endpoint:
    def __init__(
        self,
        upstreams: Mapping[str, Upstream],
        tokens: Tokens,
        tenant: Tenant,
        max_body: int,
        hosts: Iterable[str],
        proxy: Proxy,
    ) -> None:
        self._upstreams, self._tokens, self._tenant, self._max_body = upstreams, tokens, tenant, max_body
        self._hosts, self._proxy, self._log = [name.lower() for name in hosts], proxy, CallLog()
        self._via = f"1.1 midline-{os.urandom(4).hex()}"

    async def health(self, request: Request) -> Response:
        from starlette.responses import JSONResponse

        try:
            await self._proxy.store.arecall([b"health"], seconds=1)
        except StoreError:
            return JSONResponse({"status": "the side store is down"}, 503)
        return JSONResponse({"status": "ok"})

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        started, outcome, status, tenant = time.perf_counter(), Outcome(), _HUNG_UP, None

        async def emit(piece: Head | bytes) -> None:
            nonlocal status
            if isinstance(piece, bytes):
                await send({"type": "http.response.body", "body": piece, "more_body": True})
                return
            status, headers = piece.status, [(name.encode(), value.encode()) for name, value in piece.headers]
            await send({"type": "http.response.start", "status": status, "headers": headers})

        try:
            incoming = await self._incoming(scope, receive)
        except MidlineError as error:
            outcome.error = error
            headers = forwarded(_headers_of(scope))
            unread = Incoming("GET", httpx2.URL(), headers, b"", None, Secret(""))
            await self._proxy.refuse(unread, error, emit)
            await send({"type": "http.response.body"})
        else:
            if incoming is not None:
                tenant = incoming.tenant
                async with anyio.create_task_group() as tasks:
                    tasks.start_soon(_cancel_at_hang_up, receive, tasks.cancel_scope)
                    await self._proxy.answer(incoming, emit, outcome, blocking=False)
                    await send({"type": "http.response.body"})
                    tasks.cancel_scope.cancel()
        finally:
            name = scope["path_params"]["path"].partition("/")[0]
            status = _HUNG_UP if outcome.wire and not (outcome.reply or outcome.error) else status
            self._log.write(
                outcome,
                upstream=name if name in self._upstreams else None,
                status=status,
                seconds=f"{time.perf_counter() - started:.3f}",
                tenant=tenant,
            )

    async def _incoming(self, scope: Scope, receive: Receive) -> Incoming | None:
        """`None` if the caller has gone."""
        given = dict(_headers_of(scope))
        headers = forwarded(_headers_of(scope))
        refuse_web_pages(headers, given.get("host", ""), (scope.get("server") or [""])[0], self._hosts)
        name, _, path = scope["path_params"]["path"].partition("/")
        if (upstream := self._upstreams.get(name)) is None:
            paths = ", ".join(upstream.path for upstream in self._upstreams.values())
            raise Refusal(404, "unknown_upstream", f"The base URL should end in one of: {paths}.")
        if self._via in headers.get("via", ""):
            why = f"The gateway is its own upstream for {name!r}. Start it without the variables it prints."
            raise Refusal(508, "loop", why)
        headers["via"] = ", ".join(filter(None, (headers.get("via"), self._via)))
        url = upstream.url(path, scope["query_string"])
        if (content := await self._body(given.get("content-length", ""), receive)) is None:
            return None

        holder, named = self._tokens.holder(url, headers), tenant_of(self._tenant, headers)
        if holder:
            url, headers = with_lent_key(url, headers, upstream)
        # A caller without a token must not be able to name a token's tenant.
        own = f"tenant {named}" if named else f"keys {keys_of(url, headers)}"
        identity = Secret(f"token {holder!r} {named!r}" if holder else own)
        return Incoming(
            scope["method"],
            url,
            headers,
            content,
            upstream.provider,
            identity,
            named or holder,
            is_remote=True,
            may_borrow=holder is not None,
        )

    async def _body(self, length: str, receive: Receive) -> bytes | None:
        too_large = Refusal(413, "too_large", f"The body is over the limit of {self._max_body:,} bytes.")
        if length.isdecimal() and (len(length) > 18 or int(length) > self._max_body):
            raise too_large
        chunks, size = [], 0
        while (message := await receive())["type"] == "http.request":
            chunks.append(message.get("body", b""))
            if (size := size + len(chunks[-1])) > self._max_body:
                raise too_large
            if not message.get("more_body"):
                return b"".join(chunks)
        return None


def _headers_of(scope: Scope) -> list[tuple[str, str]]:
    return [(name.decode("latin-1"), value.decode("latin-1")) for name, value in scope["headers"]]


async def _cancel_at_hang_up(receive: Receive, call: anyio.CancelScope) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass
    call.cancel()
