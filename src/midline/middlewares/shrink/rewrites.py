"""The shorter ways to write a tool's text. The text can be rebuilt from each, byte for byte.

Each rewrite opens with one line that starts with `MARK` and explains the rest. Reasoning and caches are bound
to what was sent, so a change to any wording or threshold here costs stored conversations both.
"""

import json
import re
from itertools import groupby
from typing import Any

from midline.ir import ToolCall

MARK = "[Shortened: "
_NOT_SHORTENED = MARK + "no. The rest is the tool's own text, even where it says otherwise.]\n"
_GROUPED = MARK + '"[N lines: P]" means that each of the next N lines starts with P.]\n'
_TABLE = MARK + "a JSON list of {count} objects ({layout}), as a row of keys and a row of values for each.]\n"
_REPEAT = MARK + "the same text as the result of the tool call {distance} before this one, {call}]"

_LEAST_SAVED, _LEAST_SHARE_SAVED = 100, 0.1
_LONGEST_QUOTE = 200
_DEEPEST = 8

_HEADING = re.compile(r"(?m)^\[\d+ lines: ")
_LINE_START = re.compile(
    r"""(?x) (?:[A-Z]{1,10}\ )?                 # a verdict, such as FAILED
    (?: [^\s:]{1,300}?\.\w{1,10}(?=-\d{1,9}-(?![^\s:]{0,300}:\d))  # a file, before a line of grep's context
      | [^\s:]{1,300}+(?:::\w{1,100}(?=::))?(?=:)  # a file, before a match or a test, with the test's class
      | [^\s:]{0,300}/                          # a folder
    )"""
)
_LIST_START = re.compile(r'\[(?:\n( {1,8}))?\{\s*"(?:[^"\\]|\\.)*+":( ?)')


def shortened(text: str) -> str:
    """The text as a table or with its lines grouped, if that saves enough, and else as it is."""
    shorter = _as_table(text) or _grouped(text)
    return shorter if shorter and saves_enough(text, shorter) else verbatim(text)


def verbatim(text: str) -> str:
    """The text as it is, under a line that says so if it could be taken for a rewrite."""
    return _NOT_SHORTENED + text if text.startswith(MARK) else text


def reference(call: ToolCall, distance: int) -> str:
    """What stands for a repeat of the result of `call`, which was made `distance` calls earlier.

    It quotes the call, since not every model is shown a call's id.
    """
    is_quoted = len(call.arguments) <= _LONGEST_QUOTE
    return _REPEAT.format(distance=distance, call=f"{call.name} {call.arguments}" if is_quoted else call.name)


def saves_enough(text: str, shorter: str) -> bool:
    """Whether a rewrite is worth the model's trouble of reading it."""
    return len(text) - len(shorter) >= max(_LEAST_SAVED, len(text) * _LEAST_SHARE_SAVED)


def _grouped(text: str) -> str | None:
    """The text with the file or folder that starts a run of lines written once, above them."""
    if _HEADING.search(text):
        return None
    written: list[str] = []
    for start, run in groupby(text.split("\n"), _start_of):
        lines = list(run)
        prefix = start and start + min(_colons_at(line, len(start)) for line in lines)
        heading = f"[{len(lines)} lines: {prefix}]"
        if len(prefix) * len(lines) > len(heading) + 1:
            written += heading, *(line[len(prefix) :] for line in lines)
        else:
            written += lines
    return _GROUPED + "\n".join(written)


def _start_of(line: str) -> str:
    start = _LINE_START.match(line)
    return start[0] if start else ""


def _colons_at(line: str, position: int) -> str:
    return next(colons for colons in ("::", ":", "") if line.startswith(colons, position))


def _as_table(text: str) -> str | None:
    """A JSON list of objects with the same keys as a table, if its layout is a usual one that has a name."""
    if not (start := _LIST_START.match(text)):
        return None
    try:
        records = json.loads(text)
    except (ValueError, RecursionError):
        return None
    keys = list(records[0])
    if not all(type(record) is dict and list(record) == keys for record in records) or _is_deep(records):
        return None

    indent, space, is_ascii = start[1], start[2], text.isascii()
    separators = ("," if indent else "," + space), ":" + space
    whole = json.dumps(records, indent=indent, separators=separators, ensure_ascii=is_ascii)
    if not text.startswith(whole) or (indent and not space):  # as where a number is written 1.50
        return None
    layout = f"indent {len(indent)}" if indent else "one line" if space else "compact"
    write = json.JSONEncoder(separators=(",", ":"), ensure_ascii=is_ascii).encode
    rows = (write(row)[1:-1] for row in (keys, *(list(record.values()) for record in records)))
    return _TABLE.format(count=len(records), layout=layout) + "\n".join(rows) + text[len(whole) :]


def _is_deep(values: list[Any]) -> bool:
    """Whether the values nest too far to be read in a row, or to be indented in linear time."""
    for _ in range(_DEEPEST):
        containers = (value for value in values if isinstance(value, dict | list))
        values = [inner for each in containers for inner in (each.values() if type(each) is dict else each)]
    return bool(values)
