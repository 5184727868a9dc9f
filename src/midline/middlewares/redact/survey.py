"""The first pass: what each message gives away by itself."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Literal, NamedTuple

from midline.ir import Assistant, Message, Scan, ToolResult
from midline.middlewares.redact.json_text import within_json
from midline.middlewares.redact.policy import Policy
from midline.middlewares.redact.records import Claim, as_written, masked_before, returns_to_author
from midline.middlewares.redact.strings import strings_of
from midline.sensitive.findings import Finding
from midline.sensitive.placeholders import PLACEHOLDER, PREFIX
from midline.sensitive.secret import Secret
from midline.targets import Target


class Found(NamedTuple):
    """A value that the vault has to know."""

    kind: str
    value: Secret
    spreads: bool
    placeholder: str | None
    """The one that it gets unless another value has it. `None` if it has to come from `place`."""
    place: str
    spelling: Secret | None = None
    """The value as the text has it, if that is escaped."""


class Survey(NamedTuple):
    findings: Mapping[str, Sequence[Finding]]
    """By each string that has any."""
    found: Sequence[Found]
    foreign: Sequence[str]
    """Placeholders that were in the text already, and so are not free."""
    written: Assistant | None = None
    """A turn as its provider wrote it, if values were put back into it."""
    claims: Sequence[Claim] = ()


class Sighting(NamedTuple):
    position: int
    batch: int
    """The position of the first message that was first sent together with this one."""
    head: str | None
    """The checksum of the turn at `batch`, to find the place again in an edited history."""
    survey: Survey


class Surveyor:
    """Serves one request."""

    def __init__(self, policy: Policy, target: Target, key: object) -> None:
        self._policy, self._target, self._key = policy, target, key

    def sightings(self, messages: Sequence[Message], originals: Sequence[Message] = ()) -> list[Sighting]:
        """The messages that give something away: the caller's own, or those made from `originals`."""
        scan: Scan[Sighting] = Scan(messages, (self._key, bool(originals)))
        shift = len(originals) - len(messages)
        for position in scan:
            message = messages[position]
            if not originals and type(message) is Assistant and (claims := masked_before(message)):
                earlier = Survey({}, [self._claimed(claim) for claim in claims if self._masks(claim)], ())
                sighting = self.sighting(messages, position - 1, earlier, scan.entries)
                scan.entries.append(sighting._replace(position=position))
            source = originals[position + shift] if originals and position + shift >= 0 else None
            if survey := self.of_message(message, source):
                scan.entries.append(self.sighting(messages, position, survey, scan.entries))
        return scan.entries

    def sighting(
        self, messages: Sequence[Message], position: int, survey: Survey, earlier: Sequence[Sighting]
    ) -> Sighting:
        """A turn of the target's shows that all before it has been sent there, and starts a new batch."""
        known = earlier[-1] if earlier else Sighting(0, 0, None, survey)
        for start in range(position, known.position - 1, -1):
            turn = messages[start]
            if type(turn) is Assistant and turn.state and self._target.reads(turn.state.scope):
                return Sighting(position, start, turn.state.checksum, survey)
        return Sighting(position, known.batch, known.head, survey)

    def of_message(self, message: Message, source: Message | None = None) -> Survey | None:
        """`source` may be what it was made from. Strings that the two share are not searched again."""
        known: Survey | Literal[False] | None = message.memo.get(self._key, False)
        return message.remember(self._key, self._survey(message, source)) if known is False else known

    def of_strings(self, strings: Iterable[str], where: str, source: Message | None = None) -> Survey | None:
        findings: dict[str, Sequence[Finding]] = {}
        foreign: list[str] = []
        searched = {id(text): text for text in strings_of(source)} if source else {}
        for text in strings:
            if source and id(text) in searched:
                earlier = self.of_message(source)
                in_text = earlier.findings.get(text) if earlier else None
            else:
                in_text = within_json(text, self._policy.find(text))
            if in_text:
                findings[text] = in_text
            if PREFIX in text:
                foreign += (match[0] for match in PLACEHOLDER.finditer(text))
        if not (findings or foreign):
            return None
        found = (self._found(text, finding, where) for text in findings for finding in findings[text])
        return Survey(findings, list(dict.fromkeys(filter(None, found))), foreign)

    def _survey(self, message: Message, source: Message | None) -> Survey | None:
        if type(message) is not Assistant:
            where = message.call_id if type(message) is ToolResult else type(message).__name__
            return self.of_strings(strings_of(message), where, None if type(source) is Assistant else source)
        if (written := as_written(message, self._policy)) is None:
            return self.of_strings(strings_of(message), "Assistant")
        turn, claims = written
        returning = returns_to_author(turn, self._target)
        survey = None if returning else self.of_strings(strings_of(turn), "Assistant")
        if not claims:
            return survey and survey._replace(
                foreign=()
            )  # a model's placeholders are the ones that it was sent
        findings, found, *_ = survey or Survey({}, (), ())
        found = [*(self._claimed(claim) for claim in claims if self._masks(claim)), *found]
        return Survey(findings, found, (), turn, claims)

    def _found(self, text: str, finding: Finding, where: str) -> Found | None:
        """`None` for a value that is recognised anywhere and has its placeholder from itself."""
        kind, value, spelling = finding.kind, finding.value_in(text), text[finding.start : finding.end]
        placeholder, spreads = (
            self._policy.placeholder_from_value(kind, value),
            self._policy.spreads(kind, value),
        )
        if placeholder and not spreads:
            return None
        escaped = Secret(spelling) if spelling != value else None
        return Found(kind, Secret(value), spreads, placeholder, f"{where} {finding.label}", escaped)

    def _masks(self, claim: Claim) -> bool:
        return self._policy.actions.get(claim.kind, "keep") != "keep"

    def _claimed(self, claim: Claim) -> Found:
        spreads = self._policy.spreads(claim.kind, claim.value.reveal())
        return Found(claim.kind, claim.value, spreads, claim.placeholder, "Assistant")
