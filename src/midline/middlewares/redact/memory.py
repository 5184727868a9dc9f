"""One tenant's memory of masked values, in the side store.

It answers two questions: what a placeholder stands for, and which remembered values are in a text. Each value
is stored under its placeholder and under its own text, and encrypted with a secret derived from that, so it
can be read only by someone who has one of the two already.

To find values in a text without knowing them, there is a log of *hints*. A hint has 16 bits of a checksum of
the value's longest word, where that word is in it, and 16 bits of a checksum of the whole. Only text that
fits a hint is looked up. Each process follows the log, which is kept by periods so that old hints expire.
"""

import hmac
import os
import re
import struct
import time
from base64 import b64encode
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from hashlib import pbkdf2_hmac
from itertools import chain
from typing import Any, NamedTuple, Protocol
from zlib import crc32

from cachetools import LRUCache

from midline.basics import jsonio
from midline.basics.forks import Lock
from midline.errors import StoreError
from midline.middlewares.redact.destination import Origin
from midline.middlewares.redact.known import Known, from_row, relatives_of, skeleton, to_row
from midline.middlewares.redact.records import Claim
from midline.sensitive.escapes import readings
from midline.sensitive.secret import Secret

VERSION = 1
_HEAD = b"memory"
_HINT = struct.Struct(">HBBH")
_NO_HINT = bytes(_HINT.size)  # which still shows that the memory is not empty
_WORD = re.compile(r"[A-Za-z0-9]+|[^\x00-\x7f]")
_LONGEST_PHRASE = 255
_STRETCH = 2**17  # of one search, during which Python runs no other thread
_PERIODS = 3  # that are read, each half as long as an entry lasts
_PAGES_AT_ONCE = 256
_LIST_PAGE, _MOST_PAGES = 16, 256
_MOST_HOSTS, _MOST_ORIGINS = 64, 8
_MOST_TRIES = 50
_TENANTS, _MOST_WRITTEN = 4096, 100_000
_ROUNDS = 256  # a placeholder has only 48 bits, so each guess at one is made dearer


class TenantEntries(Protocol):
    """One tenant's view of the side store."""

    seconds: float
    is_paid: Callable[[], bool]

    @property
    def blocking(self) -> bool: ...

    async def values(self, clues: Iterable[bytes]) -> Mapping[bytes, bytes]: ...

    async def keep(self, values: Mapping[bytes, bytes], owner: bytes, *, lifetimes: float = 1) -> None: ...

    def digest(self, clue: bytes) -> bytes: ...

    def error_for(self, failure: str) -> StoreError: ...


class Remembered(NamedTuple):
    """A value in the tenant's memory, with its origin."""

    known: Known
    origin: Origin
    is_searched_for: bool = False
    """Whether the value is also stored under its text, to be found where its placeholder is not."""


class Log:
    """The hints of one tenant that this process has read in one period. Threads share it, and only add."""

    def __init__(self, salt: bytes, period: int) -> None:
        self.salt, self.period = salt, period
        self.lengths = dict.fromkeys(range(period - _PERIODS + 1, period + 1), 0)
        """How many pages have been read, by period."""
        self.hints: dict[int, frozenset[tuple[int, int, int]]] = {}
        """The offset, length and checksum of each phrase, by the checksum of its longest word."""
        self.current: set[bytes] = set()
        """The hints in this period's pages."""
        self.pending: set[bytes] = set()
        self.written: set[Hashable] = set()
        """The entries that this process has stored in this period."""
        self.pages: dict[str, list[Known]] = {}
        """The pages of conversations' lists that this process has read lately, by name."""
        self.origins: dict[str, list[Any]] = {}
        """The entries of the placeholders in `written`, for a reply that comes while the store is down."""
        self.last_page: dict[bytes, bytes] = {}
        """The page that was read last, by its clue. A store that lacks it has lost entries."""

    @property
    def version(self) -> int:
        """The number of pages read, which is 0 for an empty memory."""
        return sum(self.lengths.values())

    def clue(self, period: int, number: int) -> bytes:
        return b"hints %b %d %d" % (self.salt, period, number)

    def next_clues(self, count: int) -> list[bytes]:
        return [
            self.clue(period, n)
            for period, start in self.lengths.items()
            for n in range(start, start + count)
        ]

    def read(self, pages: Mapping[bytes, bytes]) -> None:
        for period, number in list(self.lengths.items()):
            while page := pages.get(self.clue(period, number)):
                for word, *place in filter(any, _HINT.iter_unpack(page)):
                    self.hints[word] = self.hints.get(word, frozenset()) | {(place[0], place[1], place[2])}
                if period == self.period:
                    self.current.update(page[at : at + _HINT.size] for at in range(0, len(page), _HINT.size))
                self.last_page, number = {self.clue(period, number): page}, number + 1
            self.lengths[period] = max(number, self.lengths[period])

    def phrases_in(self, text: str) -> Iterator[str]:
        """The skeletons of the stretches of `text` that fit a hint."""
        for reading in readings(text) if self.hints else ():
            starts = range(0, len(reading), _STRETCH)
            every = chain.from_iterable(
                _WORD.findall(reading, at, at + _STRETCH + _LONGEST_PHRASE + 1) for at in starts
            )
            words = {word for word in set(every) if _checksum(word) in self.hints}
            for word in _WORD.finditer(reading) if words else ():
                if word[0] in words:
                    start, reach = word.start(), 4 * _LONGEST_PHRASE
                    before = skeleton(reading[max(0, start - reach) : start])
                    rest = skeleton(reading[start : start + reach])
                    for offset, length, check in self.hints[_checksum(word[0])]:
                        phrase = before[len(before) - offset :] + rest[: length - offset]
                        if _checksum(phrase) == check:
                            yield phrase


def _checksum(text: str) -> int:
    return crc32(jsonio.utf8(text)) & 0xFFFF


def _hint_for(text: str) -> tuple[str, bytes] | None:
    """The phrase that a text is looked up by, and the hint that leads to it."""
    phrase = skeleton(text)[:_LONGEST_PHRASE]
    words = (word for word in _WORD.finditer(text) if word.end() <= _LONGEST_PHRASE)
    if (word := max(words, key=lambda word: len(word[0]), default=None)) is None:
        return None
    return phrase, _HINT.pack(
        _checksum(word[0]), len(skeleton(text[: word.start()])), len(phrase), _checksum(phrase)
    )


class Memories:
    """Opens tenants' memories, and keeps what this process has read of the latest ones."""

    def __init__(self, *, is_salted: bool = True) -> None:
        """Without `is_salted`, placeholders come from their positions, so that they repeat in snapshots."""
        self._logs: LRUCache[bytes, Log] = LRUCache(_TENANTS)
        self._lock, self._salt_bytes = Lock(), 16 if is_salted else 0

    async def open(self, entries: TenantEntries) -> "Memory":
        """Open a tenant's memory as it is now. As a rule that takes one read."""
        tenant, period = entries.digest(_HEAD), int(time.time() // (entries.seconds / 2))
        with self._lock.held():
            log = self._logs.get(tenant)
        last_page = log.last_page if log else {}
        found = dict(await entries.values([_HEAD, *last_page, *(log.next_clues(1) if log else ())]))
        if _HEAD not in found or any(found.pop(clue, None) != page for clue, page in last_page.items()):
            log = None  # the store is new or has been set back, so what this process wrote may be gone
        if _HEAD not in found:
            made = jsonio.dump({"version": VERSION, "salt": os.urandom(self._salt_bytes).hex()})
            await entries.keep({_HEAD: made}, b"")
            found = {_HEAD: made, **await entries.values([_HEAD])}  # another worker may have been first
        head = jsonio.parse(found[_HEAD])
        if head["version"] > VERSION:
            raise StoreError(f"The side store has a memory of version {head['version']}. Upgrade midline.")
        if log is None or (log.salt, log.period) != (head["salt"].encode(), period):
            log = Log(head["salt"].encode(), period)
            found = dict(await entries.values(log.next_clues(1)))
        memory = Memory(entries, log)
        await memory.catch_up(found)
        with self._lock.held():
            self._logs[tenant] = log
        return memory


class Memory:
    """A tenant's memory, for one request. The request brings it as `request.kept(Memory)`."""

    def __init__(self, entries: TenantEntries, log: Log, section: str = "") -> None:
        self.entries, self.log, self._section = entries, log, section

    def section(self, name: str) -> "Memory":
        """A part of this memory whose values are found from no other part."""
        return Memory(self.entries, self.log, name)

    async def catch_up(self, pages: Mapping[bytes, bytes]) -> None:
        """Read the log to its end, given the answer to a first look at it."""
        count = 1
        while pages.keys() - {_HEAD}:
            self.log.read(pages)
            pages = await self.entries.values(self.log.next_clues(count))
            count = min(4 * count, _PAGES_AT_ONCE)

    async def recall(self, placeholders: Iterable[str]) -> dict[str, Remembered]:
        """What these placeholders stand for, each with the files and hosts of all its origins."""
        names = list(placeholders)
        try:
            origins = await self._origins_of(names)
        except StoreError:
            # Origins are only added, so with those read earlier a value goes to no place where it should not.
            origins = {name: self.log.origins.get(self._section + name, []) for name in names}
            if not (self.entries.is_paid() and all(origins.values())):
                raise
        return {name: _merged(entries) for name, entries in origins.items() if entries}

    async def _origins_of(self, placeholders: Iterable[str]) -> dict[str, list[Any]]:
        """The stored entries of each placeholder: one for each origin, since an entry is never changed."""
        clues = {name: self._clue(name) for name in placeholders} if self.log.version else {}
        numbered = {name: [clue + bytes([n]) for n in range(_MOST_ORIGINS)] for name, clue in clues.items()}
        found = await self.entries.values(chain.from_iterable(numbered.values())) if clues else {}
        return {name: [jsonio.parse(found[c]) for c in each if c in found] for name, each in numbered.items()}

    async def recognise(self, keys: Iterable[str]) -> list[Known]:
        """The values that are remembered under these placeholders and phrases."""
        clues = [self._clue(key) + b"\0" for key in keys]
        found = await self.entries.values(clues) if clues else {}
        return [from_row(jsonio.parse(entry)[0]) for entry in found.values()]

    def lacks(self, claim: Claim) -> bool:
        """Whether this process has yet to store the value in this period."""
        return claim not in self.log.written

    async def remember(self, values: Sequence[Remembered]) -> None:
        """Store each value under its placeholder and, if it is searched for, under its phrases."""
        entries: dict[bytes, bytes] = {}
        written: set[Hashable] = set()
        origins: dict[str, list[Any]] = {}
        hints = {_NO_HINT}
        news = {value.known.claim: value for value in values if _origin_key(value) not in self.log.written}
        stored = await self._origins_of(claim.placeholder for claim in news)
        for claim, value in news.items():
            earlier, (source, files, hosts, meaning) = stored.get(claim.placeholder, []), value.origin
            known, hosts = value.known._replace(before="", after=""), hosts[:_MOST_HOSTS]
            has_all = earlier and {*files, *hosts} <= {
                name for entry in earlier for name in entry[2] + entry[3]
            }
            if not has_all and len(earlier) < _MOST_ORIGINS:
                clue = self._clue(claim.placeholder) + bytes([len(earlier)])
                entries[clue] = jsonio.dump([to_row(known), source, files, hosts, meaning.reveal()])
                earlier = [*earlier, jsonio.parse(entries[clue])]
            origins[self._section + claim.placeholder] = earlier
            written |= {claim, _origin_key(value)}
        for known in (value.known for value in values if value.is_searched_for):
            encoded = [b64encode(jsonio.utf8(known.claim.value.reveal())).decode()] if known.spreads else []
            for spelling in *known.spellings(), *relatives_of(known), *encoded:
                found = _hint_for(known.before + spelling + known.after)
                if found and (known.claim, found[0]) not in self.log.written:
                    entries[self._clue(found[0]) + b"\0"] = jsonio.dump([to_row(known)])
                    written.add((known.claim, found[0]))
                    hints.add(found[1])
        if entries:
            await self.entries.keep(entries, b"")
        if written:
            await self._add_to_log(hints)
            if len(self.log.written) > _MOST_WRITTEN:
                self.log.written.clear()
                self.log.origins.clear()
            self.log.written |= written
            self.log.origins |= origins

    async def keep_list(self, values: Sequence[Known]) -> list[str]:
        """Store the values of one conversation, and give the names of the pages that they are on.

        Only a turn of that conversation has those names. Most pages stay as they are when a value is added.
        """
        starts = range(0, len(values), _LIST_PAGE)
        pages = [jsonio.dump([*map(to_row, values[start : start + _LIST_PAGE])]) for start in starts]
        named = {hmac.digest(self.log.salt, page, "sha256")[:16].hex(): page for page in pages}
        if new := {name: page for name, page in named.items() if name not in self.log.written}:
            await self.entries.keep({f"list {name}".encode(): page for name, page in new.items()}, b"")
            self.log.written.update(new)
        return list(named)

    async def recall_list(self, names: Sequence[str]) -> list[Known]:
        """The values on these pages."""
        pages = self.log.pages
        if missing := {f"list {name}".encode(): name for name in names if name not in pages}:
            found = await self.entries.values(missing)
            self.log.pages = pages = (
                pages if len(pages) < _MOST_PAGES else {n: pages[n] for n in names if n in pages}
            )
            pages |= {missing[clue]: [*map(from_row, jsonio.parse(page))] for clue, page in found.items()}
        return [known for name in names for known in pages.get(name, ())]

    async def _add_to_log(self, hints: set[bytes]) -> None:
        """Append hints to the log. A page's first writer wins, so each writes all that are pending."""
        log = self.log
        log.pending |= hints
        for _ in range(_MOST_TRIES):
            if hints <= log.current:
                log.pending -= hints
                return
            page = b"".join((log.pending | hints) - log.current)
            clue = log.clue(log.period, log.lengths[log.period])
            await self.entries.keep({clue: page or _NO_HINT}, b"", lifetimes=_PERIODS / 2)
            await self.catch_up(await self.entries.values([clue]))
        raise self.entries.error_for("The side store did not take the hints of newly masked values.")

    def _clue(self, key: str) -> bytes:
        return b"value " + pbkdf2_hmac("sha256", jsonio.utf8(self._section + key), self.log.salt, _ROUNDS)


def _origin_key(value: Remembered) -> Hashable:
    return value.known.claim, hash((*value.origin.files, *value.origin.hosts[:_MOST_HOSTS]))


def _merged(entries: Sequence[Any]) -> Remembered:
    row, source, _, _, meaning = entries[0]
    files, hosts = ([name for entry in entries for name in entry[column]] for column in (2, 3))
    return Remembered(from_row(row), Origin(source, files, hosts, Secret(meaning)))
