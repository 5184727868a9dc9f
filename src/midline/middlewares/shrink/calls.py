"""Telling from a call whether its result may show a file, which the model may go on to edit by exact strings.

The rows list what is known to show none. Any other tool or command is taken to show one.
"""

import re
import shlex
from collections.abc import Iterator

from midline.ir import ToolCall
from midline.middlewares.redact.syntax.arguments import PATH_KEY, acting_strings
from midline.middlewares.redact.syntax.roles import names_a_file
from midline.sensitive.words import words_of

# A tool's kind is that of the first row that its name matches, as lower-case words with spaces between.
_TOOLS = (
    ("read|view|open|cat|edit(?:or)?|replace|patch|diff|write|contents?", "file"),
    ("bash|shell|terminal|sh|zsh|command|cmd", "shell"),
    ("grep|glob|ripgrep|ls|(?:search|find|list) (?:in )?(?:files?|dir(?:ectory)?)|files? search", "listing"),
    ("files?|code|source|script|blob|resource|template|config|doc(?:ument)?|page|note(?:book)?", "file"),
    ("pytest|tests?|lint|logs?", "listing"),
    ("list|search|find|query|sql|lookup|get|fetch", "data"),
)
_COMMAND_KEYS = "command", "cmd"
_LONGEST_COMMAND = 4096

# Each row matches the start of a command, as words with spaces between.
_RUNNER = r"(?:\w+=\S* |timeout \d+ |(?:uv|poetry) run |npx |(?:\S*/)?python[\d.]* -m )*(?:\S*/)?"
_SHOWS_NO_FILE = (
    "cd|pwd|echo|true|ls|tree|du|wc",
    "find(?!.* -(?:exec|ok))",
    r"(?:git grep|[ef]?grep|rg)(?=.* -[a-zA-Z]*[rRnHl])(?!.* -[a-zA-Z]*[hI])(?!.* (?:|\^|\.\*?)(?: |\Z))",
    "git (?:status|ls-files|branch)|git log(?!.* (?:-[puL]|--patch))",
    "pytest|unittest|tox|mypy|pyright|flake8|pylint|ruff check(?!.* --diff)|jest|vitest|eslint|tsc",
    "(?:make|npm|pnpm|yarn|go|cargo)(?: run)? (?:test|lint|check|build|vet|clippy)",
    "(?:uv )?pip3? (?:list|show|freeze|install)|(?:npm|pnpm|conda) (?:ls|list|outdated)",
    "docker (?:ps|images|logs|inspect)|kubectl (?:get|logs)|gh (?:issue|pr|run) list|curl(?!.* file:)",
)
# These only pass on what is piped to them, as long as they are given no file.
_FILTERS = r"(?:head|tail|sort|uniq)(?: -\S+| \d+)*\Z|(?:[ef]?grep|jq)(?: -\S+| \d+)* \S+\Z"

_FIRST = re.compile(rf"{_RUNNER}(?:{'|'.join(_SHOWS_NO_FILE)})(?: |\Z)")
_PIPED = re.compile(_FILTERS)
_ERRORS_REDIRECTED = re.compile(r"2>(?:&1| ?/dev/null)")
_HIDES_A_COMMAND = re.compile(r"[`<]|\$\(")


def may_show_a_file(call: ToolCall) -> bool:
    """Whether the call's result may be the text of a file. True where the call does not tell."""
    name = " ".join(words_of(call.name))
    kind = next((kind for names, kind in _TOOLS if re.search(rf"\b(?:{names})\b", name)), "file")
    if kind == "file" or call.kind != "function":
        return True
    arguments = acting_strings(call.arguments)
    commands = [text for key, text in arguments if key in _COMMAND_KEYS]
    if kind == "shell" or commands:
        return not commands or any(map(_may_print_a_file, commands))
    return kind == "data" and any(PATH_KEY.fullmatch(key) or names_a_file(text) for key, text in arguments)


def _may_print_a_file(script: str) -> bool:
    if len(script) > _LONGEST_COMMAND or _HIDES_A_COMMAND.search(script):
        return True
    try:
        commands = list(_commands_in(_ERRORS_REDIRECTED.sub("", script)))
    except ValueError:  # a quote is not closed
        return True
    return not all(_FIRST.match(words) or (is_piped and _PIPED.match(words)) for is_piped, words in commands)


def _commands_in(script: str) -> Iterator[tuple[bool, str]]:
    """Each command of a script: whether it reads from a pipe, and its words with spaces between."""
    lexer = shlex.shlex(script, posix=True, punctuation_chars=";&|()\n")
    lexer.whitespace, lexer.whitespace_split, lexer.commenters = " \t\r", True, ""
    is_piped = False
    words: list[str] = []
    for word in (*lexer, ";"):
        if word and not word.strip(lexer.punctuation_chars):
            if words:
                yield is_piped, " ".join(words)
            is_piped, words = word == "|", []
        else:
            words.append(re.sub(r"\s", "_", word))
