"""What a value means where it was found: `p%40ss` in a URL is `p@ss`, and `'it''s'` in YAML is `it's`."""

import re
from collections.abc import Sequence
from urllib.parse import unquote

from midline.middlewares.redact.syntax import landings_in
from midline.middlewares.redact.syntax.base import TEXT
from midline.middlewares.redact.syntax.roles import syntax_of_file
from midline.toolkit import COLOUR, PLACEHOLDER, Finding, placeholder, unescape

_REACH = 2**12
_QUOTES_AS_THEY_ARE = ("env", "shell", "yaml", "compose", "toml", "sql", "powershell")
"""The syntaxes in whose single quotes a backslash is no escape."""
_LOOKS_LIKE_CODE = re.compile(r"""(?:[a-z]\w* ?= ?|[(,] ?|['"]: ?)b?'\Z""")
_LOOKS_LIKE_SHELL = re.compile(r'(?:[A-Z_]{2}=|\s-\S* ?)"\Z')
_LOOKS_LIKE_XML = re.compile(r'<[\w:.-]+(?: [^<>]*)?>\s*\Z|<[\w:.-]+ [^<>]*="\Z')
_ENTITY = re.compile(r"&(?:amp|lt|gt|quot|apos|#\d{1,6}|#x[\da-fA-F]{1,5});")


def meaning_of(text: str, finding: Finding, files: Sequence[str]) -> str:
    """The value of `finding`, with the quoting of its place in `text` undone."""
    value, spelled = finding.value_in(text), text[finding.start : finding.end]
    if not re.search(r"""[\\'"%&$]""", spelled):
        return value
    line_start = max(text.rfind("\n", 0, finding.start) + 1, finding.start - _REACH)
    before = PLACEHOLDER.sub("_", COLOUR.sub("", text[line_start : finding.start]))
    after = PLACEHOLDER.sub("_", text[finding.end : finding.end + _REACH].partition("\n")[0])
    (landing,) = landings_in(before + placeholder("value", "0" * 12) + after, TEXT)
    spelled = COLOUR.sub("", spelled)
    for _ in landing.levels[1:]:  # the strings of JSON that it stands in
        spelled = unescape(spelled)
    syntax = syntax_of_file(files[0]) if len(files) == 1 else None
    before = landing.levels[-1].before()

    if before.endswith("'") and (
        syntax in _QUOTES_AS_THEY_ARE or (syntax is None and not _LOOKS_LIKE_CODE.search(before))
    ):
        value = re.sub(r"""'\\''|'"'"'|''""", "'", spelled)
    elif before.endswith('"') and (
        syntax == "shell" or (syntax in ("env", None) and _LOOKS_LIKE_SHELL.search(before))
    ):
        # dotenv reads `\n` as a line break, which is how a private key is written there.
        has_lines = syntax != "shell" and "\n" in value
        value = value if has_lines else re.sub(r'\\([$`"\\])', r"\1", spelled)
    elif syntax in ("shell", "properties") and not before.endswith(("'", '"')):
        value = re.sub(r"\\(\W)", r"\1", spelled)
    if syntax == "compose" or any(file.lower().endswith(("makefile", ".mk")) for file in files):
        value = value.replace("$$", "$")
    if syntax == "xml" or _LOOKS_LIKE_XML.search(before):
        import html

        value = _ENTITY.sub(lambda entity: html.unescape(entity[0]), value)
    return unquote(value) if landing.is_in_url else value
