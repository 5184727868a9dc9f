"""Putting values back into a reply as it streams, with the same result as for the whole reply.

What becomes of a placeholder can depend on what follows it, such as the host at the end of a command. So from
a placeholder on, a call is held until its arguments are whole, and text until its word or its code block
ends.
"""

import re
from collections.abc import Coroutine, Iterable
from typing import Any

from attrs import Factory, define

from midline.ir import AnyEvent, PartEnd, StreamEnd, ToolCallStart
from midline.middlewares.redact.json_text import is_json
from midline.middlewares.redact.restore import Restorer, edited
from midline.middlewares.redact.syntax.text import settled_length
from midline.toolkit import PLACEHOLDER, PREFIX, Delta

_BEGINNINGS = "|".join(PREFIX[:length] for length in range(1, len(PREFIX)))
_QUOTES = r"""[\\"']{0,32}"""  # a value may take the place of the quotes around its placeholder too
_UNFINISHED = re.compile(rf"{_QUOTES}(?:{PREFIX}[A-Z0-9_]{{0,44}}[0-9a-f]{{0,11}}|{_BEGINNINGS})?\Z")
_FIRST = re.compile(_QUOTES + PLACEHOLDER.pattern)
_LONGEST_UNFINISHED, _FREE_READING = 100, 2**18
_MOST_READINGS = 16  # of each character, on average. Past that it holds on for longer, which keeps it linear


@define
class _Part:
    tool: str | None = None
    passed: list[str] = Factory(list)
    """What the model wrote, as far as that has been passed on."""
    held: list[str] = Factory(list)
    is_waiting: bool = False
    """Whether what is held begins with a whole placeholder."""
    last: Delta | None = None
    length: int = 0
    read: int = 0
    """How many characters have been read to settle its placeholders."""


Passed = Iterable[AnyEvent] | Coroutine[Any, Any, Iterable[AnyEvent]]


class StreamRestorer:
    """Takes one attempt's events. Where values have to be looked up, it gives a coroutine."""

    def __init__(self, restorer: Restorer) -> None:
        self._restorer = restorer
        self._parts: dict[int, _Part] = {}

    def event(self, event: AnyEvent | StreamEnd) -> AnyEvent | Passed:
        if isinstance(event, Delta):
            return self._delta(event)
        if isinstance(event, StreamEnd):
            return self._ending(self._parts.values(), [])
        if isinstance(event, ToolCallStart):
            self._parts[event.index] = _Part(event.name)
            # Not every format says where a text ends.
            return self._ending([part for part in self._parts.values() if part.tool is None], [event])
        if isinstance(event, PartEnd) and event.index in self._parts:
            return self._ending([self._parts[event.index]], [event])
        return event

    def _delta(self, delta: Delta) -> Delta | Passed:
        part = self._parts.get(delta.index) or self._parts.setdefault(delta.index, _Part())
        part.last, part.length = delta, part.length + len(delta.text)
        if not part.held and PREFIX[0] not in delta.text and not delta.text.endswith(("\\", '"', "'")):
            part.passed.append(delta.text)
            return delta
        part.held.append(delta.text)
        passed = [] if part.is_waiting else _up_to_a_placeholder(part)
        end = _settled(part, delta.text) if part.is_waiting else 0
        return self._released(part, end, passed) if end else passed

    def _ending(self, parts: Iterable[_Part], then: list[AnyEvent]) -> Passed:
        holding = [part for part in parts if part.held]

        async def released() -> list[AnyEvent]:
            return [event for part in holding for event in await self._released(part, part.length, [])] + then

        return released() if holding else then

    async def _released(self, part: _Part, end: int, passed: list[AnyEvent]) -> list[AnyEvent]:
        """Pass on what is held up to the position `end`, with its values."""
        assert part.last is not None
        done, text = "".join(part.passed), "".join([*part.passed, *part.held])
        edits, _ = (
            await self._restorer.edits(text[:end], part.tool, len(done)) if part.is_waiting else ([], [])
        )
        part.passed, part.held, part.is_waiting = [text[:end]], [text[end:]], False
        return [
            *passed,
            part.last.replace(text=edited(text[:end], edits, len(done))),
            *_up_to_a_placeholder(part),
        ]


def _up_to_a_placeholder(part: _Part) -> list[AnyEvent]:
    """Pass on what is held, up to the first placeholder or to an ending that may become one."""
    assert part.last is not None
    text = "".join(part.held)
    first = _FIRST.search(text) if PREFIX in text else None
    stop = first or _UNFINISHED.search(text, len(text) - _LONGEST_UNFINISHED)
    cut = stop.start() if stop else len(text)
    part.passed.append(text[:cut])
    part.held, part.is_waiting = [text[cut:]] if text[cut:] else [], first is not None
    return [part.last.replace(text=text[:cut])] if cut else []


def _settled(part: _Part, latest: str) -> int:
    """Up to where a waiting part can be passed on now, or 0."""
    may_end = latest.rstrip().endswith("}") if part.tool else re.search(r"\s", latest)
    if not may_end or part.read > _MOST_READINGS * part.length + _FREE_READING:
        return 0
    part.read += part.length
    text = "".join([*part.passed, *part.held])
    if part.tool:
        return len(text) if is_json(text) else 0
    end = settled_length(text)
    return end if end > len(text) - sum(map(len, part.held)) else 0
