"""What the words of a command are for, by the program that gets them."""

import re
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from midline.middlewares.redact.syntax.base import LITERAL, UNSURE, VALUE, Role, is_mark
from midline.middlewares.redact.syntax.roles import role_of

_PROSE = Role("value", "prose")


class Program(NamedTuple):
    """A program that takes code or prose."""

    names: str
    role: Role
    flags: str = ""
    """The pattern of the flags that such a text follows."""
    takes_operands: bool = False
    """Whether it is also given with no flag."""
    reads_input: bool = False
    """Whether its standard input is such a text whatever its operands are. If not, only with none."""

    def is_flag(self, word: str) -> bool:
        return bool(self.flags and re.fullmatch(self.flags, word))


_PROGRAMS = (
    Program(r"(?:ba|z|da|k|a)?sh|\$\{?SHELL\}?|source|\.", Role("shell"), "-[a-z]*c"),
    Program("su|runuser|flock|script|nix-shell", Role("shell"), "-[a-z]*c|--command|--run"),
    Program("CMD-SHELL|eval|watch|trap|ssh", Role("shell"), takes_operands=True, reads_input=True),
    Program(r"i?python[\d.]*|pypy3?", Role("python"), r"-[A-Za-z]*c"),
    Program("node(?:js)?|bun|deno|tsx|mongo(?:sh)?", Role("javascript"), "-e|-pe?|--eval|--print|eval"),
    Program("sqlite3?|duckdb", Role("standard sql"), "-cmd|-c", takes_operands=True, reads_input=True),
    Program("psql", Role("standard sql"), r"-[A-Za-z]*c|--command", reads_input=True),
    Program("mysql|mariadb", Role("mysql"), r"-[A-Za-z]*e|--execute", reads_input=True),
    Program("sqlcmd|clickhouse(?:-client)?", Role("sql"), "-[Qq]|--query", reads_input=True),
    Program("perl|ruby|php|lua|Rscript|osascript|expect|fish", UNSURE, r"-[A-Za-z]*[ecrE]"),
    Program("pwsh|powershell(?:.exe)?", Role("powershell"), "(?i:-c|-command)"),
    Program("cmd(?:.exe)?", UNSURE, "/[cC]", takes_operands=True),
    Program("[gm]?awk|jq|yq|let|alias|tmux|screen|parallel", UNSURE, takes_operands=True),
    Program("g?sed", Role("sed"), "-e|--expression", takes_operands=True),
    Program("apply_patch|applypatch|patch", Role("patch"), takes_operands=True, reads_input=True),
    Program("curl|wget", Role("form"), "-[A-Za-z]*d|--data(?:-raw|-binary)?|--post-data"),
    Program("git", _PROSE, r"-[a-z]*m", reads_input=True),
    Program("gh|glab|hub|jira", _PROSE, "-[btmnd]|--body|-[fF]|--(?:raw-)?field", reads_input=True),
    Program("mailx?|sendmail|mutt|wall|logger|notify-send", _PROSE, takes_operands=True, reads_input=True),
    Program("claude|codex|gemini|llm|aider|opencode", _PROSE, "-p", takes_operands=True, reads_input=True),
)
# Subcommands that differ from their program, by the first two words.
_SUBCOMMANDS = {
    "gh secret": None,
    "gh auth": None,
    "gh variable": None,
    "glab auth": None,
    "glab variable": None,
    "git credential": None,
    "git apply": Program("", Role("patch"), reads_input=True),
    "kubectl apply": Program("", Role("yaml"), reads_input=True),
    "kubectl create": Program("", Role("yaml"), reads_input=True),
}
# These run another program, which one of their words names. Any other may too, if that has its flag for code.
_LAUNCHERS = re.compile(
    "sudo|doas|env|exec|time|timeout|nohup|nice|xargs|find|docker(?:-compose)?|podman|kubectl|oc|sshpass"
    "|uvx?|poetry|pipenv|npx|npm|pnpm|yarn|bundle|conda|heroku|fly|gosu|chroot|command|CMD"
)
_FLAG = re.compile(r"(--?[A-Za-z][\w-]*)=|-[A-Za-z]")
_MOST_FLAGS = 8


def _program_in(words: Sequence[str]) -> tuple[int, Program] | None:
    """The first program among the words that takes code or prose, and its position."""
    is_launcher = words and _LAUNCHERS.fullmatch(words[0].rpartition("/")[2])
    for position, word in enumerate(words):
        name = word.rpartition("/")[2]
        if (pair := " ".join([name, *words[position + 1 : position + 2]])) in _SUBCOMMANDS:
            return (position, program) if (program := _SUBCOMMANDS[pair]) else None
        # `docker exec mysql mysql -e ...`: a container is often named after a program too.
        is_last = not any(re.fullmatch(r"(?:ba)?sh", later) for later in words[position + 1 : position + 2])
        for program in _PROGRAMS:
            if is_last and re.fullmatch(program.names, name):
                later = words[position + 1 : position + _MOST_FLAGS]
                if position == 0 or is_launcher or any(program.is_flag(word) for word in later):
                    return position, program
    return None


def roles_of_words(words: Sequence[str]) -> list[Role]:
    """The role of each word of a command that begins with its program."""
    start, program = _program_in(words) or (len(words), None)
    roles = []
    for position, word in enumerate(words):
        before, joined = words[position - 1] if position else "", _FLAG.match(word)
        if before == "--" and position > 1 and program and program.is_flag(words[position - 2]):
            before = words[position - 2]
        flag = (joined[1] or joined[0]) if joined else before if before.startswith(("-", "/")) else ""
        is_operand = not joined and before != "-v"
        if program and position > start and program.is_flag(flag or before):
            # In `-pVALUE` and `--command=TEXT`, the flag is in the word but is no part of the text.
            is_code = program.role.syntax not in ("value", "form")
            roles.append(UNSURE if joined and is_code else program.role)
        elif program and position > start and program.takes_operands and is_operand:
            roles.append(VALUE if program.role is UNSURE and is_mark(word) else program.role)
        elif program and program.role is UNSURE and flag == "-v":  # awk undoes backslashes in a variable
            roles.append(Role("fragment"))
        elif flag == "--data-urlencode":
            roles.append(LITERAL)
        else:
            roles.append(role_of(flag.lstrip("-").replace("-", "_"), word))
    return roles


def role_of_input(words: Sequence[str]) -> Role | None:
    """The role of a command's standard input, if that is code or prose."""
    if (found := _program_in(words)) is None:
        return None
    start, program = found
    operands = words[start + 1 :]
    # A plain word after a flag is the flag's, as in `-o pipefail`, and no script.
    has_script = any(
        before == "-m" or program.is_flag(before) or not before.startswith("-") or re.search("[./]", word)
        for before, word in pairwise(words[start:])
        if not word.startswith("-")
    )
    has_none = "-" in operands or "-s" in operands or not has_script
    is_read = program.reads_input or (has_none and not program.takes_operands)
    return program.role if is_read else None
