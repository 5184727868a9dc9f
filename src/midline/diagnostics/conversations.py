"""Telling a log's interleaved conversations apart, in bounded memory."""

from collections import OrderedDict
from itertools import count
from typing import NamedTuple

from midline.diagnostics.cache import MeasuredBody
from midline.diagnostics.causes import HISTORY_ROLES

_MEMORY = 96 * 2**20
_BYTES_PER_BLOCK = 450
_CANDIDATES_PER_ANCHOR = 64


class LatestRequest(NamedTuple):
    """A conversation's latest request."""

    number: int
    sent: MeasuredBody
    said: frozenset[int]
    turns: frozenset[int]
    anchors: frozenset[int]
    size: int


class Conversations:
    """Matches by what was said, not by prefix, since a broken prefix is what an audit is looking for."""

    def __init__(self) -> None:
        self._heads: OrderedDict[int, LatestRequest] = OrderedDict()
        self._by_anchor: dict[int, dict[int, None]] = {}
        self._numbers = count(1)
        self._size = 0

    def follow(self, sent: MeasuredBody) -> tuple[int, MeasuredBody | None]:
        """The number of the conversation that `sent` belongs to, and its previous request if it has one."""
        history = [block for block in sent.blocks if block.role in HISTORY_ROLES]
        said = frozenset(hash(block.text) for block in history)
        turns = [hash(block.text) for block in history if block.role == "assistant"]
        # Only the opening's first line: context may have been appended to it for one request.
        opening = {hash(("opening", block.text[:200].partition("\n")[0])) for block in history[:1]}

        numbers = {number for anchor in (*turns, *opening) for number in self._by_anchor.get(anchor, ())}
        scores = [(_score(self._heads[number], said), -number) for number in numbers if turns]
        score, best = max(scores, default=(0, 0))
        previous = self._forget(-best) if score else None

        size = sum(block.text.__sizeof__() + _BYTES_PER_BLOCK for block in sent.blocks) + 2000
        number = previous.number if previous else next(self._numbers)
        self._remember(
            LatestRequest(number, sent, said, frozenset(turns), frozenset(turns[-4:] or opening), size)
        )
        return number, previous.sent if previous else None

    def _remember(self, head: LatestRequest) -> None:
        self._heads[head.number] = head
        self._size += head.size
        for anchor in head.anchors:
            numbers = self._by_anchor.setdefault(anchor, {})
            numbers[head.number] = None
            if len(numbers) > _CANDIDATES_PER_ANCHOR:
                del numbers[next(iter(numbers))]
        while self._size > _MEMORY and len(self._heads) > 1:
            self._forget(next(iter(self._heads)))

    def _forget(self, number: int) -> LatestRequest:
        head = self._heads.pop(number)
        self._size -= head.size
        for anchor in head.anchors & self._by_anchor.keys():
            self._by_anchor[anchor].pop(number, None)
            if not self._by_anchor[anchor]:
                del self._by_anchor[anchor]
        return head


def _score(head: LatestRequest, said: frozenset[int]) -> float:
    """How surely a request that says these things continues `head`. 0 if it does not."""
    kept = len(head.said & said)
    if not head.turns:
        return 0.5 + kept / len(head.said) / 4
    if 2 * kept <= min(len(head.said), len(said)) and not head.turns <= said:
        return 0
    return kept / len(head.said) + len(head.turns & said) / len(head.turns)
