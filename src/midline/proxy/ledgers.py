"""Keeping what `Redact` has learnt in the side store, since an app trims, edits and quotes its history."""

import os
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from midline.basics import jsonio
from midline.basics.jsonio import Json
from midline.ir import Assistant, Message, TurnPart, leading_system
from midline.middlewares.redact.ledger import Ledger
from midline.middlewares.redact.records import Claim, content_of
from midline.middlewares.redact.vault import Known
from midline.proxy import clues, passages
from midline.proxy.side_store import Entries
from midline.sensitive.placeholders import kind_of
from midline.sensitive.secret import Secret

RECORD = "ledger"
"""On a stored turn: the name of its conversation's ledger, and the digest of the system prompt."""
_MOST_PASSAGES = 20_000


class Filing(NamedTuple):
    """What is stored along with a reply."""

    record: Json
    values: dict[bytes, bytes]
    content: bytes
    """The ledger itself."""


class Recalled(NamedTuple):
    ledger: Ledger
    name: str
    """Random, so that a value cannot be found by trying guesses against the store."""
    content: bytes
    opening: str

    def filing(self, ledger: Ledger, restored_parts: Sequence[TurnPart]) -> Filing:
        """`ledger` is that of the request as it was sent. One that is unchanged is not stored again."""
        name, content, values = self.name, _dumped(ledger), {}
        if content != self.content:
            name = os.urandom(16).hex() if content else ""
            values = {_clue_of(name): content} if content else {}
        hidden = [known.claim for known in ledger.hidden]
        for passage, claims in passages.holding(map(content_of, restored_parts), hidden):
            values[_clue_in(passage)] = jsonio.dump({c.placeholder: c.value.reveal() for c in claims})
        return Filing({"name": name, "opening": self.opening}, values, content)


async def recall(messages: Sequence[Message], entries: Entries) -> Recalled:
    """The ledger of the last turn that was found, with the values that newer text has from any reply."""
    newer, record = _since_last_found(messages)
    name, opening = record.get("name", ""), clues.opening_of(messages)[:8].hex()
    if record and record["opening"] != opening:
        newer += messages[: leading_system(messages)]
    texts = (text for message in newer for text in message.strings())
    asked = list(map(_clue_in, islice(passages.of(texts), _MOST_PASSAGES)))
    kept = await entries.recall([*asked, _clue_of(name)] if name else asked)

    content = entry.value if (entry := kept.pop(_clue_of(name), None)) else b""
    quoted = [claim for entry in kept.values() for claim in _claims_in(entry.value)]
    return Recalled(_loaded(content)._replace(quoted=quoted), name, content, opening)


def _since_last_found(messages: Sequence[Message]) -> tuple[list[Message], Json]:
    """The messages after it, the newest first, and its record."""
    newer: list[Message] = []
    for message in reversed(messages):
        if type(message) is Assistant and RECORD in message.records:
            return newer, message.records[RECORD]
        newer.append(message)
    return newer, {}


def _clue_of(name: str) -> bytes:
    return f"ledger {name}".encode()


def _clue_in(passage: str) -> bytes:
    return f"passage {passage}".encode()


def _claims_in(content: bytes) -> Iterator[Claim]:
    return (Claim(kind_of(name), Secret(value), name) for name, value in jsonio.parse(content).items())


def _dumped(ledger: Ledger) -> bytes:
    hidden = [[k.claim.placeholder, k.is_named_by_place, *k.spellings()] for k in ledger.hidden]
    seen = sorted(value.reveal() for value in ledger.seen)
    return jsonio.dump({"hidden": hidden, "seen": seen}) if hidden or seen else b""


def _loaded(content: bytes) -> Ledger:
    if not content:
        return Ledger()
    stored = jsonio.parse(content)
    hidden = [
        Known(Claim(kind_of(name), Secret(value), name), is_named_by_place, *map(Secret, escaped))
        for name, is_named_by_place, value, *escaped in stored["hidden"]
    ]
    return Ledger(hidden, frozenset(map(Secret, stored["seen"])))
