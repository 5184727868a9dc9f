"""What `Redact` records on a reply, so that any process can redact the next request alike."""

from collections.abc import Container, Iterable, Mapping
from typing import NamedTuple

from midline.ir import Assistant, Image, Message, Native, ToolCall, TurnPart
from midline.middlewares.redact.policy import Policy
from midline.toolkit import AS_SENT, EMPTY, KNOWN_BY_CONTEXT, PLACEHOLDER, RESTORED, Secret, kind_of, readings

MASKED = "masked"
"""A record on a turn: by placeholder, the values in its request that later requests may lack the label of."""

_DAMAGED = LookupError, TypeError, ValueError


class Claim(NamedTuple):
    """A record's word that a placeholder stood for a value."""

    kind: str
    value: Secret
    placeholder: str


def as_written(turn: Assistant, policy: Policy) -> tuple[Assistant, list[Claim]] | None:
    """The turn as the provider wrote it, with the values that that takes out. `None` if it was edited."""
    if turn.state is None:
        return None
    claims: list[Claim] = []
    if turn.records is not EMPTY and RESTORED in turn.records:
        try:
            turn, claims = without_restored(turn)
        except _DAMAGED:  # an edit has moved or removed what was restored
            return None
        # The carrier cannot see an edit inside a restored value. The vault checks those of the other kinds.
        for kind, value, placeholder in claims:
            if (
                kind not in KNOWN_BY_CONTEXT
                and policy.placeholder_from_value(kind, value.reveal()) != placeholder
            ):
                return None
    return (turn, claims) if turn.state and turn.digest == turn.state.carrier else None


def returns_to_author(turn: Message, scopes: Container[str | None]) -> bool:
    """Such a turn is left as it is: the provider has seen all that it wrote, and has signed it."""
    if type(turn) is not Assistant or turn.state is None or turn.state.prefix == AS_SENT:
        return False
    return turn.state.scope in scopes and turn.digest == turn.state.carrier


def without_restored(turn: Assistant) -> tuple[Assistant, list[Claim]]:
    """The turn with its placeholders again, wherever its record says that values were put back."""
    claims: dict[Claim, None] = {}
    pieces: dict[int, list[str]] = {}
    done: dict[int, int] = {}
    for index, start, length, written, depth in turn.records.get(RESTORED, ()):
        text = content_of(turn.parts[index])
        value = readings(text[start : start + length])[: depth + 1][-1]
        claims[Claim(kind_of(written), Secret(value), _placeholder_in(written))] = None
        pieces.setdefault(index, []).extend((text[done.get(index, 0) : start], written))
        done[index] = start + length
    parts = list(turn.parts)
    for index, texts in pieces.items():
        parts[index] = with_content(parts[index], "".join(texts) + content_of(parts[index])[done[index] :])
    return turn.replace(parts=parts), list(claims)


def with_masked(turn: Assistant, claims: Iterable[Claim]) -> Assistant:
    return turn.with_record(MASKED, by_placeholder(claims))


def by_placeholder(claims: Iterable[Claim]) -> dict[str, str]:
    """The form in which claims are stored."""
    return {claim.placeholder: claim.value.reveal() for claim in claims}


def claims_in(values: Mapping[str, object]) -> list[Claim]:
    return [Claim(kind_of(name), Secret(value), name) for name, value in values.items() if type(value) is str]


def masked_before(turn: Assistant) -> list[Claim]:
    if turn.records is EMPTY or MASKED not in turn.records:
        return []
    try:
        return claims_in(turn.records[MASKED])
    except (AttributeError, *_DAMAGED):
        return []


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
