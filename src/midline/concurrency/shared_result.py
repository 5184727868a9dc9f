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
        self._is_running = False
        self._ended: anyio.Event | None = None
        """It is made only for a second awaiter, so that a single one needs no event loop."""
        self._result: Any = None

    async def get(self) -> Any:
        while self._is_running:
            import anyio

            self._ended = self._ended or anyio.Event()
            await self._ended.wait()
        if self._compute:
            pending, self._first, self._is_running = self._first or self._compute(), None, True
            try:
                self._result, self._compute = await pending, None
            finally:
                ended, self._ended, self._is_running = self._ended, None, False
                if ended:
                    ended.set()
        return self._result
