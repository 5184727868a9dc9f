"""Keeping a reply in the side store, and finding it again in a client's history."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from midline.adapters import Front
from midline.adapters.base.encoding.tag import defang
from midline.adapters.base.serving.writer import OWN_MARK
from midline.archive import Kept, dumps, loads
from midline.basics import jsonio
from midline.basics.jsonio import Json
from midline.ir import Assistant, Envelope, Extras, Reasoning, Text, TurnPart
from midline.ir.envelope import AS_SENT
from midline.proxy import turn_keys
from midline.proxy.side_store import Entries
from midline.proxy.turn_keys import TurnContent
from midline.sensitive.placeholders import RESTORED
from midline.targets import Target

_SHORT = 200


class Before(NamedTuple):
    """What stands before a turn."""

    prefix: bytes
    """The digest of the history without its system prompt."""
    opening: bytes | None
    """For a first turn, that of the system prompt."""


class Returned(NamedTuple):
    """A turn as a client sent it back."""

    turn: Assistant
    entries: Sequence[Json]
    """Those of the body that hold it."""
    items: list[Json]
    has_state: bool
    turn_clues: list[bytes]
    """The surest first."""

    @property
    def marks(self) -> list[bytes]:
        """The clues that rest on an id or a signature."""
        return self.turn_clues[:-1]


def returned(
    turn: Assistant, said: TurnContent, entries: Sequence[Json], before: Before, front: Front, has_state: bool
) -> Returned:
    items = front.items_of(entries)
    turn_clues = _turn_clues(turn_keys.marks_of(items, turn.parts), said, before)
    return Returned(turn, entries, items, has_state, turn_clues)


async def remember(entries: Entries, reply: Assistant, written: Sequence[TurnPart], before: Before) -> None:
    """Store a reply under all that a client may send back of it. `written` is what the client got."""
    items = jsonio.parse(reply.state.reveal())[0] if reply.state else []
    marks = turn_keys.marks_of(items, written)
    if len(marks) > 2:  # OpenAI's streams give one item two ciphertexts, and its id does as well
        del marks[1]
    values = dict.fromkeys(_turn_clues(marks, TurnContent(written), before), dumps([reply]).encode())
    state = reply.state.checksum if reply.state and reply.state.opaque else ""
    await entries.keep(values, f"{state} {reply.digest}".encode() + reply.records.raw)


def found(sent: Returned, kept: Mapping[bytes, Kept]) -> Assistant | None:
    """The turn as the pipeline gave it. An entry that two conversations share belongs to neither."""
    entry = next((kept[clue] for clue in sent.turn_clues if clue in kept and not kept[clue].is_shared), None)
    if entry is None:
        return None
    (turn,) = loads(entry.value)
    assert type(turn) is Assistant
    is_plain = not (turn.state and turn.state.opaque) and RESTORED not in turn.records
    if is_plain and sent.turn.extras and sent.turn.extras.fields:  # such as a speaker's name
        turn = turn.replace(extras=sent.turn.extras)
    marker = next((part.cache for part in sent.turn.parts if part.cache), None)
    return turn.cached(marker.ttl) if marker else turn


def as_sent(sent: Returned, target: Target, front: Front) -> Assistant:
    """An unknown turn, with its raw state for that one target."""
    turn = sent.turn
    if not sent.has_state:
        return turn
    slots = [[n, n, "marker"] for n in range(len(sent.items))] if len(sent.items) == len(turn.parts) else []
    said = "".join(turn.strings())
    unsent = Extras(target.api, scope=target.scope)
    unread = [Reasoning(text, extras=unsent) for text in front.unread(sent.entries) if text not in said]
    turn = turn.replace(parts=[*turn.parts, *unread])
    payload = jsonio.dump([sent.items, slots if target.profile.marks_turns else [], 0]).decode()
    if OWN_MARK in payload or any(defang(text) != text for text in turn.strings()):
        return sent.turn
    return turn.replace(state=Envelope(target.scope, turn.digest, AS_SENT, True, payload))


def _turn_clues(marks: Sequence[str], said: TurnContent, before: Before) -> list[bytes]:
    content = said.content
    place = turn_keys.prefix_with(before.prefix, content)
    # An app may well write a short first turn itself, such as a greeting, in the words of another's reply.
    if before.opening and sum(len(part.text) for part in said.parts if type(part) is Text) < _SHORT:
        place = turn_keys.prefix_with(place, before.opening)
    return [*(b"mark " + content + jsonio.utf8(mark) for mark in marks), b"prefix " + place]
