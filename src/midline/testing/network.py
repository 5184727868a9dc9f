"""Keeping a test on its own machine."""

import socket
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from ipaddress import ip_address
from typing import Any
from unittest.mock import patch

import httpx2

from midline.errors import MidlineError


class NetworkBlocked(MidlineError):
    """A test tried to reach another machine. It is no `OSError`, so that nothing retries it."""


def _check(host: str | bytes | None) -> None:
    name = host.decode() if isinstance(host, bytes) else host or "localhost"
    try:
        local = name == "localhost" or ip_address(name).is_loopback
    except ValueError:
        local = False
    if not local:
        raise NetworkBlocked(
            f"The test tried to reach {name}. Use render(), or connect(pipeline, fake_provider)."
        )


def _guard_connect(connect: Callable[..., Any]) -> Callable[..., Any]:
    def guarded(self: socket.socket, address: Any) -> Any:
        if isinstance(address, tuple):
            _check(address[0])
        return connect(self, address)

    return guarded


def _guard_send(send: Callable[..., Any]) -> Callable[..., Any]:
    def guarded(self: object, request: httpx2.Request) -> Any:
        _check(request.url.host)
        return send(self, request)

    return guarded


@contextmanager
def loopback_only() -> Iterator[None]:
    look_up = socket.getaddrinfo

    def guarded_look_up(host: Any, *args: Any, **options: Any) -> Any:
        _check(host)
        return look_up(host, *args, **options)

    with ExitStack() as stack:
        stack.enter_context(patch("socket.getaddrinfo", guarded_look_up))
        for name in "connect", "connect_ex":
            stack.enter_context(
                patch.object(socket.socket, name, _guard_connect(getattr(socket.socket, name)))
            )
        # A kept connection, or a proxy on this machine, would carry a request past the socket's guard.
        for kind, name in (
            (httpx2.HTTPTransport, "handle_request"),
            (httpx2.AsyncHTTPTransport, "handle_async_request"),
        ):
            stack.enter_context(patch.object(kind, name, _guard_send(getattr(kind, name))))
        yield
