"""The fake provider's prompt cache: each model's tariff, the prefixes that are kept, and a prompt's bill."""

from collections.abc import Iterable, Mapping, Sequence
from hashlib import blake2b
from itertools import accumulate
from typing import Literal, NamedTuple

from attrs import field, frozen
from cachetools import LRUCache

from .prompt import CHARS_PER_TOKEN, BilledBlock
from .request import ApiRequest, ModelTraits

_CAPACITY = 100_000
_CHUNK_CHARS = 128 * CHARS_PER_TOKEN
_BRANCHES = 4
_LOOK_BACK = 20
_MOST_WRITES = 4
_MOST_BREAKPOINTS = 80
_SECONDS = {"5m": 300, "30m": 1800, "1h": 3600, "12h": 12 * 3600, "24h": 24 * 3600}
_Writes = dict[int, str | None]
"""The TTL asked for at each block that ends a new entry."""


@frozen
class Tariff:
    """How a model caches. Rates are multiples of the input price, and `ttl_rates` are for longer TTLs.

    `ttl` is how long an unused entry lives if its marker does not say. Where a vendor gives a range, it is
    the least. Where a vendor gives nothing, as for Gemini's implicit cache, it is five minutes.
    """

    scheme: Literal["markers", "breakpoints", "automatic"]
    minimum: int
    read_rate: float
    write_rate: float = 1.0
    ttl_rates: Mapping[str, float] = field(factory=dict)
    rounding: int = 1
    unsettled_tail: int = 0
    ttl: str = "5m"


def _tariff_for(request: ApiRequest) -> Tariff:
    model = request.model
    if model.family == "claude" or request.api == "anthropic":
        return Tariff("markers", _claude_minimum(model), _claude_read_rate(model), 1.25, {"1h": 2.0})
    if model.since("gpt", (5, 6)):
        read_rate = 0.05 if model.version >= (6, 1) else 0.1
        return Tariff("breakpoints", 1024, read_rate, 1.25, {"12h": 2.5}, ttl="30m")
    if model.since("gemini", (4, 0)):
        return Tariff("automatic", 4096, 0.05, unsettled_tail=2050)
    if model.family == "gemini" or request.api == "gemini":
        return Tariff("automatic", 4096 if model.version >= (3, 0) else 2048, 0.1)
    retained = model.since("gpt", (5, 5)) or request.option("prompt_cache_retention") == "24h"
    return Tariff(
        "automatic", 1024, _automatic_read_rate(model), rounding=128, ttl="24h" if retained else "5m"
    )


def _claude_minimum(model: ModelTraits) -> int:
    if model.since("claude", (5, 0), sonnet=(5, 5), haiku=(5, 5)):
        return 512
    if model.tier == "haiku":
        return 4096
    by_version = {(4, 5): 4096, (4, 6): 4096, (4, 7): 2048} if model.tier == "opus" else {}
    return by_version.get(model.version, 1024)


def _claude_read_rate(model: ModelTraits) -> float:
    if model.tier in ("fable", "mythos") and model.version >= (5, 1):
        return 0.025
    return 0.05 if model.tier in ("opus", "sonnet") and model.version >= (5, 5) else 0.1


def _automatic_read_rate(model: ModelTraits) -> float:
    if not model.before("gpt", (5, 0)):
        return 0.1
    return 0.25 if model.version == (4, 1) or model.tier in ("o3", "o4") else 0.5


def _extend(key: bytes, text: str) -> bytes:
    return blake2b(key + text.encode(), digest_size=12).digest()


def _common_length(one: str, other: str) -> int:
    differences = (index for index, (a, b) in enumerate(zip(one, other, strict=False)) if a != b)
    return next(differences, min(len(one), len(other)))


class _Entry(NamedTuple):
    """A cached prefix: when it was last used, and for how many seconds after that it lives."""

    used: float
    lifetime: int
    followers: tuple[str, ...] = ()


class PrefixStore:
    """Maps the hash of a prefix to the latest texts that followed it. The least recently used go first.

    An entry expires when it has not been used for its lifetime. `now` is the time of the current request.
    """

    def __init__(self) -> None:
        self.now = 0.0
        self._entries: LRUCache[bytes, _Entry] = LRUCache(_CAPACITY)

    def __contains__(self, key: bytes) -> bool:
        return self.lifetime(key) > 0

    def lifetime(self, key: bytes) -> int:
        """The lifetime of an entry in seconds, or 0 if there is none or it has expired."""
        entry = self._entries.get(key)
        return entry.lifetime if entry and self.now - entry.used <= entry.lifetime else 0

    @staticmethod
    def keys(scope: str, blocks: Iterable[BilledBlock]) -> list[bytes]:
        """The key of the prefix that ends with each block."""
        key = scope.encode()
        return [key := _extend(key, block.text) for block in blocks]

    def keep(self, key: bytes, lifetime: int, follower: str | None = None) -> None:
        """Write an entry or renew it. A live entry's lifetime is never shortened."""
        followers = self._entries[key].followers if key in self else ()
        if follower is not None and follower not in followers:
            followers = (follower, *followers)[:_BRANCHES]
        self._entries[key] = _Entry(self.now, max(lifetime, self.lifetime(key)), followers)

    def match_and_keep(self, scope: str, blocks: Iterable[BilledBlock], lifetime: int) -> int:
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
                self.keep(key, lifetime, chunk)
                key = extended
            shared += block.tokens if matching else min(block.tokens, chars // CHARS_PER_TOKEN)
        self.keep(key, lifetime)
        return shared

    def _overlap(self, key: bytes, chunk: str) -> int:
        followers = self._entries[key].followers if key in self else ()
        live = (known for known in followers if _extend(key, known) in self)
        return max((_common_length(chunk, known) for known in live), default=0)


@frozen
class Bill:
    """The input tokens of one request, at about four characters each.

    `cost` is in units of one uncached token. `read_rate` and `write_rate` are the model's multiples at
    the default TTL. `written_long` is the part of `written` that was stored for longer, at a higher rate.
    """

    read: int
    written: int
    uncached: int
    cost: float
    read_rate: float
    write_rate: float
    written_long: int = 0

    @property
    def total(self) -> int:
        return self.read + self.written + self.uncached


def charge(request: ApiRequest, blocks: Sequence[BilledBlock], store: PrefixStore) -> Bill:
    """Bill a prompt, and leave in `store` what it caches."""
    tariff, scope = _tariff_for(request), request.model.identity
    ends = list(accumulate(block.tokens for block in blocks))
    total = ends[-1]
    if total < tariff.minimum:
        return _bill(tariff, total, 0)
    if tariff.scheme == "automatic":
        shared = store.match_and_keep(scope, blocks, _SECONDS[tariff.ttl])
        return _bill(tariff, total, _automatic_read(tariff, total, shared))

    reads, writes = (_markers if tariff.scheme == "markers" else _breakpoints)(request, blocks)
    keys = store.keys(scope, blocks)
    hit = max((index for index in reads if keys[index] in store), default=None)
    read = cached = 0 if hit is None else ends[hit]
    renewal = 0 if hit is None else store.lifetime(keys[hit])
    if hit is not None:
        store.keep(keys[hit], renewal)
    spans = []
    for index, ttl in sorted(writes.items()):
        if ends[index] >= tariff.minimum:
            asked = _SECONDS.get(ttl or "", _SECONDS[tariff.ttl])
            # What was read is not paid for again, so a marker within it cannot make it live longer.
            store.keep(keys[index], asked if ends[index] > read else min(asked, renewal))
            spans.append((max(0, ends[index] - cached), tariff.ttl_rates.get(ttl or "", tariff.write_rate)))
            cached = max(cached, ends[index])
    return _bill(tariff, total, read, spans)


def _bill(tariff: Tariff, total: int, read: int, spans: Sequence[tuple[int, float]] = ()) -> Bill:
    written = sum(tokens for tokens, _ in spans)
    written_long = sum(tokens for tokens, rate in spans if rate > tariff.write_rate)
    uncached = total - read - written
    cost = uncached + read * tariff.read_rate + sum(tokens * rate for tokens, rate in spans)
    return Bill(read, written, uncached, cost, tariff.read_rate, tariff.write_rate, written_long)


def _automatic_read(tariff: Tariff, total: int, shared: int) -> int:
    if shared < tariff.minimum:
        return 0
    if total - shared < tariff.unsettled_tail:
        shared -= tariff.unsettled_tail
    return shared - shared % tariff.rounding


def _marked(blocks: Sequence[BilledBlock], default_ttl: str | None = None) -> _Writes:
    return {index: block.marker.get("ttl", default_ttl) for index, block in enumerate(blocks) if block.marker}


def _last_eligible(blocks: Sequence[BilledBlock]) -> int:
    return max((index for index, block in enumerate(blocks) if block.eligible), default=0)


def _markers(request: ApiRequest, blocks: Sequence[BilledBlock]) -> tuple[list[int], _Writes]:
    """Where Anthropic reads its cache (a short way behind each marker), and where it writes (at each)."""
    writes = _marked(blocks)
    if automatic := request.option("cache_control"):
        writes.setdefault(_last_eligible(blocks), automatic.get("ttl"))
    reads = [
        index
        for marked in sorted(writes)[-_MOST_WRITES:]
        for index in range(marked + 1)
        if blocks[marked].position - blocks[index].position < _LOOK_BACK
    ]
    return reads, writes


def _breakpoints(request: ApiRequest, blocks: Sequence[BilledBlock]) -> tuple[list[int], _Writes]:
    """Where OpenAI reads and writes its cache: at breakpoints and, in implicit mode, at messages' ends."""
    ttl = request.option("prompt_cache_options", "ttl")
    explicit = list(_marked(blocks, ttl).items())
    reads = [index for index, _ in explicit[-_MOST_BREAKPOINTS:]]
    if request.option("prompt_cache_options", "mode") == "explicit":
        return reads, dict(explicit[-_MOST_WRITES:])
    implicit = _last_eligible(blocks)
    message_ends = [index for index in range(implicit) if blocks[index].position < blocks[index + 1].position]
    return [*reads, *message_ends[-_LOOK_BACK:], implicit], {
        implicit: ttl,
        **dict(explicit[1 - _MOST_WRITES :]),
    }
