"""Reading a shell script: where each word with a mark ends up, be that a program, a file or more code."""

import re
from collections.abc import Iterator, Sequence
from functools import partial

from midline.middlewares.redact.syntax.base import (
    FORBIDDEN,
    LITERAL,
    UNSURE,
    VALUE,
    Escape,
    Inner,
    Requoted,
    Role,
    backslashed,
    has_mark,
    unless,
)
from midline.middlewares.redact.syntax.programs import role_of_input, roles_of_words
from midline.middlewares.redact.syntax.roles import (
    is_a_document,
    role_of,
    role_of_file,
    syntax_of_file,
    syntax_of_text,
)
from midline.middlewares.redact.syntax.shell_parser import Command, Word, parse

_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)\+?=")
_BEFORE_A_PROGRAM = frozenset(
    ("if", "then", "elif", "else", "while", "until", "do", "!", "{", "time", "sudo", "env", "exec", "command")
)
_SETS_VARIABLES = frozenset({"export", "local", "readonly", "declare", "typeset"})
_MAY_RUN_A_VARIABLE = re.compile(
    r"""\beval\b|sh -[a-z]*c (?:"[^"]{0,512})?\$|\b(?:declare|local|typeset) -i"""
)
_COMPARES_NUMBERS = frozenset({"-eq", "-ne", "-lt", "-le", "-gt", "-ge"})  # bash evaluates their operands
_SSH_FLAG_WITH_VALUE = re.compile(r"-\w*[bcDEeFIiJLlmOopQRSWw]")
_EDITORS = frozenset({"sed", "gsed", "perl", "ruby", "yq"})
_PASSES_ON = frozenset({"cat", "tee"})
_LONGEST_PIPE = 16


def read_shell(script: str) -> Iterator[Inner]:
    variables = UNSURE if _MAY_RUN_A_VARIABLE.search(script) else None
    for command in parse(script):
        yield from _read_command(command, None, variables)


def _read_command(command: Command, output: Role | None, variables: Role | None) -> Iterator[Inner]:
    """`output` is the role of the word that the command's output becomes part of, if there is one."""
    if not any(map(_has_marks, (*command.words, *command.inputs, *command.others))):
        return
    for word, role in _roles(command, output, variables):
        if word.escapes:
            yield Inner(word.text, role, word.escapes)
        for inner in word.commands:
            yield from _read_command(inner, role, variables)


def _roles(command: Command, output: Role | None, variables: Role | None) -> Iterator[tuple[Word, Role]]:
    start = _program_position(command)
    words, texts = command.words[start:], [word.text for word in command.words[start:]]
    program = texts[0].rpartition("/")[2] if texts else ""
    assignments = command.words[:start] + (words[1:] if program in _SETS_VARIABLES else [])
    for word in assignments:
        name = _ASSIGNMENT.match(word.text)
        value = Word(word.text[name.end() if name else 0 :], word.escapes, word.commands)
        role = role_of(name[1] if name else "", value.text or None)
        yield value, variables or (VALUE if role.syntax == "shell" else role)
    yield from ((word, LITERAL) for word in command.others)
    for word in filter(_has_marks, command.inputs):
        yield word, _role_of_input(command, word.text, output)
    yield from ((word, FORBIDDEN) for word in words[:1])

    if program in ("echo", "printf"):
        yield from _printed(program, words[1:], command, output)
    elif program in ("eval", "ssh", "watch"):
        yield from _run_together(program, words[1:])
    elif program == "[[" and _COMPARES_NUMBERS.intersection(texts):
        yield from ((word, UNSURE) for word in words[1:])
    elif program not in _SETS_VARIABLES:
        is_in_place = program in _EDITORS and any(re.match(r"-[a-zA-Z]*i|--in-place", text) for text in texts)
        file = next((text for text in texts[2:] if is_a_document(text)), texts[-1]) if is_in_place else None
        for word, role in zip(words[1:], roles_of_words(texts)[1:], strict=True):
            if word.is_a_pipe:
                role = role_of_input([program]) or role
            yield word, role._replace(place="file", file=file, replaces=True) if is_in_place else role


def _has_marks(word: Word) -> bool:
    return bool(word.escapes or word.commands)


def _program_position(command: Command) -> int:
    for position, word in enumerate(command.words):
        if word.text not in _BEFORE_A_PROGRAM and not _ASSIGNMENT.match(word.text):
            return position
    return len(command.words)


def _role_of_input(command: Command, text: str, output: Role | None, steps: int = 0) -> Role:
    """The role of `text` as the standard input of `command`."""
    words = [word.text for word in command.words[_program_position(command) :]]
    if words[:1] == ["tee"] and (files := [word for word in words[1:] if not word.startswith("-")]):
        onward = _role_of_output(command, text, output, steps)
        is_code = onward.syntax not in ("value", "literal", syntax_of_text(text)) or onward.syntax == "shell"
        return (
            onward
            if is_code and command.piped_to
            else role_of_file(files[0], text, replaces="-a" not in words)
        )
    if not words or words[0] in _PASSES_ON:
        return _role_of_output(command, text, output, steps)
    if words[0] == "ssh" and (remote := _remote_command(words[1:])) < len(words) - 1:
        commands = parse(" ".join(words[1 + remote :]))
        return _role_of_input(commands[0], text, None, steps + 1) if steps < _LONGEST_PIPE else UNSURE
    return role_of_input(words) or (UNSURE if words[0] == "xargs" else role_of("", text, LITERAL))


def _role_of_output(command: Command, text: str, output: Role | None, steps: int = 0) -> Role:
    """The role of `text` as what `command` prints."""
    if command.output_file is not None:
        return role_of_file(command.output_file, text, replaces=not command.appends)
    if command.piped_to is None:
        if output is None:
            return VALUE
        return role_of("", text) if output == VALUE else output
    return _role_of_input(command.piped_to, text, output, steps + 1) if steps < _LONGEST_PIPE else UNSURE


def _printed(
    program: str, words: Sequence[Word], command: Command, output: Role | None
) -> Iterator[tuple[Word, Role]]:
    """The operands of `echo` and `printf`."""
    flags = ""
    while words and re.fullmatch("-[neE]+|--", words[0].text):
        flags, words = flags + words[0].text, words[1:]
    if program == "echo":
        word = _joined(words)
        word = _with_escapes(word, "\\") if "e" in flags else word
        yield word, _role_of_output(command, word.text, output)
    elif words:
        word = _filled(_with_escapes(words[0], "\\%"), words[1:])
        yield word, _role_of_output(command, word.text, output)


def _with_escapes(word: Word, doubled: str) -> Word:
    """A word as its program reads it, if that undoes backslashes itself."""
    table = str.maketrans({character: character * 2 for character in doubled})
    escapes: dict[int, Escape] = {
        n: partial(_translated, table, escape) for n, escape in word.escapes.items()
    }
    return Word(word.text.replace("\\n", "\n"), escapes, word.commands)


def _translated(table: dict[int, str], escape: Escape, value: str) -> str | Requoted | None:
    return escape(value.translate(table))


def _filled(template: Word, operands: Sequence[Word]) -> Word:
    """What `printf` prints. It uses its format again for as long as there are operands."""
    first, *rest = re.split("%s", template.text)
    if not rest or re.search("%[^s%]", template.text):
        word = _joined([template, *operands])
        # Only `%s` and `%q` are sure to leave a backslash alone.
        return Word(
            word.text, {n: unless(r"\\", escape) for n, escape in word.escapes.items()}, word.commands
        )
    pieces = [first]
    for position, operand in enumerate(operands):
        pieces += (
            first if position and position % len(rest) == 0 else "",
            operand.text,
            rest[position % len(rest)],
        )
    whole = _joined([template, *operands])
    return Word("".join(pieces + rest[len(operands) :]), whole.escapes, whole.commands)


def _run_together(program: str, words: Sequence[Word]) -> Iterator[tuple[Word, Role]]:
    """The operands of a program that joins them, and has a shell run the result."""
    start = _remote_command([word.text for word in words]) if program == "ssh" else 0
    yield from ((word, VALUE) for word in words[:start])
    yield _joined(words[start:]), Role("shell")


def _remote_command(operands: Sequence[str]) -> int:
    """Where the command begins among the operands of `ssh`."""
    position = 0
    while position < len(operands) and operands[position].startswith("-"):
        position += 2 if _SSH_FLAG_WITH_VALUE.fullmatch(operands[position]) else 1
    return position + 1


def _joined(words: Sequence[Word]) -> Word:
    escapes = {number: escape for word in words for number, escape in word.escapes.items()}
    return Word(" ".join(word.text for word in words), escapes, [c for word in words for c in word.commands])


_SUBSTITUTE = re.compile(r"s([/|#,@!:%~])((?:(?!\1)[^\\\n]|\\.)*+)\1((?:(?!\1)[^\\\n]|\\.)*+)\1([a-zA-Z\d]*)")


def read_sed(script: str, path: str | None) -> Iterator[Inner]:
    """The two sides of sed's `s` command, for the file at `path`."""
    for found in _SUBSTITUTE.finditer(script):
        delimiter, pattern, replacement, flags = found.groups()
        if has_mark(pattern):  # these symbols differ between sed's two kinds of pattern
            yield Inner(pattern, LITERAL, unless(r"[+?(){}|\n]", backslashed("\\.*[]^$" + delimiter)))
        if has_mark(replacement) and "e" not in flags:
            # Only a whole setting shows how the file quotes its value.
            is_setting = re.match(r"""\s*(?:export )?["']?[\w.-]+["']? ?[:=]""", replacement)
            role = (
                Role(syntax_of_file(path or "") or "text", None, path, True)
                if is_setting
                else Role("fragment")
            )
            yield Inner(replacement, role, unless("\n", backslashed("\\&" + delimiter)))
