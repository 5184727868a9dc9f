"""What a logged request's input tokens cost, at its model's list prices and at the time when it was sent."""

from datetime import UTC, datetime
from functools import lru_cache
from math import prod
from typing import NamedTuple

from midline.billing.prices import Listing, list_price, listing_of
from midline.diagnostics.cache import MeasuredBody
from midline.diagnostics.logs import Logged

# Whose price list is tried for a model, in order, when the log does not say who served it.
_MAKERS = ("anthropic", "openai", "gemini", "deepseek", "xai", "mistral", "kimi", "glm", "bedrock")


class Rates(NamedTuple):
    """US dollars for one input token, by what the cache does with it."""

    uncached: float
    read: float
    write: float
    long_write: float

    def writing(self, sent: MeasuredBody) -> float:
        """The rate of a write, at the lifetime that this body asks for."""
        return self.long_write if sent.lives_long else self.write


def rates_of(logged: Logged, prompt_tokens: int) -> Rates | None:
    """The rates for a call whose prompt has this size, or `None` if its model or its tier has no price."""
    listing = _listing(logged.provider, logged.model)
    if listing is None:
        return None
    at = datetime.now(UTC) if logged.time is None else datetime.fromtimestamp(logged.time, UTC)
    tiers = logged.usage.tiers if logged.usage else ()
    price = list_price(listing, prompt_tokens, tiers, at)
    multiples = dict(price.tiers)
    if price.input is None or not multiples.keys() >= set(tiers):
        return None
    read = price.input if price.cache_read is None else price.cache_read
    write = price.cache_write or price.input
    scale = prod(multiples[tier] for tier in tiers) / 1_000_000
    return Rates(*(rate * scale for rate in (price.input, read, write, price.long_cache_write or write)))


@lru_cache(maxsize=256)
def _listing(provider: str | None, model: str) -> Listing | None:
    names = [f"{provider}/{model}"] if provider else [model, *(f"{maker}/{model}" for maker in _MAKERS)]
    return next(filter(None, map(listing_of, names)), None)
