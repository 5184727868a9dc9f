"""Fitting a client's settings, schemas and media to a model, once the provider has refused them as they were.

midline's picture of a model can be stale, so a client's own choice is tried first. The side store remembers
each refusal that fitting has cured, by the notes on what was fitted, and a like request is then fitted at
once.
"""

from midline.adapters import Adapter
from midline.errors import BadRequest, MidlineError
from midline.proxy.histories import History
from midline.proxy.side_store import Entries
from midline.targets import Target


class Mending:
    """Decides whether one request of a tenant is fitted."""

    def __init__(self, entries: Entries, target: Target) -> None:
        self._entries, self._of_model, self._of_request = entries, f"refused 1 {target.scope}".encode(), b""
        self.is_on = False
        entries.also_ask(self._of_model)

    async def recall(self, adapter: Adapter, history: History) -> None:
        """Switch it on if a request with the same faults has been refused."""
        if await self._entries.recall([self._of_model]) and (clue := self._clue(adapter, history)):
            self.is_on = bool(await self._entries.recall([clue]))

    def begins(self, error: BadRequest, adapter: Adapter, history: History) -> bool:
        """Switch it on after a refusal, if fitting would change the request."""
        if (
            self.is_on
            or type(error) is not BadRequest
            or error.blocked
            or error.status not in (400, 413, 422)
        ):
            return False
        self._of_request = self._clue(adapter, history)
        self.is_on = bool(self._of_request)
        return self.is_on

    async def remember(self) -> None:
        """Record that the fitted request was answered."""
        await self._entries.keep(dict.fromkeys((self._of_model, self._of_request), b""), b"", may_wait=True)

    def _clue(self, adapter: Adapter, history: History) -> bytes:
        """What stands for all that fitting changes in a request. Empty if that is nothing."""
        try:
            notes = adapter.encode(history.request.with_context(withheld=frozenset()), stream=False)[3]
        except MidlineError:  # nothing would make the model take it
            return b""
        changes = sorted({f"{note.code} {note.message}" for note in notes})
        changes += ["a doubtful round"] if any(sent.may_be_refused for sent in history.rounds) else []
        return "\n".join([self._of_model.decode(), *changes]).encode(errors="replace") if changes else b""
