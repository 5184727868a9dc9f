"""Posting midline's own bytes with httpx2."""

from contextlib import suppress
from functools import lru_cache, partial

import httpx2

from midline import jsonio
from midline.errors import ConfigurationError, Timeout, TransportError
from midline.sensitive.scrub import Scrubber, printable
from midline.sensitive.secret import Secret
from midline.targets.access import credentials_of
from midline.transports import Answer, OnData, Post, pool, run_blocking

# A model can reason for many minutes before it sends a byte.
DEFAULT_TIMEOUT = httpx2.Timeout(1200, connect=10)
_HTTPX_DEFAULT_TIMEOUT = httpx2.Timeout(5)
_HEADERS = {"content-type": "application/json", "accept-encoding": "gzip", "user-agent": "midline"}

_parsed_url = lru_cache(maxsize=256)(httpx2.URL)


class HttpTransport:
    def __init__(
        self,
        client: httpx2.Client | httpx2.AsyncClient | None = None,
        timeout: float | httpx2.Timeout | None = None,
    ) -> None:
        if not isinstance(client, httpx2.Client | httpx2.AsyncClient | None):
            raise ConfigurationError("client must be an httpx2.Client or an httpx2.AsyncClient.")
        if timeout is None:
            chosen = client is not None and client.timeout != _HTTPX_DEFAULT_TIMEOUT
            timeout = client.timeout if client and chosen else DEFAULT_TIMEOUT
        self._client = client
        self._timeout = httpx2.Timeout(timeout).as_dict()

    def credentials(self, post: Post) -> dict[str, Secret]:
        return credentials_of(post.target, post.key_header)

    async def send(self, post: Post, on_data: OnData | None, *, blocking: bool) -> Answer:
        private = {name: value.reveal() for name, value in self.credentials(post).items()}
        secrets = tuple(value.removeprefix("Bearer ") for value in private.values() if len(value) >= 8)
        client = self._client or (pool.blocking_client() if blocking else await pool.async_client())
        # The shared pool's cookie jar is passed over; a caller's client adds its own headers.
        build = self._client.build_request if self._client else httpx2.Request
        try:
            request = build(
                "POST",
                _parsed_url(post.url),
                headers={**_HEADERS, **post.headers, **private},
                content=post.content,
                extensions={"timeout": self._timeout},
            )
            if isinstance(client, httpx2.AsyncClient):
                response, content = await _exchange_async(client, request, on_data)
            else:
                response, content = await _exchange_blocking(client, request, on_data, blocking)
        except httpx2.InvalidURL:
            raise ConfigurationError(f"The base URL of {post.target.name} is not a valid URL.") from None
        except httpx2.HTTPError as error:
            # The cause is not chained: it holds the request, with its credentials.
            kind = Timeout if isinstance(error, httpx2.TimeoutException) else TransportError
            host, reason = post.url.split("/")[2], printable(Scrubber(*secrets)(str(error)))[:200]
            raise kind(f"The connection to {host} failed: {type(error).__name__}. {reason}".strip()) from None
        return Answer(response.status_code, response.headers, content, secrets)


def _is_stream(response: httpx2.Response) -> bool:
    return response.is_success and response.headers.get("content-type", "").startswith("text/event-stream")


class _Body(bytearray):
    def take(self, chunk: bytes) -> None:
        jsonio.check_size(len(self) + len(chunk))
        self.extend(chunk)


async def _exchange_blocking(
    client: httpx2.Client, request: httpx2.Request, on_data: OnData | None, blocking: bool
) -> tuple[httpx2.Response, bytes | None]:
    response = await run_blocking(
        blocking, partial(client.send, request, stream=True, follow_redirects=False)
    )
    try:
        if on_data and _is_stream(response):
            events = iter(httpx2.EventSource(response, jsonio.MAX_BYTES))
            while event := next(events, None) if blocking else await run_blocking(False, next, events, None):
                await on_data(event.data)
            return response, None
        body, chunks = _Body(), response.iter_bytes()
        while (chunk := await run_blocking(blocking, next, chunks, None)) is not None:
            body.take(chunk)
        return response, bytes(body)
    finally:
        response.close()


async def _exchange_async(
    client: httpx2.AsyncClient, request: httpx2.Request, on_data: OnData | None
) -> tuple[httpx2.Response, bytes | None]:
    from anyio import CancelScope

    response = await client.send(request, stream=True, follow_redirects=False)
    streamed = on_data is not None and _is_stream(response)
    reader = aiter(httpx2.EventSource(response, jsonio.MAX_BYTES)) if streamed else response.aiter_bytes()
    body = _Body()
    try:
        async for item in reader:
            if isinstance(item, bytes):
                body.take(item)
            elif on_data:
                await on_data(item.data)
        return response, None if streamed else bytes(body)
    except BaseException:
        # The reader is a stack of async generators, and closing it would strand the inner ones.
        # Resuming it under a cancelled scope unwinds them all.
        with CancelScope(shield=True) as scope, suppress(Exception):
            scope.cancel()
            async for _ in reader:
                pass
        raise
    finally:
        with CancelScope(shield=True):
            await response.aclose()
