"""Scrubbing a long history piece by piece, each piece once.

What a piece remembers is always what scrubbing it afresh would give. When the known secrets change, it is
scrubbed again only if one that came or went may occur in it.
"""

import re
from collections.abc import Iterable, Sequence
from functools import cached_property

from midline.basics import jsonio
from midline.sensitive.scrub import Scrubber, spellings, without_content
from midline.sensitive.secret import Secret

Secrets = frozenset[Secret]


class Piece:
    """JSON values with commas between them. Keep it on the message that it was made from."""

    __slots__ = ("digested", "scrubbed", "source")

    def __init__(self, source: bytes) -> None:
        self.source = source
        self.scrubbed: tuple[Secrets, bytes] | None = None
        self.digested: tuple[Secrets, bytes] | None = None
        """The same without content."""


def scrub_each(pieces: Sequence[Piece], secrets: Secrets, *, content: bool = True) -> list[bytes]:
    """Each piece made safe to show, on one line. Without `content`, all text is a digest as well."""
    scrubbing, slot = _Scrubbing(pieces, secrets), "scrubbed" if content else "digested"
    results = []
    for piece in pieces:
        secrets_then, result = getattr(piece, slot) or (None, b"")
        if secrets_then is None or scrubbing.affects(piece, secrets_then):
            result = scrubbing.afresh(piece, content)
        setattr(piece, slot, (secrets, result))
        results.append(result)
    return results


class _Scrubbing:
    def __init__(self, pieces: Sequence[Piece], secrets: Secrets) -> None:
        self._pieces, self._secrets = pieces, secrets
        self._changes: dict[int, tuple[Secrets, list[list[bytes]]]] = {}
        """By the id of an earlier set of secrets, which is held so that the id stays its own."""

    @cached_property
    def _scrub(self) -> Scrubber:
        return Scrubber(*(secret.reveal() for secret in self._secrets))

    @cached_property
    def _everything(self) -> bytes:
        return _searchable(b",".join(piece.source for piece in self._pieces))

    def afresh(self, piece: Piece, content: bool) -> bytes:
        values = self._scrub(jsonio.parse(b"[%b]" % piece.source))
        result = jsonio.dump(values if content else without_content(values))[1:-1]
        return piece.source if result == piece.source else result

    def affects(self, piece: Piece, earlier: Secrets) -> bool:
        """Whether a secret that came or went since `earlier` may occur in the piece."""
        if id(earlier) not in self._changes:
            # Most new secrets were redacted, and occur nowhere: one search settles that for all pieces.
            changed = _fragments(earlier ^ self._secrets)
            self._changes[id(earlier)] = earlier, [f for f in changed if _holds(self._everything, f)]
        if not (changes := self._changes[id(earlier)][1]):
            return False
        text = _searchable(piece.source)
        return any(_holds(text, fragments) for fragments in changes)


def _fragments(secrets: Iterable[Secret]) -> list[list[bytes]]:
    """For each spelling, the stretches that look the same however often JSON has quoted them."""
    forms = {form for secret in secrets for form in spellings(secret.reveal())}
    return [re.split(rb'["\\/\x00-\x1f]', jsonio.utf8(form)) for form in forms]


def _holds(text: bytes, fragments: list[bytes]) -> bool:
    return all(fragment in text for fragment in fragments)


def _searchable(source: bytes) -> bytes:
    """`source`, and also what it says once escapes are read: JSON in a string may escape any character."""
    readings = [source]
    while b"\\u" in readings[-1] and len(readings) < 5:
        text = readings[-1].decode(errors="surrogatepass")
        text, escapes = re.subn(r"(?<!\\)\\++u([0-9a-fA-F]{4})", lambda match: chr(int(match[1], 16)), text)
        if not escapes:
            break
        readings.append(jsonio.utf8(text))
    return b",".join(readings)
