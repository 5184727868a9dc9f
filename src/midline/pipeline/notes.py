"""What the runner does with notes: signing them, raising them under `strict`, and abridging them."""

from collections import Counter
from collections.abc import Callable, Collection

from midline.errors import ConfigurationError
from midline.ir import Assistant, Note, Request
from midline.ir.notes import CODES, StrictError

Strict = bool | Collection[str] | Callable[[Note], bool]

_NOTES_PER_CODE = 32


def sign_notes(notes: Collection[Note], name: str, strict: Strict) -> tuple[Note, ...]:
    """Put `name` on the new notes, or raise the first that `strict` covers."""
    signed = []
    for note in notes:
        if note.middleware is None:
            note = Note(note.code, note.message, note.position, name, note.is_new)
            if _covers(strict, note):
                raise StrictError(note)
        signed.append(note)
    return tuple(signed)


def check_arrival(request: Request, strict: Strict) -> None:
    """Raise the first loss that `strict` covers among those from before the pipeline, as in an import."""
    if not callable(strict):
        check_notes(request.notes, strict)
    if strict is True or callable(strict) or "state.imported" in (strict or ()):
        imported, answered = [], False
        for position, message in reversed(list(enumerate(request.messages))):
            if type(message) is Assistant:
                for note in message.notes:
                    # A signed note is about the request that this turn once answered, not about the turn.
                    if note.code == "state.imported" and note.middleware is None:
                        imported.append(Note(note.code, note.message, position, "from_openai", not answered))
                answered |= message.state is not None
        check_notes(imported[::-1], strict)


def check_notes(notes: Collection[Note], strict: Strict) -> None:
    """Raise the first that `strict` covers."""
    for note in notes:
        if _covers(strict, note):
            raise StrictError(note)


def _covers(strict: Strict, note: Note) -> bool:
    if callable(strict):
        return strict(note)
    return strict if isinstance(strict, bool) else note.code in strict


def abridged(notes: tuple[Note, ...]) -> tuple[Note, ...]:
    """Requests repeat the notes on old messages. If each reply kept all, memory would be quadratic."""
    if len(notes) <= _NOTES_PER_CODE:
        return notes
    surplus = Counter(note.code for note in notes)
    kept = []
    for note in notes:
        surplus[note.code] -= 1
        if surplus[note.code] < _NOTES_PER_CODE:
            kept.append(note)
    return tuple(kept)


def strict_codes(strict: Strict | None) -> Strict:
    """A misspelt code would switch a guard off unnoticed. Codes of your own middlewares are fine."""
    if strict is None or isinstance(strict, bool):
        return bool(strict)
    if callable(strict):
        return strict
    from difflib import get_close_matches

    codes = {strict} if isinstance(strict, str) else set(strict)
    for code in codes - CODES:
        for meant in get_close_matches(code, CODES, 1, cutoff=0.9):
            raise ConfigurationError(f"There is no note code {code!r}. Did you mean {meant!r}?")
    return codes
