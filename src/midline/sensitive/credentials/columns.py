"""Values in a table, under a heading that is a label: CSV, SQL clients' output, aligned columns."""

import re
from collections.abc import Iterator

from midline.sensitive.credentials.labels import label_of
from midline.sensitive.credentials.values import is_prose, is_stand_in
from midline.sensitive.findings import Finding, Span

_LONGEST_HEADINGS = 600
_KEYWORD = re.compile(r'(?i)(?:pass(?:word|wd)?|pwd|secret|token|key)"?(?=[,;\t|│]|  | [|│]|\r?\n)')
_QUOTED_OR_PLAIN = r'"((?:[^"\n]|"")*+)"|([^{0}\r\n]*+)'
_CELLS = {
    "|": re.compile(r"(?:(?<=[|│])|^)[ \t]*+([^|│\r\n]*+)", re.MULTILINE),
    ",": re.compile(rf"(?:(?<=,)|^)(?:{_QUOTED_OR_PLAIN.format(',')})", re.MULTILINE),
    ";": re.compile(rf"(?:(?<=;)|^)(?:{_QUOTED_OR_PLAIN.format(';')})", re.MULTILINE),
    "\t": re.compile(r"(?:(?<=\t)|^)([^\t\r\n]*+)", re.MULTILINE),
    "  ": re.compile(r"(\S++(?: \S++)*+)"),
}
_HEADING = re.compile(r"(?:[A-Za-z_#][\w.-]*(?: [\w-]+){0,3})?")
_RULE = re.compile(r"[^\n]{0,80}?[-=─━+┼|: ]{3}[^\w\n]*")


def under_headings(text: str) -> Iterator[Finding]:
    position = 0
    while keyword := _KEYWORD.search(text, position):
        start = text.rfind("\n", position, keyword.start()) + 1 or position
        position = _line_end(text, keyword.end())
        if position - start <= _LONGEST_HEADINGS:
            findings, position = _table(text, start, position)
            yield from findings


def _line_end(text: str, position: int) -> int:
    return text.find("\n", position) % (len(text) + 1)


def _cells(text: str, start: int, end: int, delimiter: str) -> list[Span]:
    cells = []
    for cell in _CELLS[delimiter].finditer(text, start, end):
        group = cell.lastindex or 0
        cells.append((cell.start(group), cell.start(group) + len(cell[group].rstrip())))
    return cells


def _table(text: str, start: int, end: int) -> tuple[list[Finding], int]:
    """The secrets under this line if it holds headings, and where the table ends."""
    line = text[start:end].replace("│", "|")
    delimiter = next((delimiter for delimiter in _CELLS if delimiter in line.strip()), None)
    if delimiter is None or (delimiter in ",;" and line.rstrip().endswith(delimiter)):  # a list in code
        return [], end
    headings = _cells(text, start, end, delimiter)
    names = [text[first:last] for first, last in headings]
    labels = {column: label_of(re.split(r"[\t:]", name)[-1][-80:]) for column, name in enumerate(names)}
    columns = {column: label.kind for column, label in labels.items() if label and label.certain}
    named = [column for column, name in enumerate(names) if name]
    if not columns or not all(map(_HEADING.fullmatch, names[1:])) or len(named) < 2:
        return [], end
    above = text[max(0, start - _LONGEST_HEADINGS) : max(0, start - 1)].rpartition("\n")[2]
    is_a_row = len(_cells(above, 0, len(above), delimiter)) == len(names) and not _RULE.fullmatch(above)
    if (is_a_row and delimiter != ",") or (len(named) == 2 and named[0] in columns):  # names beside values
        return [], end

    findings = []
    while end < len(text):
        row_end = _line_end(text, end + 1)
        cells = _cells(text, end + 1, row_end, delimiter)
        if not _RULE.fullmatch(text, end + 1, row_end):
            if len(cells) != len(names):
                break
            for column, kind in columns.items():
                first, last = cells[column]
                value = text[first:last][:256]
                aligned = delimiter != "  " or first - end - 1 == headings[column][0] - start
                if aligned and not is_stand_in(value) and not is_prose(value, quoted=False):
                    findings.append(Finding(first, last, kind, names[column][-80:], first))
        end = row_end
    return findings, end
