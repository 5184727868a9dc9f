"""A worker's side store, with what the worker knows of its health."""

from midline.archive import SideStore


class WatchedStore:
    """A side store, as all the requests of one worker share it."""

    def __init__(self, store: SideStore) -> None:
        self.store = store

    async def check(self, *, blocking: bool) -> None:
        """Raise a `StoreError` if the store does not answer."""
        if blocking:
            self.store.recall([b"health"], seconds=1)
        else:
            await self.store.arecall([b"health"], seconds=1)
