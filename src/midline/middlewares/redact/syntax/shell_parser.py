"""Splitting a shell script into commands and words, and noting how each mark in it is quoted."""

import re
import shlex

from attrs import Factory, define

from midline.middlewares.redact.syntax.base import (
    Escape,
    backslashed,
    in_string,
    marks_in,
    never,
    only_plain,
    unless,
)

_DEEPEST = 24


def _unquoted(value: str) -> str:
    # A comma would be a separator inside braces.
    return f"'{value}'" if "," in value and "'" not in value else shlex.quote(value)


def _in_single_quotes(value: str) -> str:
    return value.replace("'", "'\\''")


_IN_DOUBLE_QUOTES, _IN_HERE_DOCUMENT = backslashed('\\"$`'), backslashed("\\$`")
_IN_DOLLAR_QUOTES = in_string("'")

_SPACE = re.compile(r"(?:[ \t\r]|\\\r?\n)*")
_COMMENT = re.compile(r"#[^\n]*")
_SEPARATOR = re.compile(r"\|\||&&|\|&?|&(?!>)|[;()\n]")
_KEYWORD = re.compile(r"(?:[{}]|do|done|if|fi)(?![^\s;|&<>)])")
_GROUPS = {"(": ")", "{": "}", "do": "done", "if": "fi"}
_REDIRECTION = re.compile(r"(\d*|&)(<<<|<<-?|>>|>\||>&|<&|[<>](?!\())")
_ARITHMETIC = re.compile(r"(?s)\$?\(\(.*?(?:\)\)|\Z)|\$\[[^\]]*\]?")
_SUBSTITUTION = re.compile(r"[$<>]\(")
_VARIABLE = re.compile(r"\$\w+")
_OPAQUE = re.compile(r"(?s)\$\{(?:[^{}]|\{[^{}]*\})*+\}?|`(?:[^`\\]|\\.)*+`?")
_SINGLE = re.compile(r"'([^']*)'?")
_DOLLAR_SINGLE = re.compile(r"(?s)\$'((?:[^'\\]|\\.)*+)'?")
_BARE_RUN = re.compile(r"""[^\s|&;()<>'"\\$`]+|\$""")
_QUOTED_RUN = re.compile(r'[^"\\$`]+|[$\\"]')


@define
class Word:
    """A word or here-document without its quotes. What the shell would put into it is left out."""

    text: str = ""
    escapes: dict[int, Escape] = Factory(dict)
    """By the number of each mark."""
    commands: list["Command"] = Factory(list)
    """Those whose output becomes part of it."""
    is_a_pipe: bool = False
    """Whether it is `<(...)`, which names a file that has their output."""

    def add(self, text: str, escape: Escape) -> None:
        self.text += text
        self.escapes |= dict.fromkeys(marks_in(text), escape)


@define
class Command:
    words: list[Word] = Factory(list)
    inputs: list[Word] = Factory(list)
    """Its here-documents and here-strings."""
    others: list[Word] = Factory(list)
    """The files of its redirections, and its comment."""
    output_file: str | None = None
    appends: bool = False
    piped_to: "Command | None" = None


def parse(script: str) -> list[Command]:
    return _Parser(script, 0).commands(is_nested=False)


class _Parser:
    def __init__(self, text: str, depth: int) -> None:
        self._text, self._at, self._depth = text, 0, depth
        self._documents: list[tuple[Command, str, bool]] = []
        """Here-documents that begin on the next line: whose, the delimiter, and whether that is quoted."""

    def _take(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        if found := pattern.match(self._text, self._at):
            self._at = found.end()
        return found

    def commands(self, *, is_nested: bool) -> list[Command]:
        """The commands up to the end of the text or, if nested, to the bracket that closes them."""
        commands = [Command()]
        groups: list[tuple[str, list[Command]]] = []  # each open one's end, and the commands directly in it
        while self._take(_SPACE) and self._at < len(self._text):
            command = commands[-1]
            if comment := self._take(_COMMENT):
                command.others.append(word := Word())
                word.add(comment[0], unless("[\r\n]"))
                continue
            is_sum = self._text.startswith("((", self._at)
            sign = (
                None
                if is_sum
                else self._take(_SEPARATOR) or (None if command.words else self._take(_KEYWORD))
            )
            if sign is None:
                self._word_or_redirection(command)
                continue
            if sign[0] == "\n":
                self._read_documents()
            if command != Command():
                commands.append(Command())
                command.piped_to = commands[-1] if sign[0] in ("|", "|&") else None
                if groups and command.piped_to is None:
                    groups[-1][1].append(command)
            if sign[0] in _GROUPS:
                groups.append((_GROUPS[sign[0]], []))
            elif groups and sign[0] == groups[-1][0]:
                for member in groups.pop()[1]:  # what follows the group redirects them all
                    member.piped_to = commands[-1]
                commands[-1].others.append(Word())
            elif sign[0] == ")" and is_nested:
                break
        return commands

    def _word_or_redirection(self, command: Command) -> None:
        if not (redirection := self._take(_REDIRECTION)):
            command.words.append(self._word())
            return
        self._take(_SPACE)
        start, word, (stream, operator) = self._at, self._word(), redirection.groups()
        if operator in ("<<", "<<-"):
            self._documents.append((command, word.text, word.text != self._text[start : self._at]))
        else:
            (command.inputs if operator == "<<<" else command.others).append(word)
        if operator in (">", ">>", ">|") and stream in ("", "1", "&") and not word.text.startswith("/dev/"):
            command.output_file, command.appends = word.text, operator == ">>"

    def _word(self) -> Word:
        word, start = Word(), self._at
        while self._at < len(self._text):
            if found := self._take(_DOLLAR_SINGLE):
                word.add(found[1].replace("\\n", "\n"), _IN_DOLLAR_QUOTES)
            elif self._expansion(word, is_quoted=False):
                pass
            elif found := self._take(_SINGLE):
                word.add(found[1], _in_single_quotes)
            elif self._text[self._at] == '"':
                self._at += 1
                self._quoted(word, '"', _IN_DOUBLE_QUOTES)
            elif self._text[self._at] == "\\":
                word.text += self._text[self._at + 1 : self._at + 2].strip("\n")
                self._at += 2
            elif found := self._take(_BARE_RUN):
                word.add(found[0], _unquoted)
            else:
                self._at += self._at == start and self._text[start] != "\n"  # a stray character
                break
        return word

    def _quoted(self, word: Word, closing: str, escape: Escape) -> None:
        """Read the inside of double quotes, or with no `closing` quote a here-document."""
        while self._at < len(self._text):
            character, following = self._text[self._at], self._text[self._at + 1 : self._at + 2]
            if character == closing:
                self._at += 1
                return
            if character == "\\" and following and following in "\\$`\n" + closing:
                word.text += following.strip("\n")
                self._at += 2
            elif not self._expansion(word, is_quoted=True) and (run := self._take(_QUOTED_RUN)):
                word.add(run[0], escape)

    def _expansion(self, word: Word, *, is_quoted: bool) -> bool:
        """Read a variable, a sum or a command's output, if one begins here."""
        character = self._text[self._at]
        if character not in ("$`" if is_quoted else "$`(<>"):
            return False
        if found := self._take(_ARITHMETIC) or self._take(_VARIABLE):
            word.add(found[0], never)
        elif found := self._take(_OPAQUE):
            word.add(found[0], only_plain if character == "$" else never)
        elif self._take(_SUBSTITUTION):
            word.is_a_pipe, self._depth = character == "<", self._depth + 1
            if self._depth > _DEEPEST:
                word.add(self._text[self._at :], never)
                self._at = len(self._text)
            word.commands += self.commands(is_nested=True)
            self._depth -= 1
        else:
            return False
        return True

    def _read_documents(self) -> None:
        documents, self._documents = self._documents, []
        for command, delimiter, is_quoted in documents:
            last_line = rf"(?m)^\t*{re.escape(delimiter)}\r?$"
            end = re.compile(last_line).search(self._text, self._at)
            body = self._text[self._at : end.start() if end else None]
            self._at = end.end() + 1 if end else len(self._text)
            command.inputs.append(word := Word())
            if is_quoted:
                word.add(body, unless(last_line))
            else:
                _Parser(body, self._depth + 1)._quoted(word, "", unless(last_line, _IN_HERE_DOCUMENT))
