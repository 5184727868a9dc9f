"""Finding credentials in text, by their shape, their label or their place in a known format.

All of it runs in linear time: a match may start only at the edge of a run, or looks a bounded way ahead.
"""

import re
from functools import cache
from typing import TYPE_CHECKING

from midline.sensitive.credentials.outputs import find_in_output
from midline.sensitive.credentials.rules import RULES
from midline.sensitive.credentials.tokens import TOKENS, issuers_of
from midline.sensitive.credentials.values import might_be_ordinary
from midline.sensitive.findings import Finding
from midline.sensitive.layers import search_strings

if TYPE_CHECKING:
    from ahocorasick_rs import BytesAhoCorasick

__all__ = ["KNOWN_BY_CONTEXT", "KNOWN_BY_SHAPE", "find_credentials", "find_in_output", "issuers_of"]

KNOWN_BY_SHAPE = ("private_key", *dict.fromkeys(token.kind for token in TOKENS))
"""Kinds that are long, random and recognised wherever they stand."""
KNOWN_BY_CONTEXT = ("password", "secret", "bearer_token", "cookie", "url_password")
"""Kinds that can be any text at all, so that only their surroundings give them away."""

_WINDOW = 2**16  # bounds the list of hits
_OVERLAP = 32
_LONE_RETURN = re.compile(r"\r(?!\n)")  # the line end of Excel's "CSV (Macintosh)"


def find_credentials(text: str) -> list[Finding]:
    """Every credential in `text`, at any depth of escaping. Findings can overlap."""
    return search_strings(text, _in_one_layer)


@cache
def _hints() -> tuple["BytesAhoCorasick", list[int]]:
    from ahocorasick_rs import BytesAhoCorasick, Implementation

    hints = [(hint.lower(), number) for number, rule in enumerate(RULES) for hint in rule.hints]
    matcher = BytesAhoCorasick([hint.encode() for hint, _ in hints], implementation=Implementation.DFA)
    return matcher, [number for _, number in hints]


def _in_one_layer(text: str) -> list[Finding]:
    matcher, rule_numbers = _hints()
    hinted: set[int] = set()
    for start in range(0, len(text), _WINDOW):
        window = text[start : start + _WINDOW + _OVERLAP].lower().encode(errors="replace")
        for hint, _, _ in matcher.find_matches_as_indexes(window, overlapping=True):
            hinted.add(rule_numbers[hint])
    if not hinted:
        return []
    text = _LONE_RETURN.sub("\n", text)
    return [
        finding._replace(
            doubtful=finding.kind in KNOWN_BY_CONTEXT and might_be_ordinary(finding.value_in(text))
        )
        for number in sorted(hinted)
        for finding in RULES[number].find(text)
    ]
