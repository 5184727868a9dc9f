"""Finds credentials as people type them: "my password is …", "密码是…", "вот мой токен: …".

Grammar is not parsed. A run is tied to the name if it comes right after it, or later in the same sentence
after a linking word, a colon or a quote. Past an earlier value or the sentence's end, only words that point
may lie between, as in "…, new one is" and "oh, it's". Any other run in the sentence is tied only loosely.
"""

# ruff: noqa: RUF001
import re
from collections.abc import Callable, Iterator
from functools import cache, cached_property
from itertools import chain, islice, pairwise
from typing import NamedTuple

from midline.sensitive.credentials import languages
from midline.sensitive.credentials.code import Source
from midline.sensitive.credentials.hints import Hits, compiled, in_any_case, just_before
from midline.sensitive.credentials.labels import is_harmless_pair
from midline.sensitive.credentials.values import (
    could_be_a_word,
    is_prose,
    is_stand_in,
    looks_chosen,
    looks_generated,
    names_a_thing,
)
from midline.sensitive.findings import Finding
from midline.sensitive.words import is_uuid

LETTER = r"A-Za-z\u00c0-\u024f\u0400-\u04ff\u1e00-\u1eff"
"""The letters that passwords are typed in, for a character class. Any other script ends a value."""
QUOTES = "\"'`“”„‘’«»「」『』"

_MOST_CANDIDATES = 4
_LONG = 40  # only the start of a longer run may have been read
_ENCODED = 48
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

# Code is full of the English names, so they count only before one of these.
_ENDINGS = (
    *(", ", ". ", "! ", ".\n", ".\r", ":\n", ":\r", *" ?\r\n"),
    *("'s ", "nya ", "um ", "'ım ", *"はを是为為는은："),
)
_NO_OPERATOR = r"(?! [!?]\W| ?[=+<>|&]\W|[!?][=.:,)])"
# German and Dutch join nouns, as in `Datenbankpasswort`, and some scripts have no spaces.
_EDGE = rf"(?:(?<![{LETTER}])|(?![{LETTER}])|(?=passwort|kennwort|schlüssel|wachtwoord|sleutel))"
_A_REPLY = r"\n{1,2}[^\s#/*][^\n\d(=]{0,60}+\d"
# Most sentences about a secret end, or turn out to be code, before anything that could be part of one.
_GOES_ON = (
    r"(?!(?P=name)|\W{1,4}+(?P=name)\b)"
    rf"(?=[^\n\d{QUOTES}:：!@#$%&*(){{}};-]{{0,100}}+(?:[^\n(){{}};]|(?<= )\(|\n\s{{0,4}}```|{_A_REPLY})"
    r"| is [a-z]{14})"
)
_PUBLIC = "public|pública|öffentliche[rn]?|публичный|открытый|host|primary|cache|idempotency"
# As people choose passwords: a word with a symbol and digits, or with three digits or more.
_WORD_AND_NUMBER = re.compile(r"[^\W\d_]{4,}(?:[!@#$%&*_]\d{2,}|\d{2,}[!@#$%&*]|\d{3,})[!@#$%&*]?")
_NAMES_AN_ID = (
    r"(?i:\b(?:commit|sha\d*|hash|digest|checksum|fingerprint|id|uuid|etag|version|address|mint|tx))"
    r"(?: is)?[ :#]{1,2}"
)
_NAMES_A_PLACE = (
    r"(?i:\b(?:build|order|ticket|issue|request|trace|user(?:name)?|account|host|server|branch|file|error|code"
    r"|in|on|at|for))[ :#]{1,2}"
)


class SentenceClaim(NamedTuple):
    """A run of text that a sentence may be giving as a secret."""

    text: str
    name: re.Match[str]
    value: str
    """The run, or only its start if it is long."""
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
    text, end = candidate.string, candidate.end()
    return len(candidate[0]) > _LONG or bool(compiled(_ENDS_A_CLAUSE).match(text, end))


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
    """Whether a word needs no space before it, as in Thai, Chinese, Japanese, and a Korean particle."""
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


class Subject:
    """A kind of secret that a sentence can name, and the test of which values count for it."""

    def __init__(self, kind: str, names: list[str], accepts: Callable[[SentenceClaim], bool]) -> None:
        self._kind, self._accepts = kind, accepts
        names = sorted(names, key=len, reverse=True)
        self._english = [name for name in names if name in languages.ENGLISH]
        self._others = [name for name in names if name not in languages.ENGLISH]

    @property
    def hints(self) -> list[str]:
        english = [name + ending for name in in_any_case(*self._english) for ending in _ENDINGS]
        return in_any_case(*self._others) + english

    @cached_property
    def _name(self) -> re.Pattern[str]:
        others, english = (
            "|".join(map(re.escape, names)) or "(?!)" for names in (self._others, self._english)
        )
        # Atomic, or `password = x` would be read as `pass` with an ending.
        return re.compile(rf"{_EDGE}(?P<name>(?i:(?>{others}|(?>{english}){_NO_OPERATOR}))){_GOES_ON}")

    def find(self, source: Source, hits: Hits) -> Iterator[Finding]:
        text, name_at, done = source.text, self._name.match, 0
        for hit, next_hit in pairwise(chain(hits, [len(text)])):
            name = name_at(text, hit)
            if name is None or hit < done or is_harmless_pair(text[max(0, hit - 16) : name.end()]):
                continue
            if _is_in_encoded_data(name):
                continue
            # If the secret is named again, that mention is nearer to the value.
            limit = next_hit if next_hit > name.end() else len(text)
            claim = next(filter(self._counts, claims(text, name, limit)), None)
            while claim:
                done = claim.end
                yield Finding(claim.start, done, self._kind, name[0], hit)
                another = claim_after(text, name, done + claim.quoted)
                claim = another if another and self._counts(another) else None

    def _counts(self, claim: SentenceClaim) -> bool:
        if claim.is_loose:
            is_secret = _stands_out(claim) and (self._kind == "password" or _is_token(claim))
        else:
            is_secret = self._accepts(claim) or (
                self._kind == "secret" and _stands_out(claim) and _is_token(claim)
            )
        if not is_secret or just_before(_NAMES_AN_ID, claim.text, claim.start, 40):
            return False
        return not is_stand_in(claim.value[:256])


def _is_in_encoded_data(name: re.Match[str]) -> bool:
    """Whether a name is only some letters of a long run of base64, which has short ones by chance."""
    around = name.string[max(0, name.start() - _ENCODED) : name.end() + _ENCODED - len(name[0])]
    return name[0].isascii() and any(
        name[0] in run for run in compiled(rf"[A-Za-z0-9+/_-]{{{_ENCODED},}}").findall(around)
    )


def _stands_out(claim: SentenceClaim) -> bool:
    """Whether a run can hardly be anything but the secret that its sentence speaks of."""
    value, name = claim.value, claim.name[0].lower()
    if name in ("pass", "pin") or claim.follows(_PUBLIC) or names_a_thing(value):
        return False
    if (value.isalnum() and just_before(_NAMES_A_PLACE, claim.text, claim.start, 40)) or is_uuid(value):
        return False
    is_mixed = len(value) >= 20 or (len(value) >= 12 and value != value.lower() and looks_chosen(value))
    return (is_mixed and looks_generated(value)) or _WORD_AND_NUMBER.fullmatch(value) is not None


def _is_password(claim: SentenceClaim) -> bool:
    value = claim.value
    is_doing = not claim.is_next or claim.verb in ("to", "a", "as") or (claim.quoted and not claim.verb)
    if claim.name[0].lower() == "pass" and (value.isupper() or is_doing):  # also a ticket, and a verb
        return False
    if re.fullmatch(r"\d{6,12}|[a-z]{4,}(?:[-.][a-z]{3,}){2,}|\d{6}(?:-\d{6}){7}", value):
        is_named_exactly = claim.name[0].lower() not in ("password", "pass", "pwd", "passwd")
        return bool(claim.verb) or (claim.is_next and (claim.sign or is_named_exactly))
    if " " in value or (re.fullmatch(r"(?:[^\W\d]|-)++[!:]*", value) and not looks_generated(value)):
        return claim.is_next and _are_given_words(claim)
    if not (claim.verb or claim.sign or claim.quoted) and re.fullmatch(r"[a-z]+\d|[A-Z\d_-]+", value):
        return _WORD_AND_NUMBER.fullmatch(value) is not None  # but not `password field2`
    return (looks_chosen(value) and not names_a_thing(value)) or _is_token(claim)


def _are_given_words(claim: SentenceClaim) -> bool:
    """Whether plain words are a password: in quotes, in a form, or when they describe no fault."""
    value, end = claim.value, claim.start + len(claim.value)
    is_a_phrase = claim.name[0].lower().endswith("phrase")
    is_words = re.fullmatch(r"[A-Za-z][a-z ]{5,}!?|[\w-]+(?: [\w-]+){2,}!?", value)
    if not is_words or is_prose(value, quoted=is_a_phrase):
        return False
    is_said = claim.verb not in ("", "to", "as", "be")  # not `the password to "encrypt"`
    if claim.quoted and (is_said or (is_a_phrase and claim.sign)):
        return True
    if claim.verb == "is":  # not `is unrecoverable`
        is_run_together = len(value) >= 14 and not could_be_a_word(value)
        return is_run_together or (value.istitle() and value.endswith("!"))
    user_above = just_before(r"\w[:：] ?[a-z][\w.@-]{1,40}\r?\n", claim.text, claim.name.start(), 50)
    return claim.sign and claim.text[end : end + 1] in "\r\n" and user_above is not None


def _is_token(claim: SentenceClaim) -> bool:
    return len(claim.value) >= 16 and looks_generated(claim.value) and not names_a_thing(claim.value)


def _is_key(claim: SentenceClaim) -> bool:
    """Whether a claim gives a key or token. After a bare "key", the value has to be long, and no id."""
    if not _is_token(claim):  # a shorter one has to stand out, right after a name that leaves no doubt
        is_given = claim.is_next and claim.follows("api|secret|access")
        ends_in_a_word = re.search(r"[A-Z][a-z]{3,}\Z", claim.value)  # `OAuth2Client`
        return is_given and len(claim.value) >= 12 and not ends_in_a_word and _stands_out(claim)
    if claim.follows(_PUBLIC):
        return False
    owners = "api|secret|access|licen[sc]e|my|our|this|new|(?:using|with)(?: the)?"
    if claim.name[0].lower() != "key" or claim.follows(owners):
        return True
    is_said = bool(claim.verb) or (claim.sign and not claim.is_next)
    return is_said and len(claim.value) >= 20 and not is_uuid(claim.value)


def _is_pin(claim: SentenceClaim) -> bool:
    """Whether a claim gives a PIN, and not a chip's contact or an Indian postal code."""
    is_said = bool(claim.verb) or claim.follows("my|card|sim|atm|door|phone")
    between = claim.text[claim.name.end() : claim.start].lower()
    is_other = len(between) > 24 or ("code" in between and len(claim.value) == 6)
    return is_said and not is_other and re.fullmatch(r"\d{4,8}", claim.value) is not None


SUBJECTS = (
    Subject("password", languages.words("passwords"), _is_password),
    Subject("secret", languages.words("tokens"), _is_key),
    Subject("password", ["PIN", "ПИН"], _is_pin),
)
