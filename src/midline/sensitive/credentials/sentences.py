"""Credentials as people type them: "my password is …", "密码是…", "log in with sam / …".

Grammar is not parsed. A value counts if it looks like a secret, and comes right after the name of one, or
later in the same sentence after a linking word, a colon or a quote.
"""

# ruff: noqa: RUF001, RUF002
import re
from collections.abc import Callable, Iterator
from functools import cache, cached_property
from itertools import chain, islice, pairwise
from typing import NamedTuple

from midline.sensitive.credentials import languages
from midline.sensitive.credentials.code import Source
from midline.sensitive.credentials.hints import Hits, compiled, in_any_case, just_before
from midline.sensitive.credentials.labels import is_harmless_pair
from midline.sensitive.credentials.looks import looks_chosen, looks_generated, names_a_thing
from midline.sensitive.credentials.values import is_stand_in
from midline.sensitive.findings import Finding
from midline.sensitive.words import is_uuid

_MOST_CANDIDATES = 4
_ENGLISH = frozenset(",".join(languages.LANGUAGES["English"]).split(","))
_LETTER = r"A-Za-z\u00c0-\u024f\u0400-\u04ff\u1e00-\u1eff"  # of scripts that passwords are typed in
_QUOTES = "\"'`“”„‘’«»「」『』"

# Most sentences about a password end, or turn out to be code, before anything that could be part of one.
_GOES_ON = rf"(?![ \W]{{1,4}}+(?P=name)\b)(?=[^\n\d{_QUOTES}:：!@#$%&*(){{}};-]{{0,100}}+(?:[^\n){{}};(]|(?<= )\(|\n\s{{0,4}}```))"
_SENTENCE = (
    r"(?:[^\n\0.!?。！？;{}]|[.!?;](?=\S)|\.(?= It(?:'s| is) )){0,100}+"
    r"(?:(?:(?<=[:：])|(?<=[:：]\r)|(?=\s{1,4}```))\s{1,4}(?:```\w{0,10}\s{1,4})?)?"  # or the line below
)
_ALONE = r"(?<![:,;)])[ \t]*+(?:[\r\n]|\Z)"  # a value on the line below has that line to itself
_CANDIDATE = (
    rf"(?<![{_LETTER}])[{_QUOTES}] ?(?P<quoted>[^\s{_QUOTES}]{{4,}}+) ?[{_QUOTES}]"
    rf"|(?<![\d{_LETTER}])(?:\*\*)?(?P<bare>(?:(?=[{_LETTER}._-]{{0,40}}+(?:\d|[!@#$%&*+][^\s*]|[!#$]))"
    rf"|(?=(?:[a-z]{{3,12}}-){{3}})|(?:(?<=[:：] )|(?<=：))(?=\w++(?:[\r\n]|\Z)))[\d{_LETTER}!@#$](?:(?!\*\*)[!#-&(-_a-~{_LETTER}])*+)"
)


class Claim(NamedTuple):
    """A run of text that a sentence may be giving as a secret."""

    text: str
    name: re.Match[str]
    value: str
    start: int
    quoted: bool
    verb: str
    """The linking word right before the value, if there is one."""
    sign: bool
    """Whether a colon, a dash or the like stands right before the value."""
    is_next: bool
    """Whether no other word stands between the name and the link."""

    def follows(self, words: str) -> bool:
        """Whether one of these words comes right before the name."""
        return just_before(rf"(?i:\b(?:{words}))[ -]?", self.text, self.name.start(), 16) is not None


def _is_password(claim: Claim) -> bool:
    value = claim.value
    if claim.name[0].lower() == "pass" and (value.isupper() or not claim.is_next or claim.verb in ("to", "a", "as")):
        return False  # also a verb and a ticket
    if re.fullmatch(r"\d{6,12}|[a-z]{3,}(?:-[a-z]{3,}){3,}", value):
        return bool(claim.verb) or (claim.sign and claim.is_next)
    if re.fullmatch("[A-Za-z][a-z]+", value):
        is_given = claim.quoted and claim.verb not in ("", "to", "as")  # `the password to "encrypt"`
        return claim.is_next and (is_given or _is_in_a_form(claim))
    if not (claim.verb or claim.sign or claim.quoted) and re.fullmatch(r"[a-z]+\d|[A-Z\d_-]+", value):
        return False  # `password field2`
    return (looks_chosen(value) and not names_a_thing(value)) or _is_token(claim)


def _is_in_a_form(claim: Claim) -> bool:
    """A plain word counts in `Contraseña: girasol` below `Usuario: ana`."""
    end = claim.start + len(claim.value)
    above = just_before(r"\w[:：] ?[a-z][\w.@-]{1,40}\r?\n", claim.text, claim.name.start(), 50)
    return claim.sign and claim.text[end : end + 1] in "\r\n" and above is not None


def _is_token(claim: Claim) -> bool:
    return len(claim.value) >= 16 and looks_generated(claim.value) and not names_a_thing(claim.value)


def _is_key(claim: Claim) -> bool:
    """Any map or table has keys, so after a bare "key" the value has to be long, and no id."""
    if claim.name[0].lower() == "key" and not claim.follows("api|secret|access|licen[sc]e|my|our|this|new"):
        is_said = bool(claim.verb) or (claim.sign and not claim.is_next)
        return is_said and len(claim.value) >= 20 and not is_uuid(claim.value) and _is_token(claim)
    return _is_token(claim) and not claim.follows("public|pública|öffentliche[rn]?|публичный|открытый")


def _is_pin(claim: Claim) -> bool:
    """A pin is also a contact of a chip, and an Indian postal code."""
    is_said = bool(claim.verb) or claim.follows("my|card|sim|atm|door|phone")
    between = claim.text[claim.name.end() : claim.start].lower()
    is_other = len(between) > 24 or ("code" in between and len(claim.value) == 6)
    return is_said and not is_other and re.fullmatch(r"\d{4,8}", claim.value) is not None


class Subject:
    """What a sentence can be about, and which values count for it."""

    def __init__(self, kind: str, names: list[str], accepts: Callable[[Claim], bool]) -> None:
        self._kind, self._names, self._accepts = kind, sorted(names, key=len, reverse=True), accepts

    @property
    def hints(self) -> list[str]:
        """The names. Code is full of the English ones, so those count only before a space or another script."""
        endings = (" ", ". It", ":\n", ":\r", "\n```", "'s ", ", ", "nya ", "um ", "'ım ", *"はを是为為는은：")
        spelled = in_any_case(*(name for name in self._names if name in _ENGLISH))
        others = in_any_case(*(name for name in self._names if name not in _ENGLISH))
        return [*others, *(name + ending for name in spelled for ending in endings)]

    @cached_property
    def _name(self) -> re.Pattern[str]:
        # German and Dutch join nouns, as in `Datenbankpasswort`, and some scripts have no spaces.
        edge = rf"(?:(?<![{_LETTER}])|(?![{_LETTER}])|(?=passwort|kennwort|schlüssel|wachtwoord|sleutel))"
        names = (re.escape(name) + (r"(?! ?[!=+<>|&?]\W)" if name in _ENGLISH else "") for name in self._names)
        return re.compile(rf"{edge}(?P<name>(?i:{'|'.join(names)})){_GOES_ON}")

    def find(self, source: Source, hits: Hits) -> Iterator[Finding]:
        text, name_at, done = source.text, self._name.match, 0
        for hit, next_hit in pairwise(chain(hits, [len(text)])):
            name = name_at(text, hit)
            if name is None or hit < done or is_harmless_pair(text[max(0, hit - 16) : name.end()]):
                continue
            # If the secret is named again, that mention is nearer to the value.
            for claim in _claims(text, name, next_hit if next_hit > name.end() else len(text)):
                if self._accepts(claim) and not is_stand_in(claim.value[:256]):
                    done = claim.start + len(claim.value)
                    yield Finding(claim.start, done, self._kind, name[0], hit)
                    break


def _claims(text: str, name: re.Match[str], limit: int) -> Iterator[Claim]:
    """The first few runs in the rest of the sentence that are tied to the name."""
    sentence = compiled(_SENTENCE).match(text, name.end(), limit)
    end = sentence.end() if sentence else name.end()
    last_word = compiled(rf"[!-~{_LETTER}]{{0,2048}}+ ?[{_QUOTES}]?").match(text, end)
    candidates = compiled(_CANDIDATE).finditer(text, name.end(), last_word.end() if last_word else end)
    for candidate in islice(candidates, _MOST_CANDIDATES):
        tie = _tie().fullmatch(text, name.end(), candidate.start())
        quoted = candidate.lastgroup == "quoted"
        if tie is None or ("\n" in tie[0] and not compiled(_ALONE).match(text, candidate.end())):
            continue
        # Other languages often have no word for "is", and their names are rare in code.
        is_near = len(tie["words"]) < 16 and name[0].lower() not in _ENGLISH
        if not tie["words"] or tie["verb"] or tie["sign"] or quoted or is_near:
            verb, sign = (tie["verb"] or "").strip().lower(), tie["sign"] is not None
            value = candidate["quoted"] or candidate["bare"].rstrip(".,;:)?")
            start = candidate.start("quoted" if quoted else "bare")
            yield Claim(text, name, value, start, quoted, verb, sign, not tie["words"])


@cache
def _tie() -> re.Pattern[str]:
    """The pattern of what lies between a name and its value."""
    links = languages.words("links")
    spaced = "|".join(link for link in links if link < "\u3000")
    unspaced = "|".join(link for link in links if link >= "\u3000")
    return re.compile(
        rf"""(?x)
        (?:'?[a-zıа-я]{{1,5}}+)?+                                  # an ending: şifre-m, password-nya
        (?P<words>[^=\n\[\]<>|$]*?)(?<!:)
        (?P<verb>\ (?i:{spaced})(?=[\s:])|\ ?(?:{unspaced}))?
        (?P<sign>(?:\*\*|["'])?\ ?(?:[:：=—–→]|[-=]>|(?<=\ )-)(?:\*\*)?|(?=\s+```))?
        (?:\s|```\w*)*+
        """
    )


SUBJECTS = (
    Subject("password", languages.words("passwords"), _is_password),
    Subject("secret", languages.words("tokens"), _is_key),
    Subject("password", ["PIN", "ПИН"], _is_pin),
)
