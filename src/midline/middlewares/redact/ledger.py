"""What a conversation has masked so far, for callers that do not send the whole history."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from midline.ir import Assistant, Message
from midline.middlewares.redact.mask import Taken
from midline.middlewares.redact.records import Claim
from midline.middlewares.redact.vault import Known, Vault

_MOST_UNUSED = 1000


class Row(NamedTuple):
    head: str | None
    """The checksum of the turn from which the value is masked. With no such turn, it is from the start."""
    known: Known


class Ledger(NamedTuple):
    """A request brings one as `request.kept(Ledger)`, and `Redact` leaves the next one in its place."""

    rows: Sequence[Row] = ()
    """The oldest first."""
    quoted: Sequence[Claim] = ()
    """Values that the request has from a reply, perhaps of another conversation."""
    quotes_head: str | None = None
    """The checksum of the turn that all those quotes come after."""

    def after(self, vault: Vault, messages: Sequence[Message], taken: Iterable[Taken]) -> "Ledger":
        """The ledger once `messages` have been masked with `vault`."""
        listed = {row.known.claim.value for row in self.rows}
        new = ((position, known) for position, known in vault.known if known.claim.value not in listed)
        rows = [*self.rows, *(Row(_head_at(position, messages), known) for position, known in new)]
        if len(rows) > _MOST_UNUSED:
            used = vault.given.union(claim.value for more in taken for claim in more.claims)
            forgotten = set([row for row in rows if row.known.claim.value not in used][:-_MOST_UNUSED])
            rows = [row for row in rows if row not in forgotten]
        return Ledger(rows)


def _head_at(position: int, messages: Sequence[Message]) -> str | None:
    turn = messages[position] if position else None
    return turn.state.checksum if type(turn) is Assistant and turn.state else None
