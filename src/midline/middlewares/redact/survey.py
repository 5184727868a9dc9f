"""The first pass: what each message gives away by itself."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import NamedTuple

from attrs import field, frozen

from midline.ir import Assistant, Message, ToolResult, Variant, over_history, per_message, variant
from midline.middlewares.redact.json_text import within_json
from midline.middlewares.redact.policy import Policy
from midline.middlewares.redact.records import Claim, as_written, masked_before, returns_to_author
from midline.toolkit import PLACEHOLDER, PREFIX, Finding, Secret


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


@frozen
class Surveyor:
    """Finds what messages give away, under one policy and for a target that reads the state of `scopes`."""

    identity: Hashable
    """Equal for two policies that find and name the same."""
    scopes: frozenset[str]
    policy: Policy = field(eq=False)

    def sighting(
        self, messages: Sequence[Message], position: int, survey: Survey, earlier: Sequence[Sighting]
    ) -> Sighting:
        """A turn of the target's shows that all before it has been sent there, and starts a new batch."""
        known = earlier[-1] if earlier else Sighting(0, 0, None, survey)
        for start in range(position, known.position - 1, -1):
            turn = messages[start]
            if type(turn) is Assistant and turn.state and turn.state.scope in self.scopes:
                return Sighting(position, start, turn.state.checksum, survey)
        return Sighting(position, known.batch, known.head, survey)

    def of_strings(self, strings: Iterable[str], where: str, source: Message | None = None) -> Survey | None:
        findings: dict[str, Sequence[Finding]] = {}
        foreign: list[str] = []
        searched = {id(text): text for text in source.strings()} if source else {}
        for text in strings:
            if source and id(text) in searched:
                earlier = survey_of(source, variant(self))
                in_text = earlier.findings.get(text) if earlier else None
            else:
                in_text = within_json(text, self.policy.find(text))
            if in_text:
                findings[text] = in_text
            if PREFIX in text:
                foreign += (match[0] for match in PLACEHOLDER.finditer(text))
        if not (findings or foreign):
            return None
        found = (self._found(text, finding, where) for text in findings for finding in findings[text])
        return Survey(findings, list(dict.fromkeys(filter(None, found))), foreign)

    def of_message(self, message: Message, source: Message | None) -> Survey | None:
        if type(message) is not Assistant:
            where = message.call_id if type(message) is ToolResult else type(message).__name__
            return self.of_strings(message.strings(), where, None if type(source) is Assistant else source)
        if (written := as_written(message, self.policy)) is None:
            return self.of_strings(message.strings(), "Assistant")
        turn, claims = written
        returning = returns_to_author(turn, self.scopes)
        survey = None if returning else self.of_strings(turn.strings(), "Assistant")
        if not claims:
            # A model's placeholders are the ones that it was sent.
            return survey and survey._replace(foreign=())
        findings, found, *_ = survey or Survey({}, (), ())
        found = [*(self.claimed(claim) for claim in claims if self.masks(claim)), *found]
        return Survey(findings, found, (), turn, claims)

    def _found(self, text: str, finding: Finding, where: str) -> Found | None:
        """`None` for a value that is recognised anywhere and has its placeholder from itself."""
        kind, value, spelling = finding.kind, finding.value_in(text), text[finding.start : finding.end]
        placeholder, spreads = (
            self.policy.placeholder_from_value(kind, value),
            self.policy.spreads(kind, value),
        )
        if placeholder and not spreads:
            return None
        escaped = Secret(spelling) if spelling != value else None
        return Found(kind, Secret(value), spreads, placeholder, f"{where} {finding.label}", escaped)

    def masks(self, claim: Claim) -> bool:
        return self.policy.actions.get(claim.kind, "keep") != "keep"

    def claimed(self, claim: Claim) -> Found:
        spreads = self.policy.spreads(claim.kind, claim.value.reveal())
        return Found(claim.kind, claim.value, spreads, claim.placeholder, "Assistant")

    def quoted(self, claim: Claim) -> Found:
        """It is named anew, since the placeholder of another conversation may have a meaning in this one."""
        name = self.policy.placeholder_from_value(claim.kind, claim.value.reveal())
        return self.claimed(claim)._replace(placeholder=name, place="a quote")


@per_message
def survey_of(
    message: Message, surveyor: Variant[Surveyor], *, source: Message | None = None
) -> Survey | None:
    """`source` may be what the message was made from. Strings that the two share are not searched again."""
    return surveyor.value.of_message(message, source)


@over_history
def sightings_in_originals(
    messages: Sequence[Message], start: int, found: list[Sighting], key: Variant[Surveyor]
) -> None:
    """The caller's own messages that give something away, or that record a value which was masked."""
    surveyor = key.value
    for position in range(start, len(messages)):
        message = messages[position]
        if type(message) is Assistant and (claims := masked_before(message)):
            earlier = Survey({}, [surveyor.claimed(claim) for claim in claims if surveyor.masks(claim)], ())
            found.append(
                surveyor.sighting(messages, position - 1, earlier, found)._replace(position=position)
            )
        if survey := survey_of(message, key):
            found.append(surveyor.sighting(messages, position, survey, found))


@over_history
def sightings_in_edited(
    messages: Sequence[Message],
    start: int,
    found: list[Sighting],
    key: Variant[Surveyor],
    *,
    originals: Sequence[Message],
) -> None:
    """The messages that give something away, among those that middlewares made from `originals`."""
    shift = len(originals) - len(messages)
    for position in range(start, len(messages)):
        source = originals[position + shift] if position + shift >= 0 else None
        if survey := survey_of(messages[position], key, source=source):
            found.append(key.value.sighting(messages, position, survey, found))
