from attrs import frozen

from midline.value import Value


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
