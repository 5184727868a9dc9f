"""What a reply is known by when an app quotes it: its sentences, whatever their layout and escaping."""

import re
from collections import deque
from collections.abc import Iterable, Iterator, Sequence

from midline.middlewares.redact.records import Claim
from midline.sensitive.escapes import readings
from midline.sensitive.literals import Literals
from midline.sensitive.words import is_unguessable

_SENTENCE_END = re.compile(
    r"""(?x)
    \n | [.!?:;][*_]{0,3}\s | \s[-|]\s
    | [\u0964\u061f\u2013\u2014\u3002\uff01\uff1a\uff1b\uff1f]     # dashes, and the stops of other scripts
    | ["\u201c-\u201e\xab\xbb\u300c\u300d] | \B' | '\B               # quotation marks
    | (?<!\S)[(\[] | [)\]](?!\S) | [<>]
    """
)
_LAYOUT = re.compile(r"[\W_]+")
_SHORT, _MOST_JOINED = 20, 5
# Under a passage that is the value and little else, a tenant's other users could try guesses.
_LEAST_BESIDES_A_VALUE = 8


def of(texts: Iterable[str]) -> Iterator[str]:
    """The letters and digits of each sentence, alone and with the one before.

    It reaches back past short ones too, since a value may have in it what looks like a sentence's end.
    """
    for text in texts:
        latest: deque[str] = deque(maxlen=_MOST_JOINED - 1)
        for sentence in filter(None, map(_letters, _SENTENCE_END.split(readings(text)[-1]))):
            yield (passage := sentence)
            for earlier in latest:
                yield (passage := earlier + passage)
                if len(earlier) > _SHORT:
                    break
            latest.appendleft(sentence)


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
