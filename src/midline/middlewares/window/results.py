"""Making a tool's result smaller."""

from collections.abc import Callable, Iterable, Sequence
from itertools import groupby

from midline.ir import File, Message, Native, Part, Text, ToolResult, per_message
from midline.toolkit import Finding

Find = Callable[[str], Iterable[Finding]]

CLEARED = "[This result was cleared to save room. Call the tool again if you need it.]"
_LEAST_KEPT = 100  # tokens
_NEAR = 16_000  # characters around a cut that are searched, which is more than a private key has


@per_message
def blanked(result: ToolResult, _: None) -> Message:
    """A result that is short already stays, and so does one that may refer to deferred tools."""
    is_short = all(type(part) is Text for part in result.parts) and len(result.text) <= len(CLEARED)
    return result if is_short or Native in map(type, result.parts) else result.replace(parts=CLEARED)


def level_for(sizes: Sequence[int], room: float) -> int:
    """The most that each result may keep, so that all fit. Small ones leave their share to the others."""
    for taken, size in enumerate(sorted(sizes)):
        if size * (len(sizes) - taken) > room:
            return max(_LEAST_KEPT, int(room / (len(sizes) - taken)))
        room -= size
    return max(sizes, default=0)


@per_message
def clipped(result: Message, _: None, share: float, find: Find) -> Message:
    """The result with that `share` of each run of text, taken from its start and its end."""
    parts: list[Part] = []
    for is_text, run in groupby(result.parts, lambda part: type(part) is Text and not part.volatile):
        first, *others = run
        if is_text and others:
            text = "\n".join(part.text for part in (first, *others) if type(part) is Text)
            first, others = Text(text, cache=others[-1].cache), []
        parts += (_clipped_part(part, share, find) for part in (first, *others))
    return result.with_parts(parts)


def _clipped_part(part: Part, share: float, find: Find) -> Part:
    text = part.text if isinstance(part, Text | File) else None
    if text is None or len(text) < 4 * _LEAST_KEPT:
        return part
    half = int(len(text) * share / 2)
    start, end = _clean_cut(text, half, -1, find), _clean_cut(text, len(text) - half, 1, find)
    gap = f"\n[... {end - start:,} characters are left out here, since the result is too long ...]\n"
    return Text(text[:start] + gap + text[end:], cache=part.cache, volatile=part.volatile)


def _clean_cut(text: str, place: int, direction: int, find: Find) -> int:
    """A place that keeps less, and splits no line or secret: half of one would not be recognised."""
    for mark in "\n", " ", ",":
        found = (
            text.rfind(mark, max(0, place - 400), place)
            if direction < 0
            else text.find(mark, place, place + 400)
        )
        if found >= 0:
            place = found
            break
    offset = max(0, place - _NEAR)
    findings = find(text[offset : place + _NEAR])
    spans = [(f.start + offset, f.end + offset) for f in findings]
    if direction < 0:
        return min([place, *(start for start, end in spans if start < place < end)])
    return max([place, *(end for start, end in spans if start < place < end)])
