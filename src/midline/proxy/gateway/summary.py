"""What a gateway tells its operator of one request, in the log and in the metrics. It holds no content."""

import re
from collections.abc import Iterable

from attrs import define

from midline.ir import Note, Usage
from midline.proxy.core import Outcome


@define
class Summary:
    """One request. What it did not get far enough to have is `None` or empty."""

    upstream: str | None
    status: int = 500
    seconds: float = 0
    seconds_to_first_byte: float | None = None
    tenant: str | None = None
    model: str | None = None
    """As `provider/model`. The caller may have written anything here."""
    usage: Usage | None = None
    cost: float | None = None
    miss: str | None = None
    masked: Iterable[str] = ()
    """The kinds of the values that were withheld from the provider."""
    notes: Iterable[str] = ()
    """The codes of the new notes."""
    error: str | None = None

    def add(self, outcome: Outcome) -> None:
        """Fill in what the proxy made of the request."""
        wire, reply = outcome.wire, outcome.reply
        if request := wire.request if wire else outcome.request:
            self.model = request.target.name
        if billed := outcome.turn_so_far():
            cost = billed.cost
            self.usage, self.cost = billed.usage, cost.total if cost else None
        if noted := reply or wire:
            self.masked = _kinds_masked((wire or noted).notes)
            self.notes = sorted({note.code for note in noted.notes if note.is_new})
        if outcome.error:
            code = str(getattr(outcome.error, "code", None) or "")
            self.error = code if re.fullmatch(r"\w{1,40}", code) else type(outcome.error).__name__


def _kinds_masked(notes: Iterable[Note]) -> list[str]:
    """`Redact` ends each of its notes with a list of kinds, as in "...: password, api_key."."""
    messages = {note.message for note in notes if note.code == "secret.redacted"}
    return sorted({kind for text in messages for kind in text.rpartition(": ")[2].rstrip(".").split(", ")})
