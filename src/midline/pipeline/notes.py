"""What the runner does with notes: signing them, raising them under `strict`, and abridging them."""

from collections import Counter
from collections.abc import Collection

from midline.errors import ConfigurationError
from midline.ir import Assistant, Note, Request
from midline.ir.notes import CODES, StrictError

Strict = bool | Collection[str]

_NOTES_PER_CODE = 32


def sign_notes(notes: Collection[Note], name: str, strict: Strict) -> tuple[Note, ...]:
    """Put `name` on the new notes, or raise the first that `strict` covers."""
    signed = []
    for note in notes:
        if note.middleware is None:
            note = Note(note.code, note.message, note.position, name)
            if _covers(strict, note.code):
                raise StrictError(note)
        signed.append(note)
    return tuple(signed)


def check_arrival(request: Request, strict: Strict) -> None:
    """Raise the first loss that `strict` covers among those from before the pipeline, as in an import."""
    for note in request.notes:
        if _covers(strict, note.code):
            raise StrictError(note)
    if _covers(strict, "state.imported"):
        for position, message in enumerate(request.messages):
            for note in message.notes if type(message) is Assistant else ():
                # A signed note is about the request that this turn once answered, not about the turn.
                if note.code == "state.imported" and note.middleware is None:
                    raise StrictError(note.replace(position=position, middleware="from_openai"))


def _covers(strict: Strict, code: str) -> bool:
    return strict if isinstance(strict, bool) else code in strict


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
    from difflib import get_close_matches

    codes = {strict} if isinstance(strict, str) else set(strict)
    for code in codes - CODES:
        for meant in get_close_matches(code, CODES, 1, cutoff=0.9):
            raise ConfigurationError(f"There is no note code {code!r}. Did you mean {meant!r}?")
    return codes
