"""What `Redact` records on a reply, so that any process can redact the next request alike."""

from collections.abc import Container, Iterable, Sequence
from typing import Any, NamedTuple
from zlib import crc32

from midline.basics import jsonio
from midline.basics.jsonio import EMPTY
from midline.ir import Assistant, Image, Message, Native, ToolCall, TurnPart
from midline.ir.envelope import AS_SENT
from midline.middlewares.redact.policy import Policy
from midline.sensitive.credentials import KNOWN_BY_CONTEXT
from midline.sensitive.escapes import readings
from midline.sensitive.placeholders import PLACEHOLDER, RESTORED, kind_of
from midline.sensitive.secret import Secret

MASKED = "masked"
"""A record on a turn: by placeholder, the values that were put back into it, and those in its request that
later requests may lack the label of."""
DOUBTFUL = "doubtful"
"""A record on a turn: the placeholders of those values that must not be masked in other text."""

DAMAGED = AttributeError, LookupError, TypeError, ValueError
"""The errors that reading a damaged record raises."""


class Claim(NamedTuple):
    """A masked value with its kind and its placeholder."""

    kind: str
    value: Secret
    placeholder: str


def as_written(turn: Assistant, policy: Policy) -> tuple[Assistant, list[Claim]] | None:
    """The turn as the provider wrote it, and the values that were put into it. `None` if it was edited."""
    if turn.state is None:
        return None
    claims: list[Claim] = []
    if turn.records is not EMPTY and RESTORED in turn.records:
        try:
            turn, claims = without_restored(turn)
        except DAMAGED:  # an edit has moved, changed or removed what was restored
            return None
        # In a row with no checksum, an edit inside a value shows only here, or for other kinds in the vault.
        unchecked = any(type(row[4]) is int for row in turn.records[RESTORED])
        for kind, value, placeholder in claims if unchecked else ():
            if (
                kind not in KNOWN_BY_CONTEXT
                and policy.placeholder_from_value(kind, value.reveal()) != placeholder
            ):
                return None
    return (turn, claims) if turn.state and turn.digest == turn.state.carrier else None


def returns_to_author(turn: Message, scopes: Container[str | None]) -> bool:
    """Whether a turn goes back, unedited, to the provider that signed it. It is then sent as it is."""
    if type(turn) is not Assistant or turn.state is None or turn.state.prefix.startswith(AS_SENT):
        return False
    return turn.state.scope in scopes and turn.digest == turn.state.carrier


def restored_row(index: int, start: int, spelled: str, written: str) -> list[Any]:
    """The row of the `RESTORED` record for one value, which is `spelled` where the model had `written`."""
    return [index, start, len(spelled), written, _checksum(spelled)]


def _checksum(spelled: str) -> str:
    return f"{crc32(jsonio.utf8(spelled)):08x}"


def without_restored(turn: Assistant) -> tuple[Assistant, list[Claim]]:
    """The turn with its placeholders again, wherever its record says that values were put back."""
    claims: dict[Claim, None] = {}
    pieces: dict[int, list[str]] = {}
    done: dict[int, int] = {}
    records = turn.records.thaw()
    for index, start, length, written, check in records.get(RESTORED, ()):
        text, name = content_of(turn.parts[index]), _placeholder_in(written)
        spelled = text[start : start + length]
        if type(check) is int:  # such a row says how many levels of escaping its value has
            value = readings(spelled)[: check + 1][-1]
        elif check == _checksum(spelled):
            value = str(records[MASKED][name])
        else:
            raise ValueError("A restored value has been edited.")
        claims[Claim(kind_of(name), Secret(value), name)] = None
        pieces.setdefault(index, []).extend((text[done.get(index, 0) : start], written))
        done[index] = start + length
    parts = list(turn.parts)
    for index, texts in pieces.items():
        parts[index] = with_content(parts[index], "".join(texts) + content_of(parts[index])[done[index] :])
    return turn.replace(parts=parts), list(claims)


def put_into(turn: Assistant, call: ToolCall) -> list[Claim]:
    """The values that were put back into one of the turn's calls."""
    if turn.records is EMPTY or RESTORED not in turn.records:
        return []
    try:
        index = turn.parts.index(call)
        names = {_placeholder_in(row[3]) for row in turn.records[RESTORED] if row[0] == index}
        return [
            claim for claim in masked_before(turn) or without_restored(turn)[1] if claim.placeholder in names
        ]
    except DAMAGED:
        return []


def with_masked(turn: Assistant, claims: Iterable[Claim], doubtful: Sequence[str]) -> Assistant:
    turn = turn.with_record(MASKED, {claim.placeholder: claim.value.reveal() for claim in claims})
    return turn.with_record(DOUBTFUL, doubtful) if doubtful else turn


def masked_before(turn: Assistant) -> list[Claim]:
    """The values in a turn's `MASKED` record."""
    if turn.records is EMPTY or MASKED not in turn.records:
        return []
    try:
        values = turn.records[MASKED].items()
        return [Claim(kind_of(name), Secret(value), name) for name, value in values if type(value) is str]
    except DAMAGED:
        return []


def doubtful_in(turn: Assistant) -> Container[str]:
    names = turn.records.get(DOUBTFUL)
    return names if isinstance(names, list | tuple) else ()


def content_of(part: TurnPart) -> str:
    """The text that values are put back into. A native part stays as its provider wrote it."""
    if isinstance(part, Image | Native):
        return ""
    return part.arguments if isinstance(part, ToolCall) else part.text


def with_content(part: TurnPart, text: str) -> TurnPart:
    if isinstance(part, Image | Native):
        return part
    return part.replace(arguments=text) if isinstance(part, ToolCall) else part.replace(text=text)


def _placeholder_in(written: str) -> str:
    return [match[0] for match in PLACEHOLDER.finditer(written)][0]  # noqa: RUF015 (none is an IndexError)
