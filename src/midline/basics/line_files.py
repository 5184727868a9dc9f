"""Appending lines to a private file that other threads and processes append to as well."""

import errno
import os
import sys
from contextlib import suppress
from io import FileIO

from midline.basics.private_files import make_private


def append_line(path: str, line: bytes) -> None:
    """Raises `OSError` unless all of `line` was written. An empty one only checks that it could be."""
    is_stream = os.path.exists(path) and not os.path.isfile(path)
    # Opened for each line, so that rotation and forking need no care.
    with FileIO(path, "a" if is_stream else "a+", opener=_open_private) as file:
        make_private(file.fileno())
        if not line:
            return
        _set_lock(file, held=True)  # or another writer's line, half written, would look cut short
        try:
            opening = b"\n" if not is_stream and _ends_mid_line(file) else b""
            line = opening + line + b"\n"
            if file.write(line) != len(line):
                raise OSError(errno.ENOSPC, "the disk is full")
        finally:
            _set_lock(file, held=False)  # closing is not enough if the process has forked meanwhile


def _open_private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)


def _ends_mid_line(file: FileIO) -> bool:
    """As a full disk or a crash leaves a file."""
    file.seek(max(0, file.seek(0, os.SEEK_END) - 1))
    return file.read(1) not in (b"", b"\n")


def _set_lock(file: FileIO, *, held: bool) -> None:
    if sys.platform != "win32":
        import fcntl

        with suppress(OSError):  # some file systems have no locks
            fcntl.flock(file, fcntl.LOCK_EX if held else fcntl.LOCK_UN)
