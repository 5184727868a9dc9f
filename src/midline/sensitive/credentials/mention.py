"""One label in a text, and how to read a string or a word that belongs to it."""

import re

from midline.sensitive.credentials import code
from midline.sensitive.credentials.evidence import is_secret
from midline.sensitive.credentials.labels import Label
from midline.sensitive.credentials.lines import LineStart
from midline.sensitive.credentials.values import is_prose, is_stand_in
from midline.sensitive.findings import Span
from midline.sensitive.words import is_scrambled

HEAD = 256
"""A value is judged by its start, and read to its end only if it is kept. That keeps the search linear."""

# Also through a wrapper: `SecretStr("x")`, `Field(default="x")`, `("x")`, `["x"]`.
OPENING = re.compile(
    r"""(?x)
    (?: (?:[\w.:\[\]]{0,24}?(?:Secret\w{0,8}|String|byte|from|Some|[fF]ield))? \((?:default=)?\s{0,40}
      | \[(?=["'][^"',]{0,4096}+["']\])
    )?
    (?:[bfruNLE@]|br)? ("{3}|'{3}(?=\\?\s|[^\n]{0,256}?(?:'{3}|[^'\r]\r?\n))|["'`\u201c\u2018])
    """
)
_BODY = {
    '"': re.compile(r'(?:[^"\\\n]++|\\.|""(?=[^\s,;)\]}"]))*+'),
    # Shells, YAML and SQL have no escapes here, and their own ways to write the quote itself.
    "'": re.compile(r"""(?:[^'\\\n]++|\\(?!'(?:\s|\Z|'[^\s,;)\]}])).|\\|''|'\\''|'"'"')*+"""),
    "`": re.compile(r"[^`\n]*+"),
    "\u201c": re.compile("[^\u201c\u201d\n]*+"),
    "\u2018": re.compile("[^\u2018\u2019\n]*+"),
    '"""': re.compile(r'(?:[^"]++|"(?!"")){0,64}+'),
    "'''": re.compile(r"(?:[^']++|'(?!'')){0,64}+"),
}
_SCHEME = re.compile(r"(?i)(?:bearer|basic|token|api-?key|bot|key|ssws|negotiate|ntlm|splunk|oauth) +(?=\S)")
_CONCATENATION = re.compile(
    r"""\s*[+.,%&)]\s|\+[a-z][a-z.]{2}[\w.]{0,30}[()]|\s*\+\s*[a-z][\w.]{0,30}\s*\+\s*["']|[,)\]};]+(?:\s|\Z)"""
)
_RUN = re.compile(r"[^\s\0]*+")
_NEXT_FIELD = re.compile(
    r"""[;&,](?:(?:id|v|[A-Za-z_][a-z_.]{2,})(?: ?[A-Z][a-z]*){0,2}=|["'])|</\w|\\[n"]|\\\Z"""
)


class Mention:
    """Each reader gives the spans of the secret at a position, or none if there is no secret."""

    def __init__(
        self, source: code.Source, start: int, name: str, label: Label, line_at: int | None = None
    ) -> None:
        """`line_at` is where the value's own key stands, if it has one besides the label."""
        self.source, self.text = source, source.text
        self.start, self.name, self.label = start, name, label
        self.end = start + len(name)
        self.line = LineStart(self.text, start if line_at is None else line_at)
        self.is_password = label.kind == "password"

    @property
    def in_query(self) -> bool:
        return self.line.text.endswith(("?", "&", "&amp;"))

    def head(self, position: int) -> str:
        return self.text[position : position + HEAD]

    def run_at(self, position: int) -> str:
        """The head, up to its first space."""
        run = _RUN.match(self.text, position, position + HEAD)
        return run[0] if run else ""

    def in_code(self) -> bool:
        return not self.line.open_quote and self.source.is_code_near(self.start)

    def is_expression(self, position: int) -> bool:
        run = self.run_at(position)
        return bool(run) and code.is_expression(run, self.in_code)

    def starts_prose(self, position: int) -> bool:
        words = self.head(position).partition("\n")[0].split()[:2]
        return "".join(words).isalpha() and is_prose(" ".join(words), quoted=False)

    def can_be_secret(self, value: str) -> bool:
        return is_secret(value[:HEAD], self.name, self.label, self.source, self.start)

    def literal(self, start: int, end: int) -> list[Span]:
        """Text whose ends are marked."""
        start = self._past_scheme(start)
        value = self.text[start : min(end, start + HEAD)]
        if not self.can_be_secret(value) or is_prose(value, quoted=True):
            return []
        if self.label.kind == "bearer_token" and (" " in value or value.lower() in ("token", "secret")):
            return []
        return [(start, end)]

    def quoted_at(self, position: int) -> list[Span]:
        """A string. One that was cut short ends with its line."""
        opening = OPENING.match(self.text, position)
        if opening is None or self._ends_a_string(opening):
            return []
        start, body = opening.end(), _BODY[opening[1]]
        head = self._match(body, start, start + HEAD)
        start += len(head) - len(head.lstrip()) if len(opening[1]) == 3 else 0
        if not self.literal(start, opening.end() + len(head.rstrip())):
            return []
        whole = self._match(body, opening.end())
        if opening[0].rstrip("\"' ").endswith("(") and self.text.startswith(
            ",", opening.end() + len(whole) + 1
        ):
            return []  # the first of several, such as a user's name
        return [(self._past_scheme(start), opening.end() + len(whole.rstrip("\r\n")))]

    def word_at(self, position: int) -> list[Span]:
        """A run without spaces, as far as its head goes. If it is kept, `read_on` gives all of it."""
        if self.text[position : position + 1] in "\"'`":
            return []
        start = self._past_scheme(position)
        run = self.run_at(start)
        word = self.word_in(run)
        if not self.can_be_secret(word) or (word != run and is_stand_in(run[: len(word) + 1])):
            return []
        return [(start, start + len(word))]

    def read_on(self, words: list[Span]) -> list[Span]:
        """The spans, with any that may have been cut at its head read to its end."""
        return [
            (start, max(end, start + len(self.word_in(self._match(_RUN, start)))))
            if end - start > HEAD // 2
            else (start, end)
            for start, end in words
        ]

    def value_at(self, position: int) -> list[Span]:
        """A string, or a whole run."""
        return self.quoted_at(position) or self.read_on(self.word_at(position))

    def word_in(self, word: str) -> str:
        """The start of a run, up to where the surrounding syntax takes over again."""
        if quote := self.line.open_quote:
            word = word.partition(quote)[0]
        if word.isalnum() or (self.line.is_blank and self.name.isupper()):
            return word
        if self.line.is_blank and not (self.text.startswith("=", self.end) and "=" in word.rstrip("=")):
            return word[:-1] if word.endswith(";") and self.in_code() else word
        field = _NEXT_FIELD.search(word)
        if field and not (self.line.is_blank and (field[0][-1] in "\"'" or is_scrambled(word))):
            word = word[: field.start()]
        return word if self.line.is_blank else word.rstrip(",;.)]}'\"`")

    def _ends_a_string(self, opening: re.Match[str]) -> bool:
        """In `"password=" + value`, the label is in a string, and what follows the quote is code."""
        quote, after = opening[1], opening.end()
        if _CONCATENATION.match(self.text, after, after + HEAD):
            return True
        in_string = quote == self.line.open_quote and not self.line.text.endswith(quote)
        return in_string and not self.text[after : after + 1].isalnum()

    def _match(self, pattern: re.Pattern[str], start: int, end: int | None = None) -> str:
        found = pattern.match(self.text, start, len(self.text) if end is None else end)
        return found[0] if found else ""

    def _past_scheme(self, position: int) -> int:
        return position if self.is_password else position + len(self._match(_SCHEME, position))
