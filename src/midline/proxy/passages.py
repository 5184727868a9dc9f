"""What a reply is known by when an app quotes it: its sentences, whatever their layout and escaping."""

import re
from collections.abc import Iterable, Iterator, Sequence

from midline.middlewares.redact.records import Claim
from midline.sensitive.escapes import readings
from midline.sensitive.literals import Literals
from midline.sensitive.words import is_unguessable

_SENTENCE_END = re.compile(r"""[\n"]|[.!?:;]\s|\B'|'\B|</?\w{1,32}>""")
_LAYOUT = re.compile(r"[\W_]+")
_SHORT = 48
# Under a passage that is the value and little else, a tenant's other users could try guesses.
_LEAST_BESIDES_A_VALUE = 8


def of(texts: Iterable[str]) -> Iterator[str]:
    """The letters and digits of each sentence, and of each two in a row of which one is short."""
    for text in texts:
        before = ""
        for sentence in filter(None, map(_letters, _SENTENCE_END.split(readings(text)[-1]))):
            yield sentence
            if before and min(len(before), len(sentence)) < _SHORT:
                yield before + sentence
            before = sentence


def holding(texts: Iterable[str], claims: Sequence[Claim]) -> Iterator[tuple[str, list[Claim]]]:
    """Each passage that has some of these values in it, with those."""
    if not (texts := list(texts)):
        return
    by_letters: dict[str, list[Claim]] = {}
    for claim in claims:
        if letters := _letters(readings(claim.value.reveal())[-1]):
            by_letters.setdefault(letters, []).append(claim)
    literals = Literals(by_letters)
    for passage in of(texts):
        held = [
            claim
            for start, end in literals(passage)
            for claim in by_letters[passage[start:end]]
            if len(passage) - (end - start) >= _LEAST_BESIDES_A_VALUE or is_unguessable(claim.value.reveal())
        ]
        if held:
            yield passage, held


def _letters(text: str) -> str:
    return _LAYOUT.sub("", text)
