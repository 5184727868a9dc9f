"""Personal data: kinds with so few possible values that only a keyed digest hides them.

Every pattern is bounded in length, so it runs in linear time.
"""

import re
from collections.abc import Iterator

from midline.sensitive.findings import Detector, ShortShape, Span

_EMAIL = ShortShape(
    r"(?a)(?:(?<![\w.%+\\-])|(?<=\\[nrt]))(?!git@)[\w.%+\xc0-\u024f-]{1,64}+@(?!\dx\.)"
    r"(?:[\w\xc0-\u024f-]{1,63}+\.){1,8}[A-Za-z]{2,24}+(?![\w(])"
)
_IBAN = ShortShape(r"\b[A-Z]{2}[0-9]{2}(?: ?[A-Z0-9]{4}){2,7}(?: ?[A-Z0-9]{1,3})?\b")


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
    for start, end in _EMAIL(text) if "@" in text else ():
        if not re.search(r"://[^\s/]*\Z", text[max(0, start - 256) : start]):  # a URL's user and host
            yield start, end


PERSONAL: dict[str, Detector] = {
    "email": _emails,
    "iban": _ibans,
    "card": ShortShape(
        r"(?a)(?<![\w.-])[2-6]\d{3}(?:\d{10,12}|([ -])\d{4}\1\d{4}\1\d{4}|([ -])\d{6}\2\d{4,5})(?!\w|[.-]\d)",
        check=_luhn,
    ),
    "phone": ShortShape(
        r"(?a)(?<![\w.+-])(?:\+[1-9]\d{0,2}(?:[ -]?\(\d{1,4}\))?(?:[ -]?\d){7,12}"
        r"|(?:\+?1[ .-])?(?:\([2-9]\d\d\) ?\d{3}[ .-]|[2-9]\d\d([.-])\d{3}\1)\d{4})(?!\w|[.-]\d)",
    ),
}
