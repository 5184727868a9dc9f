"""Posting midline's own bytes with httpx2."""

from functools import lru_cache

import httpx2

from midline.basics import jsonio
from midline.errors import ConfigurationError, Timeout, TransportError
from midline.sensitive.fields import worth_hiding
from midline.sensitive.scrub import Scrubber, printable
from midline.sensitive.secret import Secret
from midline.targets.credentials import credentials_of
from midline.transports import Answer, OnData, Post, pool
from midline.transports.downloads import AsyncDownload, BlockingDownload, Download
from midline.transports.keep_alive import keep_alive, keep_alive_async
from midline.transports.sse import EventDecoder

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
        secrets = worth_hiding(private.values(), post.url)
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
            async with await self._download(request, blocking) as download:
                response, content = await download.start(), None
                if on_data and _is_stream(response):
                    await _pass_on_events(download, on_data)
                else:
                    content = await _whole_body(download)
        except httpx2.InvalidURL:
            raise ConfigurationError(f"The base URL of {post.target.name} is not a valid URL.") from None
        except httpx2.HTTPError as error:
            # The cause is not chained: it holds the request, with its credentials.
            kind = Timeout if isinstance(error, httpx2.TimeoutException) else TransportError
            host, reason = post.url.split("/")[2], printable(Scrubber(*secrets)(str(error)))[:200]
            raise kind(f"The connection to {host} failed: {type(error).__name__}. {reason}".strip()) from None
        return Answer(response.status_code, response.headers, content, secrets)

    async def _download(self, request: httpx2.Request, blocking: bool) -> Download:
        client = self._client or (pool.blocking_client() if blocking else await pool.async_client())
        if client is not self._client:
            request.extensions["trace"] = keep_alive if blocking else keep_alive_async
        if isinstance(client, httpx2.Client):
            return BlockingDownload(client, request, blocking)
        download = AsyncDownload(client, request)
        if client is self._client:
            from midline.concurrency.loops import on_leased_loop
            from midline.transports.home import HomeDownload

            if blocking or on_leased_loop():
                return HomeDownload(download, blocking)
        return download


def _is_stream(response: httpx2.Response) -> bool:
    return response.is_success and response.headers.get("content-type", "").startswith("text/event-stream")


async def _whole_body(download: Download) -> bytes:
    body = bytearray()
    while chunk := await download.read():
        jsonio.check_size(len(body) + len(chunk))
        body += chunk
    return bytes(body)


async def _pass_on_events(download: Download, on_data: OnData) -> None:
    decoder, over = EventDecoder(), False
    try:
        while not over and (chunk := await download.read()):
            for data in decoder.feed(chunk):
                over = await on_data(data)
    except httpx2.HTTPError:  # a server that has said why it failed may just hang up
        if not any([await on_data(data) for data in decoder.end()]):
            raise
        return
    for data in decoder.feed(await download.rest()) if over else decoder.end():
        await on_data(data)
