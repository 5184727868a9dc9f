"""The second pass: one placeholder for each value of a conversation, and from where on it is known."""

import hmac
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterator, Sequence
from hashlib import sha256

from midline.basics import jsonio
from midline.middlewares.redact.known import Known, Matcher, Searched, relatives_of
from midline.middlewares.redact.policy import is_hard_to_guess
from midline.middlewares.redact.records import Claim
from midline.middlewares.redact.survey import Found, Survey
from midline.sensitive.findings import Finding
from midline.sensitive.placeholders import kind_of, placeholder
from midline.sensitive.secret import Secret


def name_in_tenant(salt: bytes, kind: str, value: str, surroundings: str) -> str:
    """A placeholder that stands for no other value in the tenant whose `salt` this is.

    That of a guessable value depends on its surroundings too, so that the salt is not enough to try guesses.
    """
    named = value if is_hard_to_guess(value) else f"{surroundings}\0{value}"
    return placeholder(kind, hmac.digest(salt, jsonio.utf8(named), "sha256").hex())


class Vault:
    """The values of one conversation, each with its placeholder and the position from which it is masked.

    It is built from surveys and from what is remembered, in the order of their positions. With a tenant's
    `salt`, placeholders are unique in that tenant. Without one, they come from where their values stand.
    """

    def __init__(self, sources: Sequence[tuple[int, Survey | Known]], salt: bytes | None) -> None:
        self.by_value: dict[str, Known] = {}
        self.by_name: dict[str, Known] = {}
        self.used: list[Known] = []
        """The remembered values among the sources that were new to this vault."""
        self._salt = salt
        self._taken: dict[str, str | None] = {}
        self._echoed: set[str] = set()
        self._tries: Counter[str] = Counter()
        self._searched: dict[Known, None] = {}
        self._matchers: dict[tuple[int, int], Matcher] = {}
        self._state = sha256()
        self._positions, self._versions, self._counts = [-1], [b""], [0]
        for position, source in sources:
            before = len(self.by_value), len(self._searched)
            if isinstance(source, Survey):
                self._add(source)
            elif self._enter(source):
                self.used.append(source)
                self._learn_relatives(source, "")
            if (len(self.by_value), len(self._searched)) != before:
                self._positions.append(position)
                self._versions.append(self._state.digest())
                self._counts.append(len(self._searched))

    def _add(self, survey: Survey) -> None:
        self._echoed.update(survey.echoed)
        for name in () if self._salt else survey.foreign:
            self._taken.setdefault(name, None)
            # Unless the model has let it out, it is another conversation's, and stands for another value.
            if name in self.by_name and self.by_name[name].is_named_by_place and name not in self._echoed:
                self._learn(Found(kind_of(name), Secret(name), False, None, "a placeholder"))
        for found in survey.found:
            if self._learn(found):
                self._learn_relatives(self.by_value[found.value.reveal()], found.place)

    def _learn(self, found: Found) -> bool:
        """Add a value that a survey found. Returns whether it is new, or now spreads."""
        value, name = found.value.reveal(), found.placeholder
        is_by_place = found.is_named_by_place
        if value in self.by_value and name:
            self._taken.setdefault(name, value)
        while value not in self.by_value and (name is None or not self._is_free(name, value, found)):
            self._tries[found.place] += 1
            place = f"{found.place} {self._tries[found.place]}"
            name, is_by_place = self.name_at(place, found.kind, value, found.context), not self._salt
        claim = Claim(found.kind, found.value, name or "")
        return self._enter(Known(claim, found.spreads, is_by_place, found.spelling))

    def _is_free(self, name: str, value: str, found: Found) -> bool:
        holder = self._taken.get(name, value)
        # A call's id is in no other conversation, so a text that has such a name means this value.
        return holder == value or (holder is None and found.is_in_result)

    def name_at(self, place: str, kind: str, value: str, context: str = "") -> str:
        """A new placeholder. Without a salt only the `place` goes into it, so no guess can be tried."""
        if self._salt:
            return name_in_tenant(self._salt, kind, value, f"{place} {context}")
        return placeholder(kind, sha256(jsonio.utf8(place)).hexdigest())

    def _enter(self, known: Known) -> bool:
        value = known.claim.value.reveal()
        if (old := self.by_value.get(value)) is not None:
            known = known._replace(claim=old.claim, is_named_by_place=old.is_named_by_place)
        elif self._taken.get(known.claim.placeholder) not in (None, value):
            kind, secret, name = known.claim
            known = known._replace(
                claim=Claim(kind, secret, self.name_at(f"{name} {len(self._taken)}", kind, value))
            )
        is_searched = known.spreads or bool(known.before or known.after)
        if old is not None and (old.spreads or not is_searched or known in self._searched):
            return False
        name = known.claim.placeholder
        self._taken[name] = value
        if old is None or known.spreads:
            self.by_value[value] = self.by_name[name] = known._replace(before="", after="")
        if is_searched:
            self._searched[known] = None
        self._state.update(jsonio.utf8(f"{name} {known.spreads} {known.before}\0{value}\0{known.after}\0"))
        return True

    def _learn_relatives(self, known: Known, place: str) -> None:
        kind, _, name = known.claim
        for other in relatives_of(known):
            self._learn(Found(kind, Secret(other), True, None, f"{place or name}, written another way", name))

    def claim_of(self, value: str) -> Claim | None:
        known = self.by_value.get(value)
        return known and known.claim

    def upholds(self, claim: Claim) -> bool:
        """Whether the placeholder stands for that value, and for no other."""
        return self._taken.get(claim.placeholder) == claim.value.reveal()

    def version(self, position: int) -> bytes:
        """A digest that is equal for two vaults that know the same values at `position`."""
        return self._versions[bisect_right(self._positions, position) - 1]

    def schedule(self) -> object:
        """A value that is equal for two vaults that know the same values at every position."""
        return dict(zip(self._positions, self._versions, strict=True))

    def spreads_at(self, position: int) -> bool:
        return self._counts[bisect_right(self._positions, position) - 1] > 0

    def search(self, text: str, position: int) -> Iterator[Finding]:
        """The values in `text` that are known at `position`."""
        end, searched = self._counts[bisect_right(self._positions, position) - 1], Searched(text)
        # Blocks of a power of two serve every position, so that each value is in few matchers.
        while end:
            start = end & (end - 1)
            if (start, end) not in self._matchers:
                self._matchers[start, end] = Matcher(list(self._searched)[start:end])
            yield from self._matchers[start, end].find(searched)
            end = start
