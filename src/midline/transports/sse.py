"""Server-sent events. httpx2's reader keeps a byte order mark, and hides the pings between events."""

from codecs import BOM_UTF8
from contextlib import suppress

from midline.basics import jsonio

_OTHER_FIELDS = (b"event", b"", b"id", b"retry")  # one with no name is a comment


class EventDecoder:
    def __init__(self) -> None:
        self._unfinished_line = bytearray()
        self._data: list[bytes] = []
        self._data_size = 0
        self._stray = bytearray()
        self._at_start, self._after_cr = True, False

    def feed(self, chunk: bytes) -> list[str]:
        """The data of each event that `chunk` completes."""
        events = []
        for line in self._lines(chunk):
            if not line:
                if self._data:
                    events.append(b"\n".join(self._data).decode("utf-8", "replace"))
                    self._data, self._data_size = [], 0
                elif self._stray:
                    events += self._stray_error()
                continue
            field, colon, value = line.partition(b":")
            if field == b"data":
                self._data.append(value.removeprefix(b" "))
                self._data_size += len(line)
            elif not (colon and field in _OTHER_FIELDS):
                self._stray += line
        jsonio.check_size(self._data_size + len(self._stray) + len(self._unfinished_line))
        return events

    def end(self) -> list[str]:
        """What is left when no more comes. Half an event is nothing, but an error needs no line end."""
        self._stray += self._unfinished_line
        return self._stray_error()

    def _stray_error(self) -> list[str]:
        """Google ends a failed stream with a bare JSON object, which is no event."""
        stray, self._stray = bytes(self._stray), bytearray()
        with suppress(ValueError):
            if isinstance(report := jsonio.parse(stray), dict) and report.get("error"):
                return [stray.decode(errors="replace")]
        return []

    def _lines(self, chunk: bytes) -> list[bytes]:
        if self._after_cr:  # a CRLF can be split between two chunks
            chunk = chunk.removeprefix(b"\n")
        self._after_cr = chunk.endswith(b"\r")
        lines = chunk.splitlines()
        unfinished = lines.pop() if lines and not chunk.endswith((b"\n", b"\r")) else b""
        if lines and (self._unfinished_line or self._at_start):
            first = bytes(self._unfinished_line) + lines[0]
            lines[0] = first.removeprefix(BOM_UTF8) if self._at_start else first
            self._unfinished_line.clear()
            self._at_start = False
        self._unfinished_line += unfinished
        return lines
