"""What a reply is billed for."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, Literal, Self

from attrs import field, fields, frozen

from midline.billing.price import BASIC, COUNTS, Cost, Counts, ToolUses, counts_of, iterations_of
from midline.billing.prices import Prices, cost_of

if TYPE_CHECKING:
    from datetime import datetime

_PROMPT_STEP = 4000
"""Long-prompt prices start at multiples of this, so prompts within one step cost the same for each token."""


@frozen(repr=False)
class Usage(Counts):
    """All that a reply is billed for, in terms that mean the same for every provider.

    Usages add up with `+` and `sum`.

    Args:
        input_tokens: Every prompt that a model read for it, cache reads and writes included.
        output_tokens: Everything generated, reasoning included.
        cache_read_tokens: The share of the input that was read from the cache.
        cache_write_tokens: The share of the input that was written to it.
        long_cache_write_tokens: The share of those writes at the provider's longer, dearer lifetime.
        reasoning_tokens: The share of the output that was reasoning.
        tool_prompt_tokens: The share of the input that Gemini's own tools added.
        audio_input_tokens: The share of the input that was audio.
        audio_cache_read_tokens: The share of that audio that was read from the cache.
        audio_output_tokens: The share of the output that was audio.
        image_output_tokens: The share of the output that was images.
        tool_uses: Each of the provider's tools that has a fee, with a count: `(("web_search", 2),)`.
        tiers: Terms of service that change the price, such as `flex`, `priority`, `fast` or `us`.
        reported_cost: The dollars that the provider says it charged.
        model: In an iteration, the model that ran it, if that may not be the reply's. Another provider's is
            `provider/model`.
        last_prompt_tokens: The last prompt's size, if there were several. Read it as `context_tokens`.
        iterations: The parts that are priced apart, if there are several: a compaction, an advisor's turn, a
            fallback. The counts above are their totals. A sum merges those that are priced alike.
    """

    iterations: tuple[Usage, ...] = field(default=(), converter=iterations_of, kw_only=True, eq=False)

    def cost(self, model: str, prices: Prices | None = None, *, at: datetime | None = None) -> Cost | None:
        """What this costs on `provider/model`, now or `at` a time. `None` if a price is unknown."""
        return cost_of(self, model, None, prices, at)

    def billed_to(self, model: str | None) -> Usage:
        """This usage with `provider/model` on its iterations, to be added to that of another model."""
        parts = [part.replace(model=part.model or model) for part in self.iterations or [self]]
        return self.replace(iterations=parts)

    def to_dict(self) -> dict[str, Any]:
        """As JSON data: the first six counts, and whatever else is set."""
        data = self._stated()
        if self.tool_uses:
            data["tool_uses"] = dict(self.tool_uses)
        if self.iterations:
            data["iterations"] = [iteration.to_dict() for iteration in self.iterations]
        return data

    def _stated(self) -> dict[str, Any]:
        values = ((each, getattr(self, each.name)) for each in fields(Usage))
        return {each.name: value for each, value in values if each.name in BASIC or value != each.default}

    def __repr__(self) -> str:
        shown = (f"{name}={value!r}" for name, value in self._stated().items() if name != "iterations")
        return f"Usage({', '.join(shown)})"

    def __add__(self, other: Usage) -> Usage:
        if not isinstance(other, Usage):
            return NotImplemented
        if self == _NOTHING or other == _NOTHING:
            return other if self == _NOTHING else self
        # Merging keeps a running total small, however many replies go into it.
        alike: dict[Hashable, Usage] = {}
        for part in (*(self.iterations or [self]), *(other.iterations or [other])):
            size = -part.priced_prompt_tokens // _PROMPT_STEP
            terms = part.model, part.tiers, part.reported_cost is None, size
            alike[terms] = total_of([alike[terms], part]) if terms in alike else part
        return total_of([self, other]).replace(iterations=list(alike.values()))

    def __radd__(self, other: Literal[0]) -> Usage:
        return self if other == 0 else NotImplemented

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
            tool_prompt_tokens: int = ...,
            audio_input_tokens: int = ...,
            audio_cache_read_tokens: int = ...,
            audio_output_tokens: int = ...,
            image_output_tokens: int = ...,
            tool_uses: ToolUses = ...,
            tiers: Iterable[str] = ...,
            reported_cost: float | None = ...,
            model: str | None = ...,
            last_prompt_tokens: int | None = ...,
            iterations: Iterable[Usage] = ...,
        ) -> Self: ...


_NOTHING = Usage()


def total_of(parts: Sequence[Usage]) -> Usage:
    """The counts of one or more parts added up, with the terms that they all share."""
    totals = map(sum, zip(*map(counts_of, parts), strict=True))
    counts: dict[str, Any] = dict(zip(COUNTS, totals, strict=True))
    charges = [part.reported_cost for part in parts if part.reported_cost is not None]
    return Usage(
        **counts,
        tool_uses=sum((Counter(dict(part.tool_uses)) for part in parts if part.tool_uses), Counter[str]()),
        tiers=[tier for tier in parts[0].tiers if all(tier in part.tiers for part in parts)],
        reported_cost=sum(charges) if len(charges) == len(parts) else None,
        model=parts[0].model if all(part.model == parts[0].model for part in parts) else None,
        last_prompt_tokens=max(part.priced_prompt_tokens for part in parts),
    )
