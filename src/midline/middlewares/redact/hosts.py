"""The hosts that a text names, and whether one is among those that a credential belongs to."""

import re
from collections.abc import Collection, Iterator

from midline.toolkit import word_set

_NAME = r"(?:[\w-]{1,63}\.){1,10}[^\W\d_][\w-]{1,23}"
_IN_URL = re.compile(r"""://(?:[^\s/?#"'<>\\]{0,512}@)?(\[[\w:.]{2,64}\]|[\w.%-]{1,256})""")
_ADDRESS = re.compile(r"(?<![\w.])\d{1,3}(?:\.\d{1,3}){3}(?![\w.]?\w)")
_DOTTED = re.compile(rf"(?<![\w-])(?<![\w-]\.){_NAME}(?![\w(-]|\.\w)")
_BEFORE_A_HOST = re.compile(
    r"""(?:[\w}]@|(?<![\w/])//|(?i:host(?:name)?|server|domain|endpoint|url)["']?\s?[:=]\s?["']"""
    r"|HOST=|\s(?:-h|--host)[ =])\Z"
)
_SETTING = re.compile(r"""(?i)(?:host(?:name)?|server|addr(?:ess)?)["']?\s?[:=]\s?["']?([\w.-]{1,256})""")
_NETWORK_COMMAND = re.compile(
    r"(?<![\w./-])(?:curl|wget|https?|xh|n(?:et)?cat|nc|socat|telnet|ssh|scp|sftp|ftp|rsync|ping6?|dig|nslookup"
    r"|whois|s_client|grpcurl|iwr|irm|Invoke-\w+) ([^|;&\n]{0,4096})"
)
_OPERAND = re.compile(rf"(?i)(?:tcp:|\S{{0,256}}@)?({_NAME}|\d{{8,10}}|0x[\da-f]{{8}})\.?(?:[:/?#]\S*)?")
_BEFORE_A_FILE = re.compile(r"-[a-zA-Z]*[oOTiubcd]|--(?:output|upload-file|user|data\S*|\w*cert|key)|[<>]+")

# A dotted name by itself is a host if it ends in one of these, or in a country's two letters.
_TOP_LEVEL = word_set(
    "com net org edu gov mil int biz info xyz top site online cloud tech store shop club space website fun "
    "live pro app dev internal local lan corp example invalid onion"
)
# These end the names of files and attributes far more often. Some end a country's domains too.
_ALSO_COUNTRIES = word_set("py md rs pl sh cc so tf ml mk ps in id to as at is no")
_NO_DOMAIN = _ALSO_COUNTRIES | word_set(
    "js ts go rb cs hh db gz xz kt ex if on or up ok json jsonl yaml yml toml txt log csv tsv xml html css "
    "png jpg jpeg gif svg pdf pem crt key conf cfg ini env sql tar tgz bin out tmp bak lock tsx jsx mjs cjs "
    "java php"
)
_OBJECTS = ("self.", "this.", "logger.", "logging.", "log.", "console.", "java.", "process.")
_THIS_MACHINE = re.compile(
    r"(?:.+\.)?localhost|127(?:\.\d{1,3}){3}|0\.0\.0\.0|\[::1?\]|host\.(?:docker|containers)\.internal"
)


def hosts_in(text: str) -> set[str]:
    """The hosts and mail domains that `text` names, in lower case."""
    found = [*(_IN_URL.findall(text) if "://" in text else ()), *_ADDRESS.findall(text)]
    found += (name[0] for name in _DOTTED.finditer(text) if _is_a_host(text, name))
    for command in _NETWORK_COMMAND.finditer(text.replace("\\\n", " ")):
        found += _operands(command[1])
    return {host.lower().strip(".") for host in found} - {""}


def hosts_set_in(text: str) -> set[str]:
    """`hosts_in`, and the plain names that settings give, as in `DB_HOST=db`."""
    return hosts_in(text) | {host.lower().strip(".") for host in _SETTING.findall(text)}


def _is_a_host(text: str, name: re.Match[str]) -> bool:
    stem, _, last = name[0].rpartition(".")
    before, last = text[max(0, name.start() - 16) : name.start()], last.lower()
    is_marked = _BEFORE_A_HOST.search(before) or re.match(
        r"/\S|\?\w|:\d\d", text[name.end() : name.end() + 3]
    )
    if before.endswith("/") and not before.endswith("//"):  # a step of a path
        return False
    if last in _NO_DOMAIN:
        return last in _ALSO_COUNTRIES and bool(is_marked) and not text.startswith(":", name.end())
    is_likely = last in _TOP_LEVEL or (len(last) == 2 and len(stem) > 2) or not last.isascii()
    return bool(is_marked) or (is_likely and name[0].isascii() and not name[0].startswith(_OBJECTS))


def _operands(arguments: str) -> Iterator[str]:
    """What a program that connects somewhere would take for a host, whatever its ending."""
    command = re.split(r'"(?:, ?["\w]|\})', arguments, maxsplit=1)[0]  # up to the end of its string in JSON
    words = re.sub(r"""["'\\]""", "", command).split()
    for before, word in zip(["", *words], words, strict=False):
        if (found := _OPERAND.fullmatch(word)) and not _BEFORE_A_FILE.fullmatch(before) and word[0] != "@":
            last = found[1].rpartition(".")[2].lower()
            if last not in _NO_DOMAIN or last in _ALSO_COUNTRIES:
                yield found[1]


def is_among(host: str, own: Collection[str]) -> bool:
    """Whether `host` is this machine, one of `own`, or under one of them by whole labels."""
    labels = host.split(".")
    parents = (".".join(labels[start:]) for start in range(1, len(labels) - 1))
    if host in own or (not host[-1].isdigit() and any(parent in own for parent in parents)):
        return True
    import platform

    return _THIS_MACHINE.fullmatch(host) is not None or host == platform.node().lower()
