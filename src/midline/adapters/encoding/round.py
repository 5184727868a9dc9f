"""A round: one assistant turn and what was said in answer to it, made ready for any format to encode."""

import re
from base64 import b32encode
from collections.abc import Collection, Iterable, Sequence
from functools import cache
from hashlib import sha256
from itertools import groupby, zip_longest
from operator import attrgetter
from typing import Any, Literal, NamedTuple

from midline.adapters.decoding.turn import arguments_object, fill
from midline.adapters.encoding.tag import DEFANGED, defang, defang_across, defang_json, may_begin_one, tagged
from midline.basics import jsonio
from midline.basics.jsonio import Json
from midline.basics.value import V
from midline.ir import (
    Ambient,
    Assistant,
    CacheMarker,
    File,
    Image,
    Message,
    Note,
    Reasoning,
    System,
    Text,
    ToolCall,
    ToolResult,
)
from midline.ir.parts import InputPart, TurnPart
from midline.targets import Profile

Content = Text | Image | File
Role = Literal["user", "system"]

_is_volatile = attrgetter("volatile")


class Said(NamedTuple):
    """A user or system message, with only text and media in it."""

    role: Role
    parts: list[Content]
    ambient: bool = False
    """Whether midline added it, so that the caller's message beside it is whole without it."""
    turn_scoped: bool = False


class Result(NamedTuple):
    """A tool result, with only text and media in it."""

    call: ToolCall
    """The call that it answers, under the id that goes on the wire."""
    parts: list[Content]
    is_error: bool


class Round:
    """Ids are legal, ambient parts are tagged and placed, and look-alikes and blank text are gone."""

    def __init__(self, profile: Profile, *, follows_turn: bool = False) -> None:
        self.profile = profile
        self.follows_turn = follows_turn
        """Whether no user or tool message comes directly before this round's turn."""
        self.parts: list[Text | ToolCall] = []
        """The turn's public side, to encode when there is no `replay`."""
        self.replay: list[Json] | None = None
        """The provider's own items, if the turn's state was released."""
        self.replay_markers: list[tuple[Json, CacheMarker]] = []
        self.calls: list[ToolCall] = []
        self.results: list[Result] = []
        self.inputs: list[Said] = []
        self.features: set[str] = set()
        self.notes: list[Note] = []
        self._unanswered: dict[str, list[ToolCall]] = {}
        self._offset = 0
        self._offsets: dict[int, int] = {}
        """Which message each list of content came from, by the list's id."""

    def note(self, code: str, message: str) -> None:
        """Note a change to the message at hand."""
        self.notes.append(Note(code, message, self._offset))

    def arguments(self, call: ToolCall) -> Any:
        """A call's arguments, for a format that wants an object."""
        arguments = arguments_object(call.arguments)
        if arguments is None:
            self.note("call.invalid_arguments", f"The arguments of {call.name!r} are sent inside an object.")
            return {"invalid_json": call.arguments}
        return arguments

    def unsupported(self, part: Image | File) -> Text:
        """What to send for media that the format has no place for."""
        kind = part.media_type or type(part).__name__.lower()
        self.note("media.unsupported", f"The target takes no {kind} in this form; it is left out.")
        return Text(f"[attachment left out: {defang(kind)}]", cache=part.cache)

    def add_turn(self, turn: Assistant, *, released: bool, taken_ids: Collection[str], salt: int) -> None:
        """Add the turn that opens the round."""
        parts: list[TurnPart] = []
        state = turn.state if released else None
        for part in turn.parts:
            if type(part) is ToolCall:
                if state is None:
                    part = self._defanged(part, name=defang(part.name), arguments=defang_json(part.arguments))
                part = self._legal_call(part, part.id in taken_ids, salt)
            parts.append(part)
        if state is not None:
            self.replay, self.replay_markers, omitted = fill(state, parts, self.arguments)
            if omitted:
                self.note("state.unreplayable", f"{omitted} of the turn's items cannot be sent back.")
            return
        for part, following in zip_longest(parts, parts[1:]):
            if isinstance(part, ToolCall):
                self.parts.append(part)
            elif isinstance(part, Text):
                self.parts += self._text(part)
            elif self.profile.reasoning_as_text:
                # Formats that join a turn's text would run the reasoning into the answer.
                self.parts += self._text(Text(part.text + "\n\n" * isinstance(following, Text | Reasoning)))
            elif turn.state is None and part.text:
                self.note("reasoning.dropped", "The target takes no reasoning without its signature.")

    def add_messages(self, messages: Iterable[Message], first_offset: int) -> None:
        """Add the messages after the turn."""
        for offset, message in enumerate(messages, first_offset):
            self._offset = offset
            if isinstance(message, Assistant):
                self.note("message.empty", "The turn has nothing to send, so it is left out.")
            else:
                self._add_input(message)
        self._offset = 0

    def content(self, parts: Iterable[InputPart]) -> list[Content]:
        """The parts as text and media."""
        content: list[Content] = []
        for part in parts:
            if type(part) is Text:
                content += self._text(part)
            elif type(part) is Ambient:
                content.append(tagged(part))
            elif type(part) is File and (text := part.text) is not None:
                title = f"{part.filename}:\n" if part.filename else ""
                content += self._text(Text(title + text, cache=part.cache))
            elif type(part) is File and part.filename:
                content.append(self._defanged(part, filename=defang(part.filename)))
            else:
                content.append(part)  # type: ignore[arg-type]
        self._offsets[id(content)] = self._offset
        return content

    def defang_seams(self) -> None:
        """Escape look-alikes that are split between parts, in each order in which a format sends those."""
        contents: list[list[Any]] = [self.parts, *[entry.parts for entry in self.results + self.inputs]]
        if not any(may_begin_one(part.text) for parts in contents for part in parts if type(part) is Text):
            return
        orders = [self.results + self.inputs]
        if len(self.results) > 1:  # Gemini wants results in the order of their calls
            rank: dict[ToolCall, int] = {call: number for number, call in enumerate(self.calls)}
            orders.append(sorted(self.results, key=lambda r: rank.get(r.call, len(rank))) + self.inputs)
        if len(self.inputs) > 1:  # Anthropic wants system messages last
            orders.append(self.results + sorted(self.inputs, key=lambda entry: entry.role == "system"))
        for entries in orders:
            self.defang_between(self.parts, *[entry.parts for entry in entries])

    def defang_between(self, *contents: list[Any]) -> None:
        """The same for lists of parts that are read one after another. They are changed in place."""
        places = [(parts, i) for parts in contents for i, part in enumerate(parts) if type(part) is Text]
        if len(places) > 1:
            for number, text in defang_across([parts[i].text for parts, i in places]).items():
                parts, i = places[number]
                parts[i] = parts[i].replace(text=text)
                self.notes.append(DEFANGED.replace(position=self._offsets.get(id(parts), 0)))

    def _text(self, part: Text) -> list[Text]:
        if not part.text or part.text.isspace():  # Anthropic and Vertex refuse blank text
            return []
        text = defang(part.text)
        return [part if text is part.text else self._defanged(part, text=text)]

    def _defanged(self, part: V, **fields: str) -> V:
        clean = part.replace(**fields)
        if clean is not part:
            self.notes.append(DEFANGED.replace(position=self._offset))
        return clean

    def _legal_call(self, call: ToolCall, taken: bool, salt: int) -> ToolCall:
        same_id = self._unanswered.setdefault(call.id, [])
        if taken or same_id or not _pattern(self.profile.call_ids).fullmatch(call.id):
            seed = f"{call.id} {salt if taken else ''} {len(same_id)}"
            call = call.replace(id=b32encode(sha256(jsonio.utf8(seed)).digest())[:9].decode())
            self.note("call.renamed", f"A repeated or illegal call id is sent as {call.id!r}.")
        same_id.append(call)
        self.calls.append(call)
        return call

    def _add_input(self, message: Message) -> None:
        role: Role = "system" if type(message) is System else "user"
        own: list[Any] = []
        added: list[Any] = []
        trusted: list[Ambient] = []
        for part in message.parts:
            if type(part) is Ambient and part.trusted and self.profile.trusted_slot != "none":
                trusted.append(part)
            elif added or type(part) is Ambient or part.volatile:
                added.append(part)
            else:
                own.append(part)

        if isinstance(message, ToolResult):
            if self.profile.ambient_in_result:
                own, added = own + added, []
            waiting = self._unanswered.get(message.call_id)
            call = waiting.pop(0) if waiting else ToolCall(message.call_id, "unknown")
            self.results.append(Result(call, self.content(own) or _blank(own), message.is_error))
        elif content := self.content(own):
            self.inputs.append(Said(role, content))
        elif not added and not trusted:
            self.note("message.empty", "The message has nothing to send, so it is left out.")

        # What lasts is kept apart from what does not, which can then go without editing anything.
        for _, alike in groupby(added, _is_volatile):
            if content := self.content(alike):
                self.inputs.append(Said(role, content, ambient=True))
        for part in trusted:
            if not in_instructions(part, self.profile):
                scoped = self.profile.trusted_slot == "turn_scoped" and not part.pinned
                self.inputs.append(Said("system", [tagged(part)], ambient=True, turn_scoped=scoped))

    def demote_system(self) -> None:
        """Send this round's system messages at user level, for a target with no place for them here."""
        if any(entry.role == "system" for entry in self.inputs):
            self.note("system.demoted", "The target takes no system message here; it is sent as user text.")
            self.inputs = [entry._replace(role="user") for entry in self.inputs]


@cache
def _pattern(source: str) -> re.Pattern[str]:
    return re.compile(source, re.ASCII)


def _blank(parts: Sequence[InputPart]) -> list[Content]:
    """An empty result keeps its marker."""
    return [Text("", cache=part.cache) for part in parts[-1:] if part.cache]


def in_instructions(part: object, profile: Profile) -> bool:
    """Whether a part goes in the body's own field for this request, not in the history."""
    return type(part) is Ambient and part.trusted and part.volatile and profile.trusted_slot == "instructions"


def flagged(result: Result) -> list[Content]:
    """A result's parts for a format with no error flag, where the text has to say it."""
    if not result.is_error or joined(result.parts[:1])[:5].lower() == "error":
        return result.parts
    first, *others = result.parts or [Text("")]
    if isinstance(first, Text):
        return [first.replace(text=f"Error: {first.text}" if first.text else "Error"), *others]
    return [Text("Error"), first, *others]


def joined(parts: Iterable[Content]) -> str:
    return "\n\n".join(part.text for part in parts if type(part) is Text)


def marked(block: Json, marker: CacheMarker | None, profile: Profile) -> Json:
    """`block` with the marker in the target's own terms, if it has any."""
    if marker is not None and profile.cache_marker is not None:
        fields = {"type": "ephemeral"} if profile.cache_marker == "cache_control" else {"mode": "explicit"}
        if marker.ttl and profile.cache_ttls:
            fields["ttl"] = marker.nearest(profile.cache_ttls)
        block[profile.cache_marker] = fields
    return block
