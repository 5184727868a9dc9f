"""Finding credentials in text, by their shape, their label or their place in a known format.

One pass finds the hints of all the rules, and each rule then looks only where its hints stand. All of it runs
in linear time: a rule looks a bounded way around a hint, and reads further only through what it keeps.
"""

import re
from functools import cache, partial
from typing import TYPE_CHECKING

from midline.basics.forks import Lock
from midline.sensitive.credentials.code import Source
from midline.sensitive.credentials.hints import HintFinder
from midline.sensitive.credentials.outputs import find_in_output
from midline.sensitive.credentials.tokens import TOKENS, issuers_of
from midline.sensitive.credentials.values import might_be_ordinary
from midline.sensitive.escapes import search_strings
from midline.sensitive.findings import Finding

if TYPE_CHECKING:
    from midline.sensitive.credentials.rules import Rule

__all__ = ["KNOWN_BY_CONTEXT", "KNOWN_BY_SHAPE", "find_credentials", "find_in_output", "issuers_of"]

KNOWN_BY_SHAPE = ("private_key", *dict.fromkeys(token.kind for token in TOKENS))
"""Kinds that are long, random and recognised wherever they stand."""
KNOWN_BY_CONTEXT = ("password", "secret", "bearer_token", "cookie", "url_password")
"""Kinds that can be any text at all, so that only their surroundings give them away."""

_LONE_RETURN = re.compile(r"\r(?!\n)")  # the line end of Excel's "CSV (Macintosh)"


def find_credentials(text: str, *, wary: bool = False) -> list[Finding]:
    """Every credential in `text`, at any depth of escaping. Findings can overlap.

    With `wary`, any value counts after a weak label such as `token`. That suits a log, where a false mask
    costs little.
    """
    return search_strings(text, partial(_in_one_layer, wary=True) if wary else _in_one_layer)


_compiling = Lock()
"""Threads that start together would otherwise each compile the rules."""


@cache
def _rules() -> tuple[list["Rule"], HintFinder]:
    with _compiling.held():
        return _compiled_rules()


@cache
def _compiled_rules() -> tuple[list["Rule"], HintFinder]:
    from midline.sensitive.credentials.rules import rules  # their patterns would slow `import midline`

    every_rule = list(rules())
    return every_rule, HintFinder(rule.hints for rule in every_rule)


def _in_one_layer(text: str, wary: bool = False) -> list[Finding]:
    every_rule, find_hints = _rules()
    hits = find_hints(text)
    if not hits:
        return []
    source = Source(_LONE_RETURN.sub("\n", text) if "\r" in text else text, wary)
    return [
        finding._replace(doubtful=True)
        if finding.kind in KNOWN_BY_CONTEXT and might_be_ordinary(finding.value_in(text))
        else finding
        for number in sorted(hits)
        for finding in every_rule[number].find(source, hits[number])
    ]
