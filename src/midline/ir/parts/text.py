"""The parts that are one piece of text."""

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, ClassVar, Self

from attrs import field, frozen

from midline.basics import jsonio
from midline.basics.value import flag, wrong_type
from midline.errors import InvalidRequest
from midline.ir.markers import CacheMarker, check_marker
from midline.ir.parts.base import BasePart, Rewrite, sized

_AMBIENT_NAME = re.compile(r"[\w.-]{1,64}")


class _Textual(BasePart):
    __slots__ = ()
    text: str
    cache: CacheMarker | None

    def __attrs_post_init__(self) -> None:
        if not isinstance(self.text, str):
            raise wrong_type(f"{type(self).__name__}.text", "a str", self.text)
        jsonio.check_size(len(self.text))
        if self.cache is not None:
            check_marker(self.cache)

    def strings(self) -> Sequence[str]:
        return (self.text,)

    def map_strings(self, rewrite: Rewrite) -> Self:
        return self.replace(text=rewrite(self.text))


@frozen
class Text(_Textual):
    """Plain text, in a message of any role.

    Args:
        text: What is said.
        cache: A marker that caches the request up to here.
        volatile: The next request will lack this part, so nothing from here on is worth caching.
    """

    text: str = field(repr=sized)
    cache: CacheMarker | None = field(default=None, kw_only=True)
    volatile: bool = field(default=False, converter=flag, kw_only=True)

    def identity(self) -> Sequence[str]:
        return "text", self.text

    if TYPE_CHECKING:

        def replace(
            self, *, text: str = ..., cache: CacheMarker | None = ..., volatile: bool = ...
        ) -> Self: ...


@frozen
class Ambient(_Textual):
    """A named piece of context about the moment. The only part that can put the ambient tag on the wire.

    Args:
        name: The tag's `name` attribute.
        text: The value.
        pinned: It stays in the history, and is stated again only when it changes.
        trusted: It goes in the provider's system-level slot.
        cache: A marker that caches the request up to here.
        volatile: The next request will lack this part.
    """

    name: str
    text: str = field(repr=sized)
    pinned: bool = field(default=False, converter=flag, kw_only=True)
    trusted: bool = field(default=False, converter=flag, kw_only=True)
    cache: CacheMarker | None = field(default=None, kw_only=True)
    volatile: bool = field(default=False, converter=flag, kw_only=True)

    def __attrs_post_init__(self) -> None:
        _Textual.__attrs_post_init__(self)
        if not isinstance(self.name, str) or not _AMBIENT_NAME.fullmatch(self.name):
            raise InvalidRequest("An ambient name is 1 to 64 letters, digits, '_', '.' or '-'.")

    def identity(self) -> Sequence[str]:
        return f"ambient {self.name} {self.pinned} {self.trusted}", self.text

    if TYPE_CHECKING:

        def replace(
            self,
            *,
            name: str = ...,
            text: str = ...,
            pinned: bool = ...,
            trusted: bool = ...,
            cache: CacheMarker | None = ...,
            volatile: bool = ...,
        ) -> Self: ...


@frozen
class Reasoning(_Textual):
    """The readable side of a model's reasoning.

    Args:
        text: The reasoning or its summary. It is empty when the provider shows none.
    """

    text: str = field(repr=sized)
    cache: ClassVar[None] = None  # type: ignore[misc]
    volatile: ClassVar[bool] = False

    def identity(self) -> Sequence[str]:
        return "reasoning", self.text

    if TYPE_CHECKING:

        def replace(self, *, text: str = ...) -> Self: ...
