"""Reading the strings and comments of source code, SQL and TOML. Each language is a row."""

import re
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import NamedTuple

from midline.middlewares.redact.syntax.base import (
    LITERAL,
    MARK,
    VALUE,
    Escape,
    Inner,
    Role,
    doubled,
    has_mark,
    in_string,
    is_mark,
    marks_in,
    never,
    only_plain,
    or_requoted,
    quoted,
    unless,
)
from midline.middlewares.redact.syntax.roles import names_a_file, role_of, role_of_file, roles_of_words
from midline.sensitive.escapes import unescape


class String(NamedTuple):
    """One way to write a string."""

    opening: str
    """The pattern of what opens it."""
    quote: str
    """The quote that closes it."""
    escape: Escape
    inside: str = r"\\."
    """The pattern of what does not close it although it may hold the quote."""
    has_lines: bool = False
    expression: str = ""
    """The pattern of code inside it."""

    @property
    def has_backslashes(self) -> bool:
        return "\\\\." in self.inside


class Grammar(NamedTuple):
    """How one language writes comments and strings."""

    comment: str
    strings: Sequence[String]
    whole_string: Callable[[str], str | None]
    """How to write a value that stands in no string."""
    skipped: str = "(?!)"
    """The pattern of what may hold a quote and is neither a comment nor a string."""


_IN_SQL = unless(r"\\(?:'|\Z)", doubled("'"))
"""The escape for an unknown SQL dialect. It refuses a backslash before a quote, which MySQL would read."""
_IN_MYSQL = doubled("\\'")
_IN_PHP = unless(r"#[{@]|@\w|\{\$", in_string('"$'))
"""The escape for double quotes in PHP, Ruby or Perl. It refuses what begins an expression in any of them."""


def _in_hcl(value: str) -> str | None:
    return _DOUBLE(re.sub(r"([$%])\{", r"\1\1{", value))


def _in_powershell(value: str) -> str | None:
    return re.sub('[`"$]', r"`\g<0>", value) if value.isascii() else None  # it also takes curly quotes


def _python_strings() -> Iterator[String]:
    for quote in '"""', "'''", '"', "'":
        plain, raw = in_string(quote[0]), unless(rf"{quote[0]}|[\r\n]|\\\Z")
        for prefix, escape in (
            ("(?i:r[ft]|[ft]r)", doubled("{}", raw)),
            ("(?i:[ft])", doubled("{}", plain)),
            ("(?i:rb|br)", unless(r"[^\x00-\x7f]", raw)),
            ("(?i:b)", unless(r"[^\x00-\x7f]", plain)),
            ("(?i:r)", raw),
            ("", plain),
        ):
            expression = r"\{\{|\{[^{}]*\}?" if "f" in prefix else ""
            opening = rf"\b{prefix}{quote}" if prefix else quote
            yield String(opening, quote, escape, has_lines=len(quote) == 3, expression=expression)


def _sql(escape: Escape, inside: str = "''") -> Grammar:
    return Grammar(
        r"--[^\n]*|/\*.*?(?:\*/|\Z)",
        [
            String(r"\b[eE]'", "'", _IN_MYSQL, r"''|\\.", has_lines=True),
            String("'", "'", escape, inside, has_lines=True),
            String('"', '"', unless(r"\\", doubled('"')), '""', has_lines=True),
        ],
        quoted("'", escape),
        skipped=r"\$(?P<tag>\w*)\$.*?(?:\$(?P=tag)\$|\Z)|`[^`]*`",
    )


_DOUBLE, _SINGLE, _NOTHING = in_string('"'), in_string("'"), "(?!)"
_SLASHES = r"//[^\n]*|/\*.*?(?:\*/|\Z)"
_WITH_DOLLAR = r"\$\{(?:[^{}]|\{[^{}]*\})*+\}?"
_ONLY_QUOTE = r"\\[\\']"

LANGUAGES = {
    "python": Grammar(r"#[^\n]*", [*_python_strings()], quoted('"', _DOUBLE)),
    "javascript": Grammar(
        _SLASHES,
        [
            String('"', '"', _DOUBLE),
            String("'", "'", _SINGLE),
            String(r"(?<=[\w$)])`", "`", only_plain, has_lines=True),  # its tag decides what it means
            String("`", "`", in_string("`$"), rf"\\.|{_WITH_DOLLAR}", True, _WITH_DOLLAR),
        ],
        quoted('"', _DOUBLE),
        skipped=r"(?<=[(,=:!&|?])[ ]?/(?![/*])(?:[^/\\\n\[]|\\.|\[[^\]\n]{0,64}\]){1,128}+/",  # a pattern
    ),
    "c": Grammar(
        _SLASHES,
        [
            String(r'(?:[@$]+|\b[rRsf]#*)"(?!"")', '"', only_plain),
            String('"""', '"""', only_plain, has_lines=True),
            String('"', '"', _DOUBLE),
            String("`", "`", unless("[`\r]"), _NOTHING, has_lines=True),
        ],
        quoted('"', _DOUBLE),
        skipped=r"'(?:\\.|[^'\\])'",
    ),
    "kotlin": Grammar(
        _SLASHES,
        [
            String('"""', '"""', only_plain, has_lines=True),
            String('"', '"', in_string('"$'), expression=_WITH_DOLLAR),
            String("'", "'", unless(r"\$", _SINGLE)),
        ],
        quoted('"', in_string('"$')),
    ),
    "php": Grammar(
        rf"#[^\n]*|{_SLASHES}",
        [
            String('"', '"', _IN_PHP, has_lines=True, expression=r"(?:#\{|\{\$)[^{}]*\}?"),
            String("'", "'", unless("[\r\n\t]", _SINGLE), _ONLY_QUOTE, has_lines=True),
        ],
        quoted('"', _IN_PHP),
        skipped="`[^`]*`",
    ),
    "hcl": Grammar(
        rf"#[^\n]*|{_SLASHES}",
        [String('"', '"', _in_hcl, rf"\\.|{_WITH_DOLLAR}", expression=_WITH_DOLLAR)],
        quoted('"', _in_hcl),
        skipped=r"<<-?(?P<tag>\w+)\n.*?(?:\n\s*(?P=tag)\b|\Z)",
    ),
    "powershell": Grammar(
        r"#[^\n]*",
        [
            String('"', '"', _in_powershell, '`.|""', has_lines=True, expression=r"\$\([^)]*\)?"),
            String("'", "'", unless(r"[^\x00-\x7f]", doubled("'")), "''", has_lines=True),
        ],
        quoted('"', _in_powershell),
    ),
    "toml": Grammar(
        r"#[^\n]*",
        [
            String('"""', '"""', _DOUBLE, has_lines=True),
            String(
                "'''", "'''", unless(r"''|\A['\n]|'\Z|[\x00-\x08\x0b-\x1f\x7f]"), _NOTHING, has_lines=True
            ),
            String('"', '"', _DOUBLE),
            String("'", "'", unless(r"['\x00-\x1f\x7f]"), _NOTHING),
        ],
        quoted('"', _DOUBLE),
    ),
    "sql": _sql(_IN_SQL),
    "standard sql": _sql(doubled("'")),
    "mysql": _sql(_IN_MYSQL, r"''|\\."),
    # What all of the above have in common
    "code": Grammar(
        _NOTHING,
        [String(quote, quote, unless(r"[$#@{%]", in_string(quote))) for quote in "\"'"],
        lambda value: None,
    ),
}

_NAME_BEFORE = re.compile(r"""(\w+)["']?\s*(?:=>|:=|[(=:])\s*\Z""")
_TAKES_A_VALUE = re.compile(r"(?i)(?:[=:(\[,>]|\s-[a-z]+\s|\b(?:return|select|password|by|like)\b)\s*\Z")
_ENDS_A_VALUE = re.compile(r"\s*(?:[,;)\]}#\n]|//|--|\Z)|\s+[A-Za-z]")
_FORMATTED = re.compile(r"\s*(?:(?P<percent>%)|\.format\()")
_WRITES = re.compile(r"""open\([^()\n]{0,200}["'][wax]b?["']|\.write_text\(|(?:write|append)File""")
_CMDLET_WRITES = re.compile(r"""\b(?:(?:Set|Add)-Content|Out-File) (?:-\w*Path )?["']?([\w.:/\\~-]{1,200})""")
_REPLACES = re.compile(r"(?:\bre\.subn?|\.replace(?:All)?)\((?:[^()\n]|\([^()\n]*\)){0,200}\Z")
_NO_REPLACEMENT = r"\\|\$[\d&`'$<]"  # a regular expression's replacement reads backslashes and groups
_IS_FOR_A_SHELL = re.compile(r"\s*,[^\n]{0,200}?shell ?= ?True")
_MAY_RUN_A_VARIABLE = re.compile(
    r"""\b(?:system|popen|getoutput|execSync)\((?!\s*["'])"""
    r"""|\((?:args=)?(?:\w+[,.+ ]|f["'])[^\n]{0,200}shell=True"""
)
_COMMA = re.compile(r"\s*,\s*\[?\s*")
_IN_COMMENT = unless(r"[^ -~]|\*/|\\u|\?>|\\\Z")
_NEARBY = 120


class _Literal(NamedTuple):
    form: String
    start: int
    end: int
    body: str

    @property
    def text(self) -> str:
        is_raw = not self.form.has_backslashes or "(?i:r" in self.form.opening
        if is_raw:
            return self.body.replace(self.form.quote * 2, self.form.quote)
        return unescape(re.sub(r"\\(\\)|\\([`$])", lambda found: found[2] or found[0], self.body))


@cache
def _scanner(name: str) -> re.Pattern[str]:
    """Matches a comment, what is skipped, a mark by itself, or a string with its body in `s0`, `s1`..."""
    language = LANGUAGES[name]
    options = [f"(?P<comment>{language.comment})", f"(?P<skipped>{language.skipped})"]
    for number, form in enumerate(language.strings):
        other = f"(?!{form.quote})" + ("." if form.has_lines else r"[^\n]")
        options.append(f"{form.opening}(?P<s{number}>(?:{form.inside}|{other})*+)(?:{form.quote})?")
    return re.compile("|".join([*options, f"(?P<bare>{MARK.pattern})"]), re.DOTALL)


def read_code(name: str, text: str) -> Iterator[Inner]:
    """Read `text` in the language `name`."""
    language = LANGUAGES[name]
    lists: list[list[_Literal]] = []
    for found in _scanner(name).finditer(text):
        group = found.lastgroup or ""
        if group[1:].isdigit():
            literal = _Literal(language.strings[int(group[1:])], *found.span(), found[group])
            if not (lists and _COMMA.fullmatch(text, lists[-1][-1].end, literal.start)):
                lists.append([])
            lists[-1].append(literal)
        elif group == "comment" and has_mark(found[0]):
            yield Inner(found[0], LITERAL, _IN_COMMENT)
        elif group == "bare":
            yield Inner(found[0], LITERAL, _outside_strings(language, text, *found.span()))

    written = _file_written(text, [literal.body for literals in lists for literal in literals])
    may_be_run = _MAY_RUN_A_VARIABLE.search(text) is not None
    for literals in lists:
        if not any(has_mark(literal.body) for literal in literals):
            continue
        texts = [literal.text for literal in literals]
        roles = roles_of_words(texts)  # strings with commas between them may be a command
        roles[0] = _role_of_first(name, text, literals[0], texts[0])
        for literal, inner, role in zip(literals, texts, roles, strict=True):
            if not has_mark(inner):
                continue
            escapes = _escapes(language, text, literal)
            if written and role.place is None and role.syntax not in ("shell", "patch"):
                is_content = "\n" in inner or re.match(r"[\w.-]+ ?[:=](?!//)", inner)
                role = (
                    role_of_file(written, inner, replaces=True) if is_content else role._replace(file=written)
                )
            if may_be_run and role.syntax == "value":
                role = role._replace(syntax="unsure")
            replacing = _REPLACES.search(text, max(0, literal.start - 256), literal.start)
            if replacing and (name != "python" or replacing[0].startswith("re.")):
                escapes = {number: unless(_NO_REPLACEMENT, escape) for number, escape in escapes.items()}
            yield Inner(inner, role, escapes)


def _file_written(text: str, strings: Sequence[str]) -> str | None:
    """The file that a program writes, if it writes any: the last that it names."""
    if cmdlet := _CMDLET_WRITES.search(text):
        return cmdlet[1] if names_a_file(cmdlet[1]) else None
    files = (string for string in reversed(strings) if re.fullmatch(r"[\w./~-]{1,200}", string))
    return next(filter(names_a_file, files), None) if _WRITES.search(text) else None


def _role_of_first(language: str, text: str, literal: _Literal, inner: str) -> Role:
    named = _NAME_BEFORE.search(text, max(0, literal.start - _NEARBY), literal.start)
    name = named[1] if named else ""
    if name in ("eval", "Function", "compile") or (name, language) == ("exec", "python"):
        return Role(language)
    role = role_of("command" if _IS_FOR_A_SHELL.match(text, literal.end) else name, inner)
    return VALUE if "sql" in language and role.place else role


def _escapes(language: Grammar, text: str, literal: _Literal) -> dict[int, Escape]:
    form = literal.form
    escape = form.escape
    if formatted := _FORMATTED.match(text, literal.end):
        escape = doubled("%" if formatted["percent"] else "{}", escape)
    elif is_mark(literal.body) and literal.end - literal.start == len(literal.body) + 2:
        escape = or_requoted(escape, form.quote, language.whole_string)
    escapes = dict.fromkeys(marks_in(literal.body), escape)
    for code in re.findall(form.expression, literal.body) if form.expression else ():
        escapes |= dict.fromkeys(marks_in(code), never)
    return escapes


def _outside_strings(language: Grammar, text: str, start: int, end: int) -> Escape:
    """The escape for a mark in no string: a whole string where an expression may stand."""
    rest_of_line = text[end : end + _NEARBY].partition("\n")[0]
    if any(rest_of_line.count(quote) % 2 for quote in "\"'`"):  # an edit that begins inside a string
        return only_plain
    value_is_due = _TAKES_A_VALUE.search(text, max(0, start - _NEARBY), start)
    return language.whole_string if value_is_due and _ENDS_A_VALUE.match(text, end) else never
