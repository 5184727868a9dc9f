"""Remembering a function's result on a message."""

from collections.abc import Callable, Hashable
from functools import wraps
from typing import Any, TypeVar, cast

from midline.ir.history import Message

F = TypeVar("F", bound=Callable[..., Any])

_ITSELF = object()
"""Stands for a result that is the message itself, which must not refer to itself."""


def per_message(compute: F) -> F:
    """Remember `compute(message, variant, *conditions)` on the message, for as long as that lives.

    A message keeps one result for each variant, such as a target, which must be hashable. The result is used
    again while the conditions are equal. Keyword arguments are passed on and not compared: they are for
    helpers that a condition already stands for.
    """

    @wraps(compute)
    def remembered(message: Message, variant: Any, /, *conditions: Any, **helpers: Any) -> Any:
        key = compute, variant
        known = message.memo.get(key)
        if known is None or known[0] != conditions:
            result = compute(message, variant, *conditions, **helpers)
            known = message.remember(key, (conditions, _ITSELF if result is message else result))
        return message if known[1] is _ITSELF else known[1]

    return cast(F, remembered)


def forget(remembered: Callable[..., Any], message: Message, variant: Hashable) -> None:
    """Free the result that a `per_message` function keeps on `message`."""
    message.memo.pop((vars(remembered)["__wrapped__"], variant), None)
