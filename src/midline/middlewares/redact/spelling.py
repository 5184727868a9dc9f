"""Spelling a value for the place where the model has put its placeholder.

In a line that the model has copied, the value gets the spelling that it had there. Anywhere else it is
escaped for each syntax that it lands in, from the innermost outwards.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import takewhile
from operator import eq
from typing import NamedTuple

from midline.middlewares.redact.destination import Origin
from midline.middlewares.redact.mask import MaskedText
from midline.middlewares.redact.places import is_among_files
from midline.middlewares.redact.syntax import Landing, Level, landings_in
from midline.middlewares.redact.syntax.base import TEXT, Requoted
from midline.middlewares.redact.syntax.roles import syntax_of_file
from midline.sensitive.escapes import COLOUR, unescape
from midline.sensitive.placeholders import PLACEHOLDER

_MOST_LINES = 256  # that are compared for one value, the latest ones
_LINE_BREAK = re.compile("[\r\n]")


class Spelled(NamedTuple):
    """A value as it is to be written in one place."""

    text: str
    quote: str = ""
    """The quote on each side of the placeholder that the text replaces too."""


class _Line(NamedTuple):
    """The surroundings of a placeholder, as they read inside some of the strings that it stands in."""

    earlier: str
    """All the nearby text before it, across lines."""
    before: str
    after: str
    depth: int
    """How many more strings the placeholder is nested in."""


class _Shown(NamedTuple):
    """A line that the model has been shown, and what stood in the place of its placeholder."""

    line: _Line
    spelling: str | Requoted


class Spellings:
    """Spells values, given the masked `texts` of a request."""

    def __init__(self, texts: Iterable[MaskedText]) -> None:
        self._texts: dict[str, dict[int, MaskedText]] = {}
        for text in texts:
            for spot in text.spots:
                self._texts.setdefault(spot.claim.placeholder, {})[id(text)] = text
        self._landings: dict[int, dict[int, Landing]] = {}
        self._shown: dict[str, list[_Shown]] = {}

    def spell(self, placeholder: str, origin: Origin, landing: Landing) -> Spelled | None:
        """The spelling to write in the place of the placeholder, or `None` if no spelling is sure."""
        if placeholder not in self._shown:
            self._shown[placeholder] = list(dict.fromkeys(self._lines_with(placeholder)))[-_MOST_LINES:]
        levels = landing.levels
        for depth, level in enumerate(levels):
            line = _line_of(level, len(levels) - 1 - depth)
            copied = _copied(line, level, origin, self._shown[placeholder])
            if copied is not None and (spelled := _escaped(copied, levels[:depth], levels[0])):
                return spelled
        return _escaped(origin.meaning.reveal(), levels, levels[0])

    def _lines_with(self, placeholder: str) -> Iterator[_Shown]:
        for key, (text, spots) in self._texts.get(placeholder, {}).items():
            if key not in self._landings:
                starts = (match.start() for match in PLACEHOLDER.finditer(text))
                self._landings[key] = dict(zip(starts, landings_in(text, TEXT), strict=True))
            for spot in [spot for spot in spots if spot.claim.placeholder == placeholder][-_MOST_LINES:]:
                if landing := self._landings[key].get(spot.start):
                    yield from _views(landing.levels, spot.spelling.reveal(), spot.bare)


def _views(levels: Sequence[Level], spelling: str, was_number: bool) -> Iterator[_Shown]:
    """Each form in which the model may copy a line: out of any string around it, with or without colours."""
    for depth, level in enumerate(levels):
        line = _line_of(level, len(levels) - 1 - depth)
        # A number in JSON had no quotes until its placeholder needed them.
        yield _Shown(line, Requoted(spelling, '"') if was_number and not depth else spelling)
        if COLOUR.search(line.earlier + spelling + line.after):
            earlier, before, after = (COLOUR.sub("", text) for text in line[:3])
            yield _Shown(_Line(earlier, before, after, line.depth), COLOUR.sub("", spelling))
        spelling = unescape(spelling)


def _line_of(level: Level, depth: int) -> _Line:
    earlier = level.before()
    return _Line(earlier, _LINE_BREAK.split(earlier)[-1].lstrip(), _LINE_BREAK.split(level.after())[0], depth)


def _copied(line: _Line, level: Level, origin: Origin, shown: Sequence[_Shown]) -> str | Requoted | None:
    """The spelling in the line that this one is a copy of, if there is one and it may be used here."""
    role = level.role
    if role.syntax not in ("text", "prose") and not role.is_document:
        return None
    copies = [other for other in shown if _is_copy(line, other.line, is_settled=role.is_document)]
    if role.file is not None and is_among_files(role.file, origin.files):
        if not copies or not (line.before or line.after):
            return _in_own_file(line, role.syntax, shown)
    elif role.syntax not in ("text", "prose", "env", *(syntaxes := set(map(syntax_of_file, origin.files)))):
        # Each language has its own quoting. Only a line of unknown origin may be in this one.
        copies = [] if syntaxes - {None} else [o for o in copies if _is_safe_anywhere(line, o, role.syntax)]
    best = max(reversed(copies), key=lambda other: _likeness(line, other.line), default=None)
    return best and best.spelling


def _in_own_file(line: _Line, syntax: str, shown: Sequence[_Shown]) -> str | None:
    """The spelling that a file has, for a piece of the value's line or for a variable with a new name."""

    def fits(other: _Line) -> bool:
        if syntax in ("env", "text", "unsure") and "=" in line.before:
            return other.before.endswith(line.before[line.before.index("=") :]) and "\\" not in other.before
        return other.before.endswith(line.before) and other.after.startswith(line.after[:1])

    # The file's own text is the innermost that has more than the value.
    fitting = [other for other in shown if (other.line.before or other.line.after) and fits(other.line)]
    best = min(reversed(fitting), key=lambda other: other.line.depth, default=None)
    return best.spelling if best and isinstance(best.spelling, str) else None


def _is_copy(line: _Line, shown: _Line, *, is_settled: bool) -> bool:
    """Whether two lines are the same, but for something like a line number in front of one.

    Unless the whole line `is_settled`, a stream has only the rest of the word yet.
    """
    shorter, longer = sorted((line.before, shown.before), key=len)
    extra = longer.removesuffix(shorter)
    # With a backslash or an odd quote in front, one is inside a string that the other is not in.
    if not longer.endswith(shorter) or "\\" in extra or any(extra.count(quote) % 2 for quote in "\"'"):
        return False
    if re.search(r"\w", shorter):  # the same label
        return line.after[:1].strip() in ("", shown.after[:1]) or not shown.after.strip()
    # With no label in front, the rest must be the same, and the other line must have no label either.
    after, other = (text if is_settled else re.split(r"\s", text)[0] for text in (line.after, shown.after))
    return after.strip() == other.strip() and not extra.rstrip().endswith(("=", ":", '"', "'"))


def _is_safe_anywhere(line: _Line, shown: _Shown, syntax: str) -> bool:
    """Whether a whole line has been copied, with a value that is quoted or a number."""
    is_quoted = line.before.endswith("'") or ('"' in line.before and syntax != "shell")
    is_number = isinstance(shown.spelling, str) and shown.spelling.isdigit()
    return line.after.strip() == shown.line.after.strip() and (is_quoted or is_number)


def _likeness(line: _Line, shown: _Line) -> tuple[bool, bool, int]:
    alike = takewhile(bool, map(eq, reversed(line.earlier), reversed(shown.earlier)))
    return line.depth == shown.depth, line.earlier == shown.earlier, sum(alike)


def _escaped(value: str | Requoted, levels: Sequence[Level], outermost: Level) -> Spelled | None:
    """`value` escaped for each of the `levels`."""
    text, quote = value if isinstance(value, Requoted) else (value, "")
    for level in reversed(levels):
        spelled, around = level.escape(text), level.escape(quote) if quote else ""
        if spelled is None or not isinstance(around, str) or (quote and isinstance(spelled, Requoted)):
            return None
        text, quote = spelled if isinstance(spelled, Requoted) else (spelled, around)
    fills_its_quotes = outermost.text.endswith(quote, 0, outermost.start) and outermost.text.startswith(
        quote, outermost.end
    )
    return Spelled(text, quote) if fills_its_quotes and re.fullmatch(r"""[\\"']{0,32}""", quote) else None
