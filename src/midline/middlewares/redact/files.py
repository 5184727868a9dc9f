"""The files that a call names, and the one that a value was read from."""

import re
from bisect import bisect_right
from collections.abc import Iterable
from fnmatch import fnmatchcase
from operator import itemgetter

from midline.middlewares.redact.syntax.arguments import PATH_KEY, acting_strings
from midline.middlewares.redact.syntax.roles import is_a_document, names_a_file
from midline.toolkit import readings

_WORD = re.compile(r"\w{1,16}://\S*|(?:cd|pushd|-C) \S+|(?<!\S)#.*|[\w.~@+*/-]+")
_PATH = r"[\w~.@+/-]{0,200}[\w.-]\w"
_GREP_PREFIX = re.compile(rf"({_PATH}):")
# The line with which a tool or an app puts a file's name above its content.
_HEADING = re.compile(
    rf"""(?mx)
      ^==>\ ({_PATH})\ <==$ | ^\+\+\+\ (?:b/)?({_PATH}) | ^---\ ({_PATH})\ ---$ | ^({_PATH})\r?\n```
    | ^(?:File:|Contents?\ (?:of|from))\ @?({_PATH}) | Read\ tool.{{0,40}}"file_path":\ ?"({_PATH})"
    """
)
_MOST_FILES, _LONGEST_LINE = 32, 2**12


def is_among_files(path: str, files: Iterable[str]) -> bool:
    """Whether `path` may be one of the files, which may be patterns. A relative path may be in any folder."""
    own = _steps(path)
    for file in files:
        other = _steps(file)
        has_root = any(re.match(r"[/\\~]|[A-Za-z]:", name) for name in (path, file))
        if (has_root or len(own) == len(other) or not is_a_document(path)) and all(
            map(fnmatchcase, own, other)
        ):
            return True
    return False


def _steps(path: str) -> list[str]:
    steps = reversed(re.split(r"[/\\]", path.replace("[", "(")))
    return [step for step in steps if step not in ("", ".", "..", "~")] or [path]


def _is_a_file(word: str) -> bool:
    """Whether a word of a command may name a file: by its name, or as a path that is no program's."""
    if re.search(r"://|\s|\A(?:[-#]|/dev/)|/s?bin/|/\Z", word):
        return False
    return names_a_file(word) or word.startswith(("/", "./", "~/"))


def files_in(arguments: str) -> list[str]:
    """The files that a call names: by an argument, or else as words of a command."""
    strings = acting_strings(arguments)
    named = [text for key, text in strings if PATH_KEY.fullmatch(key) and text]
    words = (word for _, text in strings for word in _WORD.findall(readings(text)[-1]))
    return named or list(dict.fromkeys(filter(_is_a_file, words)))


class FilesOfText:
    """Tells which files the parts of a text are from. `arguments` are those of the call that gave it."""

    def __init__(self, text: str, arguments: str | None) -> None:
        self._text = text
        headings = ((found.end(), found[found.lastindex or 0]) for found in _HEADING.finditer(text))
        self._headings = [(end, path) for end, path in headings if _is_a_file(path)]
        named = files_in(arguments)[:_MOST_FILES] if arguments else []
        # After `cat .env .env.example`, a value is far more likely to be from the first.
        self._named = [path for path in named if not is_a_document(path)] or named

    def at(self, position: int) -> list[str]:
        """The files that the text at `position` may be from."""
        line_start = self._text.rfind("\n", max(0, position - _LONGEST_LINE), position) + 1
        prefix = _GREP_PREFIX.match(self._text, line_start, position)
        if prefix and _is_a_file(prefix[1]):
            return [prefix[1]]
        above = bisect_right(self._headings, position, key=itemgetter(0))
        return [self._headings[above - 1][1]] if above else self._named
