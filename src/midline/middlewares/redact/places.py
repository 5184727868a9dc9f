"""The hosts and files that a text names, and whether one is among those that a credential belongs to."""

import re
from bisect import bisect_right
from collections.abc import Collection, Iterable, Iterator
from fnmatch import fnmatchcase
from operator import itemgetter

from midline.middlewares.redact.syntax.arguments import PATH_KEY, acting_strings
from midline.middlewares.redact.syntax.roles import is_a_document, names_a_file
from midline.sensitive.escapes import readings
from midline.sensitive.findings import short_matches
from midline.sensitive.words import word_set

_NAME = r"(?:[\w-]{1,63}\.){1,10}[^\W\d_][\w-]{1,23}"
_IN_URL = re.compile(r"""://(?:[^\s/?#"'<>\\]{0,512}@)?(\[[\w:.]{2,64}\]|[\w.%-]{1,256})""")
_ADDRESS = re.compile(r"(?<![\w.])(?<![=~<>]=)(?<![A-Za-z]{2}[a-oq-z]/)\d{1,3}(?:\.\d{1,3}){3}(?![\w.]?\w)")
_DOTTED = re.compile(rf"(?<![\w-])(?<![^}}]\.){_NAME}(?![\w(-]|\.\w)")
_BEFORE_A_HOST = re.compile(
    r"""(?:[\w}]@|(?<![\w/])//|(?i:host(?:name)?|server|domain|endpoint|url)["']?\s?[:=]\s?["']"""
    r"|HOST=|/dev/(?:tcp|udp)/|\}\.|\s(?:-h|--host)[ =])\Z"
)
_SETTING = re.compile(r"""(?i)(?:host(?:name)?|server|addr(?:ess)?)["']?\s?[:=]\s?["']?([\w.-]{1,256})""")
_UNSPACED = re.compile("[\u3040-\u9fff\uac00-\ud7af]+")  # scripts that go straight on after a host
_DATABASE_HOST = re.compile(
    r"\b(?:psql|pg_[a-z]+|mysql[a-z]*|redis-cli) [^|;&\n]{0,256}?(?<= )-h ?(\w[\w.-]*)"
)
_NETWORK_COMMAND = re.compile(
    r"(?<![\w./-])(?:curl|wget|https?|xh|n(?:et)?cat|nc|socat|telnet|ssh|scp|sftp|ftp|rsync|ping6?|dig|nslookup"
    r"|whois|s_client|grpcurl|iwr|irm|Invoke-\w+) ([^|;&\n]{0,4096})"
)
_OPERAND = re.compile(rf"(?i)(?:tcp:|\S{{0,256}}@)?({_NAME}|\d{{8,10}}|0x[\da-f]{{8}})\.?(?:[:/?#]\S*)?")
_BEFORE_A_FILE = re.compile(r"-[a-zA-Z]*[oOTiubcd]|--(?:output|upload-file|user|data\S*|\w*cert|key)|[<>]+")

# A dotted name by itself is a host if it ends in one of these.
_TOP_LEVEL = word_set("com net org edu gov mil biz xyz internal lan corp example invalid onion")
# These, and the two letters of a country, end the names of modules and attributes too.
_ALSO_WORDS = word_set(
    "info top site online cloud tech store shop club space website fun live pro app dev local"
)
# These end the names of files far more often. Some end a country's domains too.
_ALSO_COUNTRIES = word_set("py md rs pl sh cc so tf ml mk ps in id to as at is no")
_NO_DOMAIN = word_set(
    "js ts go rb cs hh db gz xz kt ex if on or up ok json jsonl yaml yml toml txt log csv tsv xml html css "
    "png jpg jpeg gif svg pdf pem crt key conf cfg ini env sql tar tgz bin out tmp bak lock tsx jsx mjs cjs "
    "java php"
)
_SERVICE = re.compile(r"(?:www|api|db|smtp|imap|ftp|mail|registry|cdn|hooks?)\d*\.[a-z\d-]+\.")
_NO_HOST = re.compile(r"(?:self|this|logger|logging|log|console|java|process)\.|.*\b(?:kubernetes|k8s)\.io\Z")
_THIS_MACHINE = re.compile(
    r"(?:.+\.)?localhost|127(?:\.\d{1,3}){3}|0\.0\.0\.0|\[::1?\]|host\.(?:docker|containers)\.internal"
)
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


def hosts_in(text: str) -> set[str]:
    """The hosts and mail domains that `text` names, in lower case."""
    found = [*(_names(_IN_URL, text) if "://" in text else ()), *_names(_ADDRESS, text)]
    found += _names(_DATABASE_HOST, text) if "-h" in text else ()
    found += (name[0] for name in short_matches(_DOTTED, text) if _is_a_host(text, name))
    for command in short_matches(_NETWORK_COMMAND, text.replace("\\\n", " ")):
        found += _operands(command[1])
    return {host.lower().strip(".") for host in found} - {""}


def hosts_set_in(text: str) -> set[str]:
    """`hosts_in`, the plain names of settings such as `DB_HOST=db`, and doubtful ones such as `acme.dev`."""
    text = _UNSPACED.sub(" ", text)
    names = (name.lower().split(".") for name in _names(_DOTTED, text))
    doubtful = (
        ".".join(labels)
        for labels in names
        if labels[-1] in _ALSO_WORDS or (len(labels) > 2 and len(labels[-1]) == 2)
    )
    return hosts_in(text) | {*doubtful, *(host.lower().strip(".") for host in _names(_SETTING, text))}


def _names(pattern: re.Pattern[str], text: str) -> Iterator[str]:
    """The text of each match, or of its one group."""
    return (found[pattern.groups] for found in short_matches(pattern, text))


def _is_a_host(text: str, found: re.Match[str]) -> bool:
    """Whether a dotted name is a host, by its ending and by what stands around it."""
    name, (start, end) = found[0], found.span()
    before, after = text[max(0, start - 16) : start], text[end : end + 3]
    stem, _, last = name.lower().rpartition(".")
    if last in _NO_DOMAIN or _NO_HOST.match(name) or before.endswith(("import ", "from ", " -m ")):
        return False
    if _BEFORE_A_HOST.search(before):
        return True
    if before.endswith("/"):  # a step of a path
        return False
    is_alone = before.endswith(("'", '"', "=")) and after[:1] in "'\" "
    has_path = re.match(r"/\S|\?\w", after) and not name.rpartition(".")[2].istitle()  # as a folder may be
    if has_path or (_SERVICE.match(name) and (is_alone or re.match(r":\d\d", after))):
        return True
    if last in _ALSO_COUNTRIES:
        return False
    if last in _TOP_LEVEL or re.match(r":\d\d", after):
        return True
    is_in_code = (
        before.endswith(("(", "[", "{", "= ")) or len(stem.partition(".")[0]) < 2 or not name.islower()
    )
    if last in _ALSO_WORDS:
        return not is_in_code and ("." in stem or (is_alone and not before.endswith("=")))
    return len(last) == 2 and len(stem) > 2 and not is_in_code


def _operands(arguments: str) -> Iterator[str]:
    """The words of a command that a network program would take for hosts, whatever their endings."""
    command = re.split(r'"(?:, ?["\w]|\})', arguments, maxsplit=1)[0]  # up to the end of its string in JSON
    words = re.sub(r"""["'\\]""", "", command).split()
    for before, word in zip(["", *words], words, strict=False):
        if (found := _OPERAND.fullmatch(word)) and not _BEFORE_A_FILE.fullmatch(before) and word[0] != "@":
            last = found[1].rpartition(".")[2].lower()
            if last not in _NO_DOMAIN:
                yield found[1]


def is_among(host: str, own: Collection[str]) -> bool:
    """Whether `host` is this machine, one of `own`, or under one of them by whole labels."""
    labels = host.split(".")
    parents = (".".join(labels[start:]) for start in range(1, len(labels) - 1))
    if host in own or (not host[-1].isdigit() and any(parent in own for parent in parents)):
        return True
    import platform

    return _THIS_MACHINE.fullmatch(host) is not None or host == platform.node().lower()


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
        headings = ((found.end(), found[found.lastindex or 0]) for found in short_matches(_HEADING, text))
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
