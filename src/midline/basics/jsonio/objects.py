"""Building JSON objects."""

from typing import Any

from midline.basics.jsonio.text import Json


def merge(base: Json, changes: Json) -> Json:
    """Lay `changes` over `base`, object by object. `None` removes a key."""
    merged = dict(base)
    for key, value in changes.items():
        if value is None:
            merged.pop(key, None)
        elif isinstance(value, dict) and isinstance(merged.get(key), dict):
            merged[key] = merge(merged[key], value)
        else:
            merged[key] = value
    return merged


def with_defaults(base: Json, defaults: Json) -> Json:
    """`base` with what it lacks taken from `defaults`, object by object. Its own keys stay first."""
    filled = dict(base)
    for key, default in defaults.items():
        if isinstance(default, dict) and isinstance(filled.get(key), dict):
            filled[key] = with_defaults(filled[key], default)
        elif default is not None:
            filled.setdefault(key, default)
    return filled


def without(fields: Json, *paths: str) -> Json:
    """What is left of `fields` without these keys and without nulls. `a.b` names a key one level down."""
    rest = {key: value for key, value in fields.items() if value is not None and key not in paths}
    for key in [key for key, value in rest.items() if isinstance(value, dict)]:
        if inner := [path.removeprefix(f"{key}.") for path in paths if path.startswith(f"{key}.")]:
            rest[key] = without(rest[key], *inner)
            if not rest[key]:
                del rest[key]
    return rest


def present(**fields: Any) -> Json:
    """The fields that are not `None`."""
    return {name: value for name, value in fields.items() if value is not None}
