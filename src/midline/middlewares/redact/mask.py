"""Taking sensitive values out of one message."""

import json
import re
from bisect import bisect_left
from collections.abc import Sequence
from typing import NamedTuple

from midline import jsonio
from midline.ir import Ambient, File, Message, Part, Reasoning, Text, ToolCall
from midline.middlewares.redact.policy import Policy
from midline.sensitive.kinds import literals, replace
from midline.sensitive.secret import Secret

# Shorter values are too often ordinary words. The count keeps the work linear.
_SHORTEST_LEARNED = 10
_MOST_LEARNED = 256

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
        parts = [self._part(part) for part in message.parts]
        return message.replace(parts=parts) if self.found else message

    def _part(self, part: Part) -> Part:
        if isinstance(part, Text | Ambient | Reasoning):
            text = self._text(part.text)
            return part if text is part.text else part.replace(text=text)
        if isinstance(part, ToolCall):
            return part.replace(arguments=self._text(part.arguments, keep_json=True))
        if isinstance(part, File):
            part = part.replace(filename=part.filename and self._text(part.filename))
            if (content := part.text) is not None and (masked := self._text(content)) is not content:
                return part.replace(data=masked.encode())
        return part

    def _text(self, text: str, *, keep_json: bool = False) -> str:
        findings = self._find(text)
        # In JSON an escape can disguise a value, and a careless replacement can break the syntax.
        if (findings or "\\" in text) and (keep_json or "\\" in text) and _is_json(text):
            masked = _JSON_SCALAR.sub(lambda scalar: self._scalar(scalar, findings), text)
            return text if masked == text else masked
        return replace(text, findings, self._stand_in)

    def _scalar(self, scalar: re.Match[str], findings: Findings) -> str:
        source, (start, end) = scalar[0], scalar.span()
        after = bisect_left(findings, (end,))
        touching = findings[after - 1] if after and findings[after - 1][1] > start else None
        if touching is None and "\\" not in source:
            return source
        value = json.loads(source) if source[0] == '"' else source
        if touching and (touching[0] < start or touching[1] > end):  # one finding over several strings
            masked = self._stand_in(touching[2], value)
        else:
            masked = self._text(value)
        return source if masked == value else jsonio.dump(masked).decode()

    def _find(self, text: str) -> Findings:
        known = self.learned
        findings = self._policy.find(text, [(f.kind, literals([f.value.reveal()])) for f in known])
        for start, end, kind in findings:
            if kind in self._policy.learned_kinds and end - start >= _SHORTEST_LEARNED:
                found = Found(kind, Secret(text[start:end]), None)
                if len(self.learned) < _MOST_LEARNED and found not in self.learned:
                    self.learned += (found,)
        return findings if self.learned is known else self._find(text)

    def _stand_in(self, kind: str, value: str) -> str:
        masks = self._policy.actions[kind] == "mask"
        placeholder = self._policy.placeholder(kind, value) if masks else None
        self.found[Found(kind, Secret(value), placeholder)] = None
        return placeholder or f"[{kind} removed]"


def _is_json(text: str) -> bool:
    if not text.lstrip().startswith(("{", "[")):
        return False
    try:
        jsonio.parse(text)
    except ValueError:
        return False
    return True
