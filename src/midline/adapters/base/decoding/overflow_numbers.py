"""The sizes that a provider names when a request does not fit."""

import re

from midline.adapters.base.decoding.failure_report import FailureReport

_COUNT = r"(\d{1,3}(?:,\d{3}){1,2}|\d{2,9})\b"
_TOKENS = (
    rf"{_COUNT}(?: tokens| \+ \d+)? ?>",
    rf"(?:resulted in|requested|contains|(?:request|prompt) has)\D{{0,12}}{_COUNT}",
    rf"(?:token count|input length|request \()\D{{0,12}}{_COUNT}",
)
_LIMITS = (
    rf"> ?{_COUNT}",
    rf"model with {_COUNT}",
    rf"(?:(?:context|prompt|model) (?:length|size|window)|limit|allowed)(?: is| of|:)?(?: only)? \(?{_COUNT}",
)


def overflow_numbers(report: FailureReport) -> tuple[int | None, int | None]:
    """The request's tokens and the limit."""
    words = report.words.lower()
    given = report.fields.get("n_prompt_tokens"), report.fields.get("n_ctx")  # llama.cpp
    tokens, limit = (
        field if type(field) is int else _first_number(patterns, words)
        for field, patterns in zip(given, (_TOKENS, _LIMITS), strict=True)
    )
    return tokens or None, limit or None


def _first_number(patterns: tuple[str, ...], words: str) -> int | None:
    found = next(filter(None, (re.search(pattern, words) for pattern in patterns)), None)
    return int(found[1].replace(",", "")) if found else None
