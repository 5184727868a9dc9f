"""Reading the environment."""

import os


def setting(name: str | None) -> str | None:
    """A variable's value, or `None` if it has no name, is not set or is blank."""
    if name is None:
        return None
    return os.environ.get(name, "").strip() or None
