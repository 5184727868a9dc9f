"""List prices, from the data that ships inside genai-prices. Nothing is fetched."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from datetime import datetime
from functools import lru_cache
from math import inf
from typing import TYPE_CHECKING, Any

from attrs import frozen

from midline.billing.price import Price

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo, ModelPrice

# Our names and LiteLLM's, where genai-prices has another. Its own matching is too loose: to it, any gateway
# with "openai" in its name is OpenAI.
_SELLERS = {
    **dict.fromkeys(("gemini", "vertex_ai", "vertex_ai_beta"), "google"),
    **dict.fromkeys(("bedrock", "bedrock_converse", "bedrock_mantle"), "aws"),
    **dict.fromkeys(("foundry", "azure_ai"), "azure"),
    **dict.fromkeys(("kimi", "moonshot"), "moonshotai"),
    "cohere_chat": "cohere",
    "fireworks_ai": "fireworks",
    "github_copilot": "github-copilot",
    "glm": "zai",
    "together_ai": "together",
    "xai": "x-ai",
}
_RATES = {
    "input": "input_mtok",
    "output": "output_mtok",
    "cache_read": "cache_read_mtok",
    "cache_write": "cache_write_mtok",
    "long_cache_write": "cache_write_1h_mtok",
    "audio_input": "input_audio_mtok",
    "audio_cache_read": "cache_audio_read_mtok",
    "audio_output": "output_audio_mtok",
    "image_output": "output_image_mtok",
}
_FEES = {"web_search": "web_searches_kcount", "file_search": "storage_searches_kcount"}

# What the vendors publish and genai-prices lacks, as multiples, by a word in the model's name.
_LONG_WRITE = {"claude": 2.0, "gpt": 2.5}
_TIERS = {"claude": {"us": 1.1}}


@frozen(eq=False)
class Listing:
    model: ModelInfo
    has_variants: bool
    """False where a cloud resells the model: its maker's service tiers say nothing of the cloud's."""


def seller_of(provider: str) -> str:
    return _SELLERS.get(provider, provider)


@lru_cache(maxsize=1024)
def listing_of(name: str) -> Listing | None:
    """The entry for `provider/model`, if there is one."""
    from genai_prices.data import providers

    provider, _, model = name.partition("/")
    seller = next((seller for seller in providers if seller.id == seller_of(provider)), None)
    found = seller.find_model(model, all_providers=providers) if seller else None
    return Listing(found, any(found is own for own in seller.models)) if seller and found else None


def list_price(listing: Listing, prompt_tokens: int, tiers: Sequence[str], at: datetime) -> Price:
    """The prices for a prompt of this size. They include a listed tier's, which so multiplies by 1."""
    steps = _steps(listing, tuple(tiers), at.replace(second=0, microsecond=0))  # prices change on the minute
    return next(price for start, price in steps if prompt_tokens > start)


@lru_cache(maxsize=1024)
def _steps(listing: Listing, tiers: tuple[str, ...], at: datetime) -> list[tuple[float, Price]]:
    """Each size above which other prices apply, with those prices. The largest is first."""
    from genai_prices.types import TieredPrices

    model = listing.model
    variants = [
        variant.when
        for variant in (model.price_variants or () if listing.has_variants else ())
        if set(variant.when.values()) <= set(tiers)
        and (not variant.constraint or variant.constraint.active(at))
    ]
    context = {key: tier for when in variants for key, tier in when.items()}
    listed = model.get_prices(at, context)
    tiered = (rate for rate in vars(listed).values() if isinstance(rate, TieredPrices))
    starts = sorted({-inf, *(tier.start for rate in tiered for tier in rate.tiers)}, reverse=True)
    return [(start, _price(model, listed, context.values(), start + 1)) for start in starts]


def _price(model: ModelInfo, listed: ModelPrice, tiers: Iterable[str], prompt_tokens: float) -> Price:
    rates: dict[str, Any] = {name: _rate(listed, key, prompt_tokens) for name, key in _RATES.items()}
    multiples = dict.fromkeys(tiers, 1.0)
    for word, multiple in _LONG_WRITE.items():
        if word in model.id and rates["input"] and rates["cache_write"] and not rates["long_cache_write"]:
            rates["long_cache_write"] = rates["input"] * multiple
    for word, known in _TIERS.items():
        multiples |= known if word in model.id else {}
    fees = {name: _rate(listed, key, prompt_tokens) for name, key in _FEES.items()}
    request = _rate(listed, "requests_kcount", prompt_tokens)
    return Price(
        **rates,
        request=request and request / 1000,
        tools={name: fee / 1000 for name, fee in fees.items() if fee is not None},
        tiers=multiples,
    )


def _rate(listed: ModelPrice, key: str, prompt_tokens: float) -> float | None:
    from genai_prices.types import TieredPrices

    rate = getattr(listed, key)
    if isinstance(rate, TieredPrices):
        rate = [rate.base, *(tier.price for tier in rate.tiers if prompt_tokens > tier.start)][-1]
    return None if rate is None else float(rate)
