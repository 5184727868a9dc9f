"""Naming the reason why one request cannot read what the one before it paid for."""

from typing import NamedTuple

from midline.adapters.base.prompt import CHANGES, Block
from midline.diagnostics.cache import MeasuredBody

CAUSES = {
    "model_changed": ("the model changed", "Stay on one model: each has a cache of its own."),
    "setting_changed": ("a setting changed", "Keep it the same for the whole conversation."),
    "tools_reordered": ("the tools changed order", "Send tools in a fixed order, such as by name."),
    "tools_changed": (
        "the tools changed",
        "Keep the tools the same, or use a model on which standard() can add and remove them.",
    ),
    "system_changed": (
        "the system prompt changed",
        "Keep it constant, and put what changes in AmbientContext.",
    ),
    "reasoning_withheld": (
        "reasoning that was sent before is missing",
        "Send each turn back whole and unedited. The request's notes say why it was withheld.",
    ),
    "history_trimmed": ("earlier messages were removed", "Cut seldom and in large steps, as Trim does."),
    "history_edited": (
        "an earlier message changed",
        "Only append, and rewrite a message the same way every time.",
    ),
    "marker_after_volatile": (
        "the cache marker came after content that then changed",
        "Put the marker before that content: use AmbientContext, or give the part volatile=True.",
    ),
    "no_markers": (
        "a request has no cache marker",
        "This model caches only up to a marker. Add CacheMarkers().",
    ),
    "marker_too_early": (
        "the last cache marker came before lasting content",
        "Mark the end of the history too.",
    ),
    "look_back_exceeded": (
        "no marker is near enough to the cached entry",
        "Also mark the place where the previous request ended, as CacheMarkers does.",
    ),
    "below_minimum": (
        "the prefix is below the model's minimum size",
        "Nothing to fix: it is too small to cache.",
    ),
    "expired": (
        "the provider read less than the request allowed",
        "The entry probably expired or was on another machine. Try a longer ttl, or a cache key.",
    ),
    "hidden": (
        "the provider read less than expected, and the log leaves out the middle of long texts",
        "Log whole requests. In LiteLLM, raise MAX_STRING_LENGTH_PROMPT_IN_DB.",
    ),
}
"""Each cause's code, what happened and the fix."""

HISTORY_ROLES = ("user", "assistant", "tool")


class Diagnosis(NamedTuple):
    cause: str | None
    reusable: int
    """The tokens that the current request could have read if all had been well."""
    old: Block | None
    new: Block | None
    """The first blocks that differ."""


def diagnose(previous: MeasuredBody, current: MeasuredBody, readable: int) -> Diagnosis:
    shared = current.shared_blocks(previous)
    old, new = (sent.blocks[shared] if shared < len(sent.blocks) else None for sent in (previous, current))
    if old is None or new is None:
        old = new = None
    gone = previous.blocks[shared:]
    # What changes after the last turn is the newest input, such as context for one request.
    if old and new and not all(block.role in ("user", "tool") for block in gone):
        reusable = min(previous.tokens[-1], current.tokens[-1])
        return Diagnosis(_content_cause(previous, current, shared), max(readable, reusable), old, new)

    reusable = max(readable, current.tokens[shared])
    # A change of tools or effort comes after the last marker, and is cached one request later.
    marked = max(previous.markers, default=0)
    if marked and any(block.run == CHANGES for block in previous.blocks[marked:]):
        reusable = max(readable, previous.tokens[marked])
    if readable >= reusable:
        cause = None
    elif not current.large_enough(reusable):
        cause = "below_minimum"
    elif not (previous.markers and current.markers):
        cause = "no_markers"
    elif any(end <= shared and current.tokens[end] > readable for end in previous.entries()):
        cause = "look_back_exceeded"
    else:
        cause = "marker_after_volatile" if previous.markers[-1] > shared else "marker_too_early"
    return Diagnosis(cause, reusable, old, new)


def _content_cause(previous: MeasuredBody, current: MeasuredBody, shared: int) -> str:
    old, new = previous.blocks[shared], current.blocks[shared]
    if old.role == new.role == "setting":
        return "model_changed" if shared == 0 else "setting_changed"
    for role in "tools", "system":
        before, now = (
            [block.text for block in sent.blocks if block.role == role] for sent in (previous, current)
        )
        if role in (old.role, new.role) and before != now:
            return (
                "tools_reordered" if role == "tools" and sorted(before) == sorted(now) else f"{role}_changed"
            )

    kept = {block.text for block in current.blocks[shared:]}
    if old.reasoning and old.text not in kept:
        return "reasoning_withheld"
    resumes = next((i for i, block in enumerate(previous.blocks[shared:]) if block.text == new.text), 0)
    skipped = previous.blocks[shared : shared + resumes]
    # Calls can look alike, and so can results, so a match alone does not show that anything has gone.
    grew = len(current.blocks) >= len(previous.blocks)
    same_turns = [b.text for b in previous.blocks if b.role == "assistant" and not b.reasoning]
    turns_now = [b.text for b in current.blocks if b.role == "assistant" and not b.reasoning]
    trimmed = turns_now[: len(same_turns)] != same_turns and (
        not grew or any(b.role == "assistant" for b in skipped)
    )
    return "history_trimmed" if trimmed else "history_edited"
