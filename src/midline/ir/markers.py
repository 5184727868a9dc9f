"""Cache markers."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Self

from attrs import frozen

from midline.basics.value import Value, wrong_type
from midline.errors import InvalidRequest
from midline.targets.profile import TTL_MINUTES


@frozen
class CacheMarker(Value):
    """Asks the provider to cache the request up to and including the part or tool that carries it.

    Args:
        ttl: `5m`, `30m`, `1h` or `12h`. A target gets the nearest that it offers, and `None` is its default.
    """

    ttl: str | None = None

    def __attrs_post_init__(self) -> None:
        if self.ttl is not None and str(self.ttl) not in TTL_MINUTES:
            raise InvalidRequest(f"{self.ttl!r} is no cache lifetime. Use one of: {', '.join(TTL_MINUTES)}.")

    def nearest(self, offered: Sequence[str]) -> str:
        """Which of a target's lifetimes, its default first, this marker gets."""
        wanted = TTL_MINUTES[self.ttl or offered[0]]
        return min(offered, key=lambda ttl: abs(TTL_MINUTES[ttl] - wanted))

    if TYPE_CHECKING:

        def replace(self, *, ttl: str | None = ...) -> Self: ...


def check_marker(cache: object) -> None:
    """Refuse a `cache=` argument of the wrong type."""
    if cache is not None and not isinstance(cache, CacheMarker):
        raise wrong_type("cache", "a CacheMarker or None", cache, "Write cache=CacheMarker().")
