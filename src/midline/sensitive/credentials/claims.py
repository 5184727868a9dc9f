"""Reading the rest of a sentence that names a secret, for the runs that it may be giving as the value.

Grammar is not parsed. A run is tied to the name if it comes right after it, or later in the same sentence
after a linking word, a colon or a quote. Past an earlier value or the sentence's end, only words that point
may lie between, as in "…, new one is" and "oh, it's". Any other run in the sentence is tied only loosely.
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
_LONG = 40  # only the start of a longer run may have been read
_OWNED = (" for ", " of ", " to ", " on ")
_SAYS_WHAT_IT_IS = ("is", "was", "it's", "its", "be", "one")
_SENTENCE = (
    r"(?:[^\n\0.!?。！？;{}]|[.!?;](?=\S)){0,100}+"
    r"(?:(?:(?<=[:：])|(?<=[:：]\r)|(?=\s{1,4}```))\s{1,4}(?:```\w{0,10}\s{1,4})?)?"  # and the line below
)
_REST_OF_RUN = rf"[!-~{LETTER}]{{0,40}}+ ?[{QUOTES}]?"  # enough to judge a value by
_BARE = rf"(?:(?!\*\*)[!\#-&(-_a-~{LETTER}])*+"
_PUNCTUATION = ".,;:)?"
_CANDIDATE = rf"""(?x)
      (?<![{LETTER}]) [{QUOTES}] \ ?
      (?P<quoted> [\w-]++ (?:\ [\w-]++){{2,12}}+!? | [^\s{QUOTES}]{{4,}}+ ) (?:\ ?[{QUOTES}]|\Z)
    | (?<![\\\d{LETTER}]) (?<![{LETTER}][._]) (?:\*\*)?
      (?: (?=[{LETTER}._-]{{0,32}}+ (?:\d|[!@\#$%&*+][^\s*]|[!\#$]))  # with a digit or a symbol,
        | (?=(?:[a-z]{{3,12}}[-.]){{2}} | [a-z]{{14}})                   # of several words,
        | (?:(?<=[:：]\ )|(?<=：)) (?=\w++(?:[\r\n]|\Z)) )             # or all that follows a colon
      (?P<bare> [\d{LETTER}!@\#$] {_BARE} )
    """
_SPEAKER = r"(?<=\n)(?:\[[^\]\n]{1,24}\] )?[<*]{0,2}[\w.@-]{1,20}+(?: \w{1,20}+)?[:>]\**+(?= )"
_ASKS = r"(?:need|send|give|tell|provide|share|paste|enter|what)[\w' ]{0,30}"
_ENDS_A_CLAUSE = r"[.,;!?)]*+(?:\s(?![=:(])|[^!-~]|\Z)"
_HAS_ITS_LINE = r"\S++(?<![:,;)])[ \t]*+(?:[\r\n]|\Z)"


class SentenceClaim(NamedTuple):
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
    """Whether no other word stands between the name and the link, but for its owner: "for the router"."""
    is_loose: bool = False
    """Whether nothing ties it to the name but that they are in one sentence."""

    @property
    def end(self) -> int:
        known = self.start + len(self.value)
        more = compiled(rf"[^\s{QUOTES}]*+" if self.quoted else _BARE).match(self.text, known)
        return known + len(more[0].rstrip(_PUNCTUATION) if more else "")

    def follows(self, words: str) -> bool:
        """Whether one of these words comes right before the name."""
        return just_before(rf"(?i:\b(?:{words}))[ -]?", self.text, self.name.start(), 40) is not None


def claims(text: str, name: re.Match[str], limit: int) -> Iterator[SentenceClaim]:
    """The first few runs that are tied to the name, and start before `limit`."""
    sentence = compiled(_SENTENCE).match(text, name.end(), limit)
    end = sentence.end() if sentence else name.end()
    last_run = compiled(_REST_OF_RUN).match(text, end)
    candidates = compiled(_CANDIDATE).finditer(text, name.end(), (last_run or name).end())
    for candidate in islice(candidates, _MOST_CANDIDATES):
        tie = _tie().fullmatch(text, name.end(), candidate.start())
        if tie is None or ("\n" in tie[0] and not compiled(_HAS_ITS_LINE).match(text, candidate.start())):
            continue
        quoted = candidate.lastgroup == "quoted"
        # Other languages often have no word for "is", and their names are rare in code.
        is_near = len(tie["words"]) < (1 if name[0].lower() in languages.ENGLISH else 16)
        if is_near or quoted or tie["verb"] or tie["sign"]:
            verb, sign = (tie["verb"] or "").strip().lower(), tie["sign"] is not None
            if verb == "from" and not text.startswith(" to ", candidate.end()):  # where it came from
                continue
            is_owned = quoted and (sign or verb in ("is", "was")) and tie["words"].startswith(_OWNED)
            yield _claim(name, candidate, verb, sign, is_next=is_owned or not tie["words"])
        elif not re.search(r"\d", tie["words"]) and _is_a_whole_word(candidate):  # and in no row of fields
            yield _claim(name, candidate, "", False, is_next=False)._replace(is_loose=True)
    if end < limit and (later := claim_after(text, name, end)):
        yield later


def _is_a_whole_word(candidate: re.Match[str]) -> bool:
    return len(candidate[0]) > _LONG or bool(
        compiled(_ENDS_A_CLAUSE).match(candidate.string, candidate.end())
    )


def claim_after(text: str, name: re.Match[str], position: int) -> SentenceClaim | None:
    """The run that is pointed at from the end of a value or a sentence, or that answers a question."""
    lead = _lead().match(text, position)
    candidate = lead and compiled(_CANDIDATE).match(text, lead.end())
    if not lead or not candidate or not compiled(_ENDS_A_CLAUSE).match(text, candidate.end()):
        return None
    word = (lead["word"] or "").lower()
    verb, sign = word if word in _SAYS_WHAT_IT_IS else "", lead[0].rstrip().endswith((":", "：", "->"))
    claim = _claim(name, candidate, verb, sign, is_next=False)
    if not word:
        is_asked = "\n" in lead[0] and ("?" in lead[0] or claim.follows(_ASKS))
        is_answer = is_asked and compiled(_HAS_ITS_LINE).match(text, candidate.start())
        return claim._replace(sign=True) if is_answer else None
    return claim if verb or sign or not re.fullmatch(r"[a-z._-]+\d+", claim.value) else None  # `and server01`


def _claim(
    name: re.Match[str], candidate: re.Match[str], verb: str, sign: bool, is_next: bool
) -> SentenceClaim:
    quoted = candidate.lastgroup == "quoted"
    value = candidate["quoted"] or candidate["bare"].rstrip(_PUNCTUATION)
    start = candidate.start("quoted" if quoted else "bare")
    return SentenceClaim(candidate.string, name, value, start, quoted, verb, sign, is_next)


def _is_unspaced(word: str) -> bool:
    """Thai, Chinese and Japanese have no spaces, and Korean has none before a particle."""
    return "\u0e00" <= word < "\u0e80" or word >= "\u3000"


@cache
def _lead() -> re.Pattern[str]:
    """The pattern of words that only point, with their punctuation and the name of a new speaker."""
    words = sorted({*languages.words("links"), *languages.words("pointers")}, key=len, reverse=True)
    word = rf"(?P<word>(?i:{'|'.join(words)}))(?:(?<![{LETTER}])|(?![\w@#$%&*-]|[.!]\S))"
    return re.compile(
        rf"(?:\n(?![ \t])|[ \t\r.,;:!?>，。？：—–→-]|{word}|{_SPEAKER}){{1,40}}+".replace("'", "['’]")
    )


@cache
def _tie() -> re.Pattern[str]:
    """The pattern of what lies between a name and its value."""
    links = languages.words("links")
    spaced = "|".join(link for link in links if not _is_unspaced(link))
    unspaced = "|".join(filter(_is_unspaced, links))
    return re.compile(
        rf"""(?x)
        (?:'?[a-zıа-я]{{1,5}}+)?+                                  # an ending: şifre-m, password-nya
        (?P<words>(?:(?!",\s\Z)[^=\n\[\]<>|${{]|\ \[[\w*]{{0,24}}\])*?)(?<!:)
        (?P<verb>\ (?i:{spaced})(?=[\s:])|\ ?(?:{unspaced}))?
        (?P<sign>(?:\*\*|["'])?\ ?(?:[:：=—–→]|[-=]>|(?<=\ )-)(?:\*\*)?|(?=\s+```))?
        (?:\s|```\w*)*+
        """
    )
