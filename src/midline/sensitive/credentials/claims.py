"""Reading the rest of a sentence that names a secret, for the runs that it may be giving as the value.

Grammar is not parsed. A run is tied to the name if it comes right after it, or later in the same sentence
after a linking word, a colon or a quote.
"""

# ruff: noqa: RUF001
import re
from collections.abc import Iterator
from functools import cache
from itertools import islice
from typing import NamedTuple

from midline.sensitive.credentials import languages
from midline.sensitive.credentials.hints import compiled, just_before

LETTER = r"A-Za-z\u00c0-\u024f\u0400-\u04ff\u1e00-\u1eff"
"""The letters that passwords are typed in, for a character class. Any other script ends a value."""
QUOTES = "\"'`“”„‘’«»「」『』"

_MOST_CANDIDATES = 4
_SENTENCE = (
    r"(?:[^\n\0.!?。！？;{}]|[.!?;](?=\S)|\.(?= It(?:'s| is) )){0,100}+"
    r"(?:(?:(?<=[:：])|(?<=[:：]\r)|(?=\s{1,4}```))\s{1,4}(?:```\w{0,10}\s{1,4})?)?"  # and the line below
)
_REST_OF_RUN = rf"[!-~{LETTER}]{{0,40}}+ ?[{QUOTES}]?"  # enough to judge a value by
_BARE = rf"(?:(?!\*\*)[!\#-&(-_a-~{LETTER}])*+"
_PUNCTUATION = ".,;:)?"
_CANDIDATE = rf"""(?x)
      (?<![{LETTER}]) [{QUOTES}] \ ?
      (?P<quoted> [a-z]++ (?:\ [a-z]++){{3,12}}+ | [^\s{QUOTES}]{{4,}}+ ) (?:\ ?[{QUOTES}]|\Z)
    | (?<![\d{LETTER}]) (?<![{LETTER}][._]) (?:\*\*)?
      (?: (?=[{LETTER}._-]{{0,32}}+ (?:\d|[!@\#$%&*+][^\s*]|[!\#$]))  # with a digit or a symbol,
        | (?=(?:[a-z]{{3,12}}-){{2}} | [a-z]{{14}})                   # of several words,
        | (?:(?<=[:：]\ )|(?<=：)) (?=\w++(?:[\r\n]|\Z)) )             # or all that follows a colon
      (?P<bare> [\d{LETTER}!@\#$] {_BARE} )
    """
_HAS_ITS_LINE = r"\S++(?<![:,;)])[ \t]*+(?:[\r\n]|\Z)"


class Claim(NamedTuple):
    """A run of text that a sentence may be giving as a secret."""

    text: str
    name: re.Match[str]
    value: str
    """Its start, if it is long."""
    start: int
    quoted: bool
    verb: str
    """The linking word right before the value, if there is one."""
    sign: bool
    """Whether a colon, a dash or the like stands right before the value."""
    is_next: bool
    """Whether no other word stands between the name and the link."""

    @property
    def end(self) -> int:
        known = self.start + len(self.value)
        more = compiled(rf"[^\s{QUOTES}]*+" if self.quoted else _BARE).match(self.text, known)
        return known + len(more[0].rstrip(_PUNCTUATION) if more else "")

    def follows(self, words: str) -> bool:
        """Whether one of these words comes right before the name."""
        return just_before(rf"(?i:\b(?:{words}))[ -]?", self.text, self.name.start(), 16) is not None


def claims(text: str, name: re.Match[str], limit: int) -> Iterator[Claim]:
    """The first few runs that are tied to the name, and start before `limit`."""
    sentence = compiled(_SENTENCE).match(text, name.end(), limit)
    last_run = compiled(_REST_OF_RUN).match(text, sentence.end()) if sentence else None
    candidates = compiled(_CANDIDATE).finditer(text, name.end(), (last_run or name).end())
    for candidate in islice(candidates, _MOST_CANDIDATES):
        tie = _tie().fullmatch(text, name.end(), candidate.start())
        if tie is None or ("\n" in tie[0] and not compiled(_HAS_ITS_LINE).match(text, candidate.start())):
            continue
        quoted = candidate.lastgroup == "quoted"
        # Other languages often have no word for "is", and their names are rare in code.
        is_near = len(tie["words"]) < (1 if name[0].lower() in languages.ENGLISH else 16)
        if is_near or quoted or tie["verb"] or tie["sign"]:
            value = candidate["quoted"] or candidate["bare"].rstrip(_PUNCTUATION)
            start = candidate.start("quoted" if quoted else "bare")
            verb, sign = (tie["verb"] or "").strip().lower(), tie["sign"] is not None
            yield Claim(text, name, value, start, quoted, verb, sign, not tie["words"])


def _is_unspaced(word: str) -> bool:
    """Thai, Chinese and Japanese have no spaces, and Korean has none before a particle."""
    return "\u0e00" <= word < "\u0e80" or word >= "\u3000"


@cache
def _tie() -> re.Pattern[str]:
    """The pattern of what lies between a name and its value."""
    links = languages.words("links")
    spaced = "|".join(link for link in links if not _is_unspaced(link))
    unspaced = "|".join(filter(_is_unspaced, links))
    return re.compile(
        rf"""(?x)
        (?:'?[a-zıа-я]{{1,5}}+)?+                                  # an ending: şifre-m, password-nya
        (?P<words>(?:[^=\n\[\]<>|${{]|\ \[[\w*]{{0,24}}\])*?)(?<!:)
        (?P<verb>\ (?i:{spaced})(?=[\s:])|\ ?(?:{unspaced}))?
        (?P<sign>(?:\*\*|["'])?\ ?(?:[:：=—–→]|[-=]>|(?<=\ )-)(?:\*\*)?|(?=\s+```))?
        (?:\s|```\w*)*+
        """
    )
