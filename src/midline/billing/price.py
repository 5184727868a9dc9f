"""One model's prices, and the arithmetic of a bill."""

from collections.abc import Iterable, Mapping
from math import prod
from typing import TYPE_CHECKING, Self

from attrs import field, fields, frozen

from midline.basics.value import Value
from midline.billing.cost import Cost, is_amount
from midline.billing.counts import Counts
from midline.errors import ConfigurationError

Amounts = Mapping[str, float] | Iterable[tuple[str, float]]


def _amounts(amounts: Amounts) -> tuple[tuple[str, float], ...]:
    named = dict(amounts) if isinstance(amounts, Mapping | tuple) else None
    if named is None or not all(type(name) is str and is_amount(n) for name, n in named.items()):
        raise ConfigurationError("A Price's tools and tiers are numbers by name: {'web_search': 0.01}.")
    return tuple(sorted(named.items()))


@frozen
class Price(Value):
    """What a model costs, in US dollars per million tokens. What you leave out stays at its list price.

    Args:
        input: For the prompt, outside the cache.
        output: For what is generated, reasoning included.
        cache_read: With no price for this, a read costs what `input` does.
        cache_write: For a write at the provider's shorter lifetime.
        long_cache_write: For one at its longer lifetime.
        audio_input: With no price for this, audio costs what text does.
        audio_cache_read: The same, for audio that is read from the cache.
        audio_output: For generated audio.
        image_output: For generated images.
        request: Dollars for each request.
        tools: Dollars for each use, by the names in `Usage.tool_uses`.
        tiers: What the token prices are multiplied by, by the names in `Usage.tiers`.
    """

    input: float | None = None
    output: float | None = None
    cache_read: float | None = field(default=None, kw_only=True)
    cache_write: float | None = field(default=None, kw_only=True)
    long_cache_write: float | None = field(default=None, kw_only=True)
    audio_input: float | None = field(default=None, kw_only=True)
    audio_cache_read: float | None = field(default=None, kw_only=True)
    audio_output: float | None = field(default=None, kw_only=True)
    image_output: float | None = field(default=None, kw_only=True)
    request: float | None = field(default=None, kw_only=True)
    tools: tuple[tuple[str, float], ...] = field(default=(), converter=_amounts, kw_only=True)
    tiers: tuple[tuple[str, float], ...] = field(default=(), converter=_amounts, kw_only=True)

    def __attrs_post_init__(self) -> None:
        for name in _RATES:
            if not ((rate := getattr(self, name)) is None or is_amount(rate)):
                raise ConfigurationError(f"A Price's {name} must be an int or a float, 0 or more.")

    if TYPE_CHECKING:

        def replace(
            self,
            *,
            input: float | None = ...,
            output: float | None = ...,
            cache_read: float | None = ...,
            cache_write: float | None = ...,
            long_cache_write: float | None = ...,
            audio_input: float | None = ...,
            audio_cache_read: float | None = ...,
            audio_output: float | None = ...,
            image_output: float | None = ...,
            request: float | None = ...,
            tools: Amounts = ...,
            tiers: Amounts = ...,
        ) -> Self: ...


_RATES = [each.name for each in fields(Price) if each.default is None]


def overlaid(listed: Price, own: Price) -> Price:
    rates = {name: rate for name in _RATES if (rate := getattr(own, name)) is not None}
    return listed.replace(**rates, tools=listed.tools + own.tools, tiers=listed.tiers + own.tiers)


def bill(usage: Counts, price: Price) -> Cost | None:
    """The cost of one iteration, or `None` if it needs a price that is missing."""
    fees, multiples = dict(price.tools), dict(price.tiers)
    if price.input is None or not multiples.keys() >= set(usage.tiers):
        return None
    read = _first(price.cache_read, price.input)
    audio = _first(price.audio_input, price.input)
    cached_audio = usage.audio_cache_read_tokens
    fresh_audio = usage.audio_input_tokens - cached_audio
    prompt = _total(
        (usage.uncached_tokens - fresh_audio, price.input),
        (fresh_audio, audio),
        (usage.cache_read_tokens - cached_audio, read),
        (cached_audio, _first(price.audio_cache_read, read)),
        (usage.cache_write_tokens - usage.long_cache_write_tokens, price.cache_write),
        (usage.long_cache_write_tokens, price.long_cache_write),
    )
    output = _total(
        (usage.output_tokens - usage.audio_output_tokens - usage.image_output_tokens, price.output),
        (usage.audio_output_tokens, price.audio_output),
        (usage.image_output_tokens, price.image_output),
    )
    tools = _total(*((count, fees.get(name)) for name, count in usage.tool_uses))
    if prompt is None or output is None or tools is None:
        return None
    uncached = (
        usage.input_tokens - usage.audio_input_tokens
    ) * price.input + usage.audio_input_tokens * audio
    scale = prod(multiples[tier] for tier in usage.tiers) / 1_000_000
    return Cost((prompt + output) * scale + tools + (price.request or 0), (uncached - prompt) * scale)


def _first(rate: float | None, otherwise: float) -> float:
    return otherwise if rate is None else rate


def _total(*lines: tuple[int, float | None]) -> float | None:
    # A share that is larger than its whole means that the provider counts in some other way.
    if any(count < 0 or (count and rate is None) for count, rate in lines):
        return None
    return sum(count * (rate or 0) for count, rate in lines)
