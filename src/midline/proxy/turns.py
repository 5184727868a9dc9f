"""Keeping a reply in the side store, and finding it again in a client's history.

A reply is stored once, under a name of its own, and each of its clues points to that name. A clue that two
different replies have written belongs to neither. So that such a twin costs an earlier conversation nothing,
each stored turn also names the one before it, and a history is looked up from its end.
"""

from collections.abc import Mapping, Sequence
from hashlib import sha256
from typing import Any, NamedTuple

from midline.archive import Kept, dumps, loads
from midline.basics import jsonio
from midline.basics.jsonio import Json
from midline.ir import Assistant, TurnPart
from midline.ir.turn import calls_in
from midline.middlewares.redact.records import DOUBTFUL, MASKED
from midline.proxy.side_store import Entries
from midline.proxy.turn_keys import Before, Clues, arguments_of, outline_of, reasoning_of, signatures_of
from midline.sensitive.placeholders import PLACEHOLDER, RESTORED

AFTER = "after"
"""The record on a stored turn that holds its `Link`. It is empty if no turn before it was known."""


class Returned(NamedTuple):
    """A turn as a client sent it back."""

    number: int
    """Which of the history's rounds it opens."""
    turn: Assistant
    clues: Clues
    has_state: bool
    """Whether it came with signatures, ciphertext or the ids of reasoning."""


class Link(NamedTuple):
    """The last stored turn before another, and how many turns back it is."""

    name: bytes
    distance: int


class Stored(NamedTuple):
    """A turn as the pipeline gave it."""

    name: bytes
    turn: Assistant

    @property
    def link(self) -> Link | None:
        record = self.turn.records.get(AFTER)
        return Link(bytes.fromhex(record[0]), record[1]) if record else None


async def remember(
    entries: Entries,
    reply: Assistant,
    written: Sequence[TurnPart],
    before: Before,
    after: Link | None,
) -> Stored:
    """Store a reply under all that a client may send back of it. `written` is what the client got."""
    clues = Clues(written, items_of(reply), before)
    reply = reply.with_record(AFTER, [after.name.hex(), after.distance] if after else [])
    state = reply.state.checksum if reply.state and reply.state.opaque else ""
    content = " ".join([state, *(message.digest for message in (*reply.drafts, reply))])
    name = b"turn 2 " + sha256(clues.exact_place() + content.encode() + reply.records.raw).digest()
    marks = clues.by_mark()
    del marks[1:-1]  # OpenAI's streams give one item two ciphertexts, and its id does as well
    pointers = dict.fromkeys([*marks, clues.exact_place()] if marks else clues.by_place(), name)
    await entries.keep(pointers | {name: dumps([reply]).encode()}, name, may_wait=not _guards_a_value(reply))
    return Stored(name, reply)


def _guards_a_value(reply: Assistant) -> bool:
    """Whether a value could reach the provider unmasked, if a worker got the turn back and did not find it.

    The tenant's memory is told of each value before that is put back, and then finds it anywhere. But only
    the turn knows where an ordinary word such as `postgres` stands, and a value whose label was volatile.
    """
    records = reply.records
    restored = {match[0] for row in records.get(RESTORED, ()) for match in PLACEHOLDER.finditer(row[3])}
    return DOUBTFUL in records or restored != set(records.get(MASKED, ()))


def items_of(turn: Assistant) -> list[Json]:
    """The provider's items in a turn's state, with holes for its public values."""
    return jsonio.parse(turn.state.reveal())[0] if turn.state else []


async def find(
    entries: Entries, returned: Sequence[Returned], at_hand: Sequence[Stored]
) -> dict[int, Stored]:
    """By its number, the stored turn that each returned one is. Those `at_hand` need not be read again."""
    return await _Search(entries, at_hand).run(returned)


class _Search:
    """Looks turns up in as few queries as it can: by mark, then by place, then by name."""

    def __init__(self, entries: Entries, at_hand: Sequence[Stored]) -> None:
        self._entries, self._turns = entries, dict(at_hand)
        self._kept: dict[bytes, Kept] = {}

    async def run(self, returned: Sequence[Returned]) -> dict[int, Stored]:
        await self._read(
            [clue for each in returned for clue in each.clues.by_mark() or each.clues.by_place()]
        )
        unfound = [
            each.clues for each in returned if not self._name(each.clues.by_mark() or each.clues.by_place())
        ]
        await self._read([clue for each in unfound for clue in (*each.by_place(), *each.of_version_1())])
        await self._read([kept.value for kept in self._kept.values() if kept.value.startswith(b"turn 2 ")])

        found: dict[int, Stored] = {}
        # The number and the name of the turn that the earliest so far links to. An empty name is for none.
        next_known, name = -1, None
        for each in reversed(returned):
            stored = self._stored(self._name(each.clues.by_mark()))
            if stored is None and name is not None and next_known < each.number:
                continue  # it was not known when a later turn was made, and that one is bound to it so
            if stored is None and name and next_known == each.number:
                stored = await self._by_link(each, name)
            if stored := stored or self._by_place(each):
                found[each.number], link = stored, stored.link
                if link:
                    next_known, name = each.number - link.distance, link.name
                else:  # a turn of version 1 says nothing
                    next_known, name = -1, b"" if AFTER in stored.turn.records else None
        return found

    async def _by_link(self, returned: Returned, name: bytes) -> Stored | None:
        await self._read([name])
        stored = self._stored(name)
        return stored if stored and outline_of(stored.turn.parts) == returned.clues.outline else None

    def _by_place(self, returned: Returned) -> Stored | None:
        clues = returned.clues
        if (name := self._name(clues.by_place())) is None:
            name = next((clue for clue in clues.of_version_1() if self._is_sure(clue)), None)
        stored = self._stored(name)
        is_marked = name is not None and name.startswith(b"mark ")
        return stored if stored and (is_marked or _may_be(returned, stored.turn)) else None

    async def _read(self, clues: Sequence[bytes]) -> None:
        if wanted := [clue for clue in clues if clue not in self._kept and clue not in self._turns]:
            self._kept |= await self._entries.recall(wanted)

    def _is_sure(self, clue: bytes) -> bool:
        return clue in self._kept and not self._kept[clue].is_shared

    def _name(self, clues: Sequence[bytes]) -> bytes | None:
        return next((self._kept[clue].value for clue in clues if self._is_sure(clue)), None)

    def _stored(self, name: bytes | None) -> Stored | None:
        if name in self._kept and name not in self._turns:
            (turn,) = loads(self._kept[name].value)
            assert type(turn) is Assistant
            self._turns[name] = turn
        return Stored(name, self._turns[name]) if name and name in self._turns else None


def _may_be(returned: Returned, stored: Assistant) -> bool:
    """Whether a turn that has the stored one's place and words has nothing that says that it is another."""
    turn, clues = returned.turn, returned.clues
    if clues.signatures and clues.signatures[0] not in signatures_of(items_of(stored)):
        return False
    return clues.reasoning in reasoning_of(stored.parts) and has_its_calls(turn, stored)


def has_its_calls(turn: Assistant, stored: Assistant) -> bool:
    """Whether a returned turn's calls have all of the stored one's arguments. It may have added others."""
    theirs, ours = calls_in(turn.parts), calls_in(stored.parts)
    return all(
        their.arguments == our.arguments or _includes(arguments_of(their), arguments_of(our))
        for their, our in zip(theirs, ours, strict=False)
    )


def _includes(whole: Any, part: Any) -> bool:
    if isinstance(whole, Mapping) and isinstance(part, Mapping):
        return all(key in whole and _includes(whole[key], value) for key, value in part.items())
    if isinstance(whole, list) and isinstance(part, list):
        return len(whole) == len(part) and all(map(_includes, whole, part))
    return bool(whole == part)
