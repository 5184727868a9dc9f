"""Choosing how to spell a value where the model has put its placeholder.

Where the model copies text that it was shown, the value gets the spelling that it had there. Anywhere
else it is escaped once for each JSON string that is open. Only the text before a placeholder counts,
so that a stream and a whole reply agree.
"""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple
from zlib import crc32

from midline.middlewares.redact.mask import MaskedText, Spot
from midline.middlewares.redact.records import Claim
from midline.toolkit import COLOUR, DEEPEST, STRING_BODY, escape, unescape

_MATCHED_LENGTHS = (128, 64, 32, 16, 8, 4, 1)
_QUOTE = re.compile("[\"']")
_BODY = {quote: re.compile(body) for quote, body in STRING_BODY.items()}
_VALID_JSON_STRING = re.compile(r'(?:[^"\\\x00-\x1f]|\\["\\/bfnrt]|\\u[0-9a-fA-F]{4})*+')
# What stands before a string of JSON, or of Python's repr, read backwards. In `name="` the rules are unknown.
_OPENS = {
    '"': re.compile(r"""\s*+(?:[\[{]|:\s*+"|,\s*+["\]}\del])|[ \t\d:|→+-]*+(?:\n|\Z)"""),
    "'": re.compile(r"""b?\s*+(?:[\[{]|:\s*+'|,\s*+')"""),
}


class Level(NamedTuple):
    """The text before a position, as it reads inside some of the strings that are open there."""

    tail: str
    quotes: str
    """Those of the open strings that lie further in."""
    whole: str
    """A checksum of all the text, not only its tail."""


class Context:
    """Follows a text, and the strings that are open in it."""

    def __init__(self, depth: int = 0) -> None:
        self._depth, self._tail, self._quote = depth, "", ""
        self._inner: Context | None = None
        self._checksum = 0

    def feed(self, text: str) -> None:
        position = 0
        while position < len(text):
            if self._inner is None:
                quote = _QUOTE.search(text, position)
                end = self._pass(text, position, quote.end() if quote else len(text))
                if quote and self._depth < DEEPEST and _OPENS[quote[0]].match(self._tail[-2::-1]):
                    self._quote, self._inner = quote[0], Context(self._depth + 1)
            else:
                body = _BODY[self._quote].match(text, position)
                assert body is not None
                end = self._pass(text, position, min(body.end() + 1, len(text)))
                if body.end() < len(text):  # its quote, or the end of its line
                    self._inner = None
                else:
                    self._inner.feed(unescape(body[0]))
            position = end

    def _pass(self, text: str, start: int, end: int) -> int:
        longest = _MATCHED_LENGTHS[0]
        self._checksum = crc32(text[start:end].encode(errors="replace"), self._checksum)
        self._tail = (self._tail + text[max(start, end - longest) : end])[-longest:]
        return end

    def levels(self) -> list[Level]:
        """From the outermost to the innermost."""
        inner = self._inner.levels() if self._inner else []
        quotes = self._quote + inner[0].quotes if inner else ""
        return [Level(self._tail, quotes, f"\0{self._checksum}"), *inner]


class Spelled(NamedTuple):
    text: str
    was_number: bool = False
    """Whether the text that was copied had a number there, so that the quotes around it are midline's."""


class Spellings:
    """The values of one request by their placeholders, with each spelling that they had."""

    def __init__(self, claims: Iterable[Claim], texts: Iterable[MaskedText]) -> None:
        self.claims = {claim.placeholder: claim for claim in claims}
        self._texts = list(texts)
        self._special = {
            spot.claim.placeholder for text in self._texts for spot in text.spots if _is_special(spot)
        }
        self.has_numbers = any(spot.bare for text in self._texts for spot in text.spots)
        self._seen: dict[tuple[str, str, str], Spelled] | None = None

    def needs_context(self, placeholder: str) -> bool:
        return placeholder in self._special or not _is_plain(self.claims[placeholder].value.reveal())

    def spell(self, placeholder: str, levels: list[Level], *, is_call: bool) -> Spelled:
        if self._seen is None:
            self._seen = dict(self._index())
        for depth, ending in _endings(levels):
            quotes = levels[depth].quotes
            if (seen := self._seen.get((placeholder, quotes, ending))) is None:
                continue
            # A file that only looks like JSON can have a raw line break in a string. Arguments cannot.
            if not (is_call and quotes and not depth) or _VALID_JSON_STRING.fullmatch(seen.text):
                return Spelled(_escaped(seen.text, levels[:depth]), seen.was_number and len(ending) > 1)
        return Spelled(_escaped(self.claims[placeholder].value.reveal(), levels[:-1]))

    def _index(self) -> Iterator[tuple[tuple[str, str, str], Spelled]]:
        """Each spelling under the endings of the text before it. Later ones win."""
        unescaped: set[str] = set()
        for text, spots in self._texts:
            context, done = Context(), 0
            for start, claim, spelling, bare in spots:
                if not self.needs_context(claim.placeholder):
                    continue
                context.feed(text[done:start])
                done, spelled = start, spelling.reveal()
                for depth, (tail, quotes, whole) in enumerate(context.levels()):
                    # The model may copy the text with its colours, or without.
                    for before, value in (COLOUR.sub("", tail), COLOUR.sub("", spelled)), (tail, spelled):
                        endings = [before[-length:] for length in _MATCHED_LENGTHS if len(before) >= length]
                        for ending in endings:
                            yield (claim.placeholder, quotes, ending), Spelled(value, bare)
                    if not depth:
                        yield (claim.placeholder, quotes, whole), Spelled(spelled, bare)
                    plain, spelled = COLOUR.sub("", spelled), unescape(spelled)
                # With nothing to go by, a spelling that has no escapes is the best.
                if plain == claim.value.reveal():
                    unescaped.add(claim.placeholder)
                if plain == claim.value.reveal() or claim.placeholder not in unescaped:
                    yield (claim.placeholder, "", ""), Spelled(plain)


def _endings(levels: list[Level]) -> Iterator[tuple[int, str]]:
    """What to look a spelling up by, at which depth: the longer a match, the surer that this is a copy."""
    yield from ((depth, level.whole) for depth, level in enumerate(levels) if level.tail)
    for length in _MATCHED_LENGTHS:
        yield from ((depth, tail[-length:]) for depth, (tail, *_) in enumerate(levels) if len(tail) >= length)
    yield from ((len(levels) - 1, ending) for ending in (levels[-1].whole, ""))


def _escaped(text: str, levels: list[Level]) -> str:
    for level in reversed(levels):
        text = escape(text, level.quotes[0])
    return text


def _is_plain(value: str) -> bool:
    return value.isprintable() and not re.search(r"""["'\\]""", value)


def _is_special(spot: Spot) -> bool:
    return spot.bare or spot.spelling != spot.claim.value
