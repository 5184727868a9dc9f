from collections.abc import Mapping
from typing import Any

from attrs import field, frozen

from midline.adapters.base.prompt import Block
from midline.adapters.registry import adapter_of
from midline.basics.value import Value, wrong_type
from midline.diagnostics.blame import culprit
from midline.diagnostics.cache import MeasuredBody
from midline.diagnostics.causes import CAUSES, Diagnosis, diagnose
from midline.pipeline import Wire
from midline.sensitive.excerpts import around_change, one_line
from midline.sensitive.scrub import Scrubber, scrub


@frozen
class Explanation(Value):
    """How much of one request's cache the next can read, and why not more. Token counts are estimates."""

    readable_tokens: int
    reusable_tokens: int
    """What could have been read if all had been well."""
    total_tokens: int
    cause: str | None = None
    """A stable code, or `None` if nothing is lost."""
    path: str | None = None
    """The first block that differs, in the body's own terms."""
    diff: tuple[str, str] | None = field(default=None, repr=False)
    """That block around the difference, before and after."""
    middleware: str | None = None
    """Who caused it: a middleware's name, or `the caller`. Known only for rendered requests."""

    @property
    def hit(self) -> bool:
        """Whether anything at all is read from the cache."""
        return self.readable_tokens > 0

    @property
    def lost_tokens(self) -> int:
        """What could have been read, and is not."""
        return self.reusable_tokens - self.readable_tokens

    @property
    def fix(self) -> str | None:
        """What to do about the cause."""
        return CAUSES[self.cause][1] if self.cause else None

    def __str__(self) -> str:
        lines = [f"Reads about {self.readable_tokens:,} of {self.reusable_tokens:,} reusable tokens."]
        if self.cause:
            lines.append(f"Cause: {CAUSES[self.cause][0]} ({self.cause})")
            lines += [f"By:    {self.middleware}"] if self.middleware else []
            lines += (
                [f"At:    {self.path}", f"  - {self.diff[0]}", f"  + {self.diff[1]}"] if self.diff else []
            )
            lines.append(f"Fix:   {self.fix}")
        return "\n".join(lines)


def explain(
    previous: Wire | Mapping[str, Any], current: Wire | Mapping[str, Any], *, model: str | None = None
) -> Explanation:
    """Compare two consecutive requests under their provider's cache rules.

    Each is a `Wire` or a request body from any tool. A Gemini body does not name its `model`.
    """
    before, after = _sent(previous, model), _sent(current, model)
    readable = after.readable({before.prefixes[end] for end in before.entries()}, before)
    diagnosis = diagnose(before, after, readable)
    hide = [wire.scrubber() for wire in (previous, current) if isinstance(wire, Wire)]
    explanation = explanation_of(diagnosis, readable, after.total, *hide or [scrub])
    if diagnosis.cause and isinstance(previous, Wire) and isinstance(current, Wire):
        return explanation.replace(middleware=culprit(diagnosis.cause, previous, current))
    return explanation


def explanation_of(diagnosis: Diagnosis, readable: int, total: int, *scrubbers: Scrubber) -> Explanation:
    cause, reusable, old, new = diagnosis
    if not (cause and old and new):
        return Explanation(readable, reusable, total, cause, old.path if old else None)
    # A tool that is added or taken out is compared with nothing, not with what happens to stand there.
    texts = ["" if _is_bystander(block, old, new) else block.text for block in (old, new)]
    old = new if _is_bystander(old, old, new) else old
    for hide in scrubbers:
        texts = hide(texts)
    return Explanation(
        readable, reusable, total, cause, one_line(old.path), around_change(texts[0], texts[1])
    )


def _is_bystander(block: Block, old: Block, new: Block) -> bool:
    return block.role != "tools" and "tools" in (old.role, new.role)


def _sent(request: object, model: str | None) -> MeasuredBody:
    if isinstance(request, Wire):
        target = request.request.target
        return MeasuredBody(request.body, request.adapter, target.model, target.profile)
    if not isinstance(request, Mapping):
        raise wrong_type(
            "explain()'s argument", "a Wire or a request body", request, "Use pipeline.render()."
        )
    return MeasuredBody(dict(request), adapter_of(dict(request)), model)
