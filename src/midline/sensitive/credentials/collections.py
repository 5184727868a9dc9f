"""Values in a list or a map that has a label: `"api_keys": ["a", "b"]`, also as YAML's lines."""

import re
from collections.abc import Iterator

from midline.sensitive.credentials.code import is_expression
from midline.sensitive.credentials.labels import CLEAR, PLURALS, VAGUE, Label, Strength, label_of
from midline.sensitive.credentials.lines import PREFIX
from midline.sensitive.credentials.mention import Mention
from midline.sensitive.findings import Span

_MOST_HARMLESS = 16  # items in a row, after which it is taken for a list of something else
_PINS = ("integrity", "shasum", "commit", "revision")  # a lock file's, for a package such as `js-tokens`

_COMMENT = r"[ \t]{0,120}+(?:(?:#|//)[^\n]{0,200}+)?"
_GAP = rf"(?:{_COMMENT}\r?\n{PREFIX.pattern}){{0,4}}[ \t]{{0,120}}+"
_KEY = r"""(?:["']?(?P<key>[\w.@-]{1,64}+)["']?(?::(?=[\s"'])| =>?)[ \t]{0,120}+)?"""
_STRING = r"""(?P<quote>["'])(?P<string>(?:(?!(?P=quote))[^\\\n]|\\.){0,4096}+)"""
_IN_BRACKETS = re.compile(
    rf"""[\[({{,]{_GAP}{_KEY}(?:{_STRING}(?:(?P=quote)|\Z)|(?P<bare>[\w+/=.~!-]{{1,4096}}+))"""
    rf"(?={_GAP}(?:[,\])}}]|\Z))[ \t]*+"
)
_ON_A_LINE = re.compile(
    rf"(?:{_COMMENT}\r?\n{PREFIX.pattern}){{1,4}}[ \t]{{0,120}}+(?P<start>(?P<bullet>- )?){_KEY}"
    rf"(?:{_STRING}(?P=quote)|(?P<bare>[^\s#]\S{{0,4096}}+))(?={_COMMENT}(?:\r?\n|\Z))"
)


def in_collection(mention: Mention, position: int) -> list[Span]:
    """Such lists also hold rules and names, so only a random item counts, unless it is under `passwords`."""
    is_plural = mention.name.lower().endswith(PLURALS)
    spans: list[Span] = []
    harmless = 0
    for item in _items(mention, position, is_plural):
        key, group = item["key"], "string" if item["quote"] else "bare"
        label = Label(mention.label.kind, _strength(mention) if is_plural and not key else VAGUE)
        listed = Mention(mention.source, mention.start, mention.name, label)
        is_meant = not key or (is_plural and key not in _PINS and label_of(f"{mention.name[:-1]}_{key}"))
        found = listed.literal(*item.span(group)) if is_meant and item[group] else []
        if found and not item["quote"] and is_expression(item[group], mention.in_code):
            found = []
        spans += found
        if (harmless := 0 if found else harmless + 1) > _MOST_HARMLESS:
            break
    return spans


def _strength(plural: Mention) -> Strength:
    return CLEAR if plural.is_password else plural.label.strength


def _items(mention: Mention, position: int, is_plural: bool) -> Iterator[re.Match[str]]:
    text = mention.text
    if text.startswith(("[", "(", "{"), position):
        # One bare password can begin with a bracket, and have commas in it.
        while (item := _IN_BRACKETS.match(text, position)) and (item["quote"] or is_plural):
            yield item
            position = item.end()
        return
    while item := _ON_A_LINE.match(text, position):
        indent = item.start("start") - text.rfind("\n", position, item.start("start")) - 1
        if not (item["bullet"] or (item["key"] and indent > len(mention.line.text) + 1)):
            return
        yield item
        position = item.end()
