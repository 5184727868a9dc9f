"""Listening to what a pipeline logs and prints, and to who does it."""

import io
import logging
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from traceback import walk_stack
from typing import NamedTuple

from midline.pipeline import Wire
from midline.pipeline.hooks import hooks_of
from midline.sensitive.scrub import digest


class Heard(NamedTuple):
    speaker: str
    channel: str
    text: str


@contextmanager
def eavesdrop(middlewares: Sequence[object]) -> Iterator[list[Heard]]:
    heard: list[Heard] = []

    def hear(channel: str, text: str) -> None:
        heard.append(Heard(_speaker(middlewares), channel, text))

    class Output(io.StringIO):
        def write(self, text: str) -> int:
            hear("standard output or error", text)
            return len(text)

    class Listener(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            hear(f"the log {record.name!r}", self.format(record) + repr(vars(record)))

    root, listener = logging.getLogger(), Listener()
    handlers, level = root.handlers, root.level
    root.handlers = [listener]
    root.setLevel(logging.DEBUG)
    try:
        with redirect_stdout(Output()), redirect_stderr(Output()):
            yield heard
    finally:
        root.handlers = handlers
        root.setLevel(level)


def _speaker(middlewares: Sequence[object]) -> str:
    """The innermost middleware on the stack."""
    for frame, _ in walk_stack(sys._getframe()):
        for middleware in middlewares:
            if (
                frame.f_code is getattr(middleware, "__code__", None)
                or frame.f_locals.get("self") is middleware
            ):
                return hooks_of(middleware).name
    return "code outside the middlewares"


def state_blobs(wires: Iterable[Wire]) -> set[str]:
    """The strings in these requests that the scrubber takes for opaque state."""
    blobs = set()
    for wire in wires:
        shown = str(wire.scrubbed())
        blobs |= {run for run in re.findall(r"[\w+/=.-]{24,}", wire.content.decode()) if digest(run) in shown}
    return blobs
