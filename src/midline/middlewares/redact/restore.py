"""Putting real values back into a reply, where the rule allows it and a spelling is sure."""

import re
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

from midline.errors import SensitiveData
from midline.ir import Assistant, Citation, Native, Note, Reasoning, Text, ToolCall, TurnPart
from midline.middlewares.redact.destination import RuleOptions
from midline.middlewares.redact.files import is_among_files
from midline.middlewares.redact.miscopies import is_miscopied, may_be_miscopied, was_sent
from midline.middlewares.redact.records import content_of, restored_row, with_content, with_masked
from midline.middlewares.redact.redaction import Redacted
from midline.middlewares.redact.rule import ModelText, objection
from midline.middlewares.redact.spelling import Spelled, Spellings
from midline.middlewares.redact.syntax import Landing, landings_in, landings_in_call
from midline.middlewares.redact.syntax.base import Role
from midline.middlewares.redact.values import Resolved, Values
from midline.toolkit import PLACEHOLDER, PREFIX, RESTORED, kinds_restored, strings_seen_by

_REPLY = Role("reply", "reply")
_MOST_CHECKED = 32


class Edit(NamedTuple):
    """One value, to take the place of a span of what the model wrote."""

    start: int
    end: int
    spelled: str
    value: Resolved


class _Use(NamedTuple):
    """One placeholder that has a value, and what becomes of it."""

    match: re.Match[str]
    value: Resolved
    landing: Landing
    outcome: Spelled | str
    """Its spelling, or why it is withheld."""

    @property
    def is_in_own_file(self) -> bool:
        return self.landing.file is not None and is_among_files(self.landing.file, self.value.origin.files)


def edited(text: str, edits: Sequence[Edit], start: int = 0) -> str:
    """`text` from `start` on, with those of the edits that lie there."""
    pieces: list[str] = []
    for edit in edits:
        if edit.start >= start:
            pieces += text[start : edit.start], edit.spelled
            start = edit.end
    return "".join([*pieces, text[start:]])


class Restorer:
    """Puts values back into the reply to one attempt."""

    def __init__(self, options: RuleOptions, redacted: Redacted, values: Values) -> None:
        self._options, self._redacted, self._values = options, redacted, values

    @cached_property
    def _spellings(self) -> Spellings:
        return Spellings(text for _, taken in self._redacted.taken for text in taken.texts)

    async def reply(self, reply: Assistant) -> Assistant:
        """The reply with its values, a record of where they are, and a note for each that is withheld."""
        parts, notes, rows = list(reply.parts), list[Note](), []
        restored: dict[str, Resolved] = {}
        for index, part in enumerate(reply.parts):
            text, tool = content_of(part), part.name if isinstance(part, ToolCall) else None
            edits, reasons = await self.edits(text, tool) if PREFIX in text else ([], [])
            where = (
                f"the call of {tool!r}"
                if tool
                else "the reasoning"
                if type(part) is Reasoning
                else "the text"
            )
            notes += (
                Note("secret.not_restored", f"A placeholder stays in {where}: {why}.") for why in reasons
            )
            notes += await self._notes_on_strays(part, where)
            shift = 0
            for edit in edits:
                rows.append(
                    restored_row(index, edit.start + shift, edit.spelled, text[edit.start : edit.end])
                )
                shift += len(edit.spelled) - (edit.end - edit.start)
                restored[edit.value.known.claim.placeholder] = edit.value
            if edits:
                parts[index] = part = with_content(part, edited(text, edits))
            if isinstance(part, Text) and part.citations:
                parts[index] = part.replace(
                    citations=[await self._citation(c, edits) for c in part.citations]
                )
        for index, kinds in kinds_restored({RESTORED: rows}).items():
            if isinstance(call := parts[index], ToolCall):
                parts[index] = call.replace(restored=kinds)

        reply = reply.replace(parts=parts, notes=(*reply.notes, *dict.fromkeys(notes)))
        if claims := [*self._redacted.fleeting, *(value.known.claim for value in restored.values())]:
            known = self._redacted.vault.by_name | {name: value.known for name, value in restored.items()}
            names = dict.fromkeys(claim.placeholder for claim in claims)
            reply = with_masked(reply, claims, [name for name in names if not known[name].spreads])
        return reply.with_record(RESTORED, rows) if rows else reply

    async def edits(self, text: str, tool: str | None, start: int = 0) -> tuple[list[Edit], list[str]]:
        """The values for a reply's text or a `tool`'s arguments, and why any others are withheld."""
        matches = list(PLACEHOLDER.finditer(text))
        values = await self._values.resolve({match[0] for match in matches})
        if not any(values.values()):
            return [], []
        landings = landings_in(text, _REPLY) if tool is None else landings_in_call(tool, text)
        written = ModelText(text, tool, landings)
        uses = [
            _Use(match, value, landing, self._outcome(value, landing, written))
            for match, landing in zip(matches, landings, strict=True)
            if match.start() >= start and (value := values[match[0]])
        ]
        if tool is not None and self._options.function is None:
            uses = list(_sparing_own_files(uses, tool))
        put_back = [(use, use.outcome) for use in uses if isinstance(use.outcome, Spelled)]
        await self._values.remember_restored((use.value, use.landing, to.text) for use, to in put_back)
        edits = [
            Edit(use.match.start() - len(to.quote), use.match.end() + len(to.quote), to.text, use.value)
            for use, to in put_back
        ]
        return edits, [use.outcome for use in uses if isinstance(use.outcome, str)]

    def _outcome(self, value: Resolved, landing: Landing, written: ModelText) -> Spelled | str:
        claim = value.known.claim
        if (
            landing.place == "reply" and not value.is_here
        ):  # it may be pasted from another user's conversation
            return "its value is not in this conversation"
        if why := objection(self._options, claim, value.origin, landing, written):
            return why
        spelled = self._spellings.spell(claim.placeholder, value.origin, landing)
        return spelled or "its value cannot be safely quoted there"

    async def _notes_on_strays(self, part: TurnPart, where: str) -> list[Note]:
        """Notes on placeholders that have no value, or that stand where none can be put."""
        text, sent = (
            part.text if isinstance(part, Native) else content_of(part),
            self._redacted.request.messages,
        )
        if isinstance(part, Reasoning) or not may_be_miscopied(text):
            return []
        values = await self._values.resolve({match[0] for match in PLACEHOLDER.finditer(text)})
        if isinstance(part, Native):
            has_any = any(values.values())
            return [Note("secret.not_restored", "A native part keeps its placeholders.")] if has_any else []
        notes = []
        if is_miscopied(text, {*self._values.sent, *(name for name in values if values[name])}, sent):
            notes.append(Note("secret.miscopied", f"A placeholder in {where} is not one that was sent."))
        if any(
            was_sent(name, sent) for name in [name for name in values if not values[name]][:_MOST_CHECKED]
        ):
            notes.append(Note("secret.unresolved", f"The value of a placeholder in {where} is not known."))
        return notes

    async def _citation(self, citation: Citation, edits: Sequence[Edit]) -> Citation:
        """The citation with values as text gets them, and with its place in the text as that now is."""

        def moved(offset: int | None) -> int | None:
            earlier = [edit for edit in edits if offset is not None and offset > edit.start]
            return offset and offset + sum(
                max(len(edit.spelled) - (edit.end - edit.start), edit.start - offset) for edit in earlier
            )

        shown = citation.replace(native=None)
        strings = [text for text in strings_seen_by(shown.map_strings) if PREFIX in text]
        with_values = {text: edited(text, (await self.edits(text, None))[0]) for text in strings}
        shown = shown.map_strings(lambda text: with_values.get(text, text))
        return shown.replace(start=moved(citation.start), end=moved(citation.end), native=citation.native)


def _sparing_own_files(uses: Sequence[_Use], tool: str) -> Iterator[_Use]:
    """The uses, changed so that no file that holds a value gets its placeholder in place of it."""
    in_own = [use for use in uses if use.is_in_own_file]
    withheld = {use.match[0]: use.outcome for use in in_own if isinstance(use.outcome, str)}
    put_back = {use.match[0] for use in in_own if isinstance(use.outcome, Spelled)}
    for use in uses:
        why = withheld.get(use.match[0]) if use.is_in_own_file else None
        overwrites = any(level.role.replaces for level in use.landing.levels)
        if why and overwrites and use.match[0] not in put_back:
            raise SensitiveData(
                f"The reply was dropped: its call of {tool!r} would overwrite a value of the kind "
                f"{use.value.known.claim.kind!r} with its placeholder, since {why}."
            )
        # An edit whose old text keeps the placeholder too finds nothing to replace.
        yield use._replace(outcome=why) if why and not overwrites else use
