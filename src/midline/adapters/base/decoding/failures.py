"""Turns any provider's report of a failure into a typed error that quotes nothing sensitive.

`read_report` finds the words and codes in the body, whatever its shape. `meaning_of` tells the kind of error
from them, by the rows in `failure_words`. `Unquoter` hides what the message quotes from the request.
"""

import re
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cached_property
from itertools import islice
from typing import Any, NamedTuple

from midline import errors
from midline.adapters.base.decoding import failure_words as rows
from midline.adapters.base.decoding.failure_words import FailureWords, Meaning
from midline.basics import jsonio
from midline.basics.jsonio import Json
from midline.sensitive.scrub import HIDDEN, STRUCTURAL_KEYS, Scrubber, printable, spellings

_REQUEST_ID_HEADERS = ("request-id", "x-request-id", "x-amzn-requestid", "apim-request-id")

_LONGEST_WORDS = 16_000
_MOST_LABELS = 50
_CODE_KEYS = ("code", "type", "status", "__type", "error_code", "error_type", "reason")
_STATUS_KEYS = ("code", "status_code", "statusCode", "status", "http_code")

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

LONGEST_MESSAGE = 2000

_QUOTATION = re.compile(r"""(?<!\w)(['"`]).{0,2000}?\1(?!\w)""", re.DOTALL)
_BREAK = re.compile(r"\\+.|\.\.\.|…")
"""Where a quotation stops being letter for letter: an escape, or a cut."""

_COUNT = r"(\d{1,3}(?:,\d{3}){1,2}|\d{2,9})\b"
_TOKEN_PATTERNS = (
    rf"{_COUNT}(?: tokens| \+ \d+)? ?>",
    rf"(?:resulted in|requested|contains|(?:request|prompt) has)\D{{0,12}}{_COUNT}",
    rf"(?:token count|input length|request \()\D{{0,12}}{_COUNT}",
)
_LIMIT_PATTERNS = (
    rf"> ?{_COUNT}",
    rf"model with {_COUNT}",
    rf"(?:(?:context|prompt|model) (?:length|size|window)|limit|allowed)(?: is| of|:)?(?: only)? \(?{_COUNT}",
)


class FailureReport(NamedTuple):
    """What an error body says, in one shape for all providers."""

    fields: Json
    """The error object, merged over the fields that surround it."""
    words: str
    code: str | None
    """The error code to show to the user."""
    codes: list[str]
    """Every code and type in lower case, the outermost first."""
    statuses: list[int]
    """HTTP statuses that the body names."""
    quotas: list[str]
    """The ids of the quotas that Google says were exceeded, in lower case."""


def provider_error(
    who: str,
    status: int,
    headers: Mapping[str, str],
    body: Any,
    sent: bytes,
    secrets: Iterable[str],
    own_words: Iterable[FailureWords],
) -> errors.ProviderError:
    """The typed error for a failed call. Its message hides quotations of `sent` and of the `secrets`."""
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


def read_report(body: Any) -> FailureReport:
    fields = _error_object(body)
    metadata = fields.get("metadata")
    upstream = metadata.get("raw") if isinstance(metadata, dict) else None  # OpenRouter
    message = fields.get("message") or fields.get("Message") or fields.get("detail")
    said = [part for part in (message, upstream) if part]
    words = " ".join(part if isinstance(part, str) else jsonio.dump(part).decode() for part in said)
    # A gateway passes on its upstream's whole body as a message.
    layers = [fields]
    layers += (_error_object(part.encode(errors="replace")) for part in said if isinstance(part, str))
    labelled = [inner for layer in layers for inner in (layer, *_details(layer))]
    return FailureReport(
        fields,
        words[:_LONGEST_WORDS],
        next((fields[key] for key in _CODE_KEYS if isinstance(fields.get(key), str)), None),
        [_plain_code(label) for label in _labels(labelled, _CODE_KEYS)],
        [int(label) for label in _labels(layers, _STATUS_KEYS) if re.fullmatch("[45][0-9][0-9]", label)],
        list(_labels(labelled, ("quotaId",))),
    )


def _error_object(body: Any) -> Json:
    if isinstance(body, bytes):
        text = body[: 2**20].decode(errors="replace")
        try:
            body = jsonio.parse(text)
        except ValueError:
            return {"message": " ".join(text.split())}
    if isinstance(body, list) and body:  # Gemini wraps a stream's error in a list
        body = body[0]
    if not isinstance(body, dict):
        return {"message": body}
    inner = body.get("error") or next(iter(_objects(body.get("errors"))), {})  # Cloudflare sends a list
    if isinstance(inner, dict):
        return body | inner
    # Beside a message, a string is the error's name.
    if isinstance(inner, str) and isinstance(body.get("message"), str):
        return body | {"message": f"{inner}: {body['message']}"}
    return body | {"message": inner}


def _details(error: Json) -> Iterator[Json]:
    for key in "details", "innererror", "metadata":
        for detail in _objects(error.get(key)):
            yield detail
            yield from _objects(detail.get("violations"))


def _objects(value: Any) -> list[Json]:
    entries = value[:_MOST_LABELS] if isinstance(value, list) else [value]
    return [entry for entry in entries if isinstance(entry, dict)]


def _labels(objects: list[Json], keys: tuple[str, ...]) -> Iterator[str]:
    values = (holder.get(key) for holder in objects for key in keys)
    return (str(value)[:200].lower() for value in values if value and type(value) in (str, int))


def _plain_code(code: str) -> str:
    """An error code without what AWS puts around it, as in `namespace#Name:url`."""
    return code.partition(":")[0].rpartition("#")[2]


def meaning_of(report: FailureReport, status: int, is_echo: IsEcho) -> Meaning:
    """The kind of a failure: by its code, then by its words, then by its status.

    `is_echo` tells whether words in the message are only quoted from the request.
    """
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
    if status >= 500:
        return rows.SERVER
    return _BY_STATUS.get(status, rows.INVALID if status >= 400 else Meaning(errors.ProviderError))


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


def _strings(data: Any) -> Iterator[str]:
    pending = [data]
    while pending:
        value = pending.pop()
        if isinstance(value, dict):
            pending += (item for key, item in value.items() if key not in STRUCTURAL_KEYS)
        elif isinstance(value, list):
            pending += value
        elif isinstance(value, str) and len(value) >= 12:
            yield value
            pending.append(jsonio.held_in(value))  # arguments can come back in another spelling


class Unquoter:
    """Scrubs a message, and hides what it quotes from the request: whole values, and long pieces of them."""

    def __init__(self, sent: bytes, secrets: Iterable[str]) -> None:
        self._sent, self._secrets = sent, list(secrets)
        self._scrub = Scrubber(*self._secrets)

    @cached_property
    def _values(self) -> list[str]:
        return sorted({*_strings(jsonio.parse(self._sent)), *_strings(self._secrets)}, key=len, reverse=True)

    @cached_property
    def _everything(self) -> str:
        return "\0".join(self._values)

    @cached_property
    def _lowered(self) -> str:
        text, step = self._everything, 2**17  # at once, that would take twelve times the text's memory
        return "".join(text[start : start + step].lower() for start in range(0, len(text), step))

    def is_echo(self, match: re.Match[str]) -> bool:
        """Whether these words of a lower-cased message are the request's, and not the provider's own.

        Being in the request is not enough, since a conversation may be about the very error that it gets.
        """
        said, (start, end) = match.string, match.span()
        if match[0] not in self._lowered:
            return False
        for quotation in _QUOTATION.finditer(said):
            if quotation.start() < start and end < quotation.end():
                before, after = said[quotation.start() + 1 : start], said[end : quotation.end() - 1]
                if _BREAK.split(before)[-1] + match[0] + _BREAK.split(after)[0] in self._lowered:
                    return True
        whole = (value.lower() for value in self._values if len(match[0]) < len(value) < len(said))
        return any(said.find(value, max(1, end - len(value)), start + len(value)) > 0 for value in whole)

    def __call__(self, text: str) -> str:
        message: str = self._scrub(text)
        if len(message) < 12:
            return message
        for value in self._values:
            if len(value) <= len(message):
                for spelling in spellings(value):
                    message = message.replace(spelling, HIDDEN)
        return re.sub(
            r"[\w+/=-]{16,}",
            lambda run: HIDDEN if run[0] in self._everything else run[0],
            message[: LONGEST_MESSAGE + 200],
        )


def overflow_numbers(report: FailureReport) -> tuple[int | None, int | None]:
    """The request's size and the model's limit in tokens, as far as an overflow's report names them."""
    words = report.words.lower()
    given = report.fields.get("n_prompt_tokens"), report.fields.get("n_ctx")  # llama.cpp
    tokens, limit = (
        field if type(field) is int else _first_number(patterns, words)
        for field, patterns in zip(given, (_TOKEN_PATTERNS, _LIMIT_PATTERNS), strict=True)
    )
    return tokens or None, limit or None


def _first_number(patterns: tuple[str, ...], words: str) -> int | None:
    found = next(filter(None, (re.search(pattern, words) for pattern in patterns)), None)
    return int(found[1].replace(",", "")) if found else None
