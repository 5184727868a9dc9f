"""What the runner holds every middleware to."""

from collections.abc import Sequence

from midline.basics.value import Value
from midline.errors import MiddlewareError
from midline.ir import Message, Request, per_message
from midline.ir.history import differences
from midline.pipeline.hooks import Hooks


def check_step(hooks: Hooks, before: Request, after: Request) -> None:
    """State is judged against the content that is sent, so that content is final from `replay` on."""
    if after.context.withheld is not before.context.withheld and hooks.stage != "replay":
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
        if not _same_content(before.messages[position], None, after.messages[position]):
            return f"messages[{position}]"
    return None


@per_message
def _same_content(old: Message, _: None, new: Message) -> bool:
    return old.equals(new, but_for="parts") and _same_but_for_markers(old.parts, new.parts)


def _same_but_for_markers(old: Sequence[Value], new: Sequence[Value]) -> bool:
    return len(old) == len(new) and all(
        a is b or a.equals(b, but_for="cache") for a, b in zip(old, new, strict=True)
    )
