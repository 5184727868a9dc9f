"""What a conversation has kept from the provider so far, for callers that do not send the whole history."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from midline.ir import Message
from midline.middlewares.redact.mask import Taken
from midline.middlewares.redact.records import Claim, returns_to_author
from midline.middlewares.redact.vault import Known, Vault
from midline.toolkit import Finding, Literals, Secret, search

_MOST_UNUSED = 1000


class Ledger(NamedTuple):
    """A request brings one as `request.kept(Ledger)`, and `Redact` leaves the next one in its place."""

    hidden: Sequence[Known] = ()
    """The values that can be masked in every message, since none was sent with them. The oldest first."""
    seen: frozenset[Secret] = frozenset()
    """Those that were sent before anything gave them away. To mask them there would lose the cache."""
    quoted: Sequence[Claim] = ()
    """Values that the request has from a reply, perhaps of another conversation."""

    def after(
        self, vault: Vault, sent: Sequence[Message], taken: Iterable[Taken], scopes: frozenset[str]
    ) -> "Ledger":
        """The ledger once `sent` has gone out, masked with a `vault` that began with `hidden`."""
        learnt = vault.known[len(self.hidden) :]
        seen = {known.claim.value for known in learnt} & self.seen
        if new := [known for known in learnt if known.claim.value not in seen]:
            seen.update(_standing_in((m for m in sent if not returns_to_author(m, scopes)), new))
        hidden = [*self.hidden, *(known for known in new if known.claim.value not in seen)]
        if len(hidden) > _MOST_UNUSED:
            used = vault.given.union(claim.value for more in taken for claim in more.claims)
            forgotten = set([known for known in hidden if known.claim.value not in used][:-_MOST_UNUSED])
            hidden = [known for known in hidden if known not in forgotten]
        return Ledger(hidden, frozenset(seen))


def _standing_in(messages: Iterable[Message], wanted: Sequence[Known]) -> Iterator[Secret]:
    claims = {spelling: known.claim for known in wanted for spelling in known.spellings()}
    literals, by_index = Literals(claims, as_words=True), list(claims.values())

    def find(text: str) -> Iterator[Finding]:
        for index, start, end in literals.matches(text):
            yield Finding(start, end, by_index[index].kind, value=by_index[index].value.reveal())

    texts = (text for message in messages for text in message.strings())
    return (Secret(finding.value_in(text)) for text in texts for finding in search(text, find))
