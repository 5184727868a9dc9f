"""Token counts, and what they cost."""

from midline.billing.cost import Cost
from midline.billing.price import Price
from midline.billing.prices import Prices
from midline.billing.usage import Usage

__all__ = ["Cost", "Price", "Prices", "Usage"]
