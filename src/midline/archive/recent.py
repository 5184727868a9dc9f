"""A bounded cache of loaded conversations, so that a worker does not start each request from nothing."""

from collections.abc import Sequence
from contextlib import suppress
from itertools import compress, count
from operator import ne
from typing import Any, NamedTuple

from cachetools import LRUCache

from midline.archive.entries import from_entries
from midline.archive.text import loads, split_entries
from midline.basics import jsonio
from midline.basics.forks import Lock
from midline.errors import ConfigurationError
from midline.ir import Message
from midline.ir.history import checked_messages
from midline.sensitive.frames import hides_locals

_BYTES_PER_MESSAGE = 1024


class _Loaded(NamedTuple):
    """One conversation's stored entries, and the messages that were read from them."""

    entries: Sequence[str | bytes] = ()
    messages: Sequence[Message] = ()

    def size(self) -> int:
        return sum(map(len, self.entries)) + _BYTES_PER_MESSAGE * len(self.entries)


class Recent:
    """The conversations that this process has loaded lately. Each store has one of its own by default.

    As far as a conversation's stored text begins as it did at the last load, you get the very same message
    objects, with all that was worked out for them. The text is always read and compared, so nothing is stale.

    Args:
        max_bytes: How much stored text it holds, counting 1 KiB more for each message. The conversation that
            was loaded longest ago goes first, and a larger one is not kept. With 0 it keeps nothing.
    """

    def __init__(self, max_bytes: int = 32 * 2**20) -> None:
        if type(max_bytes) is not int or max_bytes < 0:
            raise ConfigurationError(f"Recent takes a whole number of bytes, 0 or more, not {max_bytes!r}.")
        self._loaded: LRUCache[str, _Loaded] = LRUCache(max_bytes, _Loaded.size)
        self._lock = Lock()

    @hides_locals
    def loads(self, conversation: str, text: str | bytes) -> list[Message]:
        """`midline.loads`, for a `text` that is the latest archive of the `conversation` with this name."""
        with suppress(ValueError):  # it is not as `dumps` wrote it, and `loads` reads it or says why not
            return list(checked_messages(self.read(conversation, split_entries(text))))
        return loads(text)

    def forget(self, conversation: str) -> None:
        """Let go of the `conversation` with this name."""
        with self._lock.held():
            self._loaded.pop(conversation, None)

    def read(self, conversation: str, entries: Sequence[str | bytes]) -> list[Message]:
        """The messages of a `conversation`, from the JSON `entries` that a store has for it."""
        # Only a common beginning is reused: what is cached on a message can depend on those before it.
        with self._lock.held():
            known = self._loaded.pop(conversation, _Loaded())
        changed = compress(count(), map(ne, known.entries, entries))
        same = next(changed, min(len(known.entries), len(entries)))
        source = f"Conversation {conversation!r}"
        messages = [*known.messages[:same], *from_entries(map(jsonio.parse, entries[same:]), source, same)]
        with self._lock.held(), suppress(ValueError):  # it is larger than the whole cache
            self._loaded[conversation] = _Loaded(tuple(entries), tuple(messages))
        return messages

    def __reduce__(self) -> tuple[Any, ...]:
        return Recent, (self._loaded.maxsize,)
