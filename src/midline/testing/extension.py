"""What joins midline to syrupy: content in syrupy's own snapshots, and the extension of `wire_snapshot`.

Every test that uses syrupy loads this, so `snapshots` is imported only once one of midline's values is seen.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from hashlib import sha256
from pathlib import Path
from typing import TYPE_CHECKING, Any
from unicodedata import category

import pytest
from syrupy.extensions import single_file
from syrupy.extensions.amber import AmberSnapshotExtension
from syrupy.extensions.base import AbstractSyrupyExtension
from syrupy.extensions.json import JSONSnapshotExtension
from syrupy.extensions.single_file import SingleFileSnapshotExtension, WriteMode

from midline.errors import InvalidRequest
from midline.pipeline import Wire
from midline.sensitive.secret import Secret

if TYPE_CHECKING:
    from syrupy.location import PyTestLocation
    from syrupy.types import SnapshotIndex

_ONLY_A_SIZE = re.compile(r"\b(text|arguments|description)=<\d+ chars>|<Wire \S+: \d+ bytes, \d+ notes>")
"""What the `repr` of one of midline's values has in the place of its content."""
_LONGEST_TEST_NAME, _LONGEST_STEM = 220, 250

_masked: set[Secret] = set()
"""The values that `Redact` has masked in the current test."""


@contextmanager
def showing_content() -> Iterator[None]:
    """Have syrupy's built-in extensions write the content of midline's values, and not their `repr`.

    A matcher is syrupy's hook for that. It is added where an extension serialises, since a default matcher
    on the fixture would be lost as soon as a test gave its own.
    """
    one_amber_file = getattr(single_file, "SingleFileAmberSnapshotExtension", None)  # new in syrupy 5
    with pytest.MonkeyPatch.context() as patch:
        for kind in filter(None, [AmberSnapshotExtension, JSONSnapshotExtension, one_amber_file]):
            patch.setattr(kind, "serialize", _with_matcher(kind.serialize))
        patch.setattr(
            SingleFileSnapshotExtension, "serialize", _with_text(SingleFileSnapshotExtension.serialize)
        )
        patch.setattr(Wire, "__init__", _noting_masked_values(Wire.__init__))
        _masked.clear()
        yield


def _noting_masked_values(create: Callable[..., None]) -> Callable[..., None]:
    def created(wire: Wire, *args: Any, **options: Any) -> None:
        create(wire, *args, **options)
        _masked.update(wire.request.context.secrets)

    return created


def _shown(value: object, *, as_text: bool = False) -> Any:
    """One of midline's values with its content, as data or as text. Any other value is left as it is."""
    if not type(value).__module__.startswith("midline."):
        return value
    from midline.testing import snapshots

    show = snapshots.as_text if as_text else snapshots.as_data
    return show(value, _masked) if isinstance(value, snapshots.WITH_CONTENT) else value


def _with_matcher(serialize: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(serialize)
    def serialized(extension: object, data: Any, *, matcher: Any = None, **options: Any) -> Any:
        strings: list[str] = []

        def with_content(*, data: Any, path: Any) -> Any:
            data = _shown(matcher(data=data, path=path) if matcher else data)
            strings.extend([data] if isinstance(data, str) else ())
            return data

        text = serialize(extension, data, matcher=with_content, **options)
        if not any(map(_ONLY_A_SIZE.search, strings)):  # a test may well compare a `repr` on purpose
            _refuse_sizes(text)
        return text

    return serialized


def _with_text(serialize: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(serialize)
    def serialized(extension: SingleFileSnapshotExtension, data: Any, **options: Any) -> Any:
        if extension.get_supported_dataclass() is str and not isinstance(data, str):
            data = str(_shown(data, as_text=True))
            _refuse_sizes(data)
        return serialize(extension, data, **options)

    return serialized


def _refuse_sizes(text: str) -> None:
    if _ONLY_A_SIZE.search(text):
        raise InvalidRequest(
            "This snapshot would hold only the size of some content, since syrupy writes the object around "
            "it by its repr. Compare midline's values themselves, or a list or dict of them."
        )


class WireSnapshotExtension(SingleFileSnapshotExtension):
    """Writes each snapshot as a text file in wire order. syrupy's own serialisers sort keys.

    A file is named after its test, with `%2F` for a slash and so on. syrupy would leave such characters out,
    so that two tests could share a file, and it would then not know whose the file is.
    """

    file_extension = "wire"
    _write_mode = WriteMode.TEXT

    def serialize(self, data: Any, **options: Any) -> str:
        from midline.testing.snapshots import as_text

        return as_text(data, _masked)

    @classmethod
    def get_snapshot_name(cls, *, test_location: PyTestLocation, index: SnapshotIndex = 0) -> str:
        whole = AbstractSyrupyExtension.get_snapshot_name(test_location=test_location, index=index)
        test = _for_a_file(test_location.snapshot_name, _LONGEST_TEST_NAME)
        rest = whole.removeprefix(test_location.snapshot_name)
        return test + _for_a_file(rest, _LONGEST_STEM - len(test.encode()))

    @classmethod
    def matches_test_location(cls, *, test_location: PyTestLocation, snapshot_location: str) -> bool:
        if not test_location.is_item_parametrized:
            return test_location.matches_snapshot_location(snapshot_location)
        file, test = Path(snapshot_location), cls.get_snapshot_name(test_location=test_location)
        return (
            file.name.startswith((f"{test}.", f"{test}["))
            and file.parent.name == test_location.basename
            and test_location.matches_snapshot_site(snapshot_location)
        )


def _for_a_file(name: str, most_bytes: int) -> str:
    """A form of `name` that any file system takes, and that no other name has."""
    escaped = "".join(
        "".join(f"%{byte:02X}" for byte in c.encode(errors="surrogatepass"))
        if c in '\\/?*:|"<>' or category(c).startswith("C")
        else c
        for c in re.sub(r"%(?=[0-9A-F]{2})", "%25", name)
    ).encode()
    if len(escaped) <= most_bytes:
        return escaped.decode()
    return f"{escaped[: most_bytes - 13].decode(errors='ignore')}~{sha256(escaped).hexdigest()[:12]}"
