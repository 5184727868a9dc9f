"""A pass over a history that takes up where the conversation's previous request left off."""

from bisect import bisect_left
from collections.abc import Hashable, Iterator, Sequence
from itertools import compress, count
from operator import is_not, itemgetter
from typing import Any, Generic, TypeVar

from midline.ir.messages import Assistant, Message

Entry = TypeVar("Entry", bound=tuple[Any, ...])

_position = itemgetter(0)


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

    __slots__ = ("_context", "_key", "_last_turn", "_messages", "_resumed_from", "_start", "entries")

    def __init__(self, messages: Sequence[Message], key: Hashable, context: object = None) -> None:
        self._messages, self._key, self._context = messages, (Scan, key), context
        self._start = self._last_turn = self._resumed_from = 0
        self.entries: list[Entry] = []
        for position in range(len(messages) - 1, 0, -1):
            if type(messages[position]) is Assistant:
                self._last_turn = self._last_turn or position
                if progress := messages[position].memo.get(self._key):
                    self._resume(position, *progress)
                    break

    def __iter__(self) -> Iterator[int]:
        yield from range(self._start, len(self._messages))
        if end := self._last_turn:
            entries = self.entries[: bisect_left(self.entries, end, key=_position)]
            progress = self._messages[:end], entries, self._context, self._resumed_from
            self._messages[end].remember(self._key, progress)

    def _resume(
        self, position: int, seen: Sequence[Message], entries: list[Entry], context: object, older: int
    ) -> None:
        if context == self._context:
            self._start = next(differences(seen, self._messages), min(len(seen), len(self._messages)))
            self.entries = entries[: bisect_left(entries, self._start, key=_position)]
        # Two turns hold progress at any time, so that a second try at the last one can resume as well.
        if older:
            seen[older].memo.pop(self._key, None)
        self._resumed_from = position if position < self._last_turn else 0
