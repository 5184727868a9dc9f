"""Reading the environment."""

import os
from collections.abc import Iterable


def setting(name: str | None) -> str | None:
    """A variable's value, or `None` if it has no name, is not set or is blank."""
    if name is None:
        return None
    return os.environ.get(name, "").strip() or None


def first_setting(names: Iterable[str]) -> tuple[str, str] | None:
    """The name and value of the first of these variables that has one."""
    for name in names:
        if value := setting(name):
            return name, value
    return None
