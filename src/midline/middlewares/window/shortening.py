"""The shorter forms of one message: blank, cut in the middle, or without its media or citations."""

from collections.abc import Callable, Iterable
from itertools import groupby

from midline import ir
from midline.sensitive.findings import Finding

Find = Callable[[str], Iterable[Finding]]

CLEARED = "[This result was cleared to save room. Call the tool again if you need it.]"
_STRIPPED = "[An image or file is left out here to save room.]"
LEAST_KEPT = 100  # tokens
_NEAR = 16_000  # characters around a cut that are searched, which is more than a private key has


@ir.per_message
def stripped(message: ir.Message, _: None) -> ir.Message:
    """The message with a notice in place of each image and each file that is not text."""

    def is_media(part: ir.Part) -> bool:
        return type(part) is ir.Image or (type(part) is ir.File and bool(part.data) and part.text is None)

    if not any(map(is_media, message.parts)):
        return message
    return message.with_parts(
        ir.Text(_STRIPPED, cache=p.cache, volatile=p.volatile) if is_media(p) else p for p in message.parts
    )


@ir.per_message
def uncited(message: ir.Message, _: None) -> ir.Message:
    """The message without citations. Claude cites a document by its number, which a cut makes wrong."""
    if not any(type(part) is ir.Text and part.citations for part in message.parts):
        return message
    return message.with_parts(p.replace(citations=()) if type(p) is ir.Text else p for p in message.parts)


@ir.per_message
def cleared(result: ir.Message, _: None) -> ir.Message:
    """The result with a notice for its content, unless it is short or may refer to deferred tools."""
    is_short = all(type(part) is ir.Text for part in result.parts) and len(result.text) <= len(CLEARED)
    return result if is_short or ir.Native in map(type, result.parts) else result.replace(parts=CLEARED)


@ir.per_message
def clipped(result: ir.Message, _: None, share: float, find: Find) -> ir.Message:
    """The result with that `share` of each run of text, taken from its start and its end."""
    parts: list[ir.Part] = []
    for is_text, run in groupby(result.parts, lambda part: type(part) is ir.Text and not part.volatile):
        first, *others = run
        if is_text and others:
            text = "\n".join(part.text for part in (first, *others) if type(part) is ir.Text)
            first, others = ir.Text(text, cache=others[-1].cache), []
        parts += (_clipped_part(part, share, find) for part in (first, *others))
    return result.with_parts(parts)


def _clipped_part(part: ir.Part, share: float, find: Find) -> ir.Part:
    text = part.text if isinstance(part, ir.Text | ir.File) else None
    if text is None or len(text) < 4 * LEAST_KEPT:
        return part
    half = int(len(text) * share / 2)
    start, end = _clean_cut(text, half, -1, find), _clean_cut(text, len(text) - half, 1, find)
    gap = f"\n[... {end - start:,} characters are left out here, since the result is too long ...]\n"
    return ir.Text(text[:start] + gap + text[end:], cache=part.cache, volatile=part.volatile)


def _clean_cut(text: str, place: int, direction: int, find: Find) -> int:
    """The nearest place to cut that splits no line or secret: half of a secret would not be recognised."""
    for mark in "\n", " ", ",":
        before, after = text.rfind(mark, max(0, place - 400), place), text.find(mark, place, place + 400)
        found = before if direction < 0 else after
        if found >= 0:
            place = found
            break
    offset = max(0, place - _NEAR)
    findings = find(text[offset : place + _NEAR])
    spans = [(f.start + offset, f.end + offset) for f in findings]
    if direction < 0:
        return min([place, *(start for start, end in spans if start < place < end)])
    return max([place, *(end for start, end in spans if start < place < end)])
