"""Encoding a history round by round, each round once.

Encoding is append-only: a round's bytes never depend on what comes after it.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import orjson

from midline import jsonio
from midline.adapters.round import Round
from midline.errors import InvalidRequest
from midline.ir import Assistant, Message, Note, Reasoning, Request, Text, ToolCall, memo_key
from midline.ir.messages import leading_system
from midline.jsonio import Json
from midline.targets import Profile

HISTORY: Any = orjson.Fragment(b"\0")  # valid JSON never holds this byte
"""Stands in a body for the encoded rounds."""

_SPEAKS = "speaks"


class History(NamedTuple):
    system: list[Text]
    chunks: list[bytes]
    features: set[str]
    notes: list[Note]


def encode_history(request: Request, encode_round: Callable[[Round], list[Json]]) -> History:
    messages, profile = request.messages, request.target.profile
    released = request.released or ()
    key = memo_key(encode_round, profile)
    first = leading_system(messages)
    history = History([], [], set(), [])

    prompt = Round(profile)
    for message in messages[:first]:
        history.system.extend(prompt.content(message.parts))  # type: ignore[arg-type]
    history.notes.extend(prompt.notes)

    # A turn that is left out starts no round, so that its neighbours are placed as if it were not there.
    starts = [
        position
        for position, message in enumerate(messages)
        if type(message) is Assistant
        and (_SPEAKS in message.memo or _has_content(message, position in released, profile))
    ]
    opens_with_turn = starts[:1] == [first]
    if not opens_with_turn and first < len(messages):
        starts.insert(0, first)

    used_ids: set[str] = set()
    follows_turn = True
    chunks = history.chunks
    for number, (start, end) in enumerate(zip(starts, [*starts[1:], len(messages)], strict=False)):
        head, rest = messages[start], messages[start + 1 : end]
        known = head.memo.get(key)
        ids = known[0] if known else [call.id for call in getattr(head, "tool_calls", ())]
        clash = None if used_ids.isdisjoint(ids) else (number, used_ids.intersection(ids))
        is_turn = number > 0 or opens_with_turn
        conditions = rest, start in released, follows_turn, is_turn, clash
        if known is None or known[1] != conditions:
            round = Round(profile, follows_turn=follows_turn and is_turn)
            if is_turn and isinstance(head, Assistant):
                round.add_turn(
                    head, released=start in released, taken_ids=clash[1] if clash else (), salt=number
                )
                round.add_messages(rest, 1)
            else:
                round.add_messages((head, *rest), 0)
            known = head.remember(key, (ids, conditions, *_encode(round, encode_round)))
        _, _, chunk, follows_turn, extras = known
        used_ids.update(ids)
        if chunk:
            chunks.append(chunk)
        if extras:
            history.features.update(extras[0])
            history.notes.extend(Note(n.code, n.message, start + (n.position or 0)) for n in extras[1])

    if request.released is None:
        history.notes.extend(_unreleased(messages))
    return history


def _encode(round: Round, encode_round: Callable[[Round], list[Json]]) -> tuple[bytes, bool, Any]:
    if not round.profile.late_system:
        round.demote_system()
    # Slicing off the brackets also frees the spare room in orjson's buffer.
    chunk = _wire_json(encode_round(round), round.notes)[1:-1]
    extras = (round.features, round.notes) if round.features or round.notes else None
    return chunk, not (round.results or round.inputs), extras


def _has_content(turn: Assistant, released: bool, profile: Profile) -> bool:
    for part in turn.parts:
        if type(part) is ToolCall or (type(part) is Text and part.text.strip()):
            return turn.remember(_SPEAKS, True)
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


def splice(body: Json, chunks: list[bytes], notes: list[Note]) -> bytes:
    """Serialise `body` with the chunks in the place of `HISTORY`, copying them only once."""
    before, found, after = _wire_json(body, notes).partition(b"\0")
    if not found:
        raise TypeError("encode_body() must put HISTORY in the body")
    if not chunks:
        if not before.endswith(b","):  # some formats take a system prompt alone, as a message
            raise InvalidRequest("The request has no message to send. Add a User message.")
        return before[:-1] + after
    jsonio.check_size(sum(map(len, chunks)))
    chunks[0] = before + chunks[0]
    chunks[-1] += after
    return b",".join(chunks)
