"""Redacting one request: survey it, name what was found, and mask it."""

from collections.abc import Callable, Sequence
from itertools import chain
from operator import attrgetter, itemgetter
from typing import NamedTuple, TypeVar

from midline.errors import SensitiveData
from midline.ir import Assistant, Message, Note, Request, Scan, User, memo_key
from midline.middlewares.redact import fields
from midline.middlewares.redact.mask import Masker, Taken
from midline.middlewares.redact.policy import Policy
from midline.middlewares.redact.records import Claim, returns_to_author
from midline.middlewares.redact.strings import strings_of
from midline.middlewares.redact.survey import Sighting, Survey, Surveyor
from midline.middlewares.redact.vault import Vault

T = TypeVar("T")

_value, _secrets = attrgetter("value"), attrgetter("secrets")


class Redacted(NamedTuple):
    request: Request
    taken: Sequence[Taken] = ()
    fleeting: Sequence[Claim] = ()
    """Known values that the next request may not give away."""


class _Masked(NamedTuple):
    position: int
    message: Message
    taken: Taken
    note: Note


class Redaction:
    def __init__(self, policy: Policy, request: Request) -> None:
        self._policy, self._request = policy, request
        self._key = memo_key(policy.identity, request.target.route.readable_scopes)
        self._surveyor = Surveyor(policy, request.target, self._key)

    def run(self) -> Redacted:
        request, surveyor = self._request, self._surveyor
        originals = current = surveyor.sightings(request.original_messages)
        if request.messages is not request.original_messages:
            current = surveyor.sightings(request.messages, request.original_messages)
        in_tools = self._once_for_tools("survey", None, lambda: self._survey(fields.with_tools, "tools"))
        in_body = self._survey(fields.with_body, "body") if request.extra_body else None
        if not (originals or current or in_tools or in_body):
            return Redacted(request)

        vault = self._vault(originals, current, in_tools, in_body)
        masked = self._mask_messages(vault)
        messages = list(request.messages)
        for entry in masked:
            messages[entry.position] = entry.message
        taken, notes = [entry.taken for entry in masked], [entry.note for entry in masked]

        version = vault.version(len(messages))
        tools, from_tools = self._once_for_tools("mask", version, lambda: self._mask_tools(vault, in_tools))
        others = {"the tools": from_tools}
        if request.extra_body:
            masker = Masker(self._policy, vault, in_body, len(messages))
            request, others["extra_body"] = fields.with_body(request, masker.text), masker.taken
        for where, more in others.items():
            if more.kinds:
                taken.append(more)
                notes.append(self._note(more, where))

        spreading = vault.spreading
        secrets = chain(request.secrets, map(_value, spreading), *map(_secrets, taken))
        request = request.replace(
            messages=messages, secrets=tuple(secrets), notes=(*request.notes, *notes), **tools
        )
        return Redacted(request, taken, self._fleeting(vault, originals, current, in_body))

    def _fleeting(
        self, vault: Vault, originals: Sequence[Sighting], current: Sequence[Sighting], in_body: Survey | None
    ) -> list[Claim]:
        """The values that only volatile parts or body fields give away, and that no turn has recorded yet."""
        values = [found.value.reveal() for found in in_body.found] if in_body else []
        for seen in current:
            message = self._request.messages[seen.position]
            if message.hinted:
                texts = strings_of(message.replace(parts=[part for part in message.parts if part.volatile]))
                values += (f.value_in(text) for text in texts for f in seen.survey.findings.get(text, ()))
        if not values:
            return []
        lasting = (seen for seen in originals if not self._request.original_messages[seen.position].hinted)
        known = {found.value.reveal() for seen in lasting for found in seen.survey.found}
        return [
            claim
            for value in dict.fromkeys(values)
            if value not in known and (claim := vault.claim_of(value))
        ]

    def _survey(self, apply: fields.Apply, where: str) -> Survey | None:
        return self._surveyor.of_strings(fields.strings(apply, self._request), where)

    def _once_for_tools(self, name: str, version: object, compute: Callable[[], T]) -> T:
        """Every request has the tools again, so what is worked out for them is kept on the first message."""
        request = self._request
        holder = request.original_messages[0] if request.original_messages else User(())
        given = request.tools, request.output, version
        known: tuple[object, T] | None = holder.memo.get((self._key, name))
        if known is None or known[0] != given:
            known = holder.remember((self._key, name), (given, compute()))
        return known[1]

    def _vault(
        self,
        originals: Sequence[Sighting],
        current: Sequence[Sighting],
        in_tools: Survey | None,
        in_body: Survey | None,
    ) -> Vault:
        """A value is known from the start of the batch that gives it away, since earlier ones were sent."""
        messages = self._request.messages
        starts = {None: 0} | {sighting.head: sighting.batch for sighting in current}
        if any(sighting.head not in starts for sighting in originals):
            for position, turn in enumerate(messages):
                if type(turn) is Assistant and turn.state:
                    starts.setdefault(turn.state.checksum, position)

        known = [(0, in_tools)] if in_tools else []
        # What a middleware has dropped along with its turn is known from the very start.
        known += ((starts.get(sighting.head, 0), sighting.survey) for sighting in originals)
        added = {id(survey) for _, survey in known}
        known += ((seen.batch, seen.survey) for seen in current if id(seen.survey) not in added)
        if in_body:
            known.append(
                (self._surveyor.sighting(messages, len(messages) - 1, in_body, current).batch, in_body)
            )
        # It is kept on the last message that adds to it, and moves on from there.
        *earlier, holder = [messages[seen.position] for seen in current[-2:]] or [User(())]
        kept: tuple[object, Vault] | None = holder.memo.get((self._key, Vault))
        if kept is None or kept[0] != known:
            kept = holder.remember((self._key, Vault), (known, Vault(sorted(known, key=itemgetter(0)))))
            for message in earlier:
                message.memo.pop((self._key, Vault), None)
        return kept[1]

    def _mask_messages(self, vault: Vault) -> list[_Masked]:
        messages, target, key = self._request.messages, self._request.target, (Masker, self._key)
        scan: Scan[_Masked] = Scan(messages, key, vault.schedule())
        for position in scan:
            message, version = messages[position], vault.version(position)
            survey = self._surveyor.of_message(message)
            if survey or (vault.spreads_at(position) and not returns_to_author(message, target)):
                known = message.memo.get(key)
                if known is None or known[0] != version:
                    masker = Masker(self._policy, vault, survey, position)
                    masked = masker.message(message, target)
                    known = message.remember(key, (version, masker.taken.kinds and (masked, masker.taken)))
                if known[1]:
                    masked, taken = known[1]
                    note = self._note(taken, f"messages[{position}]", position)
                    scan.entries.append(_Masked(position, masked, taken, note))
        return scan.entries

    def _mask_tools(self, vault: Vault, survey: Survey | None) -> tuple[dict[str, object], Taken]:
        masker = Masker(self._policy, vault, survey, len(self._request.messages))
        masked = fields.with_tools(self._request, masker.text)
        return {"tools": masked.tools, "output": masked.output} if masker.taken.kinds else {}, masker.taken

    def _note(self, taken: Taken, where: str, position: int | None = None) -> Note:
        for kind in taken.kinds:
            if self._policy.actions.get(kind) == "refuse":
                raise SensitiveData(f"Nothing was sent: {where} would carry data of the kind {kind!r}.")
        place = f", in {where}" if position is None else ""
        return Note(
            "secret.redacted", f"Withheld from the provider{place}: {', '.join(taken.kinds)}.", position
        )
