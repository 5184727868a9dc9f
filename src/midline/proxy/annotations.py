"""The turn that the pipeline gets for one that a client has sent back.

For a turn that is in the side store, that is the stored one, with its state and the middlewares' records. It
only tells the middlewares about the turn: what is sent is still the client's own copy, with their changes.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import chain
from typing import NamedTuple

import attrs

from midline.adapters import Front
from midline.adapters.base.decoding.turn import fill
from midline.adapters.base.encoding.tag import defang, defang_json
from midline.adapters.base.serving.writer import OWN_MARK
from midline.basics import jsonio
from midline.basics.jsonio import Json, without
from midline.ir import Assistant, Envelope, Message, Reasoning, ReplyDetails, ToolCall
from midline.ir.envelope import AS_SENT
from midline.ir.provider_json import is_readable
from midline.ir.turn import ADDED
from midline.middlewares.redact.records import DAMAGED, without_restored
from midline.proxy.merging import signatures_in, texts_in
from midline.proxy.turn_keys import signatures_of
from midline.proxy.turns import Returned, has_its_calls, items_of
from midline.sensitive.placeholders import RESTORED
from midline.targets import Target


class Annotated(NamedTuple):
    """A returned turn as the pipeline gets it, and what the client's copy of it is good for."""

    turn: Assistant
    """It has `details` of its own, by which it is known again whatever middlewares make of it."""
    can_pass: bool
    """False if the client's copy cannot be sent, as when midline wrote it from another format's reply."""
    lacks_reasoning: bool = False
    """Whether the client has dropped reasoning that the stored turn has."""


def annotated(
    returned: Returned, entries: Sequence[Json], stored: Assistant | None, target: Target, front: Front
) -> Annotated:
    """`entries` are those of the body that hold the turn."""
    items = front.items_of(entries)
    if stored and has_its_calls(returned.turn, stored):
        return _found(returned, entries, items, stored, target)
    turn, can_pass = _as_sent(returned, items, target)
    if stored:  # the client has edited its calls, and the request before it is still the one that it answered
        records = without(stored.records.thaw(), RESTORED)
        turn = turn.replace(
            records=turn.records.thaw() | records,
            usage=stored.usage,
            model=stored.model,
            drafts=stored.drafts,
        )
        if turn.state and stored.state and stored.state_in_scope(target):
            turn = turn.replace(state=turn.state.replace(prefix=f"{AS_SENT}{stored.state.prefix}"))
    return Annotated(attrs.evolve(turn, details=ReplyDetails()), can_pass)


def _found(
    returned: Returned, entries: Sequence[Json], items: list[Json], stored: Assistant, target: Target
) -> Annotated:
    sent, clues = returned.turn, returned.clues
    turn, state = _with_markers(stored, sent), stored.state
    has_own_fields = bool(sent.extras and sent.extras.fields)
    if has_own_fields and not (state and state.opaque) and RESTORED not in turn.records:
        turn = turn.replace(extras=sent.extras)  # such as a speaker's name, which another target gets too
    turn = attrs.evolve(turn, details=attrs.evolve(turn.details), notes=())
    if state is None or f":{target.api}:" not in (state.scope or ""):
        return Annotated(turn, can_pass=False)
    if _is_edited(stored, state):  # its state no longer says what the client got, so it is written anew
        if _with_additions(turn, items, [items_of(stored), *stored.strings()]).additions:
            turn = turn.replace(parts=sent.parts, records=without(turn.records.thaw(), RESTORED))
        return Annotated(turn, can_pass=False)
    original = fill(state, stored.parts, _arguments_as_data)[0]
    if items == original and not has_own_fields:
        return Annotated(turn, can_pass=True)

    if any(
        item.get("type", "item_reference") == "item_reference" and len(item) < 3 and "id" in item
        for item in items
    ):
        lacks_reasoning = False  # the provider has it
    elif signatures := signatures_of(original):
        lacks_reasoning = len(clues.signatures) < len(signatures)
    else:
        lacks_reasoning = Reasoning in map(type, turn.parts) and not (
            clues.reasoning or _has_reasoning(sent, turn)
        )
    turn = _with_additions(turn, list(entries), original)
    return Annotated(turn, json_can_pass(turn.additions.raw if turn.additions else b""), lacks_reasoning)


def _is_edited(stored: Assistant, state: Envelope) -> bool:
    """Whether a reply hook has changed a turn, other than by putting values back."""
    try:
        return state.carrier != (without_restored(stored)[0] if RESTORED in stored.records else stored).digest
    except DAMAGED:
        return True


def _has_reasoning(sent: Assistant, stored: Assistant) -> bool:
    return Reasoning in map(type, sent.parts) and sent.reasoning.strip() == stored.reasoning.strip()


def _as_sent(returned: Returned, items: list[Json], target: Target) -> tuple[Assistant, bool]:
    """An unknown turn, with any raw state of the client's for that one target, and whether it can pass."""
    turn, payload = returned.turn, jsonio.dump(items).decode()
    if OWN_MARK in payload or not (json_can_pass(payload.encode()) and text_can_pass([turn])):
        return turn, False
    if returned.has_state:
        ties = target.profile.marks_turns and len(items) == len(turn.parts)
        slots = jsonio.dump([[n, n, "marker"] for n in range(len(items) if ties else 0)]).decode()
        state = Envelope(target.scope, turn.digest, AS_SENT, True, f"[{payload},{slots},0]")
        turn = _with_additions(turn.replace(state=state), items, turn.strings())
    return turn, True


def _with_additions(turn: Assistant, items: list[Json], known: object) -> Assistant:
    """The turn with a record of the text that `items` have and `known` lacks, so that it can be masked."""
    unmatched, added = Counter(text for _, text in texts_in(known)), []
    ciphertext = set(signatures_in(items))
    for key, text in texts_in(items):
        unmatched[text] -= 1
        if unmatched[text] < 0 and text not in ciphertext and is_readable(key, text):
            added.append({key: text})
    return turn.with_record(ADDED, {"texts": added}) if added else turn


def _with_markers(stored: Assistant, sent: Assistant) -> Assistant:
    """The stored turn with the client's cache markers, each as far from the end as the client had it."""
    if not sent.hinted:
        return stored
    parts = list(stored.parts)
    places = [index for index, part in enumerate(parts) if type(part) is not Reasoning]
    theirs = [part for part in sent.parts if type(part) is not Reasoning]
    for index, part in zip(reversed(places), reversed(theirs), strict=False):
        if not isinstance(own := parts[index], Reasoning):
            parts[index] = own.replace(cache=part.cache)
    return stored.replace(parts=parts)


def text_can_pass(messages: Iterable[Message]) -> bool:
    """Whether messages have no lone surrogate, and no look-alike of the ambient tag, even across parts."""
    text = "".join(chain.from_iterable(message.strings() for message in messages))
    return defang(text) == text == jsonio.mend(text)


def json_can_pass(source: bytes) -> bool:
    """Whether some JSON has no look-alike of the ambient tag."""
    return defang_json(text := source.decode()) == text


def _arguments_as_data(call: ToolCall) -> object:
    return jsonio.parse(call.arguments) if jsonio.object_fragment(call.arguments) is not None else {}
