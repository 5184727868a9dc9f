"""The files that a call names, the one that a value was read from, and which ones are documents."""

import re
from bisect import bisect_right
from collections.abc import Iterable
from operator import itemgetter

from midline.middlewares.redact.syntax.arguments import PATH_KEY
from midline.middlewares.redact.syntax.data import containers_in
from midline.middlewares.redact.syntax.roles import syntax_of_file
from midline.toolkit import readings

_WORD = re.compile(r"\w{1,16}://\S*|[\w.~@+/-]+")
_OTHER_FILE = re.compile(r"(?i)\.\w[\w.-]+|.+\.(?:conf|cfg|cnf|ini|txt|log|csv|tsv|pem|key|crt|lock)")
_DOCUMENT = re.compile(
    r"""(?ix)
      \.(?:mdx?|markdown|rst|adoc|org|tex|html?|pdf|docx?|rtf)\Z
    | (?:\A|/)(?:readme|changelog|changes|contributing|license|notes|todo)(?:\.txt)?\Z
    | (?:\A|[/._-])(?:examples?(?!\.(?:com|org|net))|samples?|templates?|tmpl|tpl|dist)(?:[._-][^/]*)?\Z
    | (?:\A(?:\./)?(?:docs?|examples?|samples?)/|/(?:docs?|examples?|samples?)/[^/]+\Z)
    """
)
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


def is_a_document(path: str) -> bool:
    """Whether a file is an example or a document, which is made to be shared."""
    return _DOCUMENT.search(path.replace("\\", "/")[-300:]) is not None


def is_among_files(path: str, files: Iterable[str]) -> bool:
    """Whether `path` may be one of the files. Either may be relative."""
    own = _steps(path)
    return any(all(a == b for a, b in zip(own, _steps(other), strict=False)) for other in files)


def _steps(path: str) -> list[str]:
    return [step for step in reversed(re.split(r"[/\\]", path)) if step not in ("", ".", "..", "~")] or [path]


def _is_a_file(word: str) -> bool:
    name = word.rpartition("/")[2]
    if "://" in word or word.startswith(("-", "/dev/")) or not name:
        return False
    has_known_ending = "." in name and (syntax_of_file(name) or _OTHER_FILE.fullmatch(name))
    return bool(
        has_known_ending or word.startswith(("/", "./", "~/")) or ("." in name and is_a_document(name))
    )


def files_in(arguments: str) -> list[str]:
    """The files that a call names: by an argument, or else as words of a command."""
    containers, _ = containers_in(arguments)
    named = [text for c in containers for key, text in c.strings if PATH_KEY.fullmatch(key) and text]
    return named or list(dict.fromkeys(filter(_is_a_file, _WORD.findall(readings(arguments)[-1]))))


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
