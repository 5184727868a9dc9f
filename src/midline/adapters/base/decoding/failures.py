"""Turning any provider's report of a failure into a typed error that quotes nothing sensitive."""

import re
import time
from collections.abc import Iterable, Mapping
from typing import Any

from midline import errors
from midline.adapters.base.decoding.failure_meaning import meaning_of
from midline.adapters.base.decoding.failure_quotes import LONGEST_MESSAGE, Unquoter
from midline.adapters.base.decoding.failure_report import FailureReport, read_report
from midline.adapters.base.decoding.failure_words import FailureWords, Meaning
from midline.adapters.base.decoding.overflow_numbers import overflow_numbers
from midline.basics.jsonio import Json
from midline.sensitive.scrub import printable

_REQUEST_ID_HEADERS = ("request-id", "x-request-id", "x-amzn-requestid", "apim-request-id")


def provider_error(
    who: str,
    status: int,
    headers: Mapping[str, str],
    body: Any,
    sent: bytes,
    secrets: Iterable[str],
    own_words: Iterable[FailureWords],
) -> errors.ProviderError:
    """`sent` and `secrets` are what the provider may have quoted back."""
    report, hide = read_report(body), Unquoter(sent, secrets)
    meaning = _own_meaning(report, own_words) or meaning_of(report, status, hide.is_echo)

    message = printable(hide(report.words))[:LONGEST_MESSAGE]
    request_id = next(filter(None, map(headers.get, _REQUEST_ID_HEADERS)), report.fields.get("request_id"))
    request_id, code = (
        printable(hide(label[:500]))[:100] if isinstance(label, str) else None
        for label in (request_id, report.code)
    )
    labels = ", ".join(filter(None, (f"HTTP {status}", code, request_id and f"request {request_id}")))
    advice = " Redirects are not followed: give the final URL as base_url." if 300 <= status < 400 else ""
    error = meaning.kind(f"{who} failed ({labels}): {message or 'no reason given.'}{advice}")
    error.status, error.code, error.request_id, error.message = status, code, request_id, message
    error.blocked, error.retry_after = meaning.blocked, _wait_hint(headers, report.fields)
    if isinstance(error, errors.ContextOverflow):
        error.tokens, error.limit = overflow_numbers(report)
    if meaning.retryable is not None:
        error.retryable = meaning.retryable
    elif headers.get("x-should-retry") in ("true", "false"):
        error.retryable = headers["x-should-retry"] == "true"
    return error


def _own_meaning(report: FailureReport, own_words: Iterable[FailureWords]) -> Meaning | None:
    said = " ".join([*report.codes, report.words.lower()])
    return next((Meaning(kind) for kind, pattern in own_words if re.search(pattern, said)), None)


def _wait_hint(headers: Mapping[str, str], detail: Json) -> float | None:
    number = r"\d{1,9}(\.\d+)?"
    if re.fullmatch(number, hint := headers.get("retry-after-ms", "")):
        return float(hint) / 1000
    if re.fullmatch(number, hint := headers.get("retry-after", "")):
        return float(hint)
    if hint:
        from email.utils import mktime_tz, parsedate_tz

        if (date := parsedate_tz(hint)) and 1970 < date[0] < 9999:
            return max(0.0, mktime_tz(date) - time.time())
    delay = re.search(rf"'retryDelay': '({number})s'", str(detail.get("details")))
    return float(delay[1]) if delay else None
