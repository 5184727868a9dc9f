"""Notes: how a loss is reported."""

from attrs import frozen

from midline.basics.value import Value
from midline.errors import MidlineError

CODES = frozenset(
    """
    ambient.defanged ambient.malformed ambient.skipped cache.marker_dropped cache.marker_moved
    cache.ttl_raised call.interrupted call.invalid_arguments call.renamed history.over_budget
    history.trimmed import.dropped import.target_guessed journal.failed media.unsupported message.empty
    message.inserted reasoning.dropped reply.extra_choices reply.trailing_events reply.unfinished_item
    result.moved result.orphaned secret.miscopied secret.not_restored secret.redacted
    setting.changed state.dropped_by_provider state.edited
    state.imported state.malformed state.not_released state.out_of_scope state.prefix_changed
    state.prefix_mismatch state.recovered state.rejected state.repeated state.unreplayable
    system.demoted target.fallback text.mended tool.dropped
    """.split()  # noqa: SIM905
)
"""The codes that midline itself uses."""


@frozen
class Note(Value):
    """Something that was withheld, repaired or dropped. It never quotes content."""

    code: str
    message: str
    position: int | None = None
    """The index of the message concerned, in the request as the middleware saw it."""
    middleware: str | None = None
    """Who left the note. The pipeline fills this in."""

    def __str__(self) -> str:
        where = "" if self.position is None else f" at messages[{self.position}]"
        who = f" ({self.middleware})" if self.middleware else ""
        return f"{self.code}{where}{who}: {self.message}"


class StrictError(MidlineError):
    """A strict pipeline met something that it would otherwise have noted."""

    def __init__(self, note: Note) -> None:
        super().__init__(note)
        self.note = note
