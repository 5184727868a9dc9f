"""The prefixes that a provider remembers."""

from collections import OrderedDict
from collections.abc import Iterable
from hashlib import blake2b

from .prompt import CHARS_PER_TOKEN, Block

_CAPACITY = 100_000
_CHUNK_CHARS = 128 * CHARS_PER_TOKEN
_BRANCHES = 4


def _extend(key: bytes, text: str) -> bytes:
    return blake2b(key + text.encode(), digest_size=12).digest()


def _common_length(one: str, other: str) -> int:
    differences = (index for index, (a, b) in enumerate(zip(one, other, strict=False)) if a != b)
    return next(differences, min(len(one), len(other)))


class PrefixStore:
    """Maps the hash of a prefix to the latest texts that followed it. The least recently used go first."""

    def __init__(self) -> None:
        self._entries: OrderedDict[bytes, tuple[str, ...]] = OrderedDict()

    def __contains__(self, key: bytes) -> bool:
        return key in self._entries

    @staticmethod
    def keys(scope: str, blocks: Iterable[Block]) -> list[bytes]:
        """The key of the prefix that ends with each block."""
        key = scope.encode()
        return [key := _extend(key, block.text) for block in blocks]

    def keep(self, key: bytes, follower: str | None = None) -> None:
        followers = self._entries.pop(key, ())
        if follower is not None and follower not in followers:
            followers = (follower, *followers)[:_BRANCHES]
        self._entries[key] = followers
        if len(self._entries) > _CAPACITY:
            self._entries.popitem(last=False)

    def match_and_keep(self, scope: str, blocks: Iterable[Block]) -> int:
        """Remember a whole prompt, and count the tokens that it shares with the closest earlier one."""
        key, shared, matching = scope.encode(), 0, True
        for block in blocks:
            chars = 0
            for start in range(0, len(block.text), _CHUNK_CHARS):
                chunk = block.text[start : start + _CHUNK_CHARS]
                extended = _extend(key, chunk)
                if matching:
                    matching = extended in self
                    chars += len(chunk) if matching else self._overlap(key, chunk)
                self.keep(key, chunk)
                key = extended
            shared += block.tokens if matching else min(block.tokens, chars // CHARS_PER_TOKEN)
        self.keep(key)
        return shared

    def _overlap(self, key: bytes, chunk: str) -> int:
        return max((_common_length(chunk, known) for known in self._entries.get(key, ())), default=0)
