"""What stands before a label on its line."""

import re
from functools import cached_property

_REACH = 160
# Time stamps, `git blame`, `grep`'s file names, line numbers, `docker compose`'s services, a diff's signs.
PREFIX = re.compile(
    r"(?:\[?\d{4}-\d\d-\d\d[T ][\d:.,]+Z?\]? |\^?[0-9a-f]{7,40} [^(\n]{0,80}\([^)\n]{20,80}\) "
    r"|[\w./@-]+[:-]\d+[:-]|[\w./@-]*[./][\w-]+[:-](?!//| )| *\d+(?:[\t:→-]| ?[|│] ?| )|[\w.-]+ +\| )?"
    r"(?:[<>] |[-+<>])?"
)
_OPENERS = frozenset({"", "export", "set", "ENV", "ARG", "declare -x", "readonly", "local", "$env:"})
_OPENS_STRING = re.compile(r"""(?:^|[\s(\[{,:=+])[fbrFBR$@]{0,2}(["'`])(?![,:;)\]}\s]|\Z(?<=\s.))""")


class LineStart:
    """The text of a line up to some position."""

    def __init__(self, text: str, position: int) -> None:
        window = text[max(0, position - _REACH) : position]
        _, line_break, self.text = window.rpartition("\n")
        self._whole = bool(line_break) or position <= _REACH

    @cached_property
    def _lead(self) -> str:
        prefix = PREFIX.match(self.text)
        return self.text[prefix.end() if prefix else 0 :]

    @property
    def is_blank(self) -> bool:
        """Whether only a prefix, a comment sign, a bullet or a word such as `export` is there."""
        return self._whole and self._lead.lstrip(" \t#;/*-\ufeff").strip() in _OPENERS

    @property
    def is_indented(self) -> bool:
        return self._whole and self._lead.startswith(("  ", "\t"))

    @property
    def is_at_margin(self) -> bool:
        return self.is_blank and not self.is_indented

    @cached_property
    def open_quote(self) -> str | None:
        """The quote of the string that is open here."""
        for position in sorted((self.text.rfind(quote) for quote in "\"'`"), reverse=True):
            if position < 0:
                break
            nearby = self.text[max(0, position - 3) : position + 2]
            opener = _OPENS_STRING.search(nearby if position < 3 else "_" + nearby)
            if opener and opener[1] == self.text[position]:
                return opener[1]
        return None
