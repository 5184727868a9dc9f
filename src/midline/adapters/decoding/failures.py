"""Turning any provider's report of a failure into a typed error that quotes nothing sensitive."""

import re
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cached_property
from typing import Any

from midline import errors
from midline.adapters.decoding.failure_words import FAILURE_WORDS, FailureWords
from midline.basics import jsonio
from midline.basics.jsonio import Json
from midline.sensitive.scrub import HIDDEN, STRUCTURAL_KEYS, Scrubber, printable, spellings

_LONGEST_MESSAGE = 2000

# Failures inside a stream have no status of their own.
_STATUS_BY_NAME = {
    r"overloaded|server_error|api_error|unavailable|internal|timeout": 500,
    r"rate_limit|resource_exhausted": 429,
    r"authentication|permission": 401,
    r"invalid_request|invalid_argument": 400,
}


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
    detail = _detail(body)
    code = next((detail[key] for key in ("code", "type", "status") if isinstance(detail.get(key), str)), None)
    words = _words(detail)[: 8 * _LONGEST_MESSAGE]
    names = f"{code} {detail.get('type')}".lower()
    kind = _classify(
        _effective_status(status, detail, names),
        f"{names} {words} {detail.get('details')}".lower(),
        own_words,
    )

    hide = _Unquoter(sent, secrets)
    message = printable(hide(words))[:_LONGEST_MESSAGE]
    request_id = headers.get("request-id") or headers.get("x-request-id") or detail.get("request_id")
    request_id, code = (
        printable(hide(label[:500]))[:100] if isinstance(label, str) else None for label in (request_id, code)
    )
    labels = ", ".join(filter(None, (f"HTTP {status}", code, request_id and f"request {request_id}")))
    advice = " Redirects are not followed: give the final URL as base_url." if 300 <= status < 400 else ""
    error = kind(f"{who} failed ({labels}): {message or 'no reason given.'}{advice}")
    error.status, error.code, error.request_id, error.message = status, code, request_id, message
    error.retry_after = _wait_hint(headers, detail)
    if status in (408, 409) and kind is errors.BadRequest:
        error.retryable = True
    if headers.get("x-should-retry") in ("true", "false") and kind is not errors.QuotaExceeded:
        error.retryable = headers["x-should-retry"] == "true"
    return error


def _detail(body: Any) -> Json:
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
    inner = body.get("error") or {}
    return body | (inner if isinstance(inner, dict) else {"message": inner})


def _words(detail: Json) -> str:
    metadata = detail.get("metadata")
    upstream = metadata.get("raw") if isinstance(metadata, dict) else None  # OpenRouter
    said = filter(None, (detail.get("message") or detail.get("detail"), upstream))
    return " ".join(part if isinstance(part, str) else jsonio.dump(part).decode() for part in said)


def _effective_status(status: int, detail: Json, names: str) -> int:
    if status != 200:
        return status
    numbers = [detail[key] for key in ("code", "status_code") if type(detail.get(key)) is int]
    named = [number for pattern, number in _STATUS_BY_NAME.items() if re.search(pattern, names)]
    return int([*numbers, *named, 200][0])


def _classify(status: int, said: str, own_words: Iterable[FailureWords]) -> type[errors.ProviderError]:
    meant = [kind for kind, pattern in (*own_words, *FAILURE_WORDS) if re.search(pattern, said)]
    if status == 402 or (status < 500 and errors.QuotaExceeded in meant):
        return errors.QuotaExceeded
    if status == 429:
        return errors.RateLimited
    if status in (401, 403) or "api_key_invalid" in said:
        return errors.AuthenticationError
    if status >= 500:
        return errors.ServerError
    if meant:
        return errors.StateRejected if errors.StateRejected in meant else meant[0]
    if status == 404 or "model_not_found" in said:
        return errors.NotFound
    if status >= 400:
        return errors.BadRequest
    return errors.GenerationFailed if status == 200 else errors.ProviderError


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
            if value.startswith(("{", "[")):  # arguments can come back in another spelling
                with suppress(ValueError):
                    pending.append(jsonio.parse(value))


class _Unquoter:
    """Scrubs a message, and hides what it quotes from the request: whole values, and long pieces of them."""

    def __init__(self, sent: bytes, secrets: Iterable[str]) -> None:
        self._sent, self._secrets = sent, list(secrets)
        self._scrub = Scrubber(*self._secrets)

    @cached_property
    def _values(self) -> list[str]:
        return sorted({*_strings(jsonio.parse(self._sent)), *_strings(self._secrets)}, key=len, reverse=True)

    def __call__(self, text: str) -> str:
        message: str = self._scrub(text)
        if len(message) < 12:
            return message
        for value in self._values:
            if len(value) <= len(message):
                for spelling in spellings(value):
                    message = message.replace(spelling, HIDDEN)
        everything = "\0".join(self._values)
        return re.sub(
            r"[\w+/=-]{16,}",
            lambda run: HIDDEN if run[0] in everything else run[0],
            message[: _LONGEST_MESSAGE + 200],
        )
