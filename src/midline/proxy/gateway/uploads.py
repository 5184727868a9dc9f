"""Receiving the body of a request to the gateway, within its limits of size, memory and time."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

import anyio
import attrs

from midline.concurrency.lanes import Workload
from midline.errors import ProviderError
from midline.proxy.bodies import decompressed
from midline.proxy.failures import Refusal
from midline.proxy.gateway.limits import Share
from midline.proxy.histories import SEEN_BYTES_PER_NEW
from midline.proxy.http import Incoming

if TYPE_CHECKING:
    from starlette.types import Receive

PATIENCE_SECONDS = 30
_SLOWEST_BYTES_A_SECOND = 1000
_SMALL = 2**20


class Stalled(ProviderError):
    """A request's body has stopped arriving."""

    status, code, retryable = 408, "request_timeout", True


async def received(receive: Receive, length: str, max_body: int, memory: Share) -> bytes | None:
    """The body, or `None` if the caller has gone. `length` is its content-length header, if it has one.

    Only bytes that have arrived count as held, so a caller cannot use up the memory by announcing bodies.
    """
    if length.isdecimal():
        if len(length) > 18 or int(length) > max_body:
            raise _too_large(max_body)
        memory.check(int(length))
    chunks, size = [], 0
    with anyio.move_on_after(PATIENCE_SECONDS) as waiting:
        while (message := await receive())["type"] == "http.request":
            chunks.append(chunk := message.get("body", b""))
            if (size := size + len(chunk)) > max_body:
                raise _too_large(max_body)
            memory.resize(size)
            if not message.get("more_body"):
                return b"".join(chunks)
            # Each chunk earns time by its size, so that a trickle of single bytes runs out of it too.
            earned = waiting.deadline + len(chunk) / _SLOWEST_BYTES_A_SECOND
            waiting.deadline = min(earned, anyio.current_time() + PATIENCE_SECONDS)
        return None
    raise Stalled("The request's body stopped arriving.")


async def expanded(incoming: Incoming, memory: Share, workload: Workload) -> Incoming:
    """The request without its content-encoding. `memory` then holds the body's real size."""
    if not (encoding := incoming.headers.get("content-encoding")):
        return incoming
    expand = partial(decompressed, incoming.content, encoding)
    try:
        content = expand(min(_SMALL, incoming.max_body))
    except Refusal as refusal:
        if refusal.status != 413:
            raise
        workload.expect(_SMALL // SEEN_BYTES_PER_NEW)  # in a lane, so that few are expanded at once
        content = await workload.run(expand, incoming.max_body)
    memory.resize(len(content))
    headers = {name: value for name, value in incoming.headers.items() if name != "content-encoding"}
    return attrs.evolve(incoming, headers=headers, content=content)


def _too_large(max_body: int) -> Refusal:
    return Refusal(413, "too_large", f"The body is over the limit of {max_body:,} bytes.")
