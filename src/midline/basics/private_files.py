"""Files that only their owner can read."""

import errno
import os
import stat
from contextlib import suppress

_OTHERS = stat.S_IRWXG | stat.S_IRWXO


def make_private(file: str | int) -> None:
    """Shut others out of a path or descriptor, or raise `OSError`. A device stays as it is."""
    mode = os.stat(file).st_mode
    if os.name == "posix" and stat.S_ISREG(mode) and mode & _OTHERS:
        with suppress(PermissionError):
            os.chmod(file, mode & stat.S_IRWXU)
        if os.stat(file).st_mode & _OTHERS:  # some mounts accept the change and ignore it
            raise PermissionError(errno.EPERM, "others have access to it, and that cannot be changed")


def create_private(path: str) -> None:
    """Create an empty file, without ever holding it open under that name.

    Closing any descriptor of a file drops the locks that the process's other threads have on it.
    """
    from tempfile import mkstemp

    descriptor, draft = mkstemp(dir=os.path.dirname(path))
    os.close(descriptor)
    try:
        os.link(draft, path)
    finally:
        os.unlink(draft)
