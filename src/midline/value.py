"""What every frozen value shares."""

from collections.abc import Callable
from functools import cache
from typing import Any, Self, TypeVar

import attrs

from midline.errors import InvalidRequest

V = TypeVar("V", bound="Value")
set_slot = object.__setattr__


class Value:
    """The base of midline's frozen attrs classes."""

    __slots__ = ()

    def __attrs_post_init__(self) -> None:
        """Check the value and fill any derived slots. Runs after `replace` and unpickling too."""

    def replace(self, **changes: Any) -> Self:
        """A copy with these fields changed, or this very object if nothing changes."""
        # attrs.evolve would convert every field again, which for a request means the whole history.
        fields = _fields(type(self))
        changed = {}
        for alias, value in changes.items():
            if alias not in fields:
                raise InvalidRequest(
                    f"{type(self).__name__} has no field {alias!r}. Its fields are: {', '.join(fields)}."
                )
            name, convert = fields[alias]
            current = getattr(self, name)
            if value is not current:
                value = convert(value) if convert else value
                if value != current:
                    changed[name] = value
        return _build(type(self), self._values() | changed) if changed else self

    def _values(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name, _ in _fields(type(self)).values()}

    def __reduce__(self) -> tuple[Any, ...]:
        return _build, (type(self), self._values())


_Fields = dict[str, tuple[str, Callable[[Any], Any] | None]]


def _fields_by_alias(cls: Any) -> _Fields:
    return {field.alias: (field.name, field.converter) for field in attrs.fields(cls)}


_fields: Callable[[type], _Fields] = cache(_fields_by_alias)


def _build(cls: type[V], values: dict[str, Any]) -> V:
    built = object.__new__(cls)
    for name, value in values.items():
        set_slot(built, name, value)
    built.__attrs_post_init__()
    return built


def wrong_type(where: str, expected: str, value: object, hint: str = "") -> InvalidRequest:
    return InvalidRequest(f"{where} must be {expected}, not {type(value).__name__}. {hint}".strip())
