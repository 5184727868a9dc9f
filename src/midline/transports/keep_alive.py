"""TCP keep-alive. Load balancers and NAT gateways drop a connection that is quiet for a few minutes, as it
is while a model works on a reply that is not streamed.

For httpx2 it is set from the `trace` extension, because a client that is given a transport with socket
options no longer uses the environment's proxies.
"""

import socket
from contextlib import suppress
from typing import Any

_TIMINGS = {"TCP_KEEPIDLE": 60, "TCP_KEEPALIVE": 60, "TCP_KEEPINTVL": 60, "TCP_KEEPCNT": 5}
"""Each system has only some of these. TCP_KEEPALIVE is macOS's name for TCP_KEEPIDLE."""
_OPTIONS = [
    (socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1),
    *(
        (socket.IPPROTO_TCP, getattr(socket, name), n)
        for name, n in _TIMINGS.items()
        if hasattr(socket, name)
    ),
]


def keep_alive(event: str, info: dict[str, Any]) -> None:
    if event.endswith(".connect_tcp.complete"):
        _set_options(info["return_value"].get_extra_info("socket"))


async def keep_alive_async(event: str, info: dict[str, Any]) -> None:
    keep_alive(event, info)


def kept_alive_socket(address: tuple[Any, ...]) -> socket.socket:
    """A socket for one of `getaddrinfo`'s results."""
    connection = socket.socket(*address[:3])
    _set_options(connection)
    return connection


def _set_options(connection: socket.socket) -> None:
    for option in _OPTIONS:
        with suppress(OSError):  # some sandboxes name an option, and refuse it
            connection.setsockopt(*option)
