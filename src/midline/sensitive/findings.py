"""What a search for sensitive text gives, and the two plain ways to search: patterns and known strings."""

import re
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from typing import NamedTuple

Span = tuple[int, int]
Detector = Callable[[str], Iterable[Span]]
"""A pure function from text to the spans in it that are sensitive."""

_UNMISTAKABLE, _HUGE = 16, 2**15
# Only ASCII makes a word here, since Chinese and other scripts put no space around a value.
_WORD_EDGE = re.compile(r"(?<![A-Za-z0-9])|(?![A-Za-z0-9])|(?<=\\[nrt])|(?<=%[0-9A-F]{2})")
_WINDOW, _REACH = 2**17, 2**13
"""Python runs no other thread during one search, so a long text is searched a window at a time."""
_SURROGATE = re.compile("[\ud800-\udfff]")


class Finding(NamedTuple):
    """One sensitive span of a text, and its kind."""

    start: int
    end: int
    kind: str
    label: str = ""
    """The name that gave the value away, if its shape did not."""
    label_at: int | None = None
    value: str | None = None
    """The text of the span with its escapes undone, where that is something else."""
    bare: bool = False
    """Whether it is a number in JSON, where anything that takes its place needs quotes."""
    doubtful: bool = False
    """Whether the evidence is thin. Such a value is masked where it stands, and nowhere else."""

    def value_in(self, text: str) -> str:
        return text[self.start : self.end] if self.value is None else self.value


Finder = Callable[[str], Iterable[Finding]]


def short_matches(pattern: re.Pattern[str], text: str) -> Iterator[re.Match[str]]:
    """`pattern.finditer(text)`, for a pattern that a match's first few thousand characters match too."""
    return pattern.finditer(text) if len(text) <= _WINDOW else _matches_by_window(pattern, text)


def _matches_by_window(pattern: re.Pattern[str], text: str) -> Iterator[re.Match[str]]:
    start = 0
    while start < len(text):
        end = start + _WINDOW
        for match in pattern.finditer(text, start, end + 2 * _REACH):
            if match.start() >= end:
                break
            if match.end() > end + _REACH:  # it may go on, or fail, beyond what the search saw
                whole = pattern.match(text, match.start())
                yield from filter(None, [whole])
                start = end = whole.end() if whole else match.start() + 1
                break
            yield match
            start = match.end()
        start = max(start, end)


class Shape:
    """A detector made of a pattern. A group named `value` narrows the span, and `check` can veto it."""

    _matches: Callable[[re.Pattern[str], str], Iterator[re.Match[str]]] = staticmethod(re.finditer)

    def __init__(self, pattern: str | re.Pattern[str], check: Callable[[str], object] | None = None) -> None:
        self._source, self._check = pattern, check

    @cached_property
    def _pattern(self) -> re.Pattern[str]:
        return re.compile(self._source)

    def __call__(self, text: str) -> Iterator[Span]:
        group = self._pattern.groupindex.get("value", 0)
        for match in self._matches(self._pattern, text):
            if match[group] and (self._check is None or self._check(match[group])):
                yield match.span(group)


class ShortShape(Shape):
    """A `Shape` whose pattern suits `short_matches`."""

    _matches = staticmethod(short_matches)


def of_kind(kind: str, detect: Detector) -> Finder:
    """A finder that reports a detector's spans as findings of `kind`."""
    return lambda text: (Finding(start, end, kind) for start, end in detect(text) if start < end)


def joined(findings: Iterable[Finding], rank: Callable[[str], int]) -> list[Finding]:
    """The findings in order, with those that overlap made one, of the kind that ranks lowest."""
    result: list[Finding] = []
    for finding in sorted(findings, key=lambda finding: (finding.start, -finding.end)):
        if not result or finding.start >= result[-1].end:
            result.append(finding)
            continue
        last = result[-1]
        if finding.end > last.end:
            last = last._replace(end=finding.end, value=None)
        elif finding[:2] == last[:2] and last.value is None:
            last = last._replace(value=finding.value)
        result[-1] = last._replace(
            kind=min(last.kind, finding.kind, key=rank), doubtful=last.doubtful and finding.doubtful
        )
    return result


def replaced(text: str, findings: Iterable[Finding], stand_in: Callable[[Finding], str]) -> str:
    """`text` with a stand-in for each finding. The same object if there are none."""
    pieces: list[str] = []
    done = 0
    for finding in findings:
        pieces += text[done : finding.start], stand_in(finding)
        done = finding.end
    return "".join([*pieces, text[done:]]) if pieces else text


def encodable(text: str) -> str:
    """`text` with U+FFFD for each surrogate, which the matcher cannot take. Positions stay as they were."""
    return text if text.isascii() else _SURROGATE.sub("\ufffd", text)


class Literals:
    """A detector for exactly these strings. With `as_words`, a short one is not found inside a word."""

    def __init__(self, values: Iterable[str], *, as_words: bool = False) -> None:
        self._as_words = as_words
        wanted = [encodable(value) for value in values if value]
        # The matcher takes fifty times its strings' size, so a very long one is looked for by itself.
        self._huge = [(index, value) for index, value in enumerate(wanted) if len(value) > _HUGE]
        self._indices = [index for index, value in enumerate(wanted) if len(value) <= _HUGE]
        wanted = [wanted[index] for index in self._indices]
        self._matcher, self._longest = None, max(map(len, wanted), default=0)
        if wanted:
            from ahocorasick_rs import AhoCorasick, Implementation, MatchKind

            self._matcher = AhoCorasick(
                wanted, MatchKind.LeftmostLongest, implementation=Implementation.NoncontiguousNFA
            )

    def matches(self, text: str) -> Iterator[tuple[int, int, int]]:
        """The index of the string, and the start and end, of each match."""
        offset = 0
        while self._matcher and offset < len(text):
            window, done = encodable(text[offset : offset + _WINDOW + self._longest]), _WINDOW
            for index, start, end in self._matcher.find_matches_as_indexes(window):
                if start < _WINDOW:
                    done = max(done, end)
                    if not self._as_words or _stands_alone(text, offset + start, offset + end):
                        yield self._indices[index], offset + start, offset + end
            offset += done
        for index, value in self._huge:
            whole, end = encodable(text), 0
            while (start := whole.find(value, end)) >= 0:
                yield index, start, (end := start + len(value))

    def __call__(self, text: str) -> Iterator[Span]:
        return ((start, end) for _, start, end in self.matches(text))


def _stands_alone(text: str, start: int, end: int) -> bool:
    """Whether a span is too long to be there by chance, or else is not inside a word."""
    return end - start >= _UNMISTAKABLE or bool(_WORD_EDGE.match(text, start) and _WORD_EDGE.match(text, end))
