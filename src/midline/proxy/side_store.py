"""One tenant's view of the side store.

A *clue* is something that the client will send back. Both an entry's key and the secret that encrypts it are
derived from the tenant and the clue, so the store can be read only by whoever has the conversation already.
"""

import os
import re
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.hashes import SHA512
from cryptography.hazmat.primitives.hmac import HMAC

from midline.archive import Kept, PostgresStore, SideStore, SQLiteStore
from midline.basics import jsonio
from midline.errors import ConfigurationError, StoreError
from midline.proxy.tenants import Identity
from midline.proxy.watched_store import WatchedStore
from midline.sensitive.frames import hides_locals

VERSION = 1
_POSTGRES = re.compile(r"postgres(ql)?://|\s*(host|hostaddr|port|dbname|user|password|service|sslmode)\s*=")
_NONCE_BYTES, _KEY_BYTES = 12, 20

StoreOption = SideStore | str | os.PathLike[str] | None
"""A store, a PostgreSQL URL or a file. By default, a file in the user's state folder."""


@hides_locals
def store_of(given: StoreOption) -> SideStore:
    if given is None:
        from platformdirs import user_state_path

        folder = user_state_path("midline")
        try:
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        except OSError as error:
            raise StoreError(
                f"{folder} cannot be made: {error.strerror}. Give a store of your own."
            ) from None
        return SQLiteStore(folder / "side-store.db")
    if isinstance(given, str) and _POSTGRES.match(given):
        return PostgresStore(given)
    if isinstance(given, os.PathLike) or (isinstance(given, str) and "://" not in given):
        return SQLiteStore(given)
    if isinstance(given, str) or not hasattr(given, "recall"):
        raise ConfigurationError("store must be a path, a postgresql:// URL or a SideStore.")
    return given


class Entries:
    """The entries of one tenant, by their clues."""

    def __init__(
        self,
        store: WatchedStore,
        seconds: float,
        identity: Identity,
        is_paid: Callable[[], bool],
        *,
        blocking: bool,
    ) -> None:
        self._watched, self._is_paid = store, is_paid
        self._store, self.seconds, self.blocking = store.store, seconds, blocking
        self._keyed, *self._former = (HMAC(jsonio.utf8(name.reveal()), SHA512()) for name in identity)
        self._early: dict[bytes, Kept | None] = {}
        self._pending: list[bytes] = []

    async def check_writable(self) -> None:
        """Raise a `StoreError` if the store is down. It is called before a provider is paid."""
        await self._watched.check(blocking=self.blocking)

    def also_ask(self, clue: bytes) -> None:
        """Look a clue up along with the next ones, so that asking for it later takes no query of its own."""
        self._pending.append(clue)

    async def recall(self, clues: Iterable[bytes]) -> dict[bytes, Kept]:
        """Each clue's entry, decrypted. A damaged one counts as missing."""
        wanted = dict.fromkeys(clues)
        if wanted.keys() <= self._early.keys():
            return {clue: kept for clue in wanted if (kept := self._early[clue])}
        early, self._pending = self._pending, []
        asked = wanted | dict.fromkeys(early)
        derived = [(clue, _digest(keyed, clue)) for keyed in (*self._former, self._keyed) for clue in asked]
        keys = [digest[:_KEY_BYTES] for _, digest in derived]
        if self.blocking:
            stored = self._store.recall(keys, seconds=self.seconds)
        else:
            stored = await self._store.arecall(keys, seconds=self.seconds)
        found = {}
        for clue, digest in derived:
            if kept := stored.get(digest[:_KEY_BYTES]):
                with suppress(InvalidTag, ValueError):
                    found[clue] = Kept(_opened(kept.value, digest), kept.is_shared)
        self._early |= {clue: found.get(clue) for clue in early}
        return {clue: kept for clue, kept in found.items() if clue in wanted}

    async def values(self, clues: Iterable[bytes]) -> dict[bytes, bytes]:
        """`recall`, for entries whose owner does not matter."""
        return {clue: kept.value for clue, kept in (await self.recall(clues)).items()}

    async def keep(self, values: Mapping[bytes, bytes], owner: bytes, *, lifetimes: float = 1) -> None:
        """Store a value under each clue. `owner` is the same for replies that may stand for each other."""
        entries = {}
        for clue, value in values.items():
            digest, nonce = self.digest(clue), os.urandom(_NONCE_BYTES)
            entries[digest[:_KEY_BYTES]] = (
                bytes([VERSION]) + nonce + _cipher(digest).encrypt(nonce, value, None)
            )
        owner, seconds = self.digest(b"owner " + owner)[:_KEY_BYTES], self.seconds * lifetimes
        if self.blocking:
            self._store.keep(entries, owner=owner, seconds=seconds)
        else:
            await self._store.akeep(entries, owner=owner, seconds=seconds)

    def digest(self, clue: bytes) -> bytes:
        return _digest(self._keyed, clue)


def _digest(keyed: HMAC, clue: bytes) -> bytes:
    keyed = keyed.copy()
    keyed.update(clue)
    return keyed.finalize()


def _cipher(digest: bytes) -> AESGCM:
    return AESGCM(digest[-32:])


def _opened(sealed: bytes, digest: bytes) -> bytes:
    if sealed[:1] > bytes([VERSION]):
        raise StoreError(f"The side store has an entry of version {sealed[0]}. Upgrade midline.")
    return _cipher(digest).decrypt(sealed[1 : 1 + _NONCE_BYTES], sealed[1 + _NONCE_BYTES :], None)
