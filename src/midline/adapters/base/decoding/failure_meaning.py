"""Telling what a failure means: by its code, then by the provider's own words, then by its status."""

import re
from collections.abc import Callable, Iterator
from itertools import islice

from midline import errors
from midline.adapters.base.decoding import failure_words as rows
from midline.adapters.base.decoding.failure_report import FailureReport
from midline.adapters.base.decoding.failure_words import Meaning

_BY_CODE = {code: meaning for meaning, codes in rows.CODES.items() for code in codes.split()}
_LIMITS = rows.QUOTA, rows.OVER_RATE_ALONE, rows.RATE
# A refused key or a throttle says nothing about the request, though it may speak of tokens and models.
_POSSIBLE = {401: (rows.QUOTA,), 402: (), 429: _LIMITS}
_BY_STATUS = {
    200: rows.ABANDONED,
    401: rows.AUTH,
    402: rows.QUOTA,
    403: rows.AUTH,
    404: rows.NOT_FOUND,
    408: Meaning(errors.BadRequest, retryable=True),
    409: Meaning(errors.BadRequest, retryable=True),
    424: rows.SERVER,  # Bedrock's, for a failure in the model
    429: rows.RATE,
}
_MOST_ECHOES = 20

IsEcho = Callable[[re.Match[str]], bool]


def meaning_of(report: FailureReport, status: int, is_echo: IsEcho) -> Meaning:
    """`is_echo` tells whether words in the message are only quoted from the request."""
    usual = _usual_status(report, status)
    meaning = _by_code(report) or _by_words(report, usual, is_echo) or _by_status(usual)
    if meaning.blocked and status == 200:
        return meaning._replace(kind=errors.GenerationFailed)
    if meaning is rows.RATE and status == 413:
        return rows.OVER_RATE_ALONE
    return meaning


def _by_code(report: FailureReport) -> Meaning | None:
    # Google lists each quota that was exceeded, and the longest wait counts.
    if any("perday" in quota for quota in report.quotas):
        return rows.QUOTA
    return next((_BY_CODE[code] for code in report.codes if code in _BY_CODE), None)


def _by_words(report: FailureReport, status: int, is_echo: IsEcho) -> Meaning | None:
    said = report.words.lower()
    found = [
        (match.start(), meaning)
        for meaning in _POSSIBLE.get(status, rows.WORDS)
        for match in islice(re.finditer("|".join(rows.WORDS[meaning]), said, re.DOTALL), _MOST_ECHOES)
        if not is_echo(match)
    ]
    return min(found, key=lambda place: place[0])[1] if found else None


def _by_status(status: int) -> Meaning:
    if status in _BY_STATUS:
        return _BY_STATUS[status]
    return rows.SERVER if status >= 500 else rows.INVALID if status >= 400 else Meaning(errors.ProviderError)


def _usual_status(report: FailureReport, status: int) -> int:
    """The status that this failure has where it is reported plainly."""
    named = list(_named_statuses(report))
    if 429 in named and status != 402:  # Groq throttles with 413 too, and Bedrock with 400
        return 429
    if status != 200:
        return status
    if known := [*report.statuses, *named]:
        return known[0]
    if re.search(r"rate.?limit|too many requests", report.words, re.IGNORECASE):
        return 429
    # The request was accepted, so a failure that has no name is the server's.
    return 500 if set(report.codes) <= {"error", "failed"} else 200


def _named_statuses(report: FailureReport) -> Iterator[int]:
    for code in report.codes:
        yield from (status for status, pattern in rows.STATUS_BY_CODE.items() if re.search(pattern, code))
