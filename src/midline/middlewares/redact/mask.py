"""Taking sensitive values out of one message."""

import json
import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Sequence
from operator import itemgetter
from typing import NamedTuple

from midline import jsonio
from midline.ir import Ambient, File, Message, Part, Reasoning, Text, ToolCall
from midline.middlewares.redact.policy import Policy
from midline.sensitive.kinds import literals, replace
from midline.sensitive.secret import Secret

# Shorter values are too often ordinary words. The count keeps the work linear.
_SHORTEST_LEARNED = 10
_MOST_LEARNED = 256
_LABEL_LENGTH = 80

_JSON_SCALAR = re.compile(r'"(?:[^"\\]++|\\.)*+"|-?\d[\d.eE+-]*+')

Findings = Sequence[tuple[int, int, str]]


class Found(NamedTuple):
    kind: str
    value: Secret
    placeholder: str | None
    """`None` if the value was removed for good."""


Learned = tuple[Found, ...]
"""Values that only their context gave away. They are masked wherever they appear from then on."""


class Masker:
    def __init__(self, policy: Policy, learned: Learned) -> None:
        self._policy = policy
        self.learned = learned
        self.found: dict[Found, None] = {}

    def message(self, message: Message) -> Message:
        known = self.learned
        parts = [self._part(part) for part in message.parts]
        if self.learned is not known:  # a later part may have given away a value in an earlier one
            parts = [self._part(part) for part in message.parts]
        return message.replace(parts=parts) if self.found else message

    def learn(self, kind: str, value: str) -> None:
        if kind in self._policy.learned_kinds and len(value) >= _SHORTEST_LEARNED:
            found = Found(kind, Secret(value), None)
            if len(self.learned) < _MOST_LEARNED and found not in self.learned:
                self.learned += (found,)

    def _part(self, part: Part) -> Part:
        if isinstance(part, Text | Ambient | Reasoning):
            text = self._text(part.text)
            return part if text is part.text else part.replace(text=text)
        if isinstance(part, ToolCall):
            return part.replace(arguments=self._text(part.arguments, keep_json=True))
        if isinstance(part, File):
            part = part.replace(filename=part.filename and self._text(part.filename))
            if (content := part.text) is not None and (masked := self._text(content)) is not content:
                return part.replace(data=jsonio.utf8(jsonio.mend(masked)), media_type="text/plain")
        return part

    def _text(self, text: str, *, keep_json: bool = False, exposed: Iterable[tuple[str, str]] = ()) -> str:
        """`exposed` has the kinds and values that the text's surroundings give away."""
        by_kind: dict[str, list[str]] = {}
        for kind, value in (*exposed, *((found.kind, found.value.reveal()) for found in self.learned)):
            by_kind.setdefault(kind, []).append(value)
        findings = self._policy.find(text, [(kind, literals(values)) for kind, values in by_kind.items()])
        # In JSON an escape can disguise a value, and a careless replacement can break the syntax.
        if (findings or "\\" in text) and (keep_json or "\\" in text) and _is_json(text):
            masked = _JSON_SCALAR.sub(lambda scalar: self._scalar(scalar, findings), text)
            return text if masked == text else masked
        return replace(text, findings, self._stand_in)

    def _scalar(self, scalar: re.Match[str], findings: Findings) -> str:
        source, quoted = scalar[0], scalar[0].startswith('"')
        start, end = scalar.start() + quoted, scalar.end() - quoted
        inside = findings[bisect_right(findings, start, key=itemgetter(1)) : bisect_left(findings, (end,))]
        if not inside and "\\" not in source:
            return source
        value = json.loads(source) if quoted else source
        exposed = [
            (kind, _unescaped(scalar.string[max(first, start) : min(last, end)]) or value)
            for first, last, kind in inside
            if kind in self._policy.learned_kinds or first < start or last > end
        ]
        if "\\" in source:  # an escape may have kept its label from being matched
            label = scalar.string[max(0, start - _LABEL_LENGTH) : start]
            exposed += [
                (kind, value[first - len(label) : last - len(label)])
                for first, last, kind in self._policy.find(f'{label}{value}"', ())
                if kind in self._policy.learned_kinds and first >= len(label)
            ]
        masked = self._text(value, exposed=exposed)
        return source if masked == value else jsonio.dump(masked).decode()

    def _stand_in(self, kind: str, value: str) -> str:
        self.learn(kind, value)
        masks = self._policy.actions[kind] == "mask"
        placeholder = self._policy.placeholder(kind, value) if masks else None
        self.found[Found(kind, Secret(value), placeholder)] = None
        return placeholder or f"[{kind} removed]"


def _unescaped(piece: str) -> str | None:
    try:
        return str(json.loads(f'"{piece}"'))
    except ValueError:  # it begins or ends inside an escape
        return None


def _is_json(text: str) -> bool:
    if not text.lstrip().startswith(("{", "[")):
        return False
    try:
        jsonio.parse(text)
    except ValueError:
        return False
    return True
