"""Choosing whose prices apply to a reply: the user's, the provider's own figure, or the list's."""

from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from typing import Protocol

from midline.billing.cost import Cost
from midline.billing.counts import Counts
from midline.billing.list_prices import list_price, listing_of, seller_of
from midline.billing.price import Price, bill, overlaid
from midline.errors import ConfigurationError

WAIVED = "waived"
"""The tier of tokens that the provider reports and does not charge for."""

_UNKNOWN = Price()


class _Details(Protocol):
    @property
    def model(self) -> str | None: ...


class _Reply(Protocol):
    @property
    def usage(self) -> Counts: ...
    @property
    def model(self) -> str | None: ...
    @property
    def details(self) -> _Details: ...


class Prices:
    """List prices, with your own in place of some.

    Args:
        own: By `provider/model`, a `Price`, or the name of a listed model that costs the same. A key that
            ends in `*` stands for every name that starts so. The longest key that fits is used.
    """

    def __init__(self, own: Mapping[str, Price | str] | None = None) -> None:
        if not isinstance(own, Mapping | None) or not all(
            _is_name(name) and (isinstance(price, Price) or _is_name(price))
            for name, price in (own or {}).items()
        ):
            raise ConfigurationError(
                "Prices takes a Price, or another model's name, for each 'provider/model': "
                "Prices({'acme/small': Price(1, 4), 'azure/production': 'openai/gpt-5.6'})."
            )
        self._own = {name.removeprefix("litellm/"): price for name, price in (own or {}).items()}

    def cost(self, reply: _Reply, *, at: datetime | None = None) -> Cost | None:
        """What a reply costs, now or `at` a time. `None` if a price is unknown."""
        return cost_of(reply.usage, reply.model, reply.details.model, self, at) if reply.model else None

    def own_price(self, names: Sequence[str]) -> Price | str | None:
        """What you gave for the first of these names, or else for a pattern that fits one."""
        exact = [name for name in names if name in self._own]
        patterns = [
            key for key in self._own if key.endswith("*") and any(name.startswith(key[:-1]) for name in names)
        ]
        keys = exact or sorted(patterns, key=len, reverse=True)
        return self._own[keys[0]] if keys else None


def _is_name(name: object) -> bool:
    return isinstance(name, str) and ("/" in name or name.endswith("*"))


def cost_of(
    usage: Counts, asked: str, served: str | None, prices: Prices | None, at: datetime | None
) -> Cost | None:
    """`asked` is a `provider/model`, and `served` is the provider's name for the model that answered."""
    if not isinstance(prices, Prices | None):
        raise ConfigurationError("prices must be a Prices, such as Prices({'acme/small': Price(1, 4)}).")
    if not (usage.input_tokens or usage.output_tokens or usage.reported_cost):
        return None  # the provider did not say
    asked = asked.removeprefix("litellm/")
    provider = asked.partition("/")[0]
    names = [f"{provider}/{served}", asked] if served else [asked]
    if seller_of(provider) == "aws":  # only the id that was asked for tells a region's price from the global
        names.reverse()

    total, at = Cost(), at or datetime.now(UTC)
    for part in usage.iterations or [usage]:
        own_names = [f"{provider}/{part.model}", part.model] if part.model else names
        own = prices.own_price(own_names) if prices else None
        price = _price(part, own_names, own, at)
        # A sum does not know how many requests went into it.
        cost = None if price.request and usage.iterations else bill(part, price)
        if WAIVED in part.tiers:
            cost = Cost()
        elif part.reported_cost is not None and (own is None or cost is None):
            cost = Cost(part.reported_cost, cost.saved if cost else 0.0)
        if cost is None:
            return None
        total += cost
    return total


def _price(part: Counts, names: Sequence[str], own: Price | str | None, at: datetime) -> Price:
    if isinstance(own, str):
        names, own = [own.removeprefix("litellm/")], None
    listing = next(filter(None, map(listing_of, names)), None)
    # A tier's list prices are no guide to the user's own rates, nor to a multiple that the user gives.
    tiers = [t for t in part.tiers if own is None or (own.input is None and t not in dict(own.tiers))]
    listed = list_price(listing, part.priced_prompt_tokens, tiers, at) if listing else _UNKNOWN
    return overlaid(listed, own) if own else listed
