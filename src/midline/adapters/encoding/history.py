"""Encoding a history round by round, each round once.

Encoding is append-only: a round's bytes never depend on what comes after it.
"""

from collections.abc import Callable, Sequence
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
    Scan,
    System,
    Text,
    ToolCall,
    User,
    memo_key,
)
from midline.ir.messages import leading_system
from midline.sensitive.pieces import Piece
from midline.targets import Profile

HISTORY: Any = orjson.Fragment(b"\0")  # valid JSON never holds this byte
"""Stands in a body for the encoded rounds."""


class _Encoded(NamedTuple):
    end: int
    chunk: Piece | None
    call_ids: list[str]
    ends_with_turn: bool
    extras: tuple[set[str], list[Note]] | None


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
    messages, profile = request.messages, request.target.profile
    first = leading_system(messages)
    system, system_notes = _system_prompt(messages[:first], profile)

    key = memo_key(encode_round, request.target.route.profile_identity)
    scan: Scan[_Encoded] = Scan(messages, key, request.withheld)
    rounds = scan.entries
    used_ids = set(chain.from_iterable(map(attrgetter("call_ids"), rounds)))

    def encode_up_to(end: int) -> _Encoded:
        start, follows_turn = (rounds[-1].end, rounds[-1].ends_with_turn) if rounds else (first, True)
        head, rest = messages[start], messages[start + 1 : end]
        call_ids = [part.id for part in head.parts if type(part) is ToolCall]
        taken = used_ids.intersection(call_ids) or None
        used_ids.update(call_ids)
        released, salt = request.releases(start), len(rounds) if taken else 0
        conditions = rest, released, follows_turn, taken, salt
        known = head.memo.get(key)
        if known is None or known[0] != conditions:
            round = Round(profile, follows_turn=follows_turn)
            if type(head) is Assistant and (rounds or _has_content(head, released, profile)):
                round.add_turn(head, released=released, taken_ids=taken or (), salt=salt)
                round.add_messages(rest, 1)
            else:
                round.add_messages((head, *rest), 0)
            known = head.remember(key, (conditions, *_encode(round, encode_round)))
        _, chunk, ends_with_turn, features, notes = known
        notes = notes and [note.replace(position=start + (note.position or 0)) for note in notes]
        return _Encoded(
            end, chunk, call_ids, ends_with_turn, (features, notes) if features or notes else None
        )

    for position in scan:
        # A turn that is left out starts no round, so that its neighbours are placed as if it were not there.
        turn = messages[position]
        if (
            type(turn) is Assistant
            and position > first
            and _has_content(turn, request.releases(position), profile)
        ):
            rounds.append(encode_up_to(position))
    if first < len(messages):
        rounds.append(encode_up_to(len(messages)))
        if rounds[-1].ends_with_turn and rounds[-1].chunk and type(messages[-1]) is User:
            raise InvalidRequest(f"messages[{len(messages) - 1}] is blank, so there is nothing to answer.")

    chunks = list(filter(None, map(attrgetter("chunk"), rounds)))
    history = History(list(system), chunks, set(), list(system_notes))
    for features, notes in filter(None, map(attrgetter("extras"), rounds)):
        history.features.update(features)
        history.notes.extend(notes)
    if request.withheld is None:
        history.notes.extend(_unreleased(messages))
    return history


def _system_prompt(messages: Sequence[Message], profile: Profile) -> tuple[list[Text], list[Note]]:
    if not messages:
        return [], []
    known: tuple[object, list[Text], list[Note]] | None = messages[-1].memo.get(_system_prompt)
    if known is None or known[0] != messages[:-1]:
        prompt = Round(profile)
        parts = prompt.content(part for m in messages if type(m) is System for part in m.parts)
        prompt.defang_between(parts)
        texts = [part for part in parts if type(part) is Text]
        known = messages[-1].remember(_system_prompt, (messages[:-1], texts, prompt.notes))
    return known[1], known[2]


def _encode(round: Round, encode_round: Callable[[Round], list[Json]]) -> tuple[Piece | None, bool, Any, Any]:
    if round.inputs and not round.profile.late_system:
        round.demote_system()
    round.defang_seams()
    # Slicing off the brackets also frees the spare room in orjson's buffer.
    chunk = _wire_json(encode_round(round), round.notes)[1:-1]
    ends_with_turn = not (round.results or round.inputs)
    return Piece(chunk) if chunk else None, ends_with_turn, round.features or (), round.notes or ()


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
