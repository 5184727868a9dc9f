"""Patching one round of a client's history: a turn, and the messages that follow it up to the next."""

from collections.abc import Collection, Iterator, Sequence
from functools import lru_cache
from itertools import accumulate, pairwise
from typing import NamedTuple

import attrs

from midline.adapters import Adapter, Round
from midline.adapters.base.encoding.fitting import defang_seams
from midline.adapters.base.encoding.inputs import add_answers
from midline.adapters.base.encoding.placing import Encoding, round_alone, wire_json
from midline.adapters.base.encoding.turns import add_turn
from midline.basics import jsonio
from midline.basics.jsonio import Json
from midline.ir import Assistant, Image, Message, Note, ToolCall, ToolResult, variant
from midline.ir.history import without_drafts
from midline.ir.turn import calls_in
from midline.proxy import merging
from midline.proxy.bodies import Bytes, Raw, parsed
from midline.proxy.histories import SentRound
from midline.proxy.merging import Mismatch, strings_gone
from midline.sensitive.scrub import Piece
from midline.targets import Route

ADDITIONS_LOST = Note("field.dropped", "What the client has added to a turn is left out.")


class CurrentRound(NamedTuple):
    """A round as the middlewares have left it."""

    messages: tuple[Message, ...]
    released: bool
    """Whether its turn's state may be sent."""
    opens_parts: bool
    """Whether the ciphertext in its parts may be."""


class WrittenRound(NamedTuple):
    """The bytes of one round, and what they need."""

    piece: Piece | None
    features: Collection[str] = ()
    notes: Sequence[Note] = ()
    """Their positions count from the round's start."""


def patched_round(
    sent: SentRound, entries: Sequence[Raw], now: CurrentRound, adapter: Adapter, route: Route
) -> WrittenRound:
    """The client's `entries` with the middlewares' changes or, if those cannot be merged, a new round."""
    if not sent.can_pass:
        return encoded_round(now, adapter, route)
    patch = _RoundPatch(sent, entries, now, adapter, route)
    try:
        source = b",".join(patch.entries())
    except Mismatch:
        return encoded_round(now, adapter, route)
    piece = sent.source if source == sent.source.source else Piece(source)
    return WrittenRound(piece if source else None, patch.features, patch.notes)


def encoded_round(now: CurrentRound, adapter: Adapter, route: Route) -> WrittenRound:
    """A round as midline writes it for its own callers."""
    encoding, turn = variant(Encoding(adapter.encode_round, route)), now.messages[0]
    encoded = round_alone(now.messages, encoding, released=now.released, opens_parts=now.opens_parts)
    lost = [ADDITIONS_LOST] if type(turn) is Assistant and turn.additions else []
    return WrittenRound(encoded.chunk, _for_the_provider(encoded.features), [*encoded.notes, *lost])


class _RoundPatch:
    """Merges each entry of a round by itself, and collects the notes and features of what has changed."""

    def __init__(
        self, sent: SentRound, entries: Sequence[Raw], now: CurrentRound, adapter: Adapter, route: Route
    ) -> None:
        self._sent, self._now, self._adapter, self._route = sent, now, adapter, route
        self._of_turn = entries[: len(entries) - len(sent.lengths)]
        self._others = entries[len(self._of_turn) :]
        self._calls: dict[str, tuple[int, str, ToolCall]] = {}
        """By the id that results use: a call's place in the turn, that id, and the call as it is sent."""
        self.notes: list[Note] = []
        self.features: set[str] = set()

    def entries(self) -> list[Bytes]:
        """The round's entries. If they cannot be had one by one, that is a `Mismatch`."""
        given, messages, entries, offset = self._sent.messages, self._now.messages, list[Bytes](), 0
        if self._sent.returned:
            entries, offset = self._turn(without_drafts(given[0]), messages[0]), 1  # type: ignore[arg-type]
        for theirs, old, new in self._pairs(given[offset:], messages[offset:]):
            if old == new and self._may_have(old):
                entries += theirs
            else:
                entries += self._inputs(theirs, old, new, offset)
            offset += len(new)
        return entries

    def _may_have(self, messages: Sequence[Message]) -> bool:
        """Whether the provider may have any ciphertext that these messages' parts hold."""
        return self._now.opens_parts or not any(part.sealed() for each in messages for part in each.parts)

    def _pairs(
        self, given: Sequence[Message], messages: Sequence[Message]
    ) -> Iterator[tuple[Sequence[Raw], Sequence[Message], Sequence[Message]]]:
        """Each entry with its messages before and after, or all at once if some have come or gone."""
        if not given or list(map(type, given)) != list(map(type, messages[: len(given)])):
            yield self._others, given, messages
            return
        spans = pairwise(accumulate(self._sent.lengths, initial=0))
        for entry, (start, end) in zip(self._others, spans, strict=True):
            yield [entry], given[start:end], messages[start : end if end < len(given) else None]

    def _turn(self, given: Assistant, turn: Assistant) -> list[Bytes]:
        """The entries of the turn, which was `given` to the middlewares."""
        sent, calls = self._sent, calls_in(turn.parts)
        ids = [call.id for call in calls]
        # The results go with the client's own ids, unless a middleware has changed the calls.
        keeps_ids = ids == [call.id for call in calls_in(given.parts)]
        as_sent = [call for _, call in sent.calls] if keeps_ids else calls
        self._calls = {call_id: (n, call_id, as_sent[n]) for n, call_id in enumerate(ids)}

        is_same, has_ciphertext = turn == given, bool(given.state and given.state.opaque)
        released = self._now.released or (is_same and not has_ciphertext)  # ids alone need no withholding
        is_whole = is_same and released
        if is_whole and not sent.lacks_reasoning and self._may_have([given]):
            return list(self._of_turn)

        route = _unfitted(self._route)
        before, after = Round(route), Round(route, opens_parts=self._now.opens_parts)
        if add_turn(before, given, True, ()) or add_turn(after, turn, released, ()) or after.inputs:
            raise Mismatch  # some of it goes as the user's words
        base, new = self._encoded(before, after, 0)
        theirs = list(map(parsed, self._of_turn))
        try:
            result = merging.supplied(theirs, base) if sent.lacks_reasoning else theirs
            result = merging.with_texts(merging.merged(result, base, new), _replaced_additions(given, turn))
            if not is_whole:
                merging.check_that_it_is_gone(strings_gone([given], [turn]), base, new, result)
        except Mismatch:
            if ids != [call_id for call_id, _ in sent.calls]:
                raise  # the results have to change too
            self.notes += [ADDITIONS_LOST] if turn.additions else []
            result = new
        return merging.as_bytes(result, theirs, self._of_turn)

    def _inputs(
        self, theirs: Sequence[Raw], old: Sequence[Message], new: Sequence[Message], offset: int
    ) -> list[Bytes]:
        """Entries that follow the turn, whose messages have changed from `old` to `new`."""
        answered = {each.call_id for each in (*old, *new) if type(each) is ToolResult}
        calls = [each[1:] for each in sorted(self._calls[n] for n in answered if n in self._calls)]
        route = _unfitted(self._route) if _images_in(old) == _images_in(new) else self._route
        before, after = Round(route), Round(route, opens_parts=self._now.opens_parts)
        for round, messages in (before, old), (after, new):
            add_answers(round, calls, messages)
            defang_seams(round)
        base, changed = self._encoded(before, after, offset)
        if self._sent.is_out_of_order:  # the client's entries do not line up with the encoder's
            return list(map(jsonio.dump, changed))
        return merging.merged_entries(theirs, base, changed, strings_gone(old, new))

    def _encoded(self, before: Round, after: Round, offset: int) -> tuple[list[Json], list[Json]]:
        """The base and the new entries. The notes and features that only the latter have are collected."""
        base, new = (
            jsonio.parse(wire_json(self._adapter.encode_round(each), each.notes)) for each in (before, after)
        )
        known = {(note.code, note.message) for note in before.notes}
        fresh = (note for note in after.notes if (note.code, note.message) not in known)
        self.notes += (note.replace(position=offset + (note.position or 0)) for note in fresh)
        self.features.update(_for_the_provider(after.features - before.features))
        return base, new


def _for_the_provider(features: Collection[str]) -> list[str]:
    """The features that a request has to ask for. The others, which are phrases, are the encoder's own."""
    return [each for each in features if " " not in each]


def _replaced_additions(given: Assistant, turn: Assistant) -> dict[str, str]:
    """What has become of each text that the client has added to a turn."""
    records = (each.additions and each.additions.thaw() for each in (given, turn))
    old, new = ([text for _, text in merging.texts_in(record)] for record in records)
    if len(old) != len(new):
        raise Mismatch
    return {was: now for was, now in zip(old, new, strict=True) if was != now}


def _images_in(messages: Sequence[Message]) -> list[bytes | None]:
    return [part.data for message in messages for part in message.parts if type(part) is Image]


@lru_cache(maxsize=64)
def _unfitted(route: Route) -> Route:
    """The route with none of the rules that would have the encoder change what a client has chosen."""
    anything = {"call_ids": "(?s).*", "tool_names": "(?s).*", "parses_arguments": False, "prefill": False}
    limits = {"max_image_side": 0, "max_image_side_among_many": 0, "max_image_bytes": jsonio.MAX_BYTES}
    return attrs.evolve(route, profile=route.profile.replace(**anything, **limits))
