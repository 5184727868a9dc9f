"""Whether a value is enough of a secret for the label that it follows. The weaker the label, the more it takes."""

import re

from midline.sensitive.credentials.code import Source
from midline.sensitive.credentials.hints import compiled
from midline.sensitive.credentials.labels import CLEAR, WEAK, Label
from midline.sensitive.credentials.languages import has_translated_label
from midline.sensitive.credentials.looks import looks_chosen, looks_generated, looks_secret, names_a_thing
from midline.sensitive.credentials.values import is_a_name, is_an_example, is_made_up, is_stand_in
from midline.sensitive.words import is_uuid, looks_random

_NEARBY = 160
_LOGIN = (
    r"""(?i:user(?:name)?|login|host|server|e?mail|database|ssid|account)["']?[ \t]{0,20}(?:[:=]>?|>|\|)[ \t]{0,20}"""
    r"""["']?(?!void|null|undefined|str\b|string)[a-z\d]"""
)
_OTHER_WORDING = r"""[:=>] ?["']?[A-Z][a-z]+(?:[ "'<]|\r?\n)"""
_WORD = r"(?:[^\W\d_]++['-])*+[^\W\d_][^\W\d_A-Z]*+[.:?…]*"
_PHRASE = r"(?:[\W_]*+(?:[^\W\d_]++|\d++[a-z]{0,2}+)(?![^\W_]))++\W*"
_TEST_VECTOR = r"""(?i)\b(?:(?:plain|cipher)text|in(?:put)?|out(?:put)?|tag|nonce|digest|expected|msg)["']?\s?[:=]"""
_SEED_PHRASE = r"[a-z]{3,8}(?: [a-z]{3,8}){11}"
_OWN_PIN = r"(?:\A|CARD|SIM|ATM|HSM|ADMIN|USER|SO|TOKEN|UNLOCK|SECURITY|DOOR|WALLET|LOGIN|KEY)_?PIN\Z"


def is_secret(value: str, name: str, label: Label, source: Source, position: int) -> bool:
    """Whether `value` counts after `name`, which stands at `position` in the source."""
    if label.strength == CLEAR or (label.strength == WEAK and source.wary):
        counts = _after_clear_label(value, name, label, source, position)
    elif label.strength == WEAK:
        counts = _after_weak_label(value, name, source, position)
    else:
        counts = _after_vague_label(value, name, source, position)
    return counts and not is_stand_in(value.strip())


def _after_clear_label(value: str, name: str, label: Label, source: Source, position: int) -> bool:
    is_password = label.kind == "password"
    if not value or (not value.isascii() and _is_in_another_script(value)):
        return False
    if not is_password and (len(value) < (4 if source.wary else 6) or value[0] == " " or is_an_example(value)):
        return False
    if not is_password and re.fullmatch(r"[\w-]+(?: [\w-]+)+", value) and not is_made_up(name):
        return False
    if is_password and looks_chosen(value):
        return True
    return not is_a_name(value, name, is_password=is_password) and not _is_wording(value, name, source, position)


def _is_in_another_script(value: str) -> bool:
    """Passwords are typed in the Latin script, and now and then as a Greek or Cyrillic word with digits."""
    return re.search(r"[\u0370-\u1dff\u1f00-\U0010ffff]", value) is not None and not re.fullmatch(
        r"[!-\u052f]*\d[!-\u052f]*", value
    )


def _is_wording(value: str, name: str, source: Source, position: int) -> bool:
    """Whether it is what a user interface shows for the label, in any language: `"password": "Kennwort"`."""
    is_phrase = " " in value.strip()
    if not compiled(_PHRASE if is_phrase else _WORD).fullmatch(value):
        return False
    if has_translated_label(value):
        return True
    if value.islower() and (value.isascii() or not is_phrase):
        return False
    if name.isupper() or _is_near(_LOGIN, source, position):
        return False
    # One capitalised word can be a password, but not among others like it.
    others = compiled(_OTHER_WORDING).findall(source.text, max(0, position - _NEARBY), position + _NEARBY)
    return is_phrase or len(others) > 1 or not value.isascii()


def _after_weak_label(value: str, name: str, source: Source, position: int) -> bool:
    if name.endswith("PIN"):
        return re.fullmatch(r"\d{4,8}", value) is not None and compiled(_OWN_PIN).search(name) is not None
    lowered = name.lower()
    if lowered.endswith(("mnemonic", "phrase")):
        return compiled(_SEED_PHRASE).match(value) is not None
    could_be_typed = re.fullmatch(r"[a-z]{4,}|\d{6,}", value) or looks_chosen(value)
    if lowered in ("pass", "pw") and could_be_typed and _is_near(_LOGIN, source, position):
        return True
    if name.isupper() and value.isalpha() and value.isascii():  # a variable of the environment
        return looks_random(value)
    if "/aws4_request" in value:  # the scope of a signature
        return False
    if "token" in lowered:
        return looks_generated(value) and not names_a_thing(value)
    return len(value) >= 8 and looks_secret(value) and not re.fullmatch(r"[A-Z\d-]{1,12}|[$€£¥].*", value)


def _after_vague_label(value: str, name: str, source: Source, position: int) -> bool:
    if name.lower().lstrip("-") not in ("key", "sig", "signature"):
        shortest = 12
    elif name.isupper() or name[0] == "-" or source.text[position - 1 : position] in ("?", "&", ";"):
        shortest = 16
    elif is_uuid(value) or _is_near(_TEST_VECTOR, source, position):  # any map has keys
        return False
    else:
        shortest = 32
    return len(value) >= shortest and looks_generated(value) and not names_a_thing(value)


def _is_near(pattern: str, source: Source, position: int) -> bool:
    return compiled(pattern).search(source.text, max(0, position - _NEARBY), position + _NEARBY) is not None
