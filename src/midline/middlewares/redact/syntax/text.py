"""Reading text with little syntax of its own: values, URLs, plain text, patches and a reply's Markdown."""

import re
from collections.abc import Iterator
from functools import partial
from urllib.parse import quote

from midline.middlewares.redact.syntax.base import (
    LITERAL,
    MARK,
    TEXT,
    Escape,
    Inner,
    Role,
    as_it_is,
    has_mark,
    marked_lines,
    marks_in,
    unless,
)
from midline.middlewares.redact.syntax.roles import (
    role_of_file,
    syntax_of_file,
    syntax_of_language,
    syntax_of_text,
)
from midline.sensitive.escapes import STRING_BODY, escape, unescape

PROSE = Role("prose")
URL = Role("url")
"""The role of a mark that stands in a URL or a form, where it is percent-encoded."""

_IN_QUERY, _IN_PATH = (partial(quote, safe=safe, errors="replace") for safe in ("", "/:"))
_NEARBY = 2048
_URL_BEFORE = re.compile(
    r"""://(?P<authority>[^\s/?#"'<>`]*)(?P<path>/[^\s?#"'<>`]*)?(?P<query>[?#][^\s"'<>`]*)?\Z"""
)
_USER_AFTER = re.compile(r"""[^\s/?#"'<>`]*@""")
_QUERY_BEFORE = re.compile(r"(?:/[\w.-]*\?|\A\?|=[^\s&=]*&)[\w.%\[\]-]+=\Z")
_QUERY_AFTER = re.compile(r"&[\w.%\[\]-]+=")
_ANY_STRING = re.compile(r"""(?<!\w)(["'])(?:(?!\1).)*+(\1?)""")
_AMONG_FIELDS = re.compile(r"=[^;=\n]*; ?[\w ]+=\Z")  # of a connection string


def read_value(text: str, *, is_form: bool = False, is_prose: bool = False) -> Iterator[Inner]:
    """Read text that takes a value as it is, except in a URL or a query."""
    for found in MARK.finditer(text):
        before, end = text[max(0, found.start() - _NEARBY) : found.start()], found.end()
        word = before[max(before.rfind(" "), before.rfind("\n")) + 1 :]
        url = _URL_BEFORE.search(word) if "://" in word else None
        if url and not (url["path"] or url["query"] or _USER_AFTER.match(text, end, end + _NEARBY)):
            # A host, or a token that begins with one.
            yield Inner(found[0], LITERAL, unless(r"""[\s"'<>`\\]"""))
        elif url:
            yield Inner(found[0], URL, _IN_QUERY if url["query"] or not url["path"] else _IN_PATH)
        elif word.endswith("=") and (
            is_form or _QUERY_BEFORE.search(word[-200:]) or _QUERY_AFTER.match(text, end)
        ):
            yield Inner(found[0], URL, _IN_QUERY)
        elif not is_prose and (sign := _open_quote(before[-200:])):  # of a language that is not known
            yield Inner(found[0], LITERAL, unless(rf"[{sign}\\`\n]|\$[({{]"))
        else:
            is_field = _AMONG_FIELDS.search(before[-200:]) or re.match(r";\w+=", text[end : end + 40])
            yield Inner(found[0], LITERAL, unless(";") if is_field else as_it_is)


def _open_quote(before: str) -> str | None:
    """The quote of a string that is open at the end of a text."""
    strings = _ANY_STRING.findall(before.rpartition("\n")[2])
    return strings[-1][0] if strings and not strings[-1][1] else None


def read_form(text: str) -> Iterator[Inner]:
    """Read the body that curl posts: JSON, or the fields of a form."""
    if syntax_of_text(text) == "json":
        return iter([Inner(text, Role("json"), as_it_is)])
    return read_value(text, is_form=re.match(r"[\w.%\[\]=-]+=", text) is not None)


_QUOTE = re.compile("[\"']")
_BODY = {quote: re.compile(body) for quote, body in STRING_BODY.items()}
# What stands before a string of JSON, or of Python's repr, read backwards. In `name="` the rules are unknown.
_OPENS = {
    '"': re.compile(r"""\s*+(?:[\[{]|:\s*+"|,\s*+["\]}\del])|[ \t\d:|→+-]*+\Z"""),
    "'": re.compile(r"""b?\s*+(?:[\[{]|:\s*+'|,\s*+')"""),
}


def read_text(text: str, *, is_prose: bool = False) -> Iterator[Inner]:
    """Read text of no known syntax, and the strings of anything in it that looks like JSON or `repr`."""
    for line in marked_lines(text):
        position = 0
        while opening := _QUOTE.search(line, position):
            sign, position = opening[0], opening.end()
            if _OPENS[sign].match(line[max(0, position - 128) : position - 1][::-1]):
                body = _BODY[sign].match(line, position)
                assert body is not None
                position = body.end() + 1
                if has_mark(body[0]):
                    yield Inner(unescape(body[0]), PROSE if is_prose else TEXT, partial(escape, quote=sign))
        yield from read_value(line, is_prose=is_prose)


_FILE_HEADER = re.compile(r"\*\*\* (?:Add File|Update File|Move to): (.+)|\+\+\+ (?:b/)?([^\t]+)")
_BLOCK_SIGN = re.compile(r"(?m)^(?:[-<]{3,} SEARCH|[+>]{3,} REPLACE|={7}|-{7})\r?$")


def read_patch(text: str, path: str | None = None) -> Iterator[Inner]:
    """Read a unified diff, Codex's patch, or search and replace blocks. `path` is the default file."""
    if any("SEARCH" in sign for sign in _BLOCK_SIGN.findall(text)):
        blocks = filter(has_mark, _BLOCK_SIGN.split(text))
        yield from (Inner(block, role_of_file(path, block, replaces=False), as_it_is) for block in blocks)
        return
    files: list[tuple[str | None, list[str]]] = [(path, [])]
    for line in text.split("\n"):
        if header := _FILE_HEADER.match(line):
            files.append(((header[1] or header[2]).strip(), []))
        else:
            files[-1][1].append(line)
    for path, lines in files:
        is_new = not any(line.startswith(("-", " ", "@")) for line in lines)
        for signs in "+ ", "-", "@":  # each side is read by itself
            side = [line for line in lines if line[:1] in signs]
            escapes: dict[int, Escape] = {
                number: partial(_on_each_line, line[0]) for line in side for number in marks_in(line)
            }
            if escapes:
                content = "\n".join(line[1:] for line in side)
                yield Inner(content, role_of_file(path, content, replaces=is_new), escapes)


def _on_each_line(sign: str, value: str) -> str:
    return value.replace("\n", "\n" + sign)


_FENCE = re.compile(
    r"(?ms)^[ \t]*(?P<fence>`{3,}|~{3,})[ \t]*(?P<language>[\w+-]*)[^\n`]*(?:\n|\Z)"
    r"(?P<code>.*?)(?:(?P<closed>^[ \t]*(?P=fence)[`~]*[ \t\r]*\n)|\Z)"
)
_INLINE_CODE = re.compile(r"`([^`\n]+)`?")
_FILE_ABOVE = re.compile(r"(?:\A|\n)[#*` ]*([\w./-]*\.\w+)[*`:]*\s*\Z")


def read_reply(text: str) -> Iterator[Inner]:
    """Read a reply's Markdown, whose code is there to be copied and run."""
    position = 0
    for block in _FENCE.finditer(text):
        prose, code, position = text[position : block.start()], block["code"], block.end()
        yield from _read_prose(prose)
        if has_mark(code):
            above = _FILE_ABOVE.search(prose[-256:])
            path = above[1] if above else None
            syntax = (path and syntax_of_file(path)) or syntax_of_language(block["language"])
            yield Inner(code, Role(syntax or syntax_of_text(code) or "text", None, path, True), as_it_is)
    yield from _read_prose(text[position:])


def _read_prose(text: str) -> Iterator[Inner]:
    if has_mark(text):
        for line in marked_lines(text):
            if not line.lstrip().startswith(("{", "[", '"')):
                commands = (code for code in _INLINE_CODE.findall(line) if syntax_of_text(code) == "shell")
                yield from (Inner(code, Role("shell"), as_it_is) for code in commands)
        yield Inner(text, PROSE, as_it_is)


def settled_length(text: str) -> int:
    """How much of an unfinished reply is read the same way whatever follows.

    That is up to a code block that is still open, a last line with code in it, or else the last word.
    """
    if blocks := [block for block in _FENCE.finditer(text) if not block["closed"]]:
        return blocks[0].start()
    line_start = text.rfind("\n") + 1
    if "`" in text[line_start:]:
        return line_start
    return len(text) - len(re.split(r"\s", text[::-1], maxsplit=1)[0])
