"""The second pass: one placeholder for each value of a conversation, and from where on it is known."""

from bisect import bisect_right
from collections import Counter
from collections.abc import Iterator, Sequence
from hashlib import sha256
from typing import NamedTuple
from urllib.parse import quote, unquote

from midline.middlewares.redact.records import Claim
from midline.middlewares.redact.survey import Found, Survey
from midline.toolkit import Finding, Literals, Secret, is_distinctive, jsonio, kind_of, placeholder


class Known(NamedTuple):
    """A value that is masked wherever it stands."""

    claim: Claim
    is_named_by_place: bool
    escaped: Secret | None = None
    """The value as the text that gave it away has it, if that differs."""

    def spellings(self) -> list[str]:
        return [spelling.reveal() for spelling in (self.claim.value, self.escaped) if spelling]


class Vault:
    """It follows from surveys and what earlier requests knew, each with the position from which it holds."""

    def __init__(self, sources: Sequence[tuple[int, Survey | Known]]) -> None:
        self.known: list[tuple[int, Known]] = []
        """Each with the position from which it is masked."""
        self.given: set[Secret] = set()
        """The values that the surveys have."""
        self._by_value: dict[str, Claim] = {}
        self._taken: dict[str, str | None] = {
            known.claim.placeholder: known.claim.value.reveal()
            for _, known in sources
            if type(known) is Known
        }
        self._from_places: set[str] = set()
        self._tries: Counter[str] = Counter()
        self._spreading: list[tuple[str, Claim]] = []
        self._matchers: dict[tuple[int, int], Literals] = {}
        self._state = sha256()
        self._positions, self._versions, self._counts = [-1], [b""], [0]
        for position, source in sources:
            before = len(self._by_value)
            if isinstance(source, Survey):
                self._add(source, position)
            elif source.claim.value.reveal() not in self._by_value:
                self._enter(source, position, spreads=True)
            if len(self._by_value) > before:
                self._positions.append(position)
                self._versions.append(self._state.digest())
                self._counts.append(len(self._spreading))

    def _add(self, survey: Survey, position: int) -> None:
        for name in survey.foreign:
            self._taken.setdefault(name, None)
            if name in self._from_places:  # another conversation's, where it stands for another value
                self._learn(Found(kind_of(name), Secret(name), False, None, "a placeholder"), position)
        for found in survey.found:
            self._learn(found, position)
            if found.spreads and not found.value.reveal().isalnum():
                for relative in _relatives(found):
                    self._learn(relative, position)

    def _learn(self, found: Found, position: int) -> None:
        value = found.value.reveal()
        self.given.add(found.value)
        if value in self._by_value:
            if found.placeholder:
                self._taken.setdefault(found.placeholder, value)
            return
        name = found.placeholder
        while name is None or self._taken.setdefault(name, value) != value:
            # Only where the value stands goes into this, so that guesses cannot be tried against it.
            self._tries[found.place] += 1
            name = placeholder(
                found.kind, sha256(jsonio.utf8(f"{found.place} {self._tries[found.place]}")).hexdigest()
            )
        claim = Claim(found.kind, found.value, name)
        self._enter(Known(claim, name != found.placeholder, found.spelling), position, spreads=found.spreads)

    def _enter(self, known: Known, position: int, *, spreads: bool) -> None:
        claim, value = known.claim, known.claim.value.reveal()
        self._by_value[value], self._taken[claim.placeholder] = claim, value
        if known.is_named_by_place:
            self._from_places.add(claim.placeholder)
        self._state.update(jsonio.utf8(f"{claim.placeholder} {spreads} {value}\0"))
        if spreads:
            self.known.append((position, known))
            self._spreading += ((spelling, claim) for spelling in known.spellings())

    def claim_of(self, value: str) -> Claim | None:
        return self._by_value.get(value)

    def upholds(self, claim: Claim) -> bool:
        """Whether the placeholder stands for that value, and for no other."""
        return self._taken.get(claim.placeholder) == claim.value.reveal()

    def version(self, position: int) -> bytes:
        """Equal for two vaults that know the same at `position`."""
        return self._versions[bisect_right(self._positions, position) - 1]

    def schedule(self) -> object:
        """Equal for two vaults that know the same at every position."""
        return dict(zip(self._positions, self._versions, strict=True))

    def spreads_at(self, position: int) -> bool:
        return self._counts[bisect_right(self._positions, position) - 1] > 0

    def search(self, text: str, position: int) -> Iterator[Finding]:
        """The values in `text` that are known at `position`."""
        end = self._counts[bisect_right(self._positions, position) - 1]
        # Blocks of a power of two serve every position, so that each value is in few matchers.
        while end:
            start = end & (end - 1)
            if (start, end) not in self._matchers:
                spellings = (spelling for spelling, _ in self._spreading[start:end])
                self._matchers[start, end] = Literals(spellings, as_words=True)
            for index, first, last in self._matchers[start, end].matches(text):
                claim = self._spreading[start + index][1]
                yield Finding(first, last, claim.kind, value=claim.value.reveal())
            end = start


def _relatives(found: Found) -> Iterator[Found]:
    """A password is spelled anew in a URL or in XML, and may have been found with a comma after it."""
    import html

    value = found.value.reveal()
    if len(value) <= 256:
        in_url, in_xml = quote(jsonio.utf8(value), safe=""), html.escape(value, quote=False)
        for other in dict.fromkeys(
            (unquote(value), in_url, value.rstrip(".,;)"), in_xml, html.escape(value))
        ):
            if other != value and is_distinctive(other):
                yield Found(found.kind, Secret(other), True, None, f"{found.place}, written another way")
