"""Context about the moment, placed so that it costs neither the cache nor the reasoning."""

from collections.abc import Awaitable, Callable, Sequence
from itertools import chain
from operator import attrgetter
from typing import NamedTuple

from midline import ir
from midline.basics.jsonio import EMPTY
from midline.errors import ConfigurationError
from midline.pipeline import Middleware
from midline.targets import Target

Source = str | Callable[[], object] | None

RECORD = "ambient"
GONE = "(no longer set)"


class _Shared(NamedTuple):
    """What the `AmbientContext` instances of one pipeline hand on to each other."""

    pinned: dict[str, str]
    """Each pinned name's latest value in the history."""
    added: tuple[ir.Ambient, ...] = ()


class _Stretch(NamedTuple):
    """The messages from one turn that has a record up to the next, with the latter's parts put back."""

    end: int
    messages: list[ir.Message]
    pinned: dict[str, str]
    """All pinned values so far."""
    notes: tuple[ir.Note, ...]
    """All notes so far."""


_START = _Stretch(0, [], {}, ())


class AmbientContext(Middleware):
    """Adds each source's value to the end of the request, as a tagged part.

    A source is a string or a callable, sync or async, that is sampled once per call and may give `None`.
    What has to be resent later is recorded on the reply, and put back before that turn.

    Args:
        pinned: State a value only when it changes, and keep it in the history. Otherwise it is for this
            request only.
        trusted: Use the provider's system-level slot. Not for text that a stranger can influence.
    """

    stage = "ambient"
    filters = False

    def __init__(self, *, pinned: bool = False, trusted: bool = False, **sources: Source) -> None:
        for name, source in sources.items():
            ir.Ambient(name, "")  # checks the name
            if not (source is None or isinstance(source, str) or callable(source)):
                raise ConfigurationError(f"The ambient source {name!r} must be a string or a callable.")
        self._sources, self._pinned, self._trusted = sources, pinned, trusted

    def on_request(self, request: ir.Request) -> ir.Request | Awaitable[ir.Request]:
        values: dict[str, object] = request.once(self, dict)
        for name, source in self._sources.items():
            if name not in values:
                value = source() if callable(source) else source
                if type(value) is not str and isinstance(value, Awaitable):
                    return self._resume(request, name, value)
                values[name] = value

        shared: _Shared | None = request.kept(AmbientContext)
        messages, pinned, notes = (
            (list(request.messages), shared.pinned, []) if shared else _put_back(request)
        )
        shared = shared or _Shared(pinned)
        parts = [part for name, value in values.items() if (part := self._part(name, value, shared, request))]
        if parts and _awaits_continuation(messages, request.target):
            notes.append(
                ir.Note("ambient.skipped", "The model is to continue its turn, so nothing may be added.")
            )
        elif parts:
            # What lasts goes first, where it can be cached; system-level parts go last on the wire.
            added = tuple(sorted((*shared.added, *parts), key=lambda part: (part.trusted, part.volatile)))
            if shared.added:
                _take_out(messages, shared.added)
            messages += _with_parts(messages.pop() if messages else None, added)
            shared = _Shared(pinned, added)
        return request.replace(messages=messages).with_notes(notes).keep(AmbientContext, shared)

    def on_reply(self, reply: ir.Assistant, request: ir.Request) -> ir.Assistant:
        lasting = [part for part in request.kept(AmbientContext).added if not part.volatile]
        if not lasting or RECORD in reply.records:  # the last instance, which runs first, records for all
            return reply
        parts = [
            {key: getattr(part, key) for key in ("name", "text", "pinned", "trusted")} for part in lasting
        ]
        return reply.with_record(RECORD, {"scope": request.target.scope, "parts": parts})

    async def _resume(self, request: ir.Request, name: str, pending: Awaitable[object]) -> ir.Request:
        values: dict[str, object] = request.once(self, dict)
        values[name] = await pending
        result = self.on_request(request)
        return result if isinstance(result, ir.Request) else await result

    def _part(self, name: str, value: object, shared: _Shared, request: ir.Request) -> ir.Ambient | None:
        if self._pinned:
            text = GONE if value is None else str(value)
            if shared.pinned.get(name, GONE) == text:
                return None
            return ir.Ambient(name, text, pinned=True, trusted=self._trusted)
        if value is None:
            return None
        volatile = not request.target.profile.resends_ambient
        return ir.Ambient(name, str(value), trusted=self._trusted, volatile=volatile)


def _with_parts(message: ir.Message | None, parts: tuple[ir.Ambient, ...]) -> list[ir.Message]:
    """`message` and then the parts. They join it where they can, so that positions stay as they were."""
    if isinstance(message, ir.User | ir.ToolResult):
        return [_joined(message, None, parts)]
    return [ir.User(parts)] if message is None else [message, ir.User(parts)]


@ir.per_message
def _joined(message: ir.User | ir.ToolResult, _: None, parts: tuple[ir.Ambient, ...]) -> ir.Message:
    """The message with the parts added. It is cached, since the next request puts the same parts back."""
    return message.replace(parts=(*message.parts, *parts))


def _awaits_continuation(messages: Sequence[ir.Message], target: Target) -> bool:
    turn = next((message for message in reversed(messages) if type(message) is not ir.ToolResult), None)
    if not isinstance(turn, ir.Assistant):
        return False
    waits = turn.awaits_results and turn.state_in_scope(target)
    return waits or turn is messages[-1]


def _take_out(messages: list[ir.Message], parts: Sequence[ir.Ambient]) -> None:
    """Remove what an earlier instance added, wherever another middleware has left it."""
    for position in reversed(range(len(messages))):
        others = [part for part in messages[position].parts if not any(part is ours for ours in parts)]
        if len(others) < len(messages[position].parts):
            messages[position] = messages[position].with_parts(others)
            if not others and type(messages[position]) is ir.User:
                del messages[position]
            return


def _put_back(request: ir.Request) -> tuple[list[ir.Message], dict[str, str], list[ir.Note]]:
    """The messages with each turn's recorded parts before it again, and the latest pinned values."""
    given = request.messages
    stretches = _stretches(request, ir.variant(request.target.route.readable_scopes))
    last = stretches[-1] if stretches else _START
    messages = [*chain.from_iterable(map(attrgetter("messages"), stretches)), *given[last.end :]]
    return messages, last.pinned, list(last.notes)


@ir.over_history
def _stretches(
    given: Sequence[ir.Message], start: int, found: list[_Stretch], scopes: ir.Variant[frozenset[str]]
) -> None:
    for position in range(start, len(given)):
        turn = given[position]
        if type(turn) is not ir.Assistant or turn.records is EMPTY:
            continue
        begin, _, pinned, notes = found[-1] if found else _START
        messages, parts = list(given[begin:position]), _recorded_parts(turn, scopes)
        if parts is None:
            notes += (
                ir.Note("ambient.malformed", "The turn's record of ambient text is damaged.", position),
            )
        elif parts:
            messages += _with_parts(messages.pop() if messages else None, parts)
            if newly_pinned := {part.name: part.text for part in parts if part.pinned}:
                pinned = pinned | newly_pinned
        found.append(_Stretch(position, messages, pinned, notes))


@ir.per_message
def _recorded_parts(turn: ir.Assistant, scopes: ir.Variant[frozenset[str]]) -> tuple[ir.Ambient, ...] | None:
    """The parts to put back before a turn, or `None` if its record is damaged."""
    record = turn.records.thaw().get(RECORD, {"scope": None, "parts": ()})
    try:
        in_scope = record["scope"] in scopes.value
        return tuple([ir.Ambient(**part) for part in record["parts"] if in_scope or part["pinned"]])
    except (KeyError, TypeError, ValueError):
        return None
