"""Encoding a history round by round, each round once.

Encoding is append-only: a round's bytes never depend on what comes after it.
"""

from collections.abc import Callable, Collection, Sequence
from itertools import chain
from operator import attrgetter
from typing import Any, NamedTuple

import orjson

from midline.adapters.encoding.fitting import fitted_extras
from midline.adapters.encoding.inputs import add_inputs, content_of
from midline.adapters.encoding.round import Round, Said
from midline.adapters.encoding.seams import defang_seams
from midline.adapters.encoding.summaries import (
    check_that_the_past_is_there,
    follows_what_it_covers,
    with_summary_as_text,
)
from midline.adapters.encoding.turns import LOST_SUMMARY, add_turn, has_content
from midline.basics import jsonio
from midline.basics.jsonio import Json
from midline.errors import InvalidRequest
from midline.ir import (
    Assistant,
    Message,
    Note,
    Request,
    System,
    ToolCall,
    User,
    Variant,
    over_history,
    per_message,
    variant,
)
from midline.ir.history import leading_system
from midline.sensitive.pieces import Piece
from midline.targets import Route

HISTORY: Any = orjson.Fragment(b"\0")  # valid JSON never holds this byte
"""Stands in a body for the encoded rounds."""

RESTART = "the history starts here"
"""A feature of a round whose turn replaces all before it."""


class _Encoding(NamedTuple):
    """All that a round's bytes depend on, besides the history."""

    encode_round: Callable[[Round], list[Json]]
    route: Route


class _Gate(NamedTuple):
    """Which state is kept back."""

    withheld: frozenset[int] | None
    parts_withheld_before: int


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
    system: list[Said]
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
    messages, gate = request.messages, _Gate(request.context.withheld, request.context.parts_withheld_before)
    encoding = variant(_Encoding(encode_round, request.target.route))
    first = leading_system(messages)
    system, notes = (
        _system_prompt(messages[first - 1], encoding, messages[: first - 1]) if first else ([], [])
    )

    rounds = _closed_rounds(messages, encoding, gate)
    if first < len(messages):
        last = _Placer(messages, rounds, encoding, gate).round_up_to(len(messages))
        if last.ends_with_turn and last.chunk and type(messages[-1]) is User:
            raise InvalidRequest(f"messages[{len(messages) - 1}] is blank, so there is nothing to answer.")
        rounds.append(last)

    history = _gathered(system, notes, rounds)
    if RESTART in history.features:
        start = max(n for n, round in enumerate(rounds) if round.remarks and RESTART in round.remarks[0])
        position = rounds[start - 1].end if start else first
        in_place = follows_what_it_covers(request, position) if start else None
        if in_place is False:
            request, note = with_summary_as_text(request, position)
            history = encode_history(request, encode_round)
            history.notes.append(note)
        elif in_place:
            history = _gathered(system, notes, rounds[start:])
    if LOST_SUMMARY in history.features:
        check_that_the_past_is_there(request)
    history.features.difference_update((RESTART, LOST_SUMMARY))
    if gate.withheld is None:
        history.notes.extend(_unreleased(messages))
    return history


def _gathered(system: list[Said], notes: list[Note], rounds: Sequence[_PlacedRound]) -> History:
    history = History(system, list(filter(None, map(attrgetter("chunk"), rounds))), set(), list(notes))
    for features, round_notes in filter(None, map(attrgetter("remarks"), rounds)):
        history.features.update(features)
        history.notes.extend(round_notes)
    return history


@per_message
def _system_prompt(
    last: Message, encoding: Variant[_Encoding], earlier: Sequence[Message]
) -> tuple[list[Said], list[Note]]:
    """The leading system messages as one, except those with extras, which stay apart."""
    prompt = Round(encoding.value.route)
    for offset, message in enumerate(m for m in (*earlier, last) if type(m) is System):
        prompt.offset = offset
        parts, extras = (
            content_of(prompt, message.parts),
            fitted_extras(message.extras, prompt.route, prompt.note),
        )
        extras = extras if extras and (extras.fields or extras.form) else None
        if prompt.inputs and not (extras or prompt.inputs[-1].extras):
            prompt.inputs[-1].parts.extend(parts)
        elif parts or (extras and extras.fields):
            prompt.inputs.append(Said("system", parts, extras=extras))
    defang_seams(prompt)
    return prompt.inputs, prompt.notes


@over_history
def _closed_rounds(
    messages: Sequence[Message],
    start: int,
    rounds: list[_PlacedRound],
    encoding: Variant[_Encoding],
    gate: _Gate,
) -> None:
    """The rounds that a later turn has ended."""
    placer, route = _Placer(messages, rounds, encoding, gate), encoding.value.route
    for position in range(max(start, placer.first + 1), len(messages)):
        turn = messages[position]
        # A turn that is left out starts no round, so that its neighbours are placed as if it were not there.
        if type(turn) is Assistant and has_content(turn, placer.releases(position), route):
            rounds.append(placer.round_up_to(position))


class _Placer:
    """Works out how the rounds so far bear on the next."""

    def __init__(
        self,
        messages: Sequence[Message],
        rounds: list[_PlacedRound],
        encoding: Variant[_Encoding],
        gate: _Gate,
    ) -> None:
        self._messages, self._rounds, self._encoding, self._gate = messages, rounds, encoding, gate
        self._used_ids = set(chain.from_iterable(map(attrgetter("call_ids"), rounds)))
        self.first = leading_system(messages)

    def releases(self, position: int) -> bool:
        return self._gate.withheld is not None and position not in self._gate.withheld

    def round_up_to(self, end: int) -> _PlacedRound:
        rounds = self._rounds
        start, follows_turn = (rounds[-1].end, rounds[-1].ends_with_turn) if rounds else (self.first, True)
        head, rest = self._messages[start], self._messages[start + 1 : end]
        call_ids = [part.id for part in head.parts if type(part) is ToolCall]
        taken_ids = self._used_ids.intersection(call_ids) or ()
        self._used_ids.update(call_ids)
        released, opens_parts = self.releases(start), start >= self._gate.parts_withheld_before
        # Only ids are made from a round's number, so most rounds stay the same wherever they stand.
        number = len(rounds) if taken_ids or not released else 0
        chunk, ends_with_turn, features, notes = _encoded_round(
            head, self._encoding, rest, released, opens_parts, follows_turn, taken_ids, number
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
    opens_parts: bool,
    follows_turn: bool,
    taken_ids: Collection[str],
    number: int,
) -> _EncodedRound:
    encode_round, route = encoding.value
    round, items = Round(route, follows_turn=follows_turn, opens_parts=opens_parts), []
    round.number = number
    if type(head) is Assistant and has_content(head, released, route):
        if preface := add_turn(round, head, released, taken_ids):
            opening = Round(route)
            opening.inputs.append(Said("user", [*preface]))
            items, round.follows_turn = encode_round(opening), False
        add_inputs(round, head, rest)
    else:
        add_inputs(round, None, (head, *rest))
    defang_seams(round)
    ends_with_turn = not (round.results or round.inputs or (items and not round.parts))
    # Slicing off the brackets also frees the spare room in orjson's buffer.
    chunk = _wire_json(items + encode_round(round), round.notes)[1:-1]
    return _EncodedRound(
        Piece(chunk) if chunk else None, ends_with_turn, round.features or (), round.notes or ()
    )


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
