"""Keys that are cheap to hash, whatever they stand for."""

from collections.abc import Hashable
from typing import Any, Generic, TypeVar
from weakref import WeakValueDictionary

H = TypeVar("H", bound=Hashable, covariant=True)


class Variant(Generic[H]):
    """Stands for `value` in a memo's key. Equal values have the very same `Variant`."""

    __slots__ = ("__weakref__", "value")

    def __init__(self, value: H) -> None:
        self.value = value


# By hash: a value can lead to the history that holds its key, and this table would keep both alive.
_variants: WeakValueDictionary[int, Variant[Any]] = WeakValueDictionary()


def variant(value: H) -> Variant[H]:  # type: ignore[misc]
    """The one `Variant` of `value`. It stays the same for as long as anything holds it."""
    slot = hash(value)
    known = _variants.get(slot)
    if known is None or known.value != value:
        known = _variants[slot] = Variant(value)
    return known


def as_key(value: object) -> Hashable:
    """`value` itself or, if it cannot be hashed, something that stands for that very object."""
    try:
        hash(value)
    except TypeError:
        return _Identity(value)
    return value


class _Identity:
    __slots__ = ("_value",)

    def __init__(self, value: object) -> None:
        self._value = value  # holding it keeps its id from being reused

    def __hash__(self) -> int:
        return id(self._value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Identity) and other._value is self._value
