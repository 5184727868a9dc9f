"""What scans leave on a turn, and how to find it again when later requests have a copy of that turn.

Progress is as large as the history before it, so it must not stay on every turn. It is filed, weakly,
by the message before its turn. A wrong find costs another conversation one full pass, and no more.
"""

from collections.abc import Hashable, Sequence
from typing import Any
from weakref import WeakValueDictionary, ref

from midline.ir.history import Message
from midline.ir.messages import MEMO_ENTRIES, ToolResult

Saved = tuple[Sequence[Message], list[Any], object, int, bool]
"""The messages before the turn, their entries, the context, the earlier turn that holds progress, and
whether the scan had found the previous request's."""


class Progress:
    """One turn's, for all scans together, so that a request files it only once."""

    __slots__ = ("__weakref__", "_shelf", "by_scan")

    def __init__(self, before_turn: Message) -> None:
        self.by_scan: dict[Hashable, Saved] = {}
        self._shelf = _shelves.setdefault(_label(before_turn), _Shelf())
        self._shelf[ref(self, self._shelf.discard)] = None

    def unfile(self) -> None:
        self._shelf.discard(ref(self))


class _Shelf(dict[ref[Progress], None]):
    """The progress on all turns that follow like messages, oldest first."""

    __slots__ = ("__weakref__",)

    def discard(self, filed: ref[Progress]) -> None:
        self.pop(filed, None)


_shelves: WeakValueDictionary[int, _Shelf] = WeakValueDictionary()


def save(turn: Message, key: Hashable, saved: Saved) -> None:
    progress: Progress | None = turn.memo.get(Progress)
    if progress is None or not 0 < len(progress.by_scan) < MEMO_ENTRIES:
        progress = turn.remember(Progress, Progress(saved[0][-1]))
    progress.by_scan[key] = saved


def release(turn: Message, key: Hashable) -> None:
    if progress := turn.memo.get(Progress):
        progress.by_scan.pop(key, None)
        if not progress.by_scan:
            turn.memo.pop(Progress, None)


def release_lost(before_turn: Message, key: Hashable) -> None:
    """Release the oldest progress that a scan left on a turn after a message like this one."""
    for filed in list(_shelves.get(_label(before_turn), ())):
        if (progress := filed()) and progress.by_scan.pop(key, None):
            if not progress.by_scan:  # the turn may never be seen again, and searches must stay short
                progress.unfile()
            return


def _label(message: Message) -> int:
    """What a message keeps when it is copied, gains ambient parts or, as a result, is cleared."""
    return hash(message.call_id if type(message) is ToolResult else message.text)
