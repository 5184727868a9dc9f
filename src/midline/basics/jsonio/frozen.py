"""JSON objects that cannot be changed."""

from collections.abc import Iterator, Mapping
from typing import Any

import orjson

from midline.basics.jsonio.text import Json, dump, parse
from midline.errors import InvalidRequest


class FrozenJson(Mapping[str, Any]):
    """A JSON object, frozen all the way down: every read gives a fresh copy. Key order counts."""

    __slots__ = ("raw",)

    def __init__(self, raw: bytes) -> None:
        self.raw = bytes(memoryview(raw))  # what orjson returns keeps a buffer of at least 4 KiB

    def thaw(self) -> Json:
        return {} if self.raw == b"{}" else parse(self.raw)

    def __getitem__(self, key: str) -> Any:
        return self.thaw()[key]

    def __contains__(self, key: object) -> bool:
        if isinstance(key, str) and key.isidentifier() and key.encode() not in self.raw:
            return False  # such a key would be in the bytes as it is
        return key in self.thaw()

    def __iter__(self) -> Iterator[str]:
        return iter(self.thaw())

    def __len__(self) -> int:
        return len(self.thaw())

    def __bool__(self) -> bool:
        return self.raw != b"{}"

    def __eq__(self, other: object) -> bool:
        return self.raw == other.raw if isinstance(other, FrozenJson) else self.thaw() == other

    def __hash__(self) -> int:
        return hash(self.raw)

    def __repr__(self) -> str:
        return "{" + ", ".join(f"{key!r}: ..." for key in self) + "}"


EMPTY = FrozenJson(b"{}")


def freeze(value: Mapping[str, Any] | None) -> FrozenJson:
    if type(value) is FrozenJson:
        return value
    if value is None:
        return EMPTY
    if not isinstance(value, Mapping):
        raise InvalidRequest(f"Expected a JSON object (a dict), got {type(value).__name__}.")
    return FrozenJson(dump(value)) if value else EMPTY


def verbatim(value: FrozenJson) -> Any:
    """Something that `dump` writes as `value`, where possible without parsing it."""
    return value.thaw() if b"\\ud" in value.raw else orjson.Fragment(value.raw)
