"""What a prompt costs, given the prompts that came before it."""

from collections.abc import Sequence
from itertools import accumulate

from attrs import frozen

from .prompt import Block
from .request import Request
from .store import PrefixStore
from .tariffs import Tariff, tariff_for

_LOOK_BACK = 20
_MOST_WRITES = 4
_MOST_BREAKPOINTS = 80

_Writes = dict[int, str | None]
"""The TTL asked for at each block that ends a new entry."""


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


def charge(request: Request, blocks: Sequence[Block], store: PrefixStore) -> Bill:
    """Bill a prompt, and leave in `store` what it caches."""
    tariff, scope = tariff_for(request), request.model.identity
    ends = list(accumulate(block.tokens for block in blocks))
    total = ends[-1]
    if total < tariff.minimum:
        return _bill(tariff, total, 0)
    if tariff.scheme == "automatic":
        return _bill(tariff, total, _automatic_read(tariff, total, store.match_and_keep(scope, blocks)))

    reads, writes = (_markers if tariff.scheme == "markers" else _breakpoints)(request, blocks)
    keys = store.keys(scope, blocks)
    hit = max((index for index in reads if keys[index] in store), default=None)
    read = cached = 0 if hit is None else ends[hit]
    if hit is not None:
        store.keep(keys[hit])
    spans = []
    for index, ttl in sorted(writes.items()):
        if ends[index] >= tariff.minimum:
            store.keep(keys[index])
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


def _marked(blocks: Sequence[Block], default_ttl: str | None = None) -> _Writes:
    return {index: block.marker.get("ttl", default_ttl) for index, block in enumerate(blocks) if block.marker}


def _last_eligible(blocks: Sequence[Block]) -> int:
    return max((index for index, block in enumerate(blocks) if block.eligible), default=0)


def _markers(request: Request, blocks: Sequence[Block]) -> tuple[list[int], _Writes]:
    """Anthropic writes at every marker, and reads at any block a short way behind one."""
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


def _breakpoints(request: Request, blocks: Sequence[Block]) -> tuple[list[int], _Writes]:
    """OpenAI reads only at breakpoints and, in implicit mode, at the ends of recent messages."""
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
