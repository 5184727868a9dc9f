"""Credentials as people type them: "my password is …", "密码是…", "вот мой токен: …"."""

# ruff: noqa: RUF001
import re
from collections.abc import Callable, Iterator
from functools import cached_property
from itertools import chain, pairwise

from midline.sensitive.credentials import languages
from midline.sensitive.credentials.claims import LETTER, QUOTES, SentenceClaim, claim_after, claims
from midline.sensitive.credentials.code import Source
from midline.sensitive.credentials.hints import Hits, in_any_case, just_before
from midline.sensitive.credentials.labels import is_harmless_pair
from midline.sensitive.credentials.looks import could_be_a_word, looks_chosen, looks_generated, names_a_thing
from midline.sensitive.credentials.values import is_prose, is_stand_in
from midline.sensitive.findings import Finding
from midline.sensitive.words import is_uuid

# Code is full of the English names, so they count only before one of these.
_ENDINGS = (
    ", ",
    ". ",
    "! ",
    ".\n",
    ".\r",
    ":\n",
    ":\r",
    *" ?\r\n",
    "'s ",
    "nya ",
    "um ",
    "'ım ",
    *"はを是为為는은：",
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


class Subject:
    """What a sentence can be about, and which values count for it."""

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
    """Plain words count in quotes, when they are no way to say what is wrong, and in a form."""
    value, end = claim.value, claim.start + len(claim.value)
    is_a_phrase = claim.name[0].lower().endswith("phrase")
    if not re.fullmatch(r"[A-Za-z][a-z ]{5,}!?|[\w-]+(?: [\w-]+){2,}!?", value) or is_prose(
        value, quoted=is_a_phrase
    ):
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
    """Any map or table has keys, so after a bare "key" the value has to be long, and no id."""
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
    """A pin is also a contact of a chip, and an Indian postal code."""
    is_said = bool(claim.verb) or claim.follows("my|card|sim|atm|door|phone")
    between = claim.text[claim.name.end() : claim.start].lower()
    is_other = len(between) > 24 or ("code" in between and len(claim.value) == 6)
    return is_said and not is_other and re.fullmatch(r"\d{4,8}", claim.value) is not None


SUBJECTS = (
    Subject("password", languages.words("passwords"), _is_password),
    Subject("secret", languages.words("tokens"), _is_key),
    Subject("password", ["PIN", "ПИН"], _is_pin),
)
