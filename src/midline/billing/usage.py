"""Token counts, and their cost."""

from operator import attrgetter
from typing import TYPE_CHECKING, Self

from attrs import frozen

from midline.basics.value import Value
from midline.billing.catalogue import prices_of
from midline.errors import InvalidRequest

_counts = attrgetter(
    "input_tokens",
    "output_tokens",
    "cache_read_tokens",
    "cache_write_tokens",
    "long_cache_write_tokens",
    "reasoning_tokens",
)


@frozen
class Usage(Value):
    """Token counts that mean the same for every provider.

    Args:
        input_tokens: The whole prompt, cache reads and writes included.
        output_tokens: Everything generated, reasoning included.
        cache_read_tokens: The share of the prompt that was read from the cache.
        cache_write_tokens: The share of the prompt that was written to it.
        long_cache_write_tokens: The share of those writes at the provider's longer, dearer lifetime.
        reasoning_tokens: The share of the output that was reasoning.
    """

    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    long_cache_write_tokens: int = 0
    reasoning_tokens: int = 0

    def __attrs_post_init__(self) -> None:
        for count in _counts(self):
            if type(count) is not int:
                raise InvalidRequest("Token counts are whole numbers.")

    @property
    def uncached_tokens(self) -> int:
        """The share of the prompt that was neither read from the cache nor written to it."""
        return self.input_tokens - self.cache_read_tokens - self.cache_write_tokens

    def cost(self, model: str) -> "Cost | None":
        """What these tokens cost on `provider/model`, or `None` if a price that they need is unknown."""
        prices = prices_of(model, self.input_tokens)
        if prices is None or not self.input_tokens + self.output_tokens:
            return None
        prompt = 0.0
        for tokens, price in (
            (self.uncached_tokens, prices.input),
            (self.cache_read_tokens, prices.cache_read),
            (self.cache_write_tokens - self.long_cache_write_tokens, prices.cache_write),
            (self.long_cache_write_tokens, prices.long_cache_write),
        ):
            if tokens and price is None:
                return None
            prompt += tokens * (price or 0)
        return Cost(prompt + self.output_tokens * prices.output, self.input_tokens * prices.input - prompt)

    if TYPE_CHECKING:

        def replace(
            self,
            *,
            input_tokens: int = ...,
            output_tokens: int = ...,
            cache_read_tokens: int = ...,
            cache_write_tokens: int = ...,
            long_cache_write_tokens: int = ...,
            reasoning_tokens: int = ...,
        ) -> Self: ...


@frozen
class Cost(Value):
    """US dollars at list prices."""

    total: float
    saved: float
    """What the cache saved. Negative when more was paid for writes than reads gave back."""
