"""Finding the labels in a text that may have a value.

Nearly every keyword is part of code or of a sentence, and a glance at what follows it shows that. So one
pattern sorts those out before any syntax is read. A new syntax in `assignments` needs a line in it too.
"""

import re
import string
from collections.abc import Iterator

from midline.sensitive.credentials.code import Source
from midline.sensitive.credentials.hints import Hits, compiled
from midline.sensitive.credentials.labels import CLEAR, WEAK, Label, label_of
from midline.sensitive.credentials.mention import Mention

_LONGEST_NAME = 80
_NAME_CHARACTERS = string.ascii_letters + string.digits + "_.-"
# What is made of a name's characters and is no part of it: an escape, or `grep`'s file and line.
_GLUED = re.compile(r"(?<=\\)[nrt]|(?<=%)(?:3F|26|5B)|[\w.-]*?-\d+-")
_NEXT_NAME = re.compile(r"""(?:[^\w%-]|%[0-9A-F]{2}){1,8}+([\w.-]{1,80}+)(?![!@#$^&*+?])""")

_CLOSER = r"""["'`\]*]{0,3}+[ \t]{0,120}+"""  # of a quoted key, a subscript or bold text
_PLAIN_CODE = (
    r"[ =]{0,3}+(?:\[[a-z]{1,3},|[Ss]tring\b|str\b|await |new |this\.|self\.|[a-zA-Z_.]++(?<=[a-z]{3})\()"
    r"""(?![^\n]{0,40}["'`\d])"""
)
_RANDOM_RUN = (  # it has a digit, or its capitals come quickly, or it is long and not made of words
    r"""(?:[^\s"',;\d]{0,40}+\d(?:(?<=[^\s"'(=]{4})|[^\s,;)]{3})"""
    r"|(?=[A-Z]{0,6}+[a-z])(?:[a-z]{0,4}+[A-Z]){3}(?<![a-z]{4}[A-Z])[A-Za-z]"
    r"|(?![A-Z]?[a-z]++[A-Z_./-][a-z]{2}[a-z]*+[A-Z_./-][a-z]{2})[\w+/-]{16})"
)
_SOON_A_DIGIT = r"(?=[^0-9]{0,200}+[0-9]|[^\n]{0,20}+\n?+\W{0,40}+[A-Za-z]{16})"

# What may hold a generated value, which counts after any label.
_FOR_ANY_LABEL = (
    # The value, at most two words on
    rf"(?:%[35]D|{_CLOSER}(?:[:=?+|<>,(\uff1a\u2502]|(?<=[ \t])))"
    rf"(?:[^\w\n]{{0,130}}+[A-Za-z]{{1,12}}+){{0,2}}?[^\w\n]{{0,130}}+{_RANDOM_RUN}",
    # A list or a map, in brackets or on the lines below
    rf"""["']? ?[:=] ?[\[({{]{_SOON_A_DIGIT}\s{{0,80}}+(?:["'#]|[\w-]++[:,\]]|[^\n]{{0,60}}[\t:→|+])""",
    rf"""["']?: ?[|>]?[+-]?\r?\n{_SOON_A_DIGIT}""",
    # The other half of a name and value pair
    r"""(?:\]?["'](?!:)(?: \{)?|</|\r?\n)(?=[^{}]{0,160}?(?:[vV]alue|default|<string)|["']? ?[}/])""",
)
# What may hold any word, which counts only after a clear label.
_FOR_A_CLEAR_LABEL = (
    # An operator, also after a type, and an element's attribute
    rf"{_CLOSER}(?:[?!]?[:=]|[?+|]=|\|\||\?\?|<-|[>|\uff1a\u2502]|or [\"']|%[35]D)(?!{_PLAIN_CODE})",
    r"(?:\[\w{0,8}\]| As String| \{ get;[ a-z;]{1,8}\}| \w++) ?=",
    # An argument of a call
    r"""(?:["'],\s{0,40}+(?:[^\n]{0,40}? - |default=)?|\()b?["']""",
    # After a space: a string, the last word of a line or of an entry in `.netrc`, `requirepass x`
    r"""["']?[ \t]{1,120}+[NE]?["'`]""",
    r"[ \t]{1,120}+[^\s-]\S{0,256}+(?:[ \t]*+(?:[\r\n#;|]|\Z)| (?:machine|account|login))",
    r"(?<=pass)\s++[^\s-]",
)
_FOR_A_FLAG = r"\s{1,120}+(?:[^\s=-]|- )"
_REST_OF_NAME = (
    rf"(?a)[\w.-]{{1,70}}+(?=(?P<any>{'|'.join(_FOR_ANY_LABEL)})|(?P<clear>{'|'.join(_FOR_A_CLEAR_LABEL)})"
    rf"|(?P<flag>{_FOR_A_FLAG})|)"
)


def mentions(source: Source, hits: Hits) -> Iterator[Mention]:
    """A mention for each name with a keyword at one of the hits, if it is a label and a value may follow."""
    text, done, rest_of_name = source.text, 0, compiled(_REST_OF_NAME).match
    for hit in hits:
        if hit < done or (rest := rest_of_name(text, hit)) is None:
            continue
        done = rest.end()
        if rest.lastgroup is None or (rest.lastgroup == "flag" and "-" not in text[max(0, hit - 40) : hit]):
            continue
        start = _start_of_name(text, hit)
        name = text[start:done]
        if len(name) >= _LONGEST_NAME or (label := label_of(name)) is None:
            continue
        if rest.lastgroup == "flag" and not name.startswith("-"):
            continue
        if rest.lastgroup != "any" and not (source.wary or _takes_words(name, label)):
            continue
        following = _NEXT_NAME.match(text, done)
        if following is None or following[1] != name:  # `password=password` only hands it on
            yield Mention(source, start, name, label)


def _takes_words(name: str, label: Label) -> bool:
    return label.strength == CLEAR or label.kind == "password" or (label.strength == WEAK and name.isupper())


def _start_of_name(text: str, keyword: int) -> int:
    reach = keyword - _LONGEST_NAME if keyword > _LONGEST_NAME else 0
    start = reach + len(text[reach:keyword].rstrip(_NAME_CHARACTERS))
    glued = _GLUED.match(text, start, keyword) if start < keyword else None
    return glued.end() if glued else start
