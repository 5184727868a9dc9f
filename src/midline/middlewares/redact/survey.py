"""The first pass: what each message gives away, by itself or with the call that it answers."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from functools import partial
from hashlib import sha256
from typing import NamedTuple

from attrs import field, frozen

from midline.basics import jsonio
from midline.ir import Assistant, Message, ToolCall, ToolResult, Variant, over_history, per_message
from midline.ir.parts.base import strings_seen_by
from midline.middlewares.redact.json_text import within_json
from midline.middlewares.redact.policy import Policy
from midline.middlewares.redact.records import (
    Claim,
    as_written,
    doubtful_in,
    masked_before,
    put_into,
    returns_to_author,
)
from midline.sensitive.escapes import search
from midline.sensitive.findings import Finding, Literals
from midline.sensitive.placeholders import PLACEHOLDER, PREFIX
from midline.sensitive.secret import Secret

PUT_BACK = "put back"
"""The label of a finding that is a value which midline itself had put into a turn."""


class Found(NamedTuple):
    """A value that the vault has to know."""

    kind: str
    value: Secret
    spreads: bool
    placeholder: str | None
    """The one that it gets unless another value has it. `None` if it has to come from `place`."""
    place: str
    context: str = ""
    """A digest of the text that it is in."""
    spelling: Secret | None = None
    """The value as the text has it, if that is escaped."""
    is_in_result: bool = False
    is_named_by_place: bool = False


class Survey(NamedTuple):
    findings: Mapping[str, Sequence[Finding]]
    """By each string that has any."""
    found: Sequence[Found]
    foreign: Sequence[str] = ()
    """Placeholders that were in the text already, and so are not free."""
    written: Assistant | None = None
    """A turn as its provider wrote it, if values were put back into it."""
    claims: Sequence[Claim] = ()
    echoed: Sequence[str] = ()
    """Placeholders that a model wrote, and that the app got as they were."""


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

    def of_strings(
        self,
        strings: Iterable[str],
        where: str,
        find: Callable[[str], Sequence[Finding]] | None = None,
        *,
        is_result: bool = False,
    ) -> Survey | None:
        """`where` names the place of the strings, and `find` searches each in place of the policy alone."""
        findings: dict[str, Sequence[Finding]] = {}
        found: dict[Found, None] = {}
        foreign: list[str] = []
        for text in strings:
            if in_text := find(text) if find else self._find(text):
                findings[text], context = in_text, sha256(jsonio.utf8(text)).hexdigest()
                each = (self._found(text, finding, where, context, is_result) for finding in in_text)
                found |= dict.fromkeys(filter(None, each))
            if PREFIX in text:
                foreign += (match[0] for match in PLACEHOLDER.finditer(text))
        return Survey(findings, list(found), foreign) if findings or foreign else None

    def of_message(
        self, messages: Sequence[Message], position: int, source: Message | None, key: "Variant[Surveyor]"
    ) -> Survey | None:
        message = messages[position]
        if type(message) is Assistant:
            return self._of_turn(message)
        call, put_back = None, []
        if type(message) is ToolResult and (asked := call_of(messages, position)):
            turn, call = asked
            put_back = put_into(turn, call)
        # Strings that the message shares with its source have been searched there.
        searched: dict[int, Sequence[Finding]] = {}
        if source is not None and type(source) is not Assistant:
            earlier = survey_at((message, source), 1, key)
            for text in source.strings():
                searched[id(text)] = earlier.findings.get(text, ()) if earlier else ()

        def find(text: str) -> Sequence[Finding]:
            return searched[id(text)] if id(text) in searched else self._find(text, call, put_back)

        if type(message) is ToolResult:
            return self.of_strings(message.strings(), message.call_id, find, is_result=True)
        return self.of_strings(message.strings(), type(message).__name__, find)

    def _of_turn(self, turn: Assistant) -> Survey | None:
        if (written := as_written(turn, self.policy)) is None:  # it has been edited, or came from elsewhere
            find = partial(self._find, put_back=masked_before(turn))
            return self.of_strings(turn.strings(), "Assistant", find)
        echoed = [m[0] for text in turn.strings() if PREFIX in text for m in PLACEHOLDER.finditer(text)]
        original, claims = written
        is_returning = returns_to_author(original, self.scopes)
        strings = strings_seen_by(original.map_additions) if is_returning else original.strings()
        survey = self.of_strings(strings, "Assistant")
        if not (claims or echoed or survey):
            return None
        findings, found, *_ = survey or Survey({}, ())
        # A model's placeholders are the ones that it was sent, so none is foreign.
        found = [*self.claimed(claims, turn), *found]
        return Survey(findings, found, (), original if claims else None, claims, echoed)

    def _find(self, text: str, call: ToolCall | None = None, put_back: Sequence[Claim] = ()) -> list[Finding]:
        """`put_back` are masked here however short they are, since this is where they would show again."""
        found = self.policy.find(text, call)
        if claims := [claim for claim in put_back if self.policy.masks(claim.kind)]:
            values = Literals((claim.value.reveal() for claim in claims), as_words=True)

            def find_values(layer: str) -> Iterable[Finding]:
                for index, start, end in values.matches(layer):
                    yield Finding(start, end, claims[index].kind, PUT_BACK, doubtful=True)

            found = self.policy.join(text, [*found, *search(text, find_values)])
        return within_json(text, found)

    def _found(self, text: str, finding: Finding, where: str, context: str, is_result: bool) -> Found | None:
        """`None` for a value that is recognised anywhere and has its placeholder from itself."""
        kind, value, spelling = finding.kind, finding.value_in(text), text[finding.start : finding.end]
        placeholder = self.policy.placeholder_from_value(kind, value)
        spreads = not finding.doubtful and self.policy.spreads(kind, value)
        if placeholder and not spreads:
            return None
        escaped = Secret(spelling) if spelling != value else None
        place = f"{where} {finding.label}"
        return Found(kind, Secret(value), spreads, placeholder, place, context, escaped, is_result)

    def claimed(self, claims: Iterable[Claim], turn: Assistant) -> list[Found]:
        """The values that the records of `turn` have, for the vault."""
        doubtful, found = doubtful_in(turn), []
        for kind, value, name in claims:
            if self.policy.masks(kind):
                spreads = name not in doubtful and self.policy.spreads(kind, value.reveal())
                is_by_place = self.policy.placeholder_from_value(kind, value.reveal()) != name
                found.append(Found(kind, value, spreads, name, "Assistant", is_named_by_place=is_by_place))
        return found


def call_of(messages: Sequence[Message], position: int) -> tuple[Assistant, ToolCall] | None:
    """The call that the message at `position` answers, with its turn."""
    result = messages[position]
    for earlier in range(position - 1, -1, -1) if type(result) is ToolResult else ():
        if type(turn := messages[earlier]) is Assistant:
            for part in turn.parts:
                if type(part) is ToolCall and part.id == result.call_id:  # type: ignore[union-attr]
                    return turn, part
            break
    return None


def survey_at(
    messages: Sequence[Message], position: int, key: Variant[Surveyor], source: Message | None = None
) -> Survey | None:
    """`source` may be what the message was made from. Strings that the two share are not searched again."""
    return _survey(messages[position], key, messages=messages, position=position, source=source)


@per_message
def _survey(
    message: Message,
    key: Variant[Surveyor],
    *,
    messages: Sequence[Message],
    position: int,
    source: Message | None,
) -> Survey | None:
    return key.value.of_message(messages, position, source, key)


@over_history
def sightings_in_originals(
    messages: Sequence[Message], start: int, found: list[Sighting], key: Variant[Surveyor]
) -> None:
    """The caller's own messages that give something away, or that record a value which was masked."""
    surveyor = key.value
    for position in range(start, len(messages)):
        message = messages[position]
        if type(message) is Assistant and (claims := masked_before(message)):
            earlier = Survey({}, surveyor.claimed(claims, message))
            found.append(
                surveyor.sighting(messages, position - 1, earlier, found)._replace(position=position)
            )
        if survey := survey_at(messages, position, key):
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
        if survey := survey_at(messages, position, key, source):
            found.append(key.value.sighting(messages, position, survey, found))
