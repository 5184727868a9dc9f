"""How much work a gateway takes on at once, and how much of that one tenant may have."""

from collections import Counter
from collections.abc import Hashable

from midline.errors import ConfigurationError, ServerError

MAX_BODY, MAX_CALLS, MAX_BYTES = 64 * 2**20, 2000, 2**30


class Busy(ServerError):
    """The gateway has no room for a request now."""

    status, code, retry_after = 503, "gateway_busy", 1


class Capacity:
    """An amount that all tenants share.

    A tenant gets more only while it holds less than is left free. So one tenant alone gets half, the next
    gets half of the rest, and one that holds nothing is served while there is anything left.
    """

    def __init__(self, total: int, unit: str) -> None:
        self._free, self._unit = total, unit
        self._held: Counter[Hashable] = Counter()

    def check(self, tenant: Hashable, amount: int) -> None:
        """Raise `Busy` if the tenant could not take this amount now."""
        if amount > self._free:
            raise Busy(f"The gateway is at its limit of {self._unit}. Try again shortly.")
        if amount and self._held[tenant] >= self._free:
            raise Busy(f"This tenant has its whole share of the gateway's {self._unit}. Try again shortly.")

    def take(self, tenant: Hashable, amount: int) -> None:
        self.check(tenant, amount)
        self._held[tenant] += amount
        self._free -= amount

    def give_back(self, tenant: Hashable, amount: int) -> None:
        self._free += amount
        self._held[tenant] -= amount
        if not self._held[tenant]:
            del self._held[tenant]


class Share:
    """What one request holds of a `Capacity`. It is given back at the end of a `with` block."""

    def __init__(self, capacity: Capacity, tenant: Hashable) -> None:
        self._capacity, self._tenant, self._amount = capacity, tenant, 0

    def check(self, amount: int) -> None:
        """Raise `Busy` if the request could not take this amount more."""
        self._capacity.check(self._tenant, amount)

    def resize(self, amount: int) -> None:
        """Hold this amount from now on, or raise `Busy`."""
        if amount > self._amount:
            self._capacity.take(self._tenant, amount - self._amount)
        else:
            self._capacity.give_back(self._tenant, self._amount - amount)
        self._amount = amount

    def __enter__(self) -> "Share":
        return self

    def __exit__(self, *_: object) -> None:
        self.resize(0)


class Limits:
    """The limits of one gateway: the size of a body, the calls under way, and the bytes of their bodies."""

    def __init__(self, max_body: int, max_calls: int, max_bytes: int | None) -> None:
        for name, value in ("max_body", max_body), ("max_calls", max_calls):
            if type(value) is not int or value < 1:
                raise ConfigurationError(f"{name} must be a whole number above 0.")
        if max_bytes is None:
            max_bytes = max(MAX_BYTES, 2 * max_body)
        if type(max_bytes) is not int or max_bytes < 2 * max_body:
            raise ConfigurationError("max_bytes must be at least twice max_body, since a tenant gets half.")
        self.max_body = max_body
        self.calls = Capacity(max_calls, "calls under way")
        self.bytes = Capacity(max_bytes, "memory for request bodies")
