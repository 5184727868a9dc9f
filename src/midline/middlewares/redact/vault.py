"""The second pass: one placeholder for each value of a conversation, and from where on it is known."""

from bisect import bisect_right
from collections import Counter
from collections.abc import Iterable, Iterator
from hashlib import sha256
from urllib.parse import quote, unquote

from midline.middlewares.redact.records import Claim
from midline.middlewares.redact.survey import Found, Survey
from midline.toolkit import Finding, Literals, Secret, is_distinctive, jsonio, kind_of, placeholder


class Vault:
    """It follows from the surveys alone, each given with the position from which its values are known."""

    def __init__(self, surveys: Iterable[tuple[int, Survey]]) -> None:
        self._by_value: dict[str, Claim] = {}
        self._taken: dict[str, str | None] = {}
        self._from_places: set[str] = set()
        self._tries: Counter[str] = Counter()
        self._spreading: list[tuple[str, Claim]] = []
        self._matchers: dict[tuple[int, int], Literals] = {}
        self._state = sha256()
        self._positions, self._versions, self._counts = [-1], [b""], [0]
        for position, survey in surveys:
            self._add(survey, position)
        self.spreading = [claim for _, claim in self._spreading]
        """The values that are masked wherever they stand."""

    def _add(self, survey: Survey, position: int) -> None:
        known = len(self._by_value)
        for name in survey.foreign:
            self._taken.setdefault(name, None)
            if name in self._from_places:  # another conversation's, where it stands for another value
                self._learn(Found(kind_of(name), Secret(name), False, None, "a placeholder"))
        for found in survey.found:
            self._learn(found)
            if found.spreads and not found.value.reveal().isalnum():
                for relative in _relatives(found):
                    self._learn(relative)
        if len(self._by_value) > known:
            self._positions.append(position)
            self._versions.append(self._state.digest())
            self._counts.append(len(self._spreading))

    def _learn(self, found: Found) -> None:
        value = found.value.reveal()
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
        if name != found.placeholder:
            self._from_places.add(name)
        claim = self._by_value[value] = Claim(found.kind, found.value, name)
        self._state.update(jsonio.utf8(f"{name} {found.spreads} {value}\0"))
        if found.spreads:
            self._spreading.append((value, claim))
            if found.spelling:
                self._spreading.append((found.spelling.reveal(), claim))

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
        return self._positions, self._versions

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
    """A password is spelled differently in a URL, and may have been found with a comma after it."""
    value = found.value.reveal()
    if len(value) <= 256:
        for other in dict.fromkeys(
            (unquote(value), quote(jsonio.utf8(value), safe=""), value.rstrip(".,;)"))
        ):
            if other != value and is_distinctive(other):
                yield Found(found.kind, Secret(other), True, None, f"{found.place}, written another way")
