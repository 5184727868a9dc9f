"""`midline serve` as a process."""

import os
import re
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path

import pytest

needs_serve = pytest.mark.skipif(not find_spec("uvicorn"), reason="no serve extra")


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
def served(*arguments, **variables):
    command = [sys.executable, "-m", "midline", "serve", "--port", "0", *arguments]
    options = {"cwd": Path(__file__).parent, "env": os.environ | variables, "text": True}
    with tempfile.NamedTemporaryFile() as log:
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=log, **options) as process:
            try:
                yield Worker(process, log)
            finally:
                process.kill()
