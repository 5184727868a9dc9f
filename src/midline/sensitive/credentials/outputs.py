"""Credentials in output whose label is only in the call or the command, as after `echo $DB_PASSWORD`."""

import re
from collections.abc import Iterator

from midline.sensitive.credentials.calls import Printed, printed_by, printed_by_command
from midline.sensitive.credentials.code import Source
from midline.sensitive.credentials.hints import Hits, compiled
from midline.sensitive.credentials.labels import CLEAR, VAGUE, Label
from midline.sensitive.credentials.looks import looks_generated, looks_secret, might_be_ordinary
from midline.sensitive.credentials.values import is_stand_in
from midline.sensitive.findings import Finding
from midline.sensitive.layers import search_strings

_LONGEST_OUTPUT = 2**14  # anything longer is a document, which has labels of its own
_MOST_LINES = 12

# What agents put around a command's output.
_DRESSING = re.compile(
    r"""(?ix)
      (?:chunk\ id|wall\ time|original\ token\ count|total\ output\ lines|command|directory|exit[\ _]code
        |error|signal|background\ pids|process\ group\ pgid|stderr|warning):\ .*
    | (?:process|command)\ (?:exited|finished|completed|running)\b.* | exit\ code\ \d+ | ```\w* | \$\ .*
    | shell\ cwd\ was\ reset.* | \(end\ of\ file.* | <(?:path|type|returncode|exit_code)>.* | </?[\w-]+>
    | <system-reminder>.* | \[\S*+\ .*\] | here's\ the\ result\ of.* | (?:output|stdout|stderr):
    | requirepass | masterauth  # Redis repeats the name of a setting above its value
    """
)
_LINE = re.compile(
    r"(?im)^(?:(?:output|stdout|result): |<(?:stdout|output|content)>| *\d{1,5}(?:\t|→|[:|] )|L\d+: )?"
    r"[ \t]*+(?P<line>[^\r\n]*?)(?:</\w+>)?\r?$"
)
_FIELD = re.compile(
    r"""(?i)["'](?:stdout|(?:aggregated_|formatted_)?output|result|text|content|(?:secret_?)?value|data)"""
    r"""["']: ?(?P<quote>["'])(?P<string>(?:(?!(?P=quote))[^\\]|\\.)*+)"""
)
_STATUS = re.compile(
    r"(?i)\(?(?:(?:not[ _-]?|un|is[ _-])?(?:set|found|defined|present|configured)|ok|done|exists|missing"
    r"|empty|success\w*|fail\w*|error|denied|forbidden|unauthorized|no output|\d{1,3})[.!)]?"
)
_MESSAGE = re.compile(
    r"(?i): |\b(?:no|not|cannot|error|denied|failed|is|was|with|does|please|unable)\b|[.:]\Z"
)
_STRUCTURE = re.compile(r"""[A-Za-z_][\w.-]*(?:=[^=]|: )|[{\[<#](?:["'\s]|\Z)|-----""")
_UNDRESSED = re.compile(r"""["']?(.+?)["'%]?""")  # `jq` quotes a string, and zsh marks a missing line break

PROMPT_HINTS = ["$ ", "% ", "\u276f ", "\u279c ", "root@", "~# ", "/ # ", "PS ", ":\\"]
_PROMPT = (
    r"(?:\([\w.-]{1,40}+\) )?(?:"  # a virtual environment
    r"\[?[\w.-]{1,40}+@[\w.-]{1,64}+(?:[: ][^\s$#%]{1,120}+)? ?[$#%] "  # `sam@web:~/app$`
    r"|(?:(?:[\w.-]{1,64}+:)?[~/][^\s$#%]{0,120}+ ?[$#%\u276f]|\w{1,8}-\d\.\d[$#]|[$%\u276f]) "
    r"|\u279c  \S{1,64}+ (?:git:\S{1,80}+ (?:\u2717 )?)?|(?:PS [/~]|(?:PS )?[A-Z]:)[^>\n]{0,120}+> ?)"
)
_EXCHANGE = rf"""(?x)
    [ \t]{{0,8}}+ (?P<prompt>(?-x:{_PROMPT})) (?P<command>(?:[^\n\\]++|\\\r?\n?){{1,16}}+) \n
    (?P<output>(?:
        (?! (?![^\n]{{1,200}}?(?P=prompt)) [ \t]{{0,8}}+ (?-x:{_PROMPT}|```) )  # no line with a new prompt
        (?:(?!(?P=prompt))[^\r\n\0]){{1,4096}}+ (?:\r?\n)?  # without a line break, it runs into the prompt
    ){{1,{_MOST_LINES + 1}}}+)
    """


def in_terminal_sessions(source: Source, hits: Hits) -> Iterator[Finding]:
    """The credentials below a command that prints one, in a session that was pasted with its prompts."""
    text, done = source.text, 0
    for hit in hits:
        if hit < done:
            continue
        start = text.rfind("\n", done, hit) + 1 or done
        done = text.find("\n", hit) + 1 or len(text)
        exchange = compiled(_EXCHANGE).match(text, start)
        if exchange and (printed := printed_by_command(exchange["command"].replace("\r", ""))):
            done = exchange.end()
            found = _moved(_in_lines(exchange["output"], printed), exchange.start("output"))
            yield from (item for item in found if " " not in item.value_in(text))  # or the user's next words


def find_in_output(call: str, output: str) -> list[Finding]:
    """The credentials in a tool's `output` that only its `call` gives away.

    `call` is the tool's name, a space and the arguments as the model wrote them.
    """
    if len(output) > _LONGEST_OUTPUT or not (printed := printed_by(call)):
        return []
    if not output.lstrip().startswith(("{", "[")) or not (fields := list(_FIELD.finditer(output))):
        return _in_strings(output, 0, printed)
    return [
        finding
        for field in fields
        for finding in _in_strings(field["string"], field.start("string"), printed)
    ]


def _in_strings(text: str, offset: int, printed: list[Printed]) -> list[Finding]:
    """Read through colours and, if `text` is the inside of a string, its escapes."""
    is_string = offset > 0 and "\\" in text
    if is_string:
        text, offset = f'"{text}"', offset - 1
    found = search_strings(
        text, lambda layer: [] if is_string and layer is text else _in_lines(layer, printed)
    )
    return _moved(found, offset)


def _moved(found: list[Finding], offset: int) -> list[Finding]:
    return [item._replace(start=item.start + offset, end=item.end + offset) for item in found]


def _in_lines(text: str, printed: list[Printed]) -> list[Finding]:
    lines = [line for line in _LINE.finditer(text) if line["line"] and not _DRESSING.fullmatch(line["line"])]
    if len(lines) > _MOST_LINES:
        return []
    # With a line for each thing that was printed, it is clear which line is the secret.
    in_step = len(lines) == len(printed)
    pairs = (
        zip(printed, lines, strict=True) if in_step else ((item, line) for item in printed for line in lines)
    )
    found = []
    for item, line in pairs:
        offset = line.start("line")
        for (start, end), (name, label) in item.secrets_in(line["line"]):
            value = _UNDRESSED.fullmatch(text, offset + start, offset + end)
            if value and _is_secret(value[1], label, in_step):
                found.append(Finding(*value.span(1), label.kind, name, doubtful=might_be_ordinary(value[1])))
    return found


def _is_secret(value: str, label: Label, in_step: bool) -> bool:
    surely = in_step and label.strength == CLEAR
    if is_stand_in(value[:256]) or _STATUS.fullmatch(value) or _STRUCTURE.match(value):
        return False
    if " " in value:
        return surely and not _MESSAGE.search(value)
    return surely or (looks_secret(value) and (label.strength > VAGUE or looks_generated(value)))
