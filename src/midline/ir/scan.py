"""A pass over a history that takes up where the conversation's previous request left off."""

from bisect import bisect_left
from collections.abc import Hashable, Iterator, Sequence
from itertools import compress, count, islice
from operator import is_not, itemgetter
from typing import Any, Generic, TypeVar

from midline.ir.messages import Assistant, Message
from midline.ir.progress import Progress, release, release_lost, save

Entry = TypeVar("Entry", bound=tuple[Any, ...])

_position = itemgetter(0)
_HOLDING_TURNS = 2  # so that a second try at the last turn can resume as well
_SWEPT_TURNS = 8


def differences(old: Sequence[Message], new: Sequence[Message]) -> Iterator[int]:
    """The positions that hold another object, as far as both go."""
    return compress(count(), map(is_not, old, new))


class Scan(Generic[Entry]):
    """Iterate it for the positions that are new, and append what you find there to `entries`.

    An entry is a tuple that starts with its position. It may depend on the messages up to there, and on
    `context`. Append in order, and run the loop to its end: only then is the progress saved, and only
    then does `entries` cover the whole history.

    Progress is kept on the history's last turn, and holds only what came before that turn. So it is freed
    with the history, and the pipeline itself keeps nothing.
    """

    __slots__ = (
        *("_context", "_key", "_last_turn", "_messages"),
        *("_resumed_from", "_start", "_unbroken", "entries"),
    )

    def __init__(self, messages: Sequence[Message], key: Hashable, context: object = None) -> None:
        self._messages, self._key, self._context = messages, key, context
        self._start = self._last_turn = self._resumed_from = 0
        self._unbroken = False
        self.entries: list[Entry] = []
        turns = 0
        for position in range(len(messages) - 1, 0, -1):
            if type(messages[position]) is Assistant:
                self._last_turn, turns = self._last_turn or position, turns + 1
                progress: Progress | None = messages[position].memo.get(Progress)
                if progress and (saved := progress.by_scan.get(key)):
                    seen, entries, context_then, older, was_unbroken = saved
                    self._resume(position, seen, entries, context_then, older)
                    self._unbroken = turns <= _HOLDING_TURNS
                    if self._unbroken and was_unbroken:
                        return
                    break
        self._release_replaced()

    def __iter__(self) -> Iterator[int]:
        yield from range(self._start, len(self._messages))
        if end := self._last_turn:
            entries = self.entries[: bisect_left(self.entries, end, key=_position)]
            saved = self._messages[:end], entries, self._context, self._resumed_from, self._unbroken
            save(self._messages[end], self._key, saved)

    def _resume(
        self, position: int, seen: Sequence[Message], entries: list[Entry], context: object, older: int
    ) -> None:
        if context == self._context:
            self._start = len(seen)
            if self._messages[: len(seen)] != seen:  # far quicker than looking for the place
                self._start = next(differences(seen, self._messages), min(len(seen), len(self._messages)))
            self.entries = entries[: bisect_left(entries, self._start, key=_position)]
        if older:
            release(seen[older], self._key)
        self._resumed_from = position if position < self._last_turn else 0

    def _release_replaced(self) -> None:
        """Where a turn has been replaced by a copy, the original still holds progress that nothing reads."""
        messages = self._messages
        turns = (p for p in range(self._last_turn, 0, -1) if type(messages[p]) is Assistant)
        for position in islice(turns, _HOLDING_TURNS, _SWEPT_TURNS):
            own: Progress | None = messages[position].memo.get(Progress)
            if own is None or self._key not in own.by_scan:
                release_lost(messages[position - 1], self._key)
