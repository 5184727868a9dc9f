"""The system prompts and tools that have been read lately. Clients send them again with every request."""

import threading
from collections.abc import Hashable, Sequence

from cachetools import LRUCache

from midline.ir import Message, ProviderTool, Tool, leading_system

Tools = Sequence[Tool | ProviderTool]

_PROMPT_BYTES = 2**20
_TOOL_BYTES = 4 * 2**20
_OVERHEAD = 8192


class Preambles:
    """A `reader` stands for one tenant and model, so that nothing is shared with another."""

    def __init__(self) -> None:
        self._prompts: LRUCache[Hashable, Message] = LRUCache(
            _PROMPT_BYTES, lambda message: min(len(message.text) + _OVERHEAD, _PROMPT_BYTES)
        )
        self._tools: LRUCache[Hashable, tuple[Tools, int]] = LRUCache(
            _TOOL_BYTES, lambda entry: min(entry[1] + _OVERHEAD, _TOOL_BYTES)
        )
        self._lock = threading.Lock()

    def with_known_prompt(self, reader: Hashable, messages: Sequence[Message]) -> list[Message]:
        """The messages, with each leading system message swapped for a known twin that has its caches."""
        count = leading_system(messages)
        with self._lock:
            prompt = [self._prompts.setdefault((reader, message), message) for message in messages[:count]]
        return [*prompt, *messages[count:]]

    def tools(self, reader: Hashable, source: bytes) -> Tools | None:
        """What this JSON was read as, if it is known."""
        with self._lock:
            return self._tools.get((reader, source), (None, 0))[0]

    def keep_tools(self, reader: Hashable, source: bytes, tools: Tools) -> None:
        with self._lock:
            self._tools[reader, source] = tools, len(source)
