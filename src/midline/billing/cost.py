"""An amount of money."""

from typing import Literal

from attrs import frozen

from midline.basics.value import Value


@frozen
class Cost(Value):
    """US dollars. Costs add up with `+` and `sum`."""

    total: float = 0.0
    saved: float = 0.0
    """What the cache saved. Negative when more was paid for writes than reads gave back."""

    def __add__(self, other: "Cost") -> "Cost":
        if not isinstance(other, Cost):
            return NotImplemented
        return Cost(self.total + other.total, self.saved + other.saved)

    def __radd__(self, other: Literal[0]) -> "Cost":
        return self if other == 0 else NotImplemented


def is_amount(value: object) -> bool:
    """Whether this is a number that a price or a charge can be."""
    return isinstance(value, int | float) and not isinstance(value, bool) and 0 <= value < 2**53
