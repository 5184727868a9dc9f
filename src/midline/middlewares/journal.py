import os
import stat
import time
from typing import Any

import attrs

from midline import jsonio
from midline.errors import CallError, ConfigurationError, MidlineError
from midline.ir import Assistant, Request
from midline.jsonio import Json
from midline.pipeline import CallNext, Middleware, Wire

VERSION = 1


class Journal(Middleware):
    """Appends one JSON line for each attempt to a file that only its owner can read.

    The body is the one that was sent, so it is already redacted. Opaque state in it becomes a digest.
    `midline audit` reads the file.

    Args:
        content: If false, all text becomes digests too. An audit still finds where two requests differ.
    """

    stage = "call"
    needs_loop = False

    def __init__(self, path: str | os.PathLike[str], *, content: bool = True) -> None:
        self._path, self._content = os.path.abspath(path), content
        try:
            self._append(b"")
        except OSError as error:
            raise ConfigurationError(
                f"The journal {self._path} cannot be written: {error.strerror}."
            ) from None

    async def around(self, request: Request, call_next: CallNext) -> Assistant:
        started, clock = time.time(), time.perf_counter()
        outcome: Json = {"error": {"type": "Cancelled"}}
        reply = None
        try:
            reply = await call_next(request)
            outcome = _success(reply)
        except MidlineError as error:
            outcome = {"error": _failure(error)}
            raise
        finally:
            wire = call_next.wire
            timing = {"time": round(started, 3), "seconds": round(time.perf_counter() - clock, 4)}
            written = wire is None or self._write(wire, reply, timing | outcome)
        # The reply has been paid for, so a full disk must not cost it.
        return reply if written else reply.with_note("journal.failed", "The journal could not be written.")

    def _write(self, wire: Wire, reply: Assistant | None, outcome: Json) -> bool:
        target = wire.request.target
        notes = [attrs.asdict(note) for note in (reply or wire).notes]
        line = {"midline_journal": VERSION, "target": target.name, "api": target.api, "url": wire.url}
        line |= wire.scrubber()(outcome | {"notes": notes}) | {"body": wire.scrubbed(content=self._content)}
        try:
            self._append(jsonio.dump(line) + b"\n")
        except OSError:
            return False
        return True

    def _append(self, line: bytes) -> None:
        # Opened for each line, so that rotation and forking need no care. One append is one write.
        with open(
            self._path, "ab", buffering=0, opener=lambda path, flags: os.open(path, flags, 0o600)
        ) as file:
            status = os.fstat(file.fileno())
            if stat.S_ISREG(status.st_mode) and status.st_mode & 0o077 and os.name == "posix":
                os.fchmod(file.fileno(), 0o600)
            if file.write(line) != len(line):
                raise OSError("the disk is full")


def _success(reply: Assistant) -> Json:
    cost = reply.cost
    return {
        "stop_reason": reply.stop_reason,
        "usage": attrs.asdict(reply.usage),
        "cost": cost and attrs.asdict(cost),
    }


def _failure(error: MidlineError) -> Json:
    fields: dict[str, Any] = {name: getattr(error, name, None) for name in ("status", "code", "request_id")}
    # Other errors can quote a middleware's exception, which can quote anything.
    message = str(error) if isinstance(error, CallError) else None
    return jsonio.present(type=type(error).__name__, **fields, message=message)
