"""A client's request and the start of its answer, and which headers go on from each."""

import re
from collections.abc import Iterable, Mapping
from types import MappingProxyType
from typing import NamedTuple

import httpx2
from attrs import frozen

from midline.basics import jsonio
from midline.proxy.tenants import Identity
from midline.sensitive.secret import Secret

NOTES_HEADER = "midline-notes"
KEY_HEADERS = ("x-api-key", "x-goog-api-key", "api-key", "authorization")
_FOR_ONE_HOP = frozenset(
    {"connection", "keep-alive", "proxy-authorization", "proxy-connection", "te", "trailer", "upgrade"}
    | {"transfer-encoding", "content-length", "host", "expect", "accept-encoding", "date", "server"}
)
_NOT_RETURNED = _FOR_ONE_HOP | {"content-encoding", "alt-svc", NOTES_HEADER}
_BEARER = re.compile(r"^[Bb]earer +")
_ABOUT_THE_SDK = re.compile(
    r"accept(-language)?|user-agent|via|x-stainless-.*|x-goog-api-client|x-server-timeout|content-type"
)


@frozen(repr=False)
class Incoming:
    """A client's request."""

    method: str
    url: httpx2.URL
    """The provider's."""
    headers: dict[str, str]
    content: bytes
    provider: str | None
    """`None` if it has to be told from the URL."""
    identity: Identity
    """What tells this caller's entries in the side store from all others."""
    tenant: str | None = None
    timeout: Mapping[str, float | None] | None = None
    is_remote: bool = False
    """Whether it came over a connection, and not from a client in this process."""
    may_borrow: bool = True
    """Whether this process's own credentials may be spent on it."""
    max_body: int = jsonio.MAX_BYTES
    """The most bytes that its body may have once it is decompressed."""
    elsewhere: Mapping[str, tuple[str, Secret | None]] = MappingProxyType({})
    """By provider, the base URL and the key that a gateway has been given for it."""
    metadata: Mapping[str, str] = MappingProxyType({})
    """The values of the headers that the operator has chosen for middlewares to see."""


class Head(NamedTuple):
    """The status and the headers of an answer."""

    status: int
    headers: list[tuple[str, str]]


def forwarded(headers: Iterable[tuple[str, str]]) -> dict[str, str]:
    """A request's headers for the next hop."""
    joined: dict[str, str] = {}
    for name, value in headers:
        if (name := name.lower()) not in _FOR_ONE_HOP:
            joined[name] = f"{joined[name]}, {value}" if name in joined else value
    return joined


def head_of(
    status: int, headers: Mapping[str, str], kind: str, codes: Iterable[str], content: bytes | None = None
) -> Head:
    """An answer's head, with a provider's headers, the content type `kind` and the notes' codes."""
    own = [("content-type", kind)]
    own += [] if content is None else [("content-length", str(len(content)))]
    # A code is a middleware's own string, and must not end the header.
    listed = ", ".join(code for code in dict.fromkeys(codes) if code.isascii() and code.isprintable())
    own += [(NOTES_HEADER, listed)] if listed else []
    return Head(status, [*(pair for pair in returned(headers) if pair[0].lower() != "content-type"), *own])


def returned(headers: Mapping[str, str]) -> list[tuple[str, str]]:
    """A provider's headers for the client. The body has been decoded."""
    pairs = headers.multi_items() if isinstance(headers, httpx2.Headers) else headers.items()
    return [(name, value) for name, value in pairs if name.lower() not in _NOT_RETURNED and value.isascii()]


def is_about_the_sdk(header: str) -> bool:
    """Such a header is no credential, and would only make snapshots change with each release."""
    return bool(_ABOUT_THE_SDK.fullmatch(header))


def keys_of(url: httpx2.URL, headers: Mapping[str, str]) -> list[str]:
    """The caller's keys and tokens, from wherever one may go."""
    given = (*map(headers.get, KEY_HEADERS), url.params.get("key") if url.query else None)
    return sorted({_BEARER.sub("", value) for value in given if value})
