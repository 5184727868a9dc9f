"""`midline serve` as a process."""

import os
import re
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path

import pytest

needs_serve = pytest.mark.skipif(not find_spec("uvicorn"), reason="no serve extra")


def until(condition):
    """Wait for a condition to give something true, and give that."""
    deadline = time.monotonic() + 60
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return result


def samples(page):
    """A page of metrics as a dict from each series, with its labels, to its value."""
    lines = (line.rpartition(" ") for line in page.splitlines() if not line.startswith("#"))
    return {series: float(value) for series, _, value in lines}


class Worker:
    def __init__(self, process, log):
        self.process, self._log, self.banner = process, log, ""

    @property
    def url(self):
        while self.banner.count("\n\n") < 2:
            self.banner += self.process.stdout.readline() or pytest.fail(self.log)
        return re.search(r"http://[\d.:]+\d", self.banner)[0]

    @property
    def log(self):
        return Path(self._log.name).read_text()


@contextmanager
def served(*arguments, files=None, **variables):
    """`files` is a soft and a hard limit of open files."""
    command = [sys.executable, "-m", "midline", "serve", "--port", "0", *arguments]
    if files:
        command = ["sh", "-c", f'ulimit -Sn {files[0]} && ulimit -Hn {files[1]} && exec "$@"', "sh", *command]
    options = {"cwd": Path(__file__).parent, "env": os.environ | variables, "text": True}
    with tempfile.NamedTemporaryFile() as log:
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=log, **options) as process:
            try:
                yield Worker(process, log)
            finally:
                process.kill()
