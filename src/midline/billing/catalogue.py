"""Prices from the catalogue that ships inside LiteLLM, read as a file so that LiteLLM is not imported."""

import os
import re
from functools import cache
from typing import Any, NamedTuple

import orjson

_CATALOGUE = "model_prices_and_context_window_backup.json"
_LITELLM_NAMES = {"kimi": "moonshot", "glm": "zai"}


class Prices(NamedTuple):
    """US dollars per token."""

    input: float
    output: float
    cache_read: float | None
    cache_write: float | None
    long_cache_write: float | None


@cache
def _catalogue() -> dict[str, dict[str, Any]]:
    from importlib.util import find_spec

    spec = find_spec("litellm")
    path = os.path.join(os.path.dirname(spec.origin), _CATALOGUE) if spec and spec.origin else ""
    if not os.path.isfile(path):
        return {}
    with open(path, "rb") as file:
        rows = orjson.loads(file.read())
    return {
        name: {
            key: value
            for key, value in row.items()
            if "cost" in key or key in ("litellm_provider", "alias_of")
        }
        for name, row in rows.items()
        if name != "sample_spec"
    }


@cache
def catalogued_providers() -> frozenset[str]:
    return frozenset(row["litellm_provider"] for row in _catalogue().values() if "litellm_provider" in row)


def _row(name: str) -> dict[str, Any]:
    rows = _catalogue()
    provider, _, model = name.removeprefix("litellm/").partition("/")
    provider = _LITELLM_NAMES.get(provider, provider)
    for key in (f"{provider}/{model}", model):
        row = rows.get(key, {})
        row = rows.get(row.get("alias_of", ""), {}) | row
        if row.get("litellm_provider", "").startswith(provider):
            return row
    return {}


def prices_of(name: str, input_tokens: int) -> Prices | None:
    """The prices of `provider/model` for a prompt of this size. The catalogue writes 0 for unknown."""
    row = _row(name)

    def price(key: str) -> float | None:
        tiers = {0: row.get(key)}
        for other, value in row.items():
            if tier := re.fullmatch(rf"{key}_above_(\d+)k_tokens", other):
                tiers[int(tier[1]) * 1000] = value
        return tiers[max(floor for floor in tiers if floor == 0 or floor < input_tokens)] or None

    input_price, output_price = price("input_cost_per_token"), price("output_cost_per_token")
    if input_price is None or output_price is None:
        return None
    write = "cache_creation_input_token_cost"
    long_write = price(f"{write}_above_1hr") or price(f"{write}_above_12hr")
    return Prices(input_price, output_price, price("cache_read_input_token_cost"), price(write), long_write)
