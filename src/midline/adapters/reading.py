"""What the readers of request bodies share. Raw provider state in a body is never trusted."""

from base64 import b64decode
from collections.abc import Iterator
from typing import Any, TypeVar

from midline.basics.jsonio import Json
from midline.ir import Assistant, CacheMarker, File, Image, Message, Note, ProviderTool, Tool
from midline.ir.markers import TTL_MINUTES
from midline.ir.parts import TurnPart
from midline.sensitive.scrub import printable

Media = TypeVar("Media", Image, File)


class Reading:
    """What has been read of one body so far."""

    def __init__(self) -> None:
        self.messages: list[Message] = []
        self.tools: list[Tool | ProviderTool] = []
        self.settings: Json = {}
        self.notes: list[Note] = []
        self.where = "the body"

    def each(self, name: str, entries: Any) -> Iterator[Json]:
        """The objects of a list, keeping track of the place for error messages."""
        self.where = name
        if not isinstance(entries, list | tuple | None):
            raise ValueError("it should be a list")
        for position, entry in enumerate(entries or ()):
            self.where = f"{name}[{position}]"
            if hasattr(entry, "model_dump"):  # SDKs' reply objects get appended to histories as they are
                entry = entry.model_dump(exclude_none=True)
            if not isinstance(entry, dict):
                raise ValueError(f"it should be an object, not {type(entry).__name__}")
            yield entry
        self.where = "the body"

    def take(self, body: Json, **fields: str) -> None:
        """Move fields of `body` to the settings that the keywords name."""
        for setting, field in fields.items():
            if (value := body.pop(field, None)) is not None:
                self.settings[setting] = value

    def drop(self, kind: object) -> None:
        """Note that something of this `kind` is left out."""
        why = f"{self.where} has a {printable(str(kind))[:40]!r}, for which midline has no part."
        self.notes.append(Note("import.dropped", why, len(self.messages)))

    def add_turn(self, parts: list[TurnPart], *, had_state: bool, continues: bool = False) -> None:
        """With `continues`, the parts join a turn that the previous entry began."""
        previous = self.messages[-1] if self.messages and continues else None
        if isinstance(previous, Assistant):
            self.messages.pop()
            parts = [*previous.parts, *parts]
        position = len(self.messages)
        if had_state and not any(
            n.code == "state.imported" and n.position == position for n in self.notes[-1:]
        ):
            self.notes.append(
                Note("state.imported", "Raw provider state is not trusted, and is left out.", position)
            )
        self.messages.append(Assistant(parts))


def marker_of(block: Json) -> CacheMarker | None:
    marker = block.get("cache_control") or block.get("prompt_cache_breakpoint")
    return CacheMarker(marker.get("ttl") if marker.get("ttl") in TTL_MINUTES else None) if marker else None


def decode_base64(data: str) -> bytes:
    """Either alphabet, padded or not."""
    return b64decode(data + "==", altchars=b"-_")


def media_at(kind: type[Media], url: str, **fields: Any) -> Media:
    """Media from a link or a data URL."""
    if not url.startswith("data:"):
        return kind(url=url, **fields)
    header, _, data = url.partition(",")
    return kind(decode_base64(data), header[5:].partition(";")[0], **fields)


def blocks_of(content: Any, text_type: str = "text") -> list[Json]:
    """Content in list form, however it was written."""
    entries = content if isinstance(content, list | tuple) else [] if content is None else [content]
    if not all(isinstance(entry, str | dict) for entry in entries):
        raise ValueError("its content should be a string or a list of parts")
    return [{"type": text_type, "text": entry} if isinstance(entry, str) else entry for entry in entries]


def tool_of(fields: Json, schema: Any, marker: CacheMarker | None = None) -> Tool:
    strict = bool(fields.get("strict"))
    return Tool(fields["name"], fields.get("description") or "", schema or {}, strict=strict, cache=marker)
