"""The pieces of a message. Their `repr` gives sizes and never content, since reprs end up in logs."""

import json
import os
import re
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Self

from attrs import field, frozen

from midline.basics import jsonio
from midline.basics.value import Value, wrong_type
from midline.errors import InvalidRequest

TTL_MINUTES = {"5m": 5, "30m": 30, "1h": 60, "12h": 720}
_AMBIENT_NAME = re.compile(r"[\w.-]{1,64}")


def sized(content: str | bytes | None) -> str:
    if content is None:
        return "None"
    return f"<{len(content)} {'chars' if isinstance(content, str) else 'bytes'}>"


@frozen
class CacheMarker(Value):
    """Asks the provider to cache the request up to and including the part or tool that carries it."""

    ttl: str | None = None
    """`5m`, `30m`, `1h` or `12h`; a target gets the nearest that it offers. `None` is its default."""

    def __attrs_post_init__(self) -> None:
        if self.ttl is not None and str(self.ttl) not in TTL_MINUTES:
            raise InvalidRequest(f"{self.ttl!r} is no cache lifetime. Use one of: {', '.join(TTL_MINUTES)}.")

    def nearest(self, offered: Sequence[str]) -> str:
        """Which of a target's lifetimes, its default first, this marker gets."""
        wanted = TTL_MINUTES[self.ttl or offered[0]]
        return min(offered, key=lambda ttl: abs(TTL_MINUTES[ttl] - wanted))


def check_marker(cache: object) -> None:
    if cache is not None and not isinstance(cache, CacheMarker):
        raise wrong_type("cache", "a CacheMarker or None", cache, "Write cache=CacheMarker().")


class _Textual(Value):
    __slots__ = ()
    text: str
    cache: CacheMarker | None

    def __attrs_post_init__(self) -> None:
        if not isinstance(self.text, str):
            raise wrong_type(f"{type(self).__name__}.text", "a str", self.text)
        jsonio.check_size(len(self.text))
        if self.cache is not None:
            check_marker(self.cache)


@frozen
class Text(_Textual):
    text: str = field(repr=sized)
    cache: CacheMarker | None = field(default=None, kw_only=True)
    volatile: bool = field(default=False, converter=bool, kw_only=True)
    """The next request will lack this part, so nothing from here on is worth caching."""


@frozen
class Ambient(_Textual):
    """A named piece of context about the moment. The only part that can put the ambient tag on the wire."""

    name: str
    text: str = field(repr=sized)
    pinned: bool = field(default=False, converter=bool, kw_only=True)
    trusted: bool = field(default=False, converter=bool, kw_only=True)
    cache: CacheMarker | None = field(default=None, kw_only=True)
    volatile: bool = field(default=False, converter=bool, kw_only=True)

    def __attrs_post_init__(self) -> None:
        _Textual.__attrs_post_init__(self)
        if not isinstance(self.name, str) or not _AMBIENT_NAME.fullmatch(self.name):
            raise InvalidRequest("An ambient name is 1 to 64 letters, digits, '_', '.' or '-'.")


@frozen
class Reasoning(_Textual):
    """The readable side of a model's reasoning. It is empty when the provider shows none."""

    text: str = field(repr=sized)
    cache: ClassVar[None] = None  # type: ignore[misc]
    volatile: ClassVar[bool] = False


def _arguments(arguments: str | Mapping[str, Any]) -> str:
    if isinstance(arguments, str):
        return arguments
    if isinstance(arguments, Mapping):
        return jsonio.dump(arguments).decode()
    raise wrong_type("ToolCall.arguments", "a JSON string or a dict", arguments)


@frozen
class ToolCall(Value):
    id: str
    name: str
    arguments: str = field(default="{}", converter=_arguments, repr=sized)
    """The JSON exactly as the model wrote it, even if it is broken."""
    cache: CacheMarker | None = field(default=None, kw_only=True)
    restored: tuple[str, ...] = field(default=(), kw_only=True, eq=False)
    """The kinds of value that `Redact` put back into the arguments, such as `password`."""
    volatile: ClassVar[bool] = False

    def __attrs_post_init__(self) -> None:
        if not (isinstance(self.id, str) and isinstance(self.name, str)):
            raise InvalidRequest("A ToolCall's id and name must be strings.")
        if self.cache is not None:
            check_marker(self.cache)


@frozen
class _Media(Value):
    data: bytes | None = field(default=None, repr=sized)
    media_type: str | None = None
    url: str | None = field(default=None, kw_only=True, repr=sized)
    file_id: str | None = field(default=None, kw_only=True)
    """The id of an upload, which only the provider that issued it knows."""
    cache: CacheMarker | None = field(default=None, kw_only=True)
    volatile: bool = field(default=False, converter=bool, kw_only=True)

    def __attrs_post_init__(self) -> None:
        kind = type(self).__name__
        if (self.data, self.url, self.file_id).count(None) != 2:
            raise InvalidRequest(f"{kind} needs exactly one of data, url and file_id.")
        if self.data is not None and not isinstance(self.data, bytes):
            raise wrong_type(
                f"{kind}.data", "bytes", self.data, f"See {kind}(url=...) and {kind}.read(path)."
            )
        for name in "media_type", "url", "file_id", "detail", "filename":
            if not isinstance(value := getattr(self, name, None), str | None):
                raise wrong_type(f"{kind}.{name}", "a str", value)
        if self.data is not None and not self.media_type:
            raise InvalidRequest(f"{kind} data needs a media_type, such as 'image/png' or 'application/pdf'.")
        jsonio.check_size(len(self.data or b""))
        check_marker(self.cache)

    @classmethod
    def read(cls, path: str | os.PathLike[str], media_type: str | None = None) -> Self:
        """Load a file, taking the media type from its name unless one is given."""
        import mimetypes

        try:
            with open(path, "rb") as file:
                return cls(file.read(), media_type or mimetypes.guess_type(path)[0])
        except OSError as error:
            raise InvalidRequest(f"{os.fspath(path)} cannot be read: {error.strerror}.") from error


@frozen
class Image(_Media):
    detail: str | None = field(default=None, kw_only=True)


@frozen
class File(_Media):
    """A document, audio or video."""

    filename: str | None = field(default=None, kw_only=True, repr=sized)

    def __attrs_post_init__(self) -> None:
        _Media.__attrs_post_init__(self)
        if self.data is not None and str(self.media_type).startswith("text/") and self.text is None:
            raise InvalidRequest(
                "This text file is not Unicode. Save it as UTF-8, or decode it and pass the text."
            )

    @property
    def text(self) -> str | None:
        """The content, if it decodes as text. Such a file is redacted, and sent as text."""
        if self.data is None or re.match(r"(audio|video|image)/|application/pdf", str(self.media_type)):
            return None
        try:
            text = self.data.decode(json.detect_encoding(self.data))
        except UnicodeDecodeError:
            return None
        return None if "\0" in text and not str(self.media_type).startswith("text/") else text


InputPart = Text | Image | File | Ambient
TurnPart = Text | Reasoning | ToolCall
Part = InputPart | TurnPart
