"""What the runner holds every middleware to."""

from collections.abc import Collection, Sequence
from functools import lru_cache

from midline.errors import MiddlewareError, StrictError
from midline.ir import Note, Request
from midline.ir.scan import differences
from midline.pipeline.middleware import Hooks
from midline.value import Value

Strict = bool | Collection[str]

_SAME_CONTENT = "same content"


@lru_cache(maxsize=8192)
def _signed(note: Note, name: str) -> Note:
    """Cached so that the notes which every request of a conversation repeats are shared."""
    return note.replace(middleware=name)


def sign_notes(notes: Collection[Note], name: str, strict: Strict) -> tuple[Note, ...]:
    """Put `name` on the new notes, or raise the first that `strict` covers."""
    signed = []
    for note in notes:
        if note.middleware is None:
            note = _signed(note, name)
            if strict is True or (strict and note.code in strict):
                raise StrictError(note)
        signed.append(note)
    return tuple(signed)


def check_step(hooks: Hooks, before: Request, after: Request) -> None:
    """State is judged against the content that is sent, so that content is final from `replay` on."""
    if after.withheld is not before.withheld and hooks.stage != "replay":
        raise MiddlewareError(
            f"{hooks.name} changed which state is released, which only the 'replay' stage may do. "
            "Return request.replace(...), not a new Request."
        )
    if hooks.stage in ("replay", "cache") and (changed := _changed_content(before, after)):
        raise MiddlewareError(
            f"{hooks.name} changed {changed} in the {hooks.stage!r} stage, where content is final. "
            "Move it to the 'edit' stage."
        )


def _changed_content(before: Request, after: Request) -> str | None:
    if before.target is not after.target and before.target != after.target:
        return "the target"
    if before.tools is not after.tools and not _same_but_for_markers(before.tools, after.tools):
        return "the tools"
    if before.messages is after.messages:
        return None
    if len(before.messages) != len(after.messages):
        return "the number of messages"
    for position in differences(before.messages, after.messages):
        old, new = before.messages[position], after.messages[position]
        if old.memo.get(_SAME_CONTENT) is not new:
            if not (old.equals(new, but_for="parts") and _same_but_for_markers(old.parts, new.parts)):
                return f"messages[{position}]"
            old.remember(_SAME_CONTENT, new)
    return None


def _same_but_for_markers(old: Sequence[Value], new: Sequence[Value]) -> bool:
    return len(old) == len(new) and all(
        a is b or a.equals(b, but_for="cache") for a, b in zip(old, new, strict=True)
    )
