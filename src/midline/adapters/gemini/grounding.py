"""Turning what a candidate says about its sources into citations on its text."""

from collections import defaultdict
from collections.abc import Iterator

from midline.basics.jsonio import Json
from midline.ir import Citation, Text, TurnPart

_Sourced = tuple[Citation, Json]
"""A source, and the segment of the answer that it supports."""


def add_citations(candidate: Json, parts: list[TurnPart]) -> None:
    """Each goes to the text part in which its segment begins. One with no segment goes to the last."""
    texts = {index: part for index, part in enumerate(parts) if isinstance(part, Text)}
    whole = "".join(part.text for part in texts.values())
    encoded = whole.encode(errors="replace")
    cited: defaultdict[int, list[Citation]] = defaultdict(list)
    for citation, segment in _sources(candidate) if texts else ():
        start, end = _span(segment, whole, encoded)
        for index, part in texts.items():
            if 0 <= start < len(part.text):
                cited[index].append(citation.replace(start=start, end=min(end, len(part.text))))
                break
            start, end = start - len(part.text), end - len(part.text)
        else:
            cited[max(texts)].append(citation)
    for index, citations in cited.items():
        parts[index] = texts[index].replace(citations=citations)


def _sources(candidate: Json) -> Iterator[_Sourced]:
    grounding = candidate.get("groundingMetadata") or {}
    chunks = [_citation(chunk) for chunk in grounding.get("groundingChunks") or ()]
    unused = set(range(len(chunks)))
    for support in grounding.get("groundingSupports") or ():
        for number in support.get("groundingChunkIndices") or ():
            if 0 <= number < len(chunks):
                unused.discard(number)
                yield chunks[number], support.get("segment") or {}
    yield from ((chunks[number], {}) for number in sorted(unused))
    recited = candidate.get("citationMetadata") or {}
    for source in recited.get("citationSources") or recited.get("citations") or ():
        yield Citation.reported(url=source.get("uri"), title=source.get("title")), source


def _citation(chunk: Json) -> Citation:
    """A chunk has one key, which says what sort of source it is."""
    source: Json = next((value for value in chunk.values() if isinstance(value, dict)), {})
    return Citation.reported(url=source.get("uri"), title=source.get("title"), quote=source.get("text"))


def _span(segment: Json, whole: str, encoded: bytes) -> tuple[int, int]:
    """Offsets are in bytes. A stream counts them over all its text and a whole reply within one part."""
    if "endIndex" not in segment:
        return -1, -1
    start, end = (
        len(encoded[: segment.get(key, 0)].decode(errors="ignore")) for key in ("startIndex", "endIndex")
    )
    words = segment.get("text")
    if words and whole[start:end] != words:
        start = whole.find(words)
        end = start + len(words)
    return start, end
