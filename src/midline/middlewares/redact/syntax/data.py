"""Reading the formats of data and settings: JSON, YAML, env files, properties and XML."""

import html
import re
from collections.abc import Iterator
from functools import partial

from attrs import Factory, define

from midline.middlewares.redact.syntax.base import (
    LITERAL,
    MARK,
    VALUE,
    Escape,
    Inner,
    Role,
    has_mark,
    in_string,
    is_mark,
    marked_lines,
    or_requoted,
    quoted,
    unless,
)
from midline.middlewares.redact.syntax.roles import role_of, roles_of_words, syntax_of_file
from midline.sensitive.escapes import escape, unescape

_ONE_LINE = unless("[\r\n]")

# JSON

_NAMES_A_COMMAND = re.compile("(?i)command|cmd|arg[sv]|entrypoint|test")
_JSON_TOKEN = re.compile(
    rf'"(?P<string>(?:[^"\\]++|\\.)*+)"?(?P<colon>\s*:)?|[\[\]{{}}]|{MARK.pattern}', re.S
)


@define(eq=False)
class Container:
    """A JSON object or list, with the strings that it holds directly."""

    parent: "Container | None"
    name: str
    """The key that it, or the list that it is in, stands under."""
    is_list: bool = False
    strings: list[tuple[str, str]] = Factory(list)
    """Its strings, each with its key. In a list, that is the list's key."""

    def roles(self, otherwise: Role = VALUE) -> list[Role]:
        """The role of each of its strings. A list may be the words of one command."""
        texts = [text for _, text in self.strings]
        if self.is_list and len(texts) > 1 and _NAMES_A_COMMAND.fullmatch(self.name):
            return roles_of_words(texts)
        if self.name == "scripts":  # of a package.json
            return [Role("shell")] * len(texts)
        return [
            role_of(name, text, otherwise) if has_mark(text) else otherwise for name, text in self.strings
        ]


def containers_in(text: str) -> tuple[list[Container], list[Inner]]:
    """The objects and lists of JSON that may be broken or cut short, and the marks outside its values."""
    current, key = Container(None, ""), ""
    containers, others = [current], []
    for token in _JSON_TOKEN.finditer(text):
        name = current.name if current.is_list else key
        if token["colon"]:
            key = unescape(token["string"])
            others += [Inner(key, LITERAL, escape)] if has_mark(key) else []
        elif token["string"] is not None:
            current.strings.append((name, unescape(token["string"])))
        elif token[0] in "[{":
            containers.append(current := Container(current, name, is_list=token[0] == "["))
        elif token[0] in "]}":
            current = current.parent or current
        elif re.search(r"[:\[,]\s*\Z", text[max(0, token.start() - 40) : token.start()]):
            others.append(Inner(token[0], LITERAL, quoted('"', escape)))
    return containers, others


def read_json(text: str) -> Iterator[Inner]:
    containers, others = containers_in(text)
    yield from others
    for container in containers:
        for (_, string), role in zip(container.strings, container.roles(), strict=True):
            if has_mark(string):
                yield Inner(string, role, escape)


# YAML

_YAML_TOKEN = re.compile(
    r"""(?x)
      (?P<comment>\#[^\n]*)
    | "(?P<double>(?:[^"\\]|\\[\s\S])*+)"?
    | '(?P<single>(?:[^']|'')*+)'?
    | (?P<block>[|>])[+\-\d]{0,2}[ \t]*(?:\#[^\n]*)?\r?\n
    | (?P<sign>[\[\]{},]|[-:?](?=\s|\Z)|(?<=["']):|[&!]\S*(?=\s))
    """
)
_PLAIN_SCALAR = {
    False: re.compile(r"(?:[^\s:]|:(?=\S)|[ \t]++(?![#\r\n]|:\s|\Z))++"),
    True: re.compile(r"(?:[^\s:,\[\]{}]|:(?![\s,\[\]{}])|[ \t]++(?![#\r\n,\[\]{}]|:\s|\Z))++"),
}
"""The pattern of a YAML scalar without quotes, by whether it is inside brackets."""
_NOT_A_STRING = re.compile(r"(?i)[-+.\d][\w.:+ -]*|y|n|yes|no|on|off|true|false|null|~|=|<<")
_NO_SPACE = re.compile(r"\S")
_IN_YAML_QUOTES = in_string('"')


def read_yaml(text: str) -> Iterator[Inner]:
    position = depth = 0
    key = scalar = earlier = ""
    is_value = False  # whether a scalar that comes next begins a value, and does not go on with one
    while start := _NO_SPACE.search(text, position):
        token = _YAML_TOKEN.match(text, start.start()) or _PLAIN_SCALAR[depth > 0].match(text, start.start())
        kind, position = token and token.lastgroup, token.end() if token else start.end()
        flag = earlier if scalar == "args" else scalar  # Kubernetes goes on with a command there
        name = "command" if re.fullmatch("-[a-z]*c|CMD-SHELL", flag) else key
        if token is None or kind == "comment":
            yield from [Inner(token[0], LITERAL, _ONE_LINE)] if token and has_mark(token[0]) else []
        elif kind == "sign":
            depth = max(0, depth + (token[0] in "[{") - (token[0] in "]}"))
            if token[0] == ":":
                key = scalar
            elif key in ("command", "cmd"):
                key = ""
            is_value = True
        elif kind == "block":
            position, inner = _block(text, token, name)
            yield from [inner] if has_mark(inner.text) else []
        else:
            earlier = scalar
            scalar, escape = _scalar(token, in_brackets=depth > 0, is_value=is_value)
            yield from [Inner(scalar, role_of(name, scalar), escape)] if has_mark(scalar) else []
            is_value = False


def _scalar(token: re.Match[str], *, in_brackets: bool, is_value: bool) -> tuple[str, Escape]:
    if token.lastgroup == "double":
        return unescape(token["double"]), _IN_YAML_QUOTES
    if token.lastgroup == "single":
        text = token["single"].replace("''", "'")
        return text, or_requoted(_in_yaml_apostrophes, "'", quoted('"', _IN_YAML_QUOTES))
    is_first = MARK.match(token[0]) is not None
    return token[0], partial(_in_plain_scalar, in_brackets, is_first, is_value and is_mark(token[0]))


def _in_yaml_apostrophes(value: str) -> str | None:
    return value.replace("'", "''") if value.isprintable() else None


def _in_plain_scalar(in_brackets: bool, is_first: bool, is_whole: bool, value: str) -> str | None:
    fits = value.isprintable() and _PLAIN_SCALAR[in_brackets].fullmatch(value) and value[0] not in " #"
    fits = fits and not (in_brackets and re.search("[?:]", value))
    if fits and not (is_first and (value[0] in "-?:,[]{}&*!|>'\"%@`" or _NOT_A_STRING.fullmatch(value))):
        return value
    return quoted('"', _IN_YAML_QUOTES)(value) if is_whole else None


def _block(text: str, sign: re.Match[str], name: str) -> tuple[int, Inner]:
    """The lines under `|` or `>`, and where they end."""
    line = text[text.rfind("\n", 0, sign.start()) + 1 : sign.start()]
    outer = len(line) - len(line.lstrip(" -" if ":" in line else " "))
    lines = re.compile(rf"(?:[ \t]*\r?\n| {{{outer + 1},}}[^\n]*\n?)*").match(text, sign.end())
    assert lines is not None
    indent = re.search(r"(?m)^ *(?=\S)", lines[0])
    margin = indent[0] if indent else ""
    body = re.sub(f"(?m)^{margin}", "", lines[0])

    def indented(value: str) -> str | None:
        has_odd_lines = not value.replace("\n", "").isprintable() or ("\n" in value and sign["block"] == ">")
        return None if has_odd_lines or value != value.strip() else value.replace("\n", "\n" + margin)

    syntax = syntax_of_file(name) if "." in name else None  # as in a ConfigMap
    return lines.end(), Inner(body, Role(syntax) if syntax else role_of(name, body), indented)


def read_compose(text: str) -> Iterator[Inner]:
    """Read Docker Compose's YAML, in whose values `$` begins a variable."""
    for inner in read_yaml(text):
        assert callable(inner.escape)
        yield inner._replace(escape=partial(_with_dollars_doubled, inner.escape))


def _with_dollars_doubled(escape: Escape, value: str) -> str | None:
    return spelled if isinstance(spelled := escape(value.replace("$", "$$")), str) else None


# Env files. Shells, Compose and the dotenv libraries each read them in their own way, so only what all of
# them read alike is written.

_VARIABLE = re.compile(
    r"""(?m)^[ \t]*(?:export )?[\w.-]+ ?= ?"""
    r"""(?:"(?P<double>(?:[^"\\]|\\.)*+)"?|'(?P<single>[^']*)'?|(?P<bare>.*))"""
)
_ENV_BARE, _ENV_DOUBLE = unless(r"[^\w@%+=:,./!^*?-]"), unless(r'["$`\\\r]')
_ENV_SINGLE = unless(r"['\r]|\\\\|\\\Z|\$\{")


def read_env(text: str) -> Iterator[Inner]:
    for variable in _VARIABLE.finditer(text):
        kind = variable.lastgroup or ""
        if has_mark(value := variable[kind]):
            is_whole = is_mark(value.partition(" #")[0] if kind == "bare" else value)
            yield Inner(value, role_of("", value), _env_escape(kind, is_whole=is_whole))
    yield from (Inner(line, VALUE, _ONE_LINE) for line in marked_lines(text) if line.lstrip().startswith("#"))


def _env_escape(kind: str, *, is_whole: bool) -> Escape:
    def in_quotes(value: str) -> str | None:
        return quoted("'", _ENV_SINGLE)(value) or quoted('"', _ENV_DOUBLE)(value)

    if kind == "bare":
        return (lambda value: _ENV_BARE(value) or in_quotes(value)) if is_whole else _ENV_BARE
    escape, quote = (_ENV_DOUBLE, '"') if kind == "double" else (_ENV_SINGLE, "'")
    return or_requoted(escape, quote, in_quotes)


def read_properties(text: str) -> Iterator[Inner]:
    """Read a Java properties file, in which a backslash is an escape."""
    return (Inner(line, VALUE, unless(r"\A\s", in_string(""))) for line in marked_lines(text))


# XML and HTML

_XML_PIECE = re.compile(
    r"(?is)<!\[CDATA\[(?P<data>.*?)(?:\]\]>|\Z)|<(?:script|style)\b[^>]*>(?P<script>.*?)(?:</s|\Z)"
    r"""|<!--.*?(?:-->|\Z)|=\s*(?:"(?P<double>[^"<]*)"|'(?P<single>[^'<]*)')|>(?P<text>[^<]+)"""
)


def read_xml(text: str) -> Iterator[Inner]:
    for piece in _XML_PIECE.finditer(text):
        if piece.lastgroup and has_mark(inner := piece[piece.lastgroup]):
            if piece.lastgroup == "data":
                yield Inner(inner, VALUE, unless(r"\]\]>"))
            elif piece.lastgroup == "script":
                yield Inner(inner, Role("javascript"), unless("<"))
            else:
                in_attribute = piece.lastgroup != "text"
                yield Inner(html.unescape(inner), VALUE, partial(html.escape, quote=in_attribute))
