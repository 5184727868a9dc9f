"""How each model caches, and at what price."""

from collections.abc import Mapping
from typing import Literal

from attrs import field, frozen

from .models import Model
from .request import Request


@frozen
class Tariff:
    """Rates are multiples of the input price. `ttl_rates` holds those of writes that outlive the default."""

    scheme: Literal["markers", "breakpoints", "automatic"]
    minimum: int
    read_rate: float
    write_rate: float = 1.0
    ttl_rates: Mapping[str, float] = field(factory=dict)
    rounding: int = 1
    unsettled_tail: int = 0


def tariff_for(request: Request) -> Tariff:
    model = request.model
    if model.family == "claude" or request.api == "anthropic":
        return Tariff("markers", _claude_minimum(model), _claude_read_rate(model), 1.25, {"1h": 2.0})
    if model.since("gpt", (5, 6)):
        return Tariff("breakpoints", 1024, 0.05 if model.version >= (6, 1) else 0.1, 1.25, {"12h": 2.5})
    if model.since("gemini", (4, 0)):
        return Tariff("automatic", 4096, 0.05, unsettled_tail=2050)
    if model.family == "gemini" or request.api == "gemini":
        return Tariff("automatic", 4096 if model.version >= (3, 0) else 2048, 0.1)
    return Tariff("automatic", 1024, _automatic_read_rate(model), rounding=128)


def _claude_minimum(model: Model) -> int:
    if model.since("claude", (5, 0), sonnet=(5, 5), haiku=(5, 5)):
        return 512
    if model.tier == "haiku":
        return 4096
    by_version = {(4, 5): 4096, (4, 6): 4096, (4, 7): 2048} if model.tier == "opus" else {}
    return by_version.get(model.version, 1024)


def _claude_read_rate(model: Model) -> float:
    if model.tier in ("fable", "mythos") and model.version >= (5, 1):
        return 0.025
    return 0.05 if model.tier in ("opus", "sonnet") and model.version >= (5, 5) else 0.1


def _automatic_read_rate(model: Model) -> float:
    if not model.before("gpt", (5, 0)):
        return 0.1
    return 0.25 if model.version == (4, 1) or model.tier in ("o3", "o4") else 0.5
