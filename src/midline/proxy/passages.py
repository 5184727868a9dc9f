"""What a reply is known by when an app quotes it: its sentences, whatever their layout and escaping."""

import html
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple
from zlib import crc32

from midline.basics import jsonio
from midline.middlewares.redact.records import Claim
from midline.sensitive.escapes import readings
from midline.sensitive.literals import Literals
from midline.sensitive.words import is_unguessable

_SENTENCE_END = re.compile(
    r"""(?x)
    (?=[^\w\s])                                                       # which only saves time
    (?: [.!?:;][*_]{0,3}\s | (?<=\s)[-|]\s
      | [\u0964\u061f\u2013\u2014\u3002\uff01\uff1a\uff1b\uff1f]      # dashes, and the stops of other scripts
      | ["\u201c-\u201e\xab\xbb\u300c\u300d] | \B' | '\B              # quotation marks
      | (?<!\S)[(\[] | [)\]](?!\S) | [<>] )
    """
)
_ENTITY = re.compile(r"&(?:amp;)*(lt;|gt;|quot;|apos;|#x27;|#39;)?")  # escaped any number of times
_LAYOUT = dict.fromkeys(code for code in range(128) if not chr(code).isalnum() and chr(code) != "\n")
_SHORT, _MOST_BEFORE = 20, 4
# Under a passage that is the value and little else, a tenant's other users could try guesses.
_LEAST_BESIDES_A_VALUE = 8


class Passage(NamedTuple):
    text: str
    hint: int
    claims: list[Claim]


def sentences_of(text: str) -> list[str]:
    """Each without its spaces and punctuation."""
    plain = _ENTITY.sub(lambda entity: html.unescape(f"&{entity[1] or ''}"), readings(text)[-1])
    return _SENTENCE_END.sub("\n", plain).translate(_LAYOUT).split()


def hints_of(sentences: Iterable[str]) -> Iterator[int]:
    """For each, a number that all passages that end with it share, and too small to confirm a guess."""
    ending = ""
    for sentence in sentences:
        ending = (ending + sentence)[-_LEAST_BESIDES_A_VALUE:]
        yield crc32(jsonio.utf8(ending)) & 0xFFFF


def ending_at(index: int, sentences: Sequence[str]) -> Iterator[str]:
    """The passages that end with a sentence: it alone, and with the one before.

    They reach back past short ones too, since a value may have in it what looks like a sentence's end.
    """
    yield (passage := sentences[index])
    for earlier in reversed(sentences[max(0, index - _MOST_BEFORE) : index]):
        yield (passage := earlier + passage)
        if len(earlier) > _SHORT:
            break


def holding(texts: Iterable[str], claims: Sequence[Claim]) -> Iterator[Passage]:
    """Each passage that has some of these values in it."""
    if not (sentences := [sentence for text in texts for sentence in sentences_of(text)]):
        return
    by_letters: dict[str, list[Claim]] = {}
    for claim in claims:
        by_letters.setdefault("".join(sentences_of(claim.value.reveal())), []).append(claim)
    literals = Literals(by_letters)
    for index, hint in enumerate(hints_of(sentences)):
        for text in ending_at(index, sentences):
            held = [
                claim
                for start, end in literals(text)
                for claim in by_letters.get(text[start:end], ())
                if len(text) - (end - start) >= _LEAST_BESIDES_A_VALUE or is_unguessable(claim.value.reveal())
            ]
            if held:
                yield Passage(text, hint, held)
