"""Posting midline's own bytes with httpx2."""

from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from math import ceil, inf

import httpx2

from midline.basics import jsonio
from midline.concurrency import run_blocking
from midline.errors import ConfigurationError, Timeout, TransportError
from midline.sensitive.scrub import Scrubber, printable
from midline.sensitive.secret import Secret, worth_hiding
from midline.targets.credentials import AUTH, BEARER, bearer, credentials_of
from midline.targets.endpoint import gaps_in, place_of, placed, unknown_place
from midline.targets.target import Credential, checked_place
from midline.transports import Answer, Listener, OnData, Post, RawEvent, pool
from midline.transports.bedrock import EVENT_STREAM, FrameDecoder, with_error_type
from midline.transports.cloud_auth import AWS_SCOPE, CloudAuth, default_auth
from midline.transports.downloads import AsyncDownload, BlockingDownload, Download, Opening
from midline.transports.pool import keep_alive, keep_alive_async
from midline.transports.sign_in import WatchedAuth, key_from, signing_in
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

    def credentials(self, post: Post) -> Mapping[str, Credential]:
        """The private headers, each with its value or with what supplies it."""
        target = post.target
        found = credentials_of(target, post.key_header)
        if cloud := target.route.entry.cloud:
            if isinstance(key := target.api_key, CloudAuth) and key.cloud != cloud:
                raise ConfigurationError(f"{type(key).__name__} is for another cloud than {target.name}.")
            has_own = target.api_key is not None or found.keys() & {BEARER, post.key_header}
            if not has_own and target.base_url is None and (auth := default_auth(cloud)):
                found[AUTH] = auth
            if (gaps := gaps_in(post.url)) and not isinstance(found.get(AUTH), CloudAuth):
                raise unknown_place(target, gaps[0])
        return found

    async def send(self, post: Post, on_data: OnData | None, *, blocking: bool) -> Answer:
        target = post.target
        # Without botocore this fails, which must not wait until the reply has been paid for.
        frames = FrameDecoder() if on_data and target.route.entry.hosting == "invoke_model" else None
        private, auth = await self._sign_in(post, blocking)
        if isinstance(auth, CloudAuth) and gaps_in(post.url):
            post = post.replace(url=await _completed_url(post, auth, blocking))
        watched = None

        def secrets() -> tuple[str, ...]:
            if watched is None:
                return worth_hiding(private.values(), post.url)
            return worth_hiding([*private.values(), *watched.added], watched.url)

        try:
            if auth is None:
                download = await self._unsigned_download(post, private, blocking)
            else:
                request = self._request(post, private)
                watched = WatchedAuth(auth, target, request)
                if service := target.route.entry.aws_service:
                    request.extensions[AWS_SCOPE] = service, place_of(target).get("region")
                download = await self.download(request, watched, blocking, is_served=post.is_served)
            async with download:
                opening, content = await download.start(), None
                if on_data and (decoder := _decoder_for(opening, frames)):
                    listener = post.listener or _DataOnly(on_data)
                    await listener.opened(opening.headers)
                    await download.reading(_pass_on_events(download, decoder, listener))
                else:
                    content = await _whole_body(download)
        except httpx2.InvalidURL:
            raise ConfigurationError(f"The base URL of {post.target.name} is not a valid URL.") from None
        except httpx2.HTTPError as error:
            # The cause is not chained: it holds the request, with its credentials.
            raise broken_connection(error, post.url.split("/")[2], secrets()) from None
        if content is not None and opening.status >= 400 and "x-amzn-errortype" in opening.headers:
            content = with_error_type(content, opening.headers)
        return Answer(opening.status, opening.headers, content, secrets())

    async def _sign_in(self, post: Post, blocking: bool) -> tuple[dict[str, str], httpx2.Auth | None]:
        headers, auth = {}, None
        for name, given in self.credentials(post).items():
            if isinstance(given, Secret):
                headers[name] = given.reveal()
            elif isinstance(given, httpx2.Auth):
                auth = given
            else:
                key = await key_from(given, post.target, blocking)
                headers[name] = (bearer(key) if name == BEARER else key).reveal()
        return headers, auth

    async def _unsigned_download(self, post: Post, private: dict[str, str], blocking: bool) -> Download:
        if post.is_served and self._client is None:
            from midline.transports import aiohttp

            if aiohttp.can_carry():
                headers, timeout = self._headers(post, private), post.timeout or self._timeout
                return aiohttp.AiohttpDownload(post.url, headers, post.content, timeout)
        return await self.download(self._request(post, private), None, blocking, is_served=post.is_served)

    def _headers(self, post: Post, private: dict[str, str]) -> dict[str, str]:
        headers = {**_HEADERS, **post.headers, **private}
        if post.timeout_header and (seconds := (post.timeout or self._timeout)["read"] or inf) < inf:
            headers.setdefault(post.timeout_header, str(ceil(seconds)))
        return headers

    def _request(self, post: Post, private: dict[str, str]) -> httpx2.Request:
        # The shared pool's cookie jar is passed over; a caller's client adds its own headers.
        build = self._client.build_request if self._client else httpx2.Request
        headers, extensions = self._headers(post, private), {"timeout": post.timeout or self._timeout}
        return build(
            "POST", _parsed_url(post.url), headers=headers, content=post.content, extensions=extensions
        )

    async def download(
        self, request: httpx2.Request, auth: httpx2.Auth | None, blocking: bool, *, is_served: bool
    ) -> Download:
        """Any request, on the client that the pipeline uses. `is_served` says that it is a gateway's."""
        async_client = pool.gateway_client if is_served else pool.async_client
        client = self._client or (pool.blocking_client() if blocking else await async_client())
        if client is not self._client:
            request.extensions["trace"] = keep_alive if blocking else keep_alive_async
        if isinstance(client, httpx2.Client):
            return BlockingDownload(client, request, auth, blocking)
        download = AsyncDownload(client, request, auth)
        if client is self._client:
            from midline.concurrency.loops import on_leased_loop
            from midline.transports.home import HomeDownload

            if blocking or on_leased_loop():
                return HomeDownload(download, blocking)
        return download


def broken_connection(error: httpx2.HTTPError, host: str, secrets: Iterable[str]) -> TransportError:
    kind = Timeout if isinstance(error, httpx2.TimeoutException) else TransportError
    reason = printable(Scrubber(*secrets)(str(error)))[:200]
    broken = kind(f"The connection to {host} failed: {type(error).__name__}. {reason}".strip())
    broken.was_sent = isinstance(error, httpx2.ReadError | httpx2.ReadTimeout | httpx2.RemoteProtocolError)
    return broken


async def _completed_url(post: Post, auth: CloudAuth, blocking: bool) -> str:
    """The URL with the region or project of the AWS profile or the Google credentials."""
    with signing_in(post.target):
        known = await run_blocking(blocking, auth.place)
    place = {
        name: checked_place(name, value, f"The credentials' {name}") for name, value in known.items() if value
    }
    if gaps := gaps_in(url := placed(post.url, place)):
        raise unknown_place(post.target, gaps[0])
    return url


def _decoder_for(opening: Opening, frames: FrameDecoder | None) -> EventDecoder | FrameDecoder | None:
    """`None` if the reply is no stream."""
    kind = opening.headers.get("content-type", "") if 200 <= opening.status < 300 else ""
    if kind.startswith(EVENT_STREAM):
        return frames
    return EventDecoder() if kind.startswith("text/event-stream") else None


async def _whole_body(download: Download) -> bytes:
    body = bytearray()
    while chunk := await download.read():
        jsonio.check_size(len(body) + len(chunk))
        body += chunk
    return bytes(body)


class _DataOnly:
    """The `Listener` for a caller that wants only each event's data."""

    def __init__(self, on_data: OnData) -> None:
        self._on_data = on_data

    async def opened(self, headers: Mapping[str, str]) -> None:
        pass

    async def take(self, events: Sequence[RawEvent]) -> bool:
        return any([await self._on_data(data) for _, data in events if data])


async def _pass_on_events(
    download: Download, decoder: EventDecoder | FrameDecoder, listener: Listener
) -> None:
    over = False
    try:
        while not over and (chunk := await download.read()):
            over = await listener.take(decoder.feed(chunk))
    except httpx2.HTTPError:  # a server that has said why it failed may just hang up
        if not await listener.take(decoder.end()):
            raise
        return
    rest = decoder.feed(await download.rest()) if over else []
    await listener.take(rest + decoder.end())
