"""Reading the command's file, and writing to a terminal that users' text cannot drive."""

import io
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.padding import Padding
from rich.text import Text

from midline.errors import ArchiveError
from midline.sensitive.scrub import printable

# Each has a shape of its own, so that the bars also read without colour.
_BAR = (("█", "green", "read"), ("▒", "yellow", "written"), ("·", "red", "uncached"))


def console(*, stderr: bool = False) -> Console:
    stream = sys.stderr if stderr else sys.stdout
    if isinstance(stream, io.TextIOWrapper):
        stream.reconfigure(encoding="utf-8")
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False)


def say(console: Console, text: str, style: str = "", *, indent: int = 0) -> None:
    """Print a paragraph. Only a terminal gets it wrapped."""
    if console.is_terminal and text:
        console.print(Padding(Text(printable(text), style), (0, 0, 0, indent), expand=False))
    else:
        console.out(" " * indent + printable(text) if text else "")


@contextmanager
def opened(path: str) -> Iterator[io.BufferedReader]:
    try:
        file = open(sys.stdin.fileno() if path == "-" else path, "rb", closefd=path != "-")  # noqa: SIM115
    except OSError as error:
        raise ArchiveError(f"{path} cannot be read: {error.strerror}.") from None
    with file:
        yield file


def bar(counts: tuple[int, int, int], width: int, full: int | None = None) -> Text:
    """Read, written and uncached tokens, as shares of `full` or of their sum."""
    full = full or sum(counts) or 1
    text, running = Text(), 0
    for count, (glyph, colour, _) in zip(counts, _BAR, strict=True):
        running += count
        text.append(glyph * (round(width * running / full) - len(text)), colour)
    text.pad_right(width - len(text))
    return text


def legend() -> Text:
    return Text("  ").join(Text.assemble((glyph, colour), f" {name}") for glyph, colour, name in _BAR)
