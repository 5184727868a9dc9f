"""A place in a URL, a command or a file format where a credential stands with no label of its own."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from midline.sensitive.credentials.code import Source
from midline.sensitive.credentials.hints import Hits, compiled, just_before
from midline.sensitive.credentials.values import is_stand_in
from midline.sensitive.findings import Finding

STRING = r"""(?:'([^'\n]{1,256})'|"([^"\n]{1,256})")"""


class Place(NamedTuple):
    kind: str
    hints: Sequence[str]
    pattern: str
    """The pattern from the start of a hint on. The last group that matches is the value."""
    check: Callable[[str], object] = bool
    before: str = ""
    """The pattern of what has to come right before the hint. It has the value if `pattern` has no group."""
    reach: int = 160
    """How far back that can start."""

    def find(self, source: Source, hits: Hits) -> Iterator[Finding]:
        text, match_at, done = source.text, compiled(self.pattern).match, 0
        for hit in hits:
            if hit < done or (match := match_at(text, hit)) is None:
                continue
            lead = just_before(self.before, text, hit, self.reach) if self.before else match
            if lead is None:
                continue
            holder = match if match.lastindex else lead
            start, end = holder.span(holder.lastindex or 0)
            value = text[start : min(end, start + 256)]
            if self.check(value) and not is_stand_in(value):
                done = end
                yield Finding(start, end, self.kind, self.hints[0], lead.start())
