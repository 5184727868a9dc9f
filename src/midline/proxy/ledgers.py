"""Keeping what `Redact` has learnt in the side store, since an app trims, edits and quotes its history."""

import os
from collections.abc import Iterator, Sequence
from itertools import chain, islice, takewhile
from typing import NamedTuple

from midline.basics import jsonio
from midline.basics.jsonio import Json
from midline.ir import Assistant, Message, TurnPart
from midline.middlewares.redact.ledger import Ledger, Row
from midline.middlewares.redact.records import Claim, by_placeholder, claims_in, content_of
from midline.middlewares.redact.vault import Known
from midline.proxy import clues, passages
from midline.proxy.side_store import Entries
from midline.sensitive.placeholders import kind_of
from midline.sensitive.secret import Secret

RECORD = "ledger"
"""On a stored turn: the names of its ledger's pages, and a digest of the messages before the first turn."""
_MOST_SENTENCES = 20_000


class Filing(NamedTuple):
    """What is stored along with a reply."""

    record: Json
    values: dict[bytes, bytes]
    pages: list[bytes]


class Recalled(NamedTuple):
    ledger: Ledger
    names: dict[bytes, str]
    """By stored page. They are random, so that guesses at a value cannot be tried against the store."""
    opening: str

    def filing(self, ledger: Ledger, restored_parts: Sequence[TurnPart]) -> Filing:
        """`ledger` is that of the request as it was sent."""
        names = {page: self.names.get(page) or os.urandom(16).hex() for page in _pages(ledger.rows)}
        values = {_clue_of(name): page for page, name in names.items() if page not in self.names}
        masked = [row.known.claim for row in ledger.rows]
        for passage, hint, claims in passages.holding(map(content_of, restored_parts), masked):
            values[_clue_for(hint)] = b""
            values[_clue_in(passage)] = jsonio.dump(by_placeholder(claims))
        return Filing({"pages": list(names.values()), "opening": self.opening}, values, list(names))


async def recall(messages: Sequence[Message], entries: Entries) -> Recalled:
    """The ledger of the last turn that was found, with the values that newer text has from any reply."""
    newer, turn = _since_last_found(messages)
    first = list(takewhile(lambda message: type(message) is not Assistant, messages))
    opening = clues.digest_of(first).hex()[:16]
    names: list[str] = turn.records[RECORD]["pages"] if turn else []
    # Apps put summaries and memories there. The cache is then lost, so values can be masked from the start.
    begins_anew = turn is not None and turn.records[RECORD]["opening"] != opening

    texts = (text for message in (newer + first if begins_anew else newer) for text in message.strings())
    sentences = list(islice(chain.from_iterable(map(passages.sentences_of, texts)), _MOST_SENTENCES))
    hints = list(map(_clue_for, passages.hints_of(sentences)))
    kept = await entries.recall([*map(_clue_of, names), *hints])
    hinted = (index for index, hint in enumerate(hints) if hint in kept)
    quotes = await entries.recall(
        _clue_in(p) for index in hinted for p in passages.ending_at(index, sentences)
    )

    pages = {entry.value: name for name in names if (entry := kept.get(_clue_of(name)))}
    rows = [row._replace(head=None) if begins_anew else row for page in pages for row in _rows_in(page)]
    quoted = [claim for entry in quotes.values() for claim in claims_in(jsonio.parse(entry.value))]
    head = turn.state.checksum if turn and turn.state and not begins_anew else None
    return Recalled(Ledger(rows, quoted, head), pages, opening)


def _since_last_found(messages: Sequence[Message]) -> tuple[list[Message], Assistant | None]:
    """The messages after it, the newest first, and the turn."""
    newer: list[Message] = []
    for message in reversed(messages):
        if type(message) is Assistant and RECORD in message.records:
            return newer, message
        newer.append(message)
    return newer, None


def _clue_of(name: str) -> bytes:
    return f"ledger {name}".encode()


def _clue_for(hint: int) -> bytes:
    return b"hint %d" % hint


def _clue_in(passage: str) -> bytes:
    return f"passage {passage}".encode()


def _pages(rows: Sequence[Row]) -> Iterator[bytes]:
    """Their lengths are falling powers of two, so that most stay as they are when a row is added."""
    while rows:
        length = 1 << len(rows).bit_length() - 1
        page, rows = rows[:length], rows[length:]
        yield jsonio.dump(
            [[head, k.claim.placeholder, k.is_named_by_place, *k.spellings()] for head, k in page]
        )


def _rows_in(page: bytes) -> Iterator[Row]:
    for head, name, is_named_by_place, value, *escaped in jsonio.parse(page):
        claim = Claim(kind_of(name), Secret(value), name)
        yield Row(head, Known(claim, is_named_by_place, *map(Secret, escaped)))
