"""Telling what a user interface shows for a label, in any language, from a password that is made of words."""

import re

from midline.sensitive.credentials.code import Source
from midline.sensitive.credentials.hints import compiled

# Stems of "password" in the languages that software is translated into and that use the Latin alphabet.
_TRANSLATIONS = (
    "adgangskod|aikotoba|cyfrinair|contrasen|contraseñ|contrasinal|fjalëkalim|f[ao]cal.faire|gesl[oa]"
    "|ger-tremen|has[lł][oa]|hesl[oa]|jelsz|kata.?laluan|kata.?sandi|kennw[oö]rt|kodeord|l[oö]senord|lo[sz]ink"
    "|loyniorð|lykilorð|m[aậ]t kh[aẩ]u|mots? de passe|nenosiri|nywila|palavra-|parol[aeăi]|parool|pasahitz"
    "|pasfhocal|passord|passw[oö]rt|passwuert|paso?vort|salas[aõ]na|senha|[sş]ifr[aeə]|slaptažod"
    "|wachtwo?ord|wachtwurd|wagwoord"
)
# A menu marks one letter of a word with `_` or `&`.
_WORD = r"(?:[^\W\d_]++['_&-])*+[_&]?[^\W\d_](?:[^\W\d_A-Z]|[\u0300-\u036f])*+ ?[.:?…\uff1a]*"
_PHRASE = r"(?:[\W_]*+(?:[^\W\d_]++|\d++[a-z]{0,8}+|2FA)(?![^\W_]))++\W*"
_ANOTHER_WORDING = r"""[:=>] ?(?:["'`]?[A-Z][^\W\dA-Z_]++(?:[ "'`<]|\r?\n)|["'`][^\W\d]++ [^\W\d])"""
_LOGIN = (
    r"""(?i:user(?:name)?|login|host|server|e?mail|database|ssid|account)["']?[ \t]{0,20}(?:[:=]>?|[>|])"""
    r"""[ \t]{0,20}["']?(?!void|null|undefined|str\b|string)[a-z\d]"""
)


def is_beside_a_login(source: Source, position: int) -> bool:
    """Whether a user's name or a host is set nearby, as it is where a password is meant."""
    return source.count_near(_LOGIN, position) > 0


def is_in_another_script(value: str) -> bool:
    """Passwords are typed in the Latin script, and now and then as a Greek or Cyrillic word with digits."""
    if value.isascii() or re.fullmatch(r"(?=\D*+\d)[!-\u052f]+", value):
        return False
    return re.search(r"[\u0370-\u1dff\u1f00-\U0010ffff]", value) is not None


def is_wording(value: str, name: str, source: Source, position: int) -> bool:
    """Whether the value of `name` is there to be shown, as in `"password": "Kennwort"`."""
    is_phrase = " " in value.strip()
    if not compiled(_PHRASE if is_phrase else _WORD).fullmatch(value):
        return False
    if value[-1] in ":\uff1a" or compiled(_TRANSLATIONS).search(value.lower()):
        return True
    if (value.islower() and not is_phrase) or name.isupper() or is_beside_a_login(source, position):
        return False
    if not value.isascii() or (is_phrase and not value.islower()) or value.strip("_&") == "Password":
        return True
    # A capitalised word or a few small ones can be a password, but not among others like them.
    return source.count_near(_ANOTHER_WORDING, position) > 1 + is_phrase
