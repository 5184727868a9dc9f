"""Finding what a provider's error message quotes from the request."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cached_property
from typing import Any

from midline.basics import jsonio
from midline.sensitive.scrub import HIDDEN, STRUCTURAL_KEYS, Scrubber, spellings

LONGEST_MESSAGE = 2000

_QUOTATION = re.compile(r"""(?<!\w)(['"`]).{0,2000}?\1(?!\w)""", re.DOTALL)
_BREAK = re.compile(r"\\+.|\.\.\.|…")
"""Where a quotation stops being letter for letter: an escape, or a cut."""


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
        return self._everything.lower()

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
