"""What stands before a label on its line."""

import re

_REACH = 160
# Time stamps, `git blame`, `grep`'s file names, line numbers, `docker compose`'s services, a diff's signs.
PREFIX = re.compile(
    r"(?:\[?\d{4}-\d\d-\d\d[T ][\d:.,]+Z?\]? |\^?[0-9a-f]{7,40} [^(\n]{0,80}\([^)\n]{20,80}\) "
    r"|[\w./@-]+[:-]\d+[:-]|[\w./@-]*[./][\w-]+[:-](?!//| )| *\d+(?:[\t:→-]| ?[|│] ?| )|[\w.-]+ +\| )?"
    r"(?:[<>] |[-+<>])?"
)
_OPENERS = frozenset({"", "export", "set", "ENV", "ARG", "declare -x", "readonly", "local", "$env:"})
_INSIDE, _MARK = r"[^\s(\[{,:=+]", "[fbrFBR$@]"
_OPENS_STRING = re.compile(
    rf"(?:(?<!{_INSIDE})|(?<={_MARK})(?<!{_INSIDE}.)|(?<={_MARK}{{2}})(?<!{_INSIDE}..)).(?![,:;)\]}}\s]|\Z(?<=\s.))"
)


class LineStart:
    """The text of a line up to some position."""

    __slots__ = ("is_blank", "is_indented", "open_quote", "text")

    def __init__(self, text: str, position: int) -> None:
        window = text[position - _REACH if position > _REACH else 0 : position]
        _, line_break, self.text = window.rpartition("\n")
        self.open_quote = _open_quote(self.text) if self.text else None
        """The quote of the string that is open here."""
        self.is_blank = self.is_indented = False
        """`is_blank`: only a prefix, a comment sign, a bullet or a word such as `export` is there."""
        if line_break or position <= _REACH:
            prefix = PREFIX.match(self.text) if self.text else None
            lead = self.text[prefix.end() if prefix else 0 :]
            self.is_blank = lead.lstrip(" \t#;/*-\ufeff").strip() in _OPENERS
            self.is_indented = lead.startswith(("  ", "\t"))

    @property
    def is_at_margin(self) -> bool:
        return self.is_blank and not self.is_indented


def _open_quote(line: str) -> str | None:
    for position in sorted((line.rfind('"'), line.rfind("'"), line.rfind("`")), reverse=True):
        if position < 0:
            break
        if _OPENS_STRING.match(line, position):
            return line[position]
    return None
