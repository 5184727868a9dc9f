"""The numbers that a bill is worked out from."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from operator import attrgetter
from typing import Any

from attrs import field, frozen

from midline.basics.value import Value
from midline.billing.cost import is_amount
from midline.errors import InvalidRequest

ToolUses = Mapping[str, int] | Iterable[tuple[str, int]]

BASIC = (
    *("input_tokens", "output_tokens", "cache_read_tokens"),
    *("cache_write_tokens", "long_cache_write_tokens", "reasoning_tokens"),
)
COUNTS = (
    *(*BASIC, "tool_prompt_tokens", "audio_input_tokens"),
    *("audio_cache_read_tokens", "audio_output_tokens", "image_output_tokens"),
)
counts_of = attrgetter(*COUNTS)


def _tool_uses(uses: ToolUses) -> tuple[tuple[str, int], ...]:
    if not uses:
        return ()
    counts = dict(uses) if isinstance(uses, Mapping | list | tuple) else None
    if counts is None or not all(type(name) is str and type(n) is int for name, n in counts.items()):
        raise InvalidRequest("tool_uses holds whole numbers by name, such as {'web_search': 2}.")
    return tuple(sorted(use for use in counts.items() if use[1]))


def _tiers(tiers: Iterable[str]) -> tuple[str, ...]:
    if not isinstance(tiers, list | tuple) or (tiers and not all(type(tier) is str for tier in tiers)):
        raise InvalidRequest("tiers is a list of names, such as ['flex'].")
    return tuple(tiers)


def iterations_of(iterations: Iterable[Counts]) -> tuple[Any, ...]:
    if not isinstance(iterations, list | tuple) or (
        iterations and not all(isinstance(each, Counts) and not each.iterations for each in iterations)
    ):
        raise InvalidRequest("iterations is a list of Usage values that have no iterations of their own.")
    return tuple(iterations)


@frozen(repr=False)
class Counts(Value):
    """The fields of a `Usage`, which describes them."""

    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    long_cache_write_tokens: int = 0
    reasoning_tokens: int = 0
    tool_prompt_tokens: int = field(default=0, kw_only=True)
    audio_input_tokens: int = field(default=0, kw_only=True)
    audio_cache_read_tokens: int = field(default=0, kw_only=True)
    audio_output_tokens: int = field(default=0, kw_only=True)
    image_output_tokens: int = field(default=0, kw_only=True)
    tool_uses: tuple[tuple[str, int], ...] = field(default=(), converter=_tool_uses, kw_only=True)
    tiers: tuple[str, ...] = field(default=(), converter=_tiers, kw_only=True)
    reported_cost: float | None = field(default=None, kw_only=True)
    model: str | None = field(default=None, kw_only=True)
    last_prompt_tokens: int | None = field(default=None, kw_only=True, eq=False)
    iterations: tuple[Counts, ...] = field(default=(), converter=iterations_of, kw_only=True, eq=False)

    def __attrs_post_init__(self) -> None:
        for count in (*counts_of(self), self.last_prompt_tokens or 0):
            if type(count) is not int:
                raise InvalidRequest("Token counts are whole numbers.")
        if not (self.reported_cost is None or is_amount(self.reported_cost)):
            raise InvalidRequest("reported_cost is a number of dollars, 0 or more.")
        if not (self.model is None or type(self.model) is str):
            raise InvalidRequest("A Usage's model is a string.")

    @property
    def uncached_tokens(self) -> int:
        """The share of the input that was neither read from the cache nor written to it."""
        return self.input_tokens - self.cache_read_tokens - self.cache_write_tokens

    @property
    def context_tokens(self) -> int:
        """How long the conversation was when the model last read it. For a sum, the longest prompt."""
        if self.last_prompt_tokens is not None:
            return self.last_prompt_tokens
        return self.input_tokens - self.tool_prompt_tokens

    @property
    def priced_prompt_tokens(self) -> int:
        """The size that decides whether long-prompt prices apply."""
        return self.last_prompt_tokens or self.input_tokens
