"""The result of an async function, which several awaiters share."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import anyio


class SharedResult:
    """Awaits `first`, which `compute` has made. If that fails, the next awaiter calls `compute` again."""

    def __init__(self, first: Awaitable[Any], compute: Callable[[], Any]) -> None:
        self._first: Awaitable[Any] | None = first
        self._compute: Callable[[], Any] | None = compute
        """`None` once there is a result."""
        self._running: anyio.Event | None = None
        self._result: Any = None

    async def get(self) -> Any:
        import anyio

        while self._running:
            await self._running.wait()
        if self._compute:
            pending, self._first = self._first or self._compute(), None
            self._running = running = anyio.Event()
            try:
                self._result, self._compute = await pending, None
            finally:
                self._running = None
                running.set()
        return self._result
