"""Encoding a history round by round, each round once.

Encoding is append-only: a round's bytes never depend on what comes after it.
"""

from collections.abc import Callable, Collection, Sequence
from itertools import chain
from operator import attrgetter
from typing import Any, NamedTuple

import orjson

from midline.adapters.encoding.round import Round
from midline.basics import jsonio
from midline.basics.jsonio import Json
from midline.errors import InvalidRequest
from midline.ir import (
    Assistant,
    Message,
    Note,
    Reasoning,
    Request,
    System,
    Text,
    ToolCall,
    User,
    Variant,
    over_history,
    per_message,
    variant,
)
from midline.ir.history import leading_system
from midline.sensitive.pieces import Piece
from midline.targets import Profile, Route

HISTORY: Any = orjson.Fragment(b"\0")  # valid JSON never holds this byte
"""Stands in a body for the encoded rounds."""


class _Encoding(NamedTuple):
    """All that a round's bytes depend on, besides the history."""

    encode_round: Callable[[Round], list[Json]]
    route: Route


class _EncodedRound(NamedTuple):
    chunk: Piece | None
    ends_with_turn: bool
    features: Collection[str]
    notes: Sequence[Note]


class _PlacedRound(NamedTuple):
    end: int
    chunk: Piece | None
    call_ids: list[str]
    ends_with_turn: bool
    remarks: tuple[Collection[str], list[Note]] | None
    """Its features and notes, which most rounds have none of."""


class History(NamedTuple):
    system: list[Text]
    chunks: list[Piece]
    features: set[str]
    notes: list[Note]


class Spliced(NamedTuple):
    """A body, and where in it the rounds are."""

    content: bytes
    rounds: Sequence[Piece] = ()
    start: int = 0
    end: int = 0

    def __repr__(self) -> str:
        return f"Spliced({len(self.content)} bytes)"


def encode_history(request: Request, encode_round: Callable[[Round], list[Json]]) -> History:
    """The system prompt, and the bytes of each round."""
    messages, withheld = request.messages, request.context.withheld
    encoding = variant(_Encoding(encode_round, request.target.route))
    first = leading_system(messages)
    system, notes = (
        _system_prompt(messages[first - 1], encoding, messages[: first - 1]) if first else ([], [])
    )

    rounds = _closed_rounds(messages, encoding, withheld)
    if first < len(messages):
        last = _Placer(messages, rounds, encoding, withheld).round_up_to(len(messages))
        if last.ends_with_turn and last.chunk and type(messages[-1]) is User:
            raise InvalidRequest(f"messages[{len(messages) - 1}] is blank, so there is nothing to answer.")
        rounds.append(last)

    history = History(list(system), list(filter(None, map(attrgetter("chunk"), rounds))), set(), list(notes))
    for features, round_notes in filter(None, map(attrgetter("remarks"), rounds)):
        history.features.update(features)
        history.notes.extend(round_notes)
    if withheld is None:
        history.notes.extend(_unreleased(messages))
    return history


@per_message
def _system_prompt(
    last: Message, encoding: Variant[_Encoding], earlier: Sequence[Message]
) -> tuple[list[Text], list[Note]]:
    prompt = Round(encoding.value.route.profile)
    parts = prompt.content(part for m in (*earlier, last) if type(m) is System for part in m.parts)
    prompt.defang_between(parts)
    return [part for part in parts if type(part) is Text], prompt.notes


@over_history
def _closed_rounds(
    messages: Sequence[Message],
    start: int,
    rounds: list[_PlacedRound],
    encoding: Variant[_Encoding],
    withheld: frozenset[int] | None,
) -> None:
    """The rounds that a later turn has ended."""
    placer, profile = _Placer(messages, rounds, encoding, withheld), encoding.value.route.profile
    for position in range(max(start, placer.first + 1), len(messages)):
        turn = messages[position]
        # A turn that is left out starts no round, so that its neighbours are placed as if it were not there.
        if type(turn) is Assistant and _has_content(turn, placer.releases(position), profile):
            rounds.append(placer.round_up_to(position))


class _Placer:
    """Works out how the rounds so far bear on the next."""

    def __init__(
        self,
        messages: Sequence[Message],
        rounds: list[_PlacedRound],
        encoding: Variant[_Encoding],
        withheld: frozenset[int] | None,
    ) -> None:
        self._messages, self._rounds, self._encoding, self._withheld = messages, rounds, encoding, withheld
        self._used_ids = set(chain.from_iterable(map(attrgetter("call_ids"), rounds)))
        self.first = leading_system(messages)

    def releases(self, position: int) -> bool:
        return self._withheld is not None and position not in self._withheld

    def round_up_to(self, end: int) -> _PlacedRound:
        rounds = self._rounds
        start, follows_turn = (rounds[-1].end, rounds[-1].ends_with_turn) if rounds else (self.first, True)
        head, rest = self._messages[start], self._messages[start + 1 : end]
        call_ids = [part.id for part in head.parts if type(part) is ToolCall]
        taken_ids = self._used_ids.intersection(call_ids) or ()
        self._used_ids.update(call_ids)
        salt = len(rounds) if taken_ids else 0
        chunk, ends_with_turn, features, notes = _encoded_round(
            head, self._encoding, rest, self.releases(start), follows_turn, taken_ids, salt
        )
        if not (features or notes):
            return _PlacedRound(end, chunk, call_ids, ends_with_turn, None)
        placed = [note.replace(position=start + (note.position or 0)) for note in notes]
        return _PlacedRound(end, chunk, call_ids, ends_with_turn, (features, placed))


@per_message
def _encoded_round(
    head: Message,
    encoding: Variant[_Encoding],
    rest: Sequence[Message],
    released: bool,
    follows_turn: bool,
    taken_ids: Collection[str],
    salt: int,
) -> _EncodedRound:
    encode_round, route = encoding.value
    round = Round(route.profile, follows_turn=follows_turn)
    if type(head) is Assistant and _has_content(head, released, route.profile):
        round.add_turn(head, released=released, taken_ids=taken_ids, salt=salt)
        round.add_messages(rest, 1)
    else:
        round.add_messages((head, *rest), 0)
    if round.inputs and not round.profile.late_system:
        round.demote_system()
    round.defang_seams()
    # Slicing off the brackets also frees the spare room in orjson's buffer.
    chunk = _wire_json(encode_round(round), round.notes)[1:-1]
    ends_with_turn = not (round.results or round.inputs)
    return _EncodedRound(
        Piece(chunk) if chunk else None, ends_with_turn, round.features or (), round.notes or ()
    )


def _has_content(turn: Assistant, released: bool, profile: Profile) -> bool:
    for part in turn.parts:
        if type(part) is ToolCall or (type(part) is Text and part.text.strip()):
            return True
    if released and turn.state is not None:
        return turn.state.opaque
    return profile.reasoning_as_text and any(type(p) is Reasoning and p.text.strip() for p in turn.parts)


def _unreleased(messages: Sequence[Message]) -> list[Note]:
    return [
        Note("state.not_released", "Add ValidateCarriers() and RestoreReplay() to send this state.", position)
        for position, message in enumerate(messages)
        if type(message) is Assistant and message.state is not None and message.state.opaque
    ]


def _wire_json(value: Any, notes: list[Note]) -> bytes:
    def mend(text: str) -> str:
        mended = jsonio.mend(text)
        if mended != jsonio.mend(text, "surrogatepass"):
            notes.append(Note("text.mended", "Providers refuse lone surrogates; each is sent as U+FFFD."))
        return mended

    return jsonio.dump(value, on_surrogates=mend)


def splice(body: Json, rounds: list[Piece], notes: list[Note]) -> Spliced:
    """Serialise `body` with the rounds in the place of `HISTORY`, copying them only once."""
    before, found, after = _wire_json(body, notes).partition(b"\0")
    if not found:
        raise TypeError("encode_body() must put HISTORY in the body")
    if not rounds:
        if not before.endswith(b","):  # some formats take a system prompt alone, as a message
            raise InvalidRequest("The request has no message to send. Add a User message.")
        return Spliced(before[:-1] + after)
    chunks = [piece.source for piece in rounds]
    jsonio.check_size(sum(map(len, chunks)))
    chunks[0] = before + chunks[0]
    chunks[-1] += after
    content = b",".join(chunks)
    return Spliced(content, rounds, len(before), len(content) - len(after))
