"""How Bedrock's runtime frames a stream and names an error."""

from base64 import b64decode
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from midline.basics import jsonio
from midline.basics.jsonio import present
from midline.errors import MalformedReply
from midline.transports.cloud_auth import library

# Inside a stream a failure has a name and no status. Any other is the server's, and worth another try.
_STATUSES = {"validationexception": 400, "accessdeniedexception": 403, "throttlingexception": 429}


class FrameDecoder:
    """An AWS event stream, whose chunks each hold the data of one ordinary event."""

    def __init__(self) -> None:
        self._botocore = library("botocore.eventstream", "aws")
        self._buffer = self._botocore.EventStreamBuffer()

    def feed(self, chunk: bytes) -> list[str]:
        """The data of each event that `chunk` completes."""
        self._buffer.add_data(chunk)
        try:
            return [data for frame in self._buffer if (data := _data(frame))]
        except (self._botocore.ParserError, ValueError, LookupError, TypeError) as error:
            damaged = MalformedReply(f"A frame of the stream is damaged: {type(error).__name__}.")
            damaged.retryable = True
            raise damaged from None

    def end(self) -> list[str]:
        return []


def _data(frame: Any) -> str | None:
    headers = frame.headers
    if headers.get(":message-type") == "event":
        is_chunk = headers.get(":event-type") == "chunk"
        return b64decode(jsonio.parse(frame.payload)["bytes"]).decode() if is_chunk else None
    name = headers.get(":exception-type") or headers.get(":error-code") or "error"
    said = _object(frame.payload)
    message = headers.get(":error-message") or said.get("message") or said.get("Message")
    error = {"type": name, "message": message, "status_code": _STATUSES.get(name.lower(), 500)}
    return jsonio.dump({"type": "error", "error": error}).decode()


def with_error_type(content: bytes, headers: Mapping[str, str]) -> bytes:
    """An error's body with its code and request id, which AWS gives only in headers."""
    said = _object(content)
    from_headers = present(
        code=headers["x-amzn-errortype"].partition(":")[0].rpartition("#")[2],
        request_id=headers.get("x-amzn-requestid"),
        message=said.get("Message") if said else content.decode(errors="replace"),
    )
    return jsonio.dump(from_headers | said)


def _object(content: bytes) -> dict[str, Any]:
    with suppress(ValueError):
        if isinstance(parsed := jsonio.parse(content), dict):
            return parsed
    return {}
