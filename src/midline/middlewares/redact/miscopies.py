"""Noticing a placeholder that the model has got wrong, which would reach a tool in place of the value."""

import re
from collections.abc import Collection, Iterator, Sequence

from midline.ir import Assistant, Message
from midline.toolkit import PLACEHOLDER

_LOOK_ALIKE = re.compile(r"(?i)redac[a-z]{0,4}\\{0,4}[_-](?:[\w-]|\\{1,4}_){0,80}[^\W_]")
_DIGITS = re.compile(r"(?i)(?<![a-z0-9])[0-9a-f]{12}(?![a-z0-9])")
_HINT = re.compile(r"[Rr][Ee][Dd][Aa][Cc]|[0-9A-Fa-f]{12}")
_MOST_CHECKED = 32  # more than a few that were all sent is a file about placeholders


def may_be_miscopied(text: str) -> bool:
    """A quick test, which spares most replies the gathering of all placeholders."""
    return _HINT.search(text) is not None


def is_miscopied(text: str, placeholders: Collection[str], sent: Sequence[Message]) -> bool:
    suspects = list(dict.fromkeys(_suspects(text, placeholders)))
    return any(not was_sent(suspect, sent) for suspect in suspects[:_MOST_CHECKED])


def _suspects(text: str, placeholders: Collection[str]) -> Iterator[str]:
    def without_right_ones(text: str) -> str:
        return PLACEHOLDER.sub(lambda match: " " if match[0] in placeholders else match[0], text)

    for match in _LOOK_ALIKE.finditer(text):
        rest = without_right_ones(match[0])
        if (_LOOK_ALIKE.search(rest) and not match[0].islower()) or re.search(r" [0-9a-f]+\Z", rest):
            yield match[0]
    if runs := _DIGITS.findall(without_right_ones(text)):  # the right digits after anything else
        digits = {placeholder[-12:] for placeholder in placeholders}
        yield from (run for run in runs if run.lower() in digits)


def was_sent(text: str, sent: Sequence[Message]) -> bool:
    """Whether a request has `text` outside its turns. A model that repeats its own slip has still slipped."""
    whole = re.compile(rf"(?<!_){re.escape(text)}(?!\w)")
    given = (message for message in reversed(sent) if type(message) is not Assistant)
    return any(text in string and whole.search(string) for message in given for string in message.strings())
