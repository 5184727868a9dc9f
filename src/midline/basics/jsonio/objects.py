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


def present(**fields: Any) -> Json:
    """The fields that are not `None`."""
    return {name: value for name, value in fields.items() if value is not None}
