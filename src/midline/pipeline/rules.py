"""What the runner holds every middleware to."""

from collections.abc import Collection
from functools import lru_cache
from itertools import compress, count
from operator import is_not
from typing import Any

from midline.errors import MiddlewareError, StrictError
from midline.ir import Message, Note, Request
from midline.pipeline.middleware import Hooks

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
    if after.released is not before.released and hooks.stage != "replay":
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
    if before.tools is not after.tools and _unmarked(before.tools) != _unmarked(after.tools):
        return "the tools"
    if before.messages is after.messages:
        return None
    if len(before.messages) != len(after.messages):
        return "the number of messages"
    for position in compress(count(), map(is_not, before.messages, after.messages)):
        old, new = before.messages[position], after.messages[position]
        if old.memo.get(_SAME_CONTENT) is not new:
            if _bare(old) != _bare(new):
                return f"messages[{position}]"
            old.remember(_SAME_CONTENT, new)
    return None


def _unmarked(values: Collection[Any]) -> list[Any]:
    return [value.replace(cache=None) if value.cache else value for value in values]


def _bare(message: Message) -> tuple[Any, ...]:
    return type(message), message._values() | {"parts": _unmarked(message.parts)}
