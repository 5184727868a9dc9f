"""The one pass over a text that tells each rule where to look."""

import re
from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from itertools import product

Hits = Sequence[int]
"""Where a rule's hints start in a text, in the order in which they end."""

_WINDOW = 2**16  # bounds the matcher's list of results
_OVERLAP = 64  # no hint is longer

compiled = cache(re.compile)
"""Compiles a pattern when it is first needed, since most texts need few of them."""


def in_any_case(*hints: str) -> list[str]:
    """Each hint as it is written, and in lower case, capitals, title case and sentence case."""
    spellings = (str, str.lower, str.upper, str.title, str.capitalize)
    return list(dict.fromkeys(spell(hint) for hint in hints for spell in spellings))


def in_every_case(*hints: str) -> list[str]:
    """Each hint with every mix of capitals and small letters, which suits only short ones."""
    return ["".join(mix) for hint in hints for mix in product(*zip(hint, hint.upper(), strict=True))]


def just_before(pattern: str, text: str, position: int, reach: int) -> re.Match[str] | None:
    """The match of `pattern` that ends at `position` and starts at most `reach` characters earlier."""
    return compiled(rf"(?:{pattern})\Z").search(text, max(0, position - reach), position)


class HintFinder:
    """Finds the hints of many rules at once, at a cost that does not depend on how many there are."""

    def __init__(self, hints_by_rule: Iterable[Sequence[str]]) -> None:
        from ahocorasick_rs import BytesAhoCorasick, Implementation

        hints = [(hint.encode(), rule) for rule, hints in enumerate(hints_by_rule) for hint in hints]
        self._matcher = BytesAhoCorasick([hint for hint, _ in hints], implementation=Implementation.DFA)
        self._rules = [rule for _, rule in hints]

    def __call__(self, text: str) -> dict[int, "array[int]"]:
        """The hits of each rule that has any, by the rule's number."""
        hits: dict[int, array[int]] = defaultdict(lambda: array("I"))
        rules = self._rules
        for offset in range(0, len(text), _WINDOW):
            window = text[offset : offset + _WINDOW + _OVERLAP]
            encoded = window.encode(errors="replace")
            found = self._matcher.find_matches_as_indexes(encoded, overlapping=True)
            for hint, start, _ in found if len(encoded) == len(window) else _in_characters(found, encoded):
                if start < _WINDOW:
                    hits[rules[hint]].append(offset + start)
        return hits


def _in_characters(found: list[tuple[int, int, int]], encoded: bytes) -> Iterator[tuple[int, int, int]]:
    """The matches with their starts counted in characters. The matcher counts bytes."""
    done = characters = 0
    for hint, start, end in sorted(found, key=lambda match: match[1]):
        characters += len(encoded[done:start].decode())
        done = start
        yield hint, characters, end
