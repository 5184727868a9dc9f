"""Searching for known strings, in one pass however many there are."""

import re
from collections.abc import Iterable, Iterator

from midline.sensitive.findings import Span

_UNMISTAKABLE = 16
# Only ASCII makes a word here, since Chinese and other scripts put no space around a value.
_WORD_EDGE = re.compile(r"(?<![A-Za-z0-9])|(?![A-Za-z0-9])|(?<=\\[nrt])|(?<=%[0-9A-F]{2})")
_SURROGATE = re.compile("[\ud800-\udfff]")


def encodable(text: str) -> str:
    """`text` with U+FFFD for each surrogate, which the matcher cannot take. Positions stay as they were."""
    return text if text.isascii() else _SURROGATE.sub("\ufffd", text)


class Literals:
    """A detector for exactly these strings. With `as_words`, a short one is not found inside a word."""

    def __init__(self, values: Iterable[str], *, as_words: bool = False) -> None:
        self._as_words = as_words
        self._matcher = None
        if wanted := [encodable(value) for value in values if value]:
            from ahocorasick_rs import AhoCorasick, Implementation, MatchKind

            self._matcher = AhoCorasick(
                wanted, MatchKind.LeftmostLongest, implementation=Implementation.NoncontiguousNFA
            )

    def matches(self, text: str) -> Iterator[tuple[int, int, int]]:
        """The index of the string, and the start and end, of each match."""
        for index, start, end in (
            self._matcher.find_matches_as_indexes(encodable(text)) if self._matcher else ()
        ):
            anywhere = not self._as_words or end - start >= _UNMISTAKABLE
            if anywhere or (_WORD_EDGE.match(text, start) and _WORD_EDGE.match(text, end)):
                yield index, start, end

    def __call__(self, text: str) -> Iterator[Span]:
        return ((start, end) for _, start, end in self.matches(text))
