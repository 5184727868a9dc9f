"""A side store in memory."""

from collections.abc import Mapping, Sequence
from time import monotonic

from midline.archive.store import Kept


class MemoryStore:
    """A side store for tests, which leaves nothing on disk."""

    def __init__(self) -> None:
        self._entries: dict[bytes, tuple[bytes, bytes | None, float]] = {}

    def recall(self, keys: Sequence[bytes], *, seconds: float) -> Mapping[bytes, Kept]:
        """As `SideStore.recall`."""
        found = {}
        for key in keys:
            value, owner, expires = self._entries.get(key, (b"", None, 0))
            if expires > monotonic():
                self._entries[key] = value, owner, max(expires, monotonic() + seconds)
                found[key] = Kept(value, owner is None)
        return found

    def keep(self, entries: Mapping[bytes, bytes], *, owner: bytes, seconds: float) -> None:
        """As `SideStore.keep`."""
        for key, value in entries.items():
            first, known, _ = self._entries[key] if self.recall([key], seconds=0) else (value, owner, 0)
            self._entries[key] = first, owner if known == owner else None, monotonic() + seconds

    async def arecall(self, keys: Sequence[bytes], *, seconds: float) -> Mapping[bytes, Kept]:
        """`recall`, for asyncio or trio."""
        return self.recall(keys, seconds=seconds)

    async def akeep(self, entries: Mapping[bytes, bytes], *, owner: bytes, seconds: float) -> None:
        """`keep`, for asyncio or trio."""
        self.keep(entries, owner=owner, seconds=seconds)
