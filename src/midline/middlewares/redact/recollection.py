"""What one request takes from its tenant's memory, and what its reply records for the next one.

A value that the memory knows is masked in all that is new in a request. What has been sent already stays as
it was, to keep the cache. So each reply records a digest of the messages that it answered, and the values
that were recalled for them. The last turn whose digest still fits is where the new part begins.
"""

from collections.abc import Iterable, Sequence
from functools import partial
from hashlib import sha256
from typing import NamedTuple

from midline import ir
from midline.basics import jsonio
from midline.basics.jsonio import FrozenJson, Json, present
from midline.ir.envelope import AS_SENT
from midline.ir.parts.base import strings_seen_by
from midline.middlewares.redact import fields
from midline.middlewares.redact.known import Known
from midline.middlewares.redact.memory import Log, Memory
from midline.middlewares.redact.records import Claim
from midline.middlewares.redact.vault import Vault
from midline.sensitive.credentials import KNOWN_BY_SHAPE
from midline.sensitive.placeholders import PLACEHOLDER, PREFIX, kind_of
from midline.sensitive.secret import Secret

RECORD = "memory"
_LEDGER = "ledger"
"""The record that a stored turn of version 1 has in place of `RECORD`."""
MOST_CARRIED = 1000
_MOST_PLACEHOLDERS = 1000


class _Progress(NamedTuple):
    """A digest of the messages up to a turn, and what the turns so far have recorded for the memory."""

    position: int
    digest: bytes = b""
    settled: int = 0
    """The position of the last turn that answered the very messages that stand before it now."""
    recalled: tuple[tuple[int, tuple[str, ...]], ...] = ()
    """The lists of what was recalled for those messages, each with the position from which that is masked."""
    latest: int | None = None
    """The position of the last turn that came from the side store."""
    has_ciphertext: bool = False


class Recollection(NamedTuple):
    """The values that a request has from the memory and from its own turns' records."""

    salt: bytes | None
    """The tenant's salt. It is `None` when a conversation of version 1 resumes, so its placeholders stay."""
    earlier: Sequence[tuple[int, Known]]
    """The values that were recalled for earlier requests, each with the position from which it is masked."""
    start: int
    """The position from which `carried` and `found` are masked."""
    carried: Sequence[Known]
    """The conversation's own values, if its history has been changed and may have lost their labels."""
    found: Sequence[Known]
    """The remembered values that the new messages have, or have the placeholder of."""
    digest: bytes
    may_recall_more: bool
    """Whether the model may know placeholders that the request does not show, as from a compaction."""

    @property
    def has_any(self) -> bool:
        return bool(self.earlier or self.carried or self.found or self.may_recall_more)

    async def record(self, vault: Vault | None, memory: Memory) -> Json:
        """The reply's record, once the request has been masked with `vault`."""
        if vault is None:
            return {"sent": self.digest.hex()}
        earlier = {known for _, known in self.earlier}
        recalled = [known for known in vault.used if known not in earlier]
        if self.salt is None:
            recalled += (known for known in vault.by_value.values() if known.is_named_by_place)
        carried = [known for known in vault.by_value.values() if known.claim.kind not in KNOWN_BY_SHAPE]
        return present(
            sent=self.digest.hex(),
            recalled=await memory.keep_list(list(dict.fromkeys(recalled))) or None,
            carried=await memory.keep_list(carried[-MOST_CARRIED:]) or None,
        )


async def recollect(memory: Memory, request: ir.Request) -> Recollection:
    """Look up the values that the memory and the turns' records have for a request."""
    messages, log = request.messages, memory.log
    progress = _with_rest(messages, _progress(request, request.target.route.readable_scopes))
    latest = None if progress.latest is None else messages[progress.latest]
    carried: list[Known] = []
    is_old = type(latest) is ir.Assistant and RECORD not in latest.records
    # While the last turn still answers the messages before it, they have all that it carries.
    is_unchanged = progress.latest == progress.settled != 0
    if type(latest) is ir.Assistant and not is_unchanged:
        pages = () if is_old else latest.records[RECORD].get("carried", ())
        carried = await (_from_version_1(memory, messages) if is_old else memory.recall_list(pages))
    earlier = [
        (start, known) for start, pages in progress.recalled for known in await memory.recall_list(pages)
    ]

    keys: dict[str, None] = {}
    if log.version:
        for message in messages[progress.settled + bool(progress.settled) :]:
            keys |= _keys_in_message(message, log, log.version)
        keys |= _keys_in_tools(request.workings, log, log.version, request.tools, request.output)
        if request.extra_body:
            keys |= _keys_in(strings_seen_by(partial(fields.in_fields, request.extra_body)), log)
    found = await memory.recognise(keys)
    return Recollection(
        None if is_old else log.salt,
        earlier,
        progress.settled,
        carried,
        sorted(found, key=lambda known: (known.claim.placeholder, known.before, known.after)),
        progress.digest,
        progress.has_ciphertext and log.version > 0,
    )


@ir.over_history
def _progress(
    messages: Sequence[ir.Message], start: int, found: list[_Progress], scopes: frozenset[str]
) -> None:
    for position in range(start, len(messages)):
        if type(turn := messages[position]) is not ir.Assistant:
            continue
        progress = _with_rest(messages, found, position)._replace(position=position)
        if turn.state and turn.state.prefix != AS_SENT:
            progress = progress._replace(latest=position)
            record = turn.records.get(RECORD)
            if record and turn.state.scope in scopes and record.get("sent") == progress.digest.hex():
                recalled = ((progress.settled, tuple(record["recalled"])),) if "recalled" in record else ()
                progress = progress._replace(settled=position, recalled=progress.recalled + recalled)
        found.append(progress)


def _with_rest(
    messages: Sequence[ir.Message], found: Sequence[_Progress], end: int | None = None
) -> _Progress:
    """The progress once the messages from the last turn in `found` up to `end` are taken in."""
    progress = found[-1] if found else _Progress(0)
    digest, has_ciphertext = sha256(progress.digest), progress.has_ciphertext
    for message in messages[progress.position : end]:
        kinds = set(map(type, message.parts))
        has_ciphertext |= ir.Summary in kinds or ir.Native in kinds
        if ir.Ambient in kinds or message.hinted:  # these come and go from one request to the next
            lasting = [part for part in message.parts if type(part) is not ir.Ambient and not part.volatile]
            digest.update(message.with_parts(lasting).digest.encode() if lasting else b"")
        else:
            digest.update(message.digest.encode())
    return progress._replace(digest=digest.digest()[:16], has_ciphertext=has_ciphertext)


def _keys_in(strings: Iterable[str], log: Log) -> dict[str, None]:
    """The placeholders and phrases in some text that the memory may have."""
    keys: list[str] = []
    for text in strings:
        if PREFIX in text:
            keys += [*dict.fromkeys(match[0] for match in PLACEHOLDER.finditer(text))][:_MOST_PLACEHOLDERS]
        keys += log.phrases_in(text)
    return dict.fromkeys(keys)


@ir.per_message
def _keys_in_message(message: ir.Message, log: Log, version: int) -> dict[str, None]:
    return _keys_in(message.strings(), log)


@ir.per_conversation
def _keys_in_tools(
    workings: ir.Workings, log: Log, version: int, tools: fields.Tools, output: FrozenJson | None
) -> dict[str, None]:
    return _keys_in(strings_seen_by(partial(fields.in_tools, tools, output)), log)


async def _from_version_1(memory: Memory, messages: Sequence[ir.Message]) -> list[Known]:
    """The values in the pages of the last turn's ledger."""
    turns = [message for message in messages if type(message) is ir.Assistant]
    pages = next((turn.records[_LEDGER]["pages"] for turn in reversed(turns) if _LEDGER in turn.records), ())
    stored = await memory.entries.values(f"ledger {page}".encode() for page in pages)
    return [
        Known(
            Claim(kind_of(name), Secret(value), name),
            True,
            is_named_by_place,
            Secret(escaped[0]) if escaped else None,
        )
        for page in stored.values()
        for _, name, is_named_by_place, value, *escaped in jsonio.parse(page)
    ]
