"""The kinds of sensitive text that midline recognises.

Every pattern runs in linear time: a match may start only at the edge of a run, or is bounded in length.
"""

import re
import string
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property

Span = tuple[int, int]
Detector = Callable[[str], Iterable[Span]]


class Shape:
    """A detector made of a pattern. A group named `value` narrows the span; `check` can veto it."""

    def __init__(
        self, pattern: str | re.Pattern[str], *hints: str, check: Callable[[str], object] | None = None
    ) -> None:
        self._source = pattern
        self.hints = hints
        """Text without any of these cannot match. Looking for them is far faster than the pattern."""
        self._check = check

    @cached_property
    def _pattern(self) -> re.Pattern[str]:
        return re.compile(self._source)

    def __call__(self, text: str) -> Iterator[Span]:
        if self.hints and not any(hint in text for hint in self.hints):
            return
        group = self._pattern.groupindex.get("value", 0)
        for match in self._pattern.finditer(text):
            if match[group] and (self._check is None or self._check(match[group])):
                yield match.span(group)


def _mixed(value: str) -> bool:
    """Tell a generated token from an identifier or a placeholder such as `sk-xxxxxxxx`."""
    return any(map(str.isdigit, value)) or (value != value.lower() and value != value.upper())


def _random(value: str) -> bool:
    """Stricter, for values known only by their label: letters and digits must keep alternating."""
    return len(re.findall(r"[A-Za-z]\d", value)) >= 3 and len(set(value)) >= 10


def _luhn(value: str) -> bool:
    digits = [int(digit) for digit in reversed(value) if digit.isdigit()]
    return (sum(digits[::2]) + sum(sum(divmod(2 * digit, 10)) for digit in digits[1::2])) % 10 == 0


def _ibans(text: str) -> Iterator[Span]:
    for start, end in _IBAN(text):
        # The word after a spaced IBAN can look like one more group.
        while end - start >= 15:
            compact = text[start:end].replace(" ", "")
            if int("".join(str(int(char, 36)) for char in compact[4:] + compact[:4])) % 97 == 1:
                yield start, end
                break
            end = text.rfind(" ", start, end)


def _emails(text: str) -> Iterator[Span]:
    for start, end in _EMAIL(text):
        if not re.search(r"://[^\s/]*\Z", text[max(0, start - 256) : start]):  # a URL's user and host
            yield start, end


# A token starts at a word's edge, or after an escape as logs and URLs write them.
_EDGE = r"(?:(?<![A-Za-z0-9])|(?<=\\[nrt])|(?<=%[0-9A-F]{2}))"
_ASSIGNED = r"""\\?["']?[ \t]{0,4}(?::|=>?)[ \t]{0,4}\\?["']?"""
_EMAIL = Shape(
    r"(?a)(?:(?<![\w.%+\\-])|(?<=\\[nrt]))(?!git@)[\w.%+\xc0-\u024f-]{1,64}+@(?!\dx\.)"
    r"(?:[\w\xc0-\u024f-]{1,63}+\.){1,8}[A-Za-z]{2,24}+(?![\w(])",
    "@",
)
_IBAN = Shape(r"\b[A-Z]{2}[0-9]{2}(?: ?[A-Z0-9]{4}){2,7}(?: ?[A-Z0-9]{1,3})?\b")


def _token(pattern: str, *hints: str) -> Shape:
    return Shape(f"(?a){_EDGE}(?:{pattern})", *hints, check=_mixed)


CREDENTIALS: dict[str, Detector] = {
    "private_key": Shape(
        r"-----BEGIN [A-Z0-9 ]{0,30}PRIVATE KEY(?: BLOCK)?-----"
        r"(?:(?:[^-]|-(?!----)){16,16384}+-----END [A-Z0-9 ]{0,30}PRIVATE KEY(?: BLOCK)?-----"
        r"|(?:(?:\s|\\[nr]){0,16}+[A-Za-z0-9+/=]{16,}+)++)",  # a key that was cut short has no footer
        "PRIVATE KEY",
    ),
    "api_key": _token(
        r"sk-(?:ant|proj|svcacct|admin|or)-[\w-]{16,}|sk-[A-Za-z0-9]{20,}[\w-]*|sk-(?=[\w-]{0,40}?\d)[\w-]{32,}"
        r"|(?:gsk_|xai-|pplx-|hf_|r8_)[A-Za-z0-9]{30,}",
        *("sk-", "gsk_", "xai-", "pplx-", "hf_", "r8_"),
    ),
    "aws_key": Shape(rf"{_EDGE}(?:AKIA|ASIA)[A-Z0-9]{{16}}(?![A-Za-z0-9])", "AKIA", "ASIA"),
    "google_key": _token(r"AIza[\w-]{35,}|ya29\.[\w-]{30,}|GOCSPX-[\w-]{24,}", "AIza", "ya29.", "GOCSPX-"),
    "github_token": _token(
        r"gh[pousr]_[A-Za-z0-9]{30,}|github_pat_\w{40,}",
        *("ghp_", "gho_", "ghu_", "ghs_", "ghr_", "github_pat_"),
    ),
    "gitlab_token": _token(r"glpat-[\w-]{20,}", "glpat-"),
    "slack_token": _token(
        r"(?:xox[abeprs]|xapp)-[\w-]{20,}|hooks\.slack\.com/services/[\w/]{30,}",
        *("xox", "xapp-", "hooks.slack"),
    ),
    "stripe_key": _token(r"(?:[sr]k_(?:live|test)|whsec)_[A-Za-z0-9]{20,}", "k_live_", "k_test_", "whsec_"),
    "sendgrid_key": _token(r"SG\.[\w-]{20,30}\.[\w-]{40,}", "SG."),
    "registry_token": _token(r"npm_[A-Za-z0-9]{36,}|pypi-AgE[\w-]{50,}", "npm_", "pypi-AgE"),
    "jwt": _token(r"(?<![_-])eyJ[\w-]{8,}+\.[\w-]{8,}+\.[\w-]{16,}", "eyJ"),
    "bearer_token": Shape(
        r"(?a)\b(?:[Bb]earer|Basic) (?P<value>[\w.~+/-]{24,}+=*)", "earer ", "Basic ", check=_random
    ),
    "secret": Shape(
        rf"(?ai)(?:(?:api|access|secret|account|private)[_-]?key|secret|token){_ASSIGNED}"
        r"(?P<value>[\w+/-]{24,}+=*+)(?![.(]\w)",
        *("key", "Key", "KEY", "ecret", "SECRET", "oken", "TOKEN"),
        check=_random,
    ),
}
"""High-entropy kinds: a plain digest of one gives nothing away."""

GUESSABLE: dict[str, Detector] = {
    "url_password": Shape(r"""://[^\s:/@"']{0,128}:(?P<value>[^\s/"'{<$][^\s/"']{0,127})@""", "@"),
    "email": _emails,
    "iban": _ibans,
    "card": Shape(
        r"(?a)(?<![\w.-])[2-6]\d{3}(?:\d{10,12}|([ -])\d{4}\1\d{4}\1\d{4}|([ -])\d{6}\2\d{4,5})(?!\w|[.-]\d)",
        check=_luhn,
    ),
    "phone": Shape(
        r"(?a)(?<![\w.+-])(?:\+[1-9]\d{0,2}(?:[ -]?\(\d{1,4}\))?(?:[ -]?\d){7,12}"
        r"|(?:\+?1[ .-])?(?:\([2-9]\d\d\) ?\d{3}[ .-]|[2-9]\d\d([.-])\d{3}\1)\d{4})(?!\w|[.-]\d)",
    ),
}
"""Kinds with so few possible values that only a keyed digest hides them."""

KNOWN_BY_CONTEXT = frozenset({"bearer_token", "secret", "url_password"})
"""Kinds whose value alone would not be recognised."""

_TOKEN_BYTES = (string.ascii_letters + string.digits + "_-+/=").encode()
_TOKEN_MASK = bytes(byte in _TOKEN_BYTES for byte in range(256))
_SHORTEST_TOKEN = b"\1" * 16


def may_hold_token(text: str) -> bool:
    """Whether there is a run of 16 token characters, as in every credential. Most prose has none."""
    return _SHORTEST_TOKEN in text.encode(errors="replace").translate(_TOKEN_MASK)


def find(
    text: str, detectors: Iterable[tuple[str, Detector]], rank: Callable[[str], int]
) -> Sequence[tuple[int, int, str]]:
    """The start, end and kind of each finding, in order. Overlaps are joined under the lowest-ranked kind."""
    found = [(start, end, kind) for kind, detect in detectors for start, end in detect(text) if start < end]
    joined: list[tuple[int, int, str]] = []
    for start, end, kind in sorted(found, key=lambda finding: finding[0]):
        if joined and start < joined[-1][1]:
            joined[-1] = (joined[-1][0], max(end, joined[-1][1]), min(joined[-1][2], kind, key=rank))
        else:
            joined.append((start, end, kind))
    return joined


def replace(text: str, findings: Sequence[tuple[int, int, str]], stand_in: Callable[[str, str], str]) -> str:
    """`text` with each finding replaced by `stand_in(kind, value)`. The same object if there are none."""
    pieces: list[str] = []
    done = 0
    for start, end, kind in findings:
        pieces += text[done:start], stand_in(kind, text[start:end])
        done = end
    return "".join([*pieces, text[done:]]) if pieces else text


def literals(values: Iterable[str]) -> Detector:
    """A detector for exactly these strings."""
    wanted = set(filter(None, values))

    def search_each(text: str) -> Iterator[Span]:
        for value in wanted:
            start = text.find(value)
            while start >= 0:
                yield start, start + len(value)
                start = text.find(value, start + len(value))

    if len(wanted) <= 64:
        return search_each
    width = min(map(len, wanted))
    lengths_by_start: dict[str, set[int]] = {}
    for value in wanted:
        lengths_by_start.setdefault(value[:width], set()).add(len(value))

    def slide(text: str) -> Iterator[Span]:
        """One pass, however many values there are."""
        for start in range(len(text) - width + 1):
            for length in lengths_by_start.get(text[start : start + width], ()):
                if text[start : start + length] in wanted:
                    yield start, min(start + length, len(text))

    return slide
