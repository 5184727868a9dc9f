"""A pass over a history that takes up where the conversation's previous request left off."""

from bisect import bisect_left
from collections.abc import Callable, Hashable, Sequence
from functools import wraps
from itertools import islice
from operator import itemgetter
from typing import Any, Concatenate, Generic, ParamSpec, TypeVar

from midline.ir.derived.progress import Progress, release, release_lost, save
from midline.ir.history import Message, differences
from midline.ir.turn import Assistant

Found = TypeVar("Found", bound=tuple[Any, ...])
P = ParamSpec("P")

_position = itemgetter(0)
_HOLDING_TURNS = 2  # so that a second try at the last turn can resume as well
_SWEPT_TURNS = 8


class Scan(Generic[Found]):
    """A pass over `messages` that skips what an earlier pass under the same `key` and `context` covered.

    Look at the positions from `start` on, append what you find to `entries` in order, and call `save`.
    An entry is a tuple that starts with its position, and may depend on the messages up to there and on
    `context`. `over_history` does this for you.

    Progress is kept on the history's last turn, and holds only what came before that turn. So it is freed
    with the history, and the pipeline itself keeps nothing.
    """

    __slots__ = (
        "_context",
        "_key",
        "_last_turn",
        "_messages",
        "_resumed_from",
        "_unbroken",
        "entries",
        "start",
    )

    def __init__(self, messages: Sequence[Message], key: Hashable, context: object = None) -> None:
        self._messages, self._key, self._context = messages, key, context
        self.start = self._last_turn = self._resumed_from = 0
        self._unbroken = False
        self.entries: list[Found] = []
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

    def save(self) -> None:
        """Keep the progress for the next request. `entries` must cover the whole history."""
        if end := self._last_turn:
            entries = self.entries[: bisect_left(self.entries, end, key=_position)]
            saved = self._messages[:end], entries, self._context, self._resumed_from, self._unbroken
            save(self._messages[end], self._key, saved)

    def _resume(
        self, position: int, seen: Sequence[Message], entries: list[Found], context: object, older: int
    ) -> None:
        if context == self._context:
            self.start = len(seen)
            if self._messages[: len(seen)] != seen:  # far quicker than looking for the place
                self.start = next(differences(seen, self._messages), min(len(seen), len(self._messages)))
            self.entries = entries[: bisect_left(entries, self.start, key=_position)]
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


def over_history(
    extend: Callable[Concatenate[Sequence[Message], int, list[Found], P], None],
) -> Callable[Concatenate[Sequence[Message], P], list[Found]]:
    """Make a pass over a history that does only what the previous request's pass left to do.

    `extend(messages, start, found, variant, *conditions)` appends to `found` what it finds from `start` on:
    tuples that begin with their position. Call the result without `start` and `found`, and it returns all of
    them. The other arguments mean what they do for `per_message`.
    """

    @wraps(extend)
    def scanned(messages: Sequence[Message], /, *args: P.args, **helpers: P.kwargs) -> list[Found]:
        scan: Scan[Found] = Scan(messages, (extend, args[:1]), args[1:])
        extend(messages, scan.start, scan.entries, *args, **helpers)
        scan.save()
        return scan.entries

    return scanned
