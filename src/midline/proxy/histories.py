"""Reading a client's request, with its turns found again. Only what is new since its last request is read."""

import threading
import time
from bisect import bisect_left
from collections.abc import Hashable, Sequence
from itertools import compress, count, groupby, islice
from operator import attrgetter, ne
from typing import NamedTuple

import attrs
import msgspec
from cachetools import LRUCache

from midline.adapters import Reading
from midline.adapters.read_request import request_of
from midline.basics.jsonio import without
from midline.errors import InvalidRequest
from midline.ir import Assistant, Message, Note, Request, ToolCall, ToolResult, leading_system
from midline.proxy import turn_keys, turns
from midline.proxy.addresses import Address
from midline.proxy.bodies import Body, parsed
from midline.proxy.preambles import Preambles
from midline.proxy.side_store import Entries
from midline.targets import Target

_BODY_BYTES = 32 * 2**20
"""How much of recent requests is remembered."""
_OVERHEAD = 8192
_SEARCHED_ENTRIES = 64
_FRESH_SECONDS = 3600
"""After this a history is looked up anew, which keeps its entries from expiring."""


class _Turn(NamedTuple):
    """Where reading can resume."""

    entry: int
    position: int
    calls: int
    """How many calls come before it."""
    prefix: bytes


class _History(NamedTuple):
    entries: Sequence[msgspec.Raw] = ()
    start: int = 0
    """The position of the first message that comes from the entries."""
    as_sent: Sequence[Message] = ()
    messages: Sequence[Message] = ()
    turns: Sequence[_Turn] = ()
    calls: Sequence[tuple[str, ToolCall]] = ()
    notes: Sequence[Note] = ()
    size: int = 0
    since: float = 0
    opening: bytes = b""
    rests_on_opening: bool = False
    """Whether its first turn is known by nothing but its place."""
    end: _Turn | None = None
    """Where a next turn would stand, if the last one has a mark that no other conversation's has."""


class _Job(NamedTuple):
    body: Body
    address: Address
    target: Target
    entries: Entries
    preambles: Preambles
    reader: Hashable


_BEGINNING = _Turn(0, 0, 0, b"")


class Histories:
    """All that it remembers can be worked out again, so any worker can take any request."""

    def __init__(self) -> None:
        self._recent: LRUCache[Hashable, _History] = LRUCache(_BODY_BYTES, lambda h: min(h.size, _BODY_BYTES))
        self._preambles, self._lock = Preambles(), threading.Lock()

    async def read(
        self, body: Body, address: Address, target: Target, entries: Entries
    ) -> tuple[Request, turns.Before]:
        """The request, and what its reply will stand after."""
        reader = entries.digest(b"reader"), target.route
        conversation = reader, hash(b"".join(body.entries[:2]))  # conversations can share a turn
        job = _Job(body, address, target, entries, self._preambles, reader)
        earlier = self._take_earlier(conversation, body.entries)
        outcome = await _read(job, earlier) if earlier else None
        outcome = outcome or await _read(job, _History(since=time.monotonic()))
        assert outcome is not None
        request, prefix, history = outcome
        if history.turns and body.entries:
            last = history.turns[-1].entry
            with self._lock:
                self._recent[conversation, last, hash(bytes(body.entries[last]))] = history
        return request, turns.Before(prefix, None if history.turns else history.opening)

    def _take_earlier(self, conversation: Hashable, entries: Sequence[msgspec.Raw]) -> _History | None:
        """The history whose last turn is among the latest entries."""
        for place in range(len(entries) - 1, max(-1, len(entries) - _SEARCHED_ENTRIES), -1):
            with self._lock:
                history = self._recent.pop((conversation, place, hash(bytes(entries[place]))), None)
            if history:
                return history if time.monotonic() < history.since + _FRESH_SECONDS else None
        return None


async def _read(job: _Job, earlier: _History) -> tuple[Request, bytes, _History] | None:
    """Read a client's body into a request, going on from the `earlier` history where that fits.

    The result is `None` if `earlier` does not fit, or may be another conversation that began alike.
    """
    body, front = job.body, job.address.front
    known, resumed = _resumption(earlier, body.entries)
    request, reading = _read_from(resumed, job, earlier)
    messages = job.preambles.with_known_prompt(job.reader, request.messages)
    opening = turn_keys.opening_of(messages)
    if known and not _goes_on(earlier, resumed, request, reading, opening):
        return None

    first = max(resumed.position, leading_system(request.messages))
    calls, prefix = list(earlier.calls[: resumed.calls]), resumed.prefix
    places = list(earlier.turns[:known])
    returned: dict[int, turns.Returned] = {}
    sources = {
        position: list(group) for position, group in groupby(enumerate(reading.sources), lambda s: s[1][0])
    }
    with_state = {note.position for note in request.notes if note.code == "state.imported"}
    for position, message in enumerate(request.messages[first:], first):
        if type(message) is not Assistant:
            prefix = turn_keys.prefix_with(prefix, message.digest.encode())
            continue
        said, before = turn_keys.TurnContent(message.parts), turns.Before(prefix, None if places else opening)
        places.append(_Turn(resumed.entry + sources[position][0][0], position, len(calls), prefix))
        calls += ((part.id, part) for part in message.parts if type(part) is ToolCall)
        holders = [entry for _, (_, entry) in sources[position]]
        returned[position] = turns.returned(message, said, holders, before, front, position in with_state)
        prefix = turn_keys.prefix_with(prefix, said.content)

    kept = await job.entries.recall(clue for sent in returned.values() for clue in sent.turn_clues)
    messages[reading.history_start : resumed.position] = earlier.messages[earlier.start : resumed.position]
    for position, sent in returned.items():
        turn = turns.found(sent, kept)
        if turn is None and known and any(clue in kept for clue in sent.turn_clues):
            return None
        messages[position] = turn = turn or turns.as_sent(sent, job.target, front)
        _answer_own_ids(messages, position, sent.turn)
    for position in range(resumed.position, min(len(messages), len(earlier.messages))):
        if messages[position] == earlier.messages[position]:  # the earlier one has what was worked out for it
            messages[position] = earlier.messages[position]

    notes = [note for note in earlier.notes if (note.position or 0) < resumed.position]
    notes += (note for note in request.notes if not _is_restored(note, messages))
    last = returned.get(places[-1].position) if places else None
    is_marked = last is not None and any(clue in kept and not kept[clue].is_shared for clue in last.marks)
    history = _History(
        body.entries,
        reading.history_start,
        request.messages,
        messages,
        places,
        calls,
        [note for note in notes if note.position is not None],
        body.size + _OVERHEAD,
        earlier.since,
        opening,
        earlier.rests_on_opening if known else any(not r.marks for r in islice(returned.values(), 1)),
        _Turn(len(body.entries), len(messages), len(calls), prefix) if is_marked else None,
    )
    # `replace` would keep messages that are equal to these, and have nothing worked out for them.
    return attrs.evolve(request, messages=messages, notes=notes), prefix, history


def _resumption(earlier: _History, entries: Sequence[msgspec.Raw]) -> tuple[int, _Turn]:
    """How many turns need no reading, and the place of the next."""
    shorter = min(len(earlier.entries), len(entries))
    same = next(compress(count(), map(ne, earlier.entries, entries)), shorter)
    if earlier.end and same == earlier.end.entry < len(entries):
        return len(earlier.turns), earlier.end
    known = max(0, bisect_left(earlier.turns, same, key=attrgetter("entry")) - 1)
    return known, earlier.turns[known] if known else _BEGINNING


def _goes_on(earlier: _History, resumed: _Turn, request: Request, reading: Reading, opening: bytes) -> bool:
    """Whether a turn begins where reading resumed, after what `earlier` took to be before it."""
    if reading.history_start != earlier.start or (earlier.rests_on_opening and opening != earlier.opening):
        return False
    return reading.sources[0][0] == resumed.position and type(request.messages[resumed.position]) is Assistant


def _read_from(resumed: _Turn, job: _Job, earlier: _History) -> tuple[Request, Reading]:
    body, address, target, _, preambles, reader = job
    reading = Reading(target.api, target.scope, target.profile)
    reading.earlier = resumed.entry, earlier.as_sent[earlier.start : resumed.position]
    reading.calls = dict(earlier.calls[: resumed.calls])
    rest = {name: value for name, value in body.fields.items() if name != "model"}
    if body.entries:
        rest[address.front.history_field] = list(map(parsed, body.entries[resumed.entry :]))
    if known_tools := body.tools and preambles.tools(reader, body.tools):
        reading.tools += known_tools
        del rest["tools"]
    request = request_of(rest, address.adapter, target, reading, [])
    for note in request.notes:
        if note.code == "import.dropped":
            raise InvalidRequest(
                f"Nothing was sent, since this cannot pass the pipeline: {note.message} Remove it."
            )
    # A note on a tool has the position after the last message, and would not be made again.
    if (
        body.tools
        and not known_tools
        and all(note.position != len(request.messages) for note in request.notes)
    ):
        preambles.keep_tools(reader, body.tools, request.tools)
    return request, reading


def _answer_own_ids(messages: list[Message], position: int, as_sent: Assistant) -> None:
    """Have a turn's results name its calls as the provider did. Some clients drop ids, or make them up."""
    theirs, ours = (
        [p.id for p in turn.parts if type(p) is ToolCall] for turn in (as_sent, messages[position])
    )
    if theirs == ours or len(theirs) != len(ours):
        return
    ids = dict(zip(theirs, ours, strict=True))
    for later in range(position + 1, len(messages)):
        if type(message := messages[later]) is Assistant:
            break
        if type(message) is ToolResult:
            extras = message.extras and message.extras.replace(
                form=without(message.extras.form.thaw(), "no_id")
            )
            messages[later] = message.replace(
                call_id=ids.get(message.call_id, message.call_id), extras=extras
            )


def _is_restored(note: Note, messages: Sequence[Message]) -> bool:
    if note.code != "state.imported" or note.position is None or note.position >= len(messages):
        return False
    return type(turn := messages[note.position]) is Assistant and turn.state is not None
