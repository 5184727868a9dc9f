"""Backslash escapes and terminal colours, which tool output wraps around what it says."""

import json
import re

from midline.basics import jsonio

ESCAPE = re.compile(
    r"""\\(?:u[dD][89abAB]\w\w\\u[dD][c-fC-F]\w\w(?<=[0-9a-fA-F]{4})|u[0-9a-fA-F]{4}|x[0-9a-fA-F]{2}|033"""
    r"""|[\\"'/bfnrt])"""
)
COLOUR = re.compile(r"(?:\x1b|\^\[)(?:\[[0-9;:?]{0,64}[A-Za-z]|\(B)")
STRING_BODY = {quote: rf"(?:[^{quote}\\\n]++|\\.)*+" for quote in "\"'"}
"""By quote: the pattern of what lies between two of them."""

DEEPEST = 12
"""Each level doubles the backslashes, so real text ends long before this. It bounds the work on the rest."""

_LETTERS = {"b": "\b", "f": "\f", "n": "\n", "r": "\r", "t": "\t", "033": "\x1b"}


def meaning_of(escape: re.Match[str]) -> str:
    code = escape[0][1:]
    if code[0] not in "ux":
        return _LETTERS.get(code, code)
    try:
        return jsonio.mend("".join(chr(int(unit[1:], 16)) for unit in code.split("\\")), "surrogatepass")
    except ValueError:
        return escape[0]


def unescape(text: str) -> str:
    """Undo one level of escaping, as JSON or Python's `repr` does it. Other backslashes stay."""
    return ESCAPE.sub(meaning_of, text) if "\\" in text else text


def escape(text: str, quote: str = '"') -> str:
    """`text` as it stands between two of these quotes."""
    escaped = json.dumps(text, ensure_ascii=False)[1:-1]
    return escaped if quote == '"' else escaped.replace('\\"', '"').replace("'", "\\'")


def has_colour(text: str) -> bool:
    # One character is found several times as fast as two.
    return ("\x1b" in text or ("^" in text and "^[" in text)) and COLOUR.search(text) is not None


def readings(text: str) -> list[str]:
    """`text` as it is, and after each step of taking out colours and undoing a level of escaping."""
    found = [text]
    while len(found) <= 2 * DEEPEST:
        text = COLOUR.sub("", text) if has_colour(text) else unescape(text)
        if text == found[-1]:
            break
        found.append(text)
    return found
