"""Finding out where each placeholder in a text lands: in which syntaxes, one inside another, and what for.

The placeholders are swapped for numbered *marks*. A reader for the outermost syntax gives the strings, words
or blocks that hold marks, each with its escapes undone, the way to escape a value for it, and its role. Each
of those is then read in its turn. So a mark in a URL in a shell command in a JavaScript string in a call's
JSON comes out with four levels, and a value is spelled for it by escaping from the innermost outwards.
"""

import re
from collections.abc import Iterable, Sequence
from functools import partial
from itertools import count
from typing import NamedTuple

from midline.middlewares.redact.destination import Place
from midline.middlewares.redact.syntax import code, data, shell, text
from midline.middlewares.redact.syntax.arguments import read_arguments
from midline.middlewares.redact.syntax.base import (
    LITERAL,
    MARK,
    VALUE,
    Escape,
    Inner,
    Reader,
    Role,
    mark,
    marks_in,
    never,
    only_plain,
    unless,
)
from midline.sensitive.escapes import DEEPEST
from midline.sensitive.placeholders import PLACEHOLDER

_READERS: dict[str, Reader] = {
    "value": text.read_value,
    "form": text.read_form,
    "text": text.read_text,
    "prose": partial(text.read_text, is_prose=True),
    "reply": text.read_reply,
    "unsure": lambda code: [Inner(code, LITERAL, only_plain)],  # in a language that is not known here
    "forbidden": lambda word: [Inner(word, LITERAL, never)],
    "shell": shell.read_shell,
    # A piece of a line, whose quoting is not known, takes only symbols that need none anywhere.
    "fragment": lambda piece: [Inner(piece, VALUE, unless(r"[^\w.+/=!@%^*:,-]"))],
    "json": data.read_json,
    "yaml": data.read_yaml,
    "compose": data.read_compose,
    "env": data.read_env,
    "properties": data.read_properties,
    "xml": data.read_xml,
    **{name: partial(code.read_code, name) for name in code.LANGUAGES},
}
_EDITORS = {"patch": text.read_patch, "sed": shell.read_sed}
"""The readers that need to know the file."""
_TAKES_BACKSLASHES_AS_THEY_ARE = frozenset({"value", "text", "prose", "reply", "patch", "xml"})
_CONTEXT = 200


class Level(NamedTuple):
    """One of the texts that a placeholder stands in."""

    role: Role
    text: str
    start: int
    end: int
    escape: Escape
    """Escapes the next inner level's spelling of a value for this text."""

    def before(self, length: int = _CONTEXT) -> str:
        """The text before the placeholder, with `§` for any other."""
        reach = self.start - 3 * length
        window = re.sub(r"\A\w+", "", self.text[reach : self.start]) if reach > 0 else self.text[: self.start]
        return MARK.sub("§", window)[-length:]

    def after(self, length: int = _CONTEXT) -> str:
        return MARK.sub("§", self.text[self.end : self.end + 3 * length])[:length]


class Landing(NamedTuple):
    """Where one placeholder stands."""

    levels: Sequence[Level]
    """The texts that it stands in, from the outermost inwards."""
    is_in_url: bool

    @property
    def place(self) -> Place:
        """The kind of place, which the outermost level decides: a message in a script is still in a file."""
        return next((level.role.place for level in self.levels if level.role.place), "command")

    @property
    def file(self) -> str | None:
        """The file that it is written to. A patch can name another than its call does."""
        files = [level.role.file for level in self.levels if level.role.file and level.role.syntax != "patch"]
        return files[0] if files else None


def landings_in_call(tool: str, arguments: str) -> list[Landing]:
    """Where each placeholder in a call's arguments stands, in order."""
    marked = _marked(arguments)
    return list(_walk(marked, Role("json"), read_arguments(tool, marked), 0).values())


def landings_in(written: str, role: Role) -> list[Landing]:
    """Where each placeholder in a text stands, in order."""
    marked = _marked(written)
    return list(_walk(marked, role, _read(marked, role), 0).values())


def _marked(written: str) -> str:
    numbers = count()
    return PLACEHOLDER.sub(lambda _: mark(next(numbers)), written)


def _read(marked: str, role: Role) -> Iterable[Inner]:
    editor = _EDITORS.get(role.syntax)
    return editor(marked, role.file) if editor else _READERS[role.syntax](marked)


def _walk(marked: str, role: Role, inners: Iterable[Inner], depth: int) -> dict[int, Landing]:
    """By the number of each mark in a text, its landing from that text inwards."""
    read: dict[int, tuple[Escape, Landing]] = {}
    for inner in inners if depth < 2 * DEEPEST else ():
        if inner.role.syntax in ("literal", "url"):
            deeper = dict.fromkeys(marks_in(inner.text), Landing((), inner.role.syntax == "url"))
        elif not read.keys() >= set(marks_in(inner.text)):
            deeper = _walk(inner.text, inner.role, _read(inner.text, inner.role), depth + 1)
        else:
            continue
        for number, landing in deeper.items():
            escape = inner.escape if callable(inner.escape) else inner.escape.get(number, never)
            read.setdefault(number, (escape, landing))

    landings = {}
    for found in MARK.finditer(marked):
        escape, landing = read.get(number := int(found[1]), (only_plain, Landing((), False)))
        if role.syntax not in _TAKES_BACKSLASHES_AS_THEY_ARE and _is_escaped(marked, found.start()):
            escape = never
        landings[number] = landing._replace(
            levels=(Level(role, marked, *found.span(), escape), *landing.levels)
        )
    return landings


def _is_escaped(marked: str, position: int) -> bool:
    before = marked[max(0, position - 64) : position]
    return (len(before) - len(before.rstrip("\\"))) % 2 == 1
