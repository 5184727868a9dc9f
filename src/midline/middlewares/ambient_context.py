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
from midline.toolkit import RequestOptions

Source = str | Callable[[], object] | Callable[[ir.Request], object] | None

RECORD = "ambient"
GONE = "(no longer set)"
_NOT_RESENT = ir.Note("ambient.not_resent", "Ambient text is not resent, so this turn's reasoning is lost.")
_RESENT = "Earlier ambient text is resent from here on, wherever a turn's reasoning is bound to it."


class _Shared(NamedTuple):
    """What the `AmbientContext` instances of one pipeline hand on to each other."""

    pinned: dict[str, str]
    """Each pinned name's latest value in the history."""
    added: tuple[ir.Ambient, ...] = ()
    may_resend: bool = True
    """False if one of the added parts is from an instance with `resend=False`."""


class _Stretch(NamedTuple):
    """The messages from one turn that has a record up to the next, with the latter's parts put back."""

    end: int
    messages: list[ir.Message]
    pinned: dict[str, str]
    """All pinned values so far."""
    notes: tuple[ir.Note, ...]
    """All notes so far."""
    resends: bool = False
    """Whether any text that was for one request has been put back so far."""


_START = _Stretch(0, [], {}, ())


class AmbientContext(Middleware):
    """Adds each source's value to the end of the request, as a tagged part.

    A source is a string or a callable, sync or async, that is sampled once per call and may give `None`. A
    callable with one required parameter gets the request. Some models bind their reasoning to all that came
    before it. If such a reply has reasoning, the text is recorded on it, and put back before that turn.

    Args:
        pinned: State a value only when it changes, and keep it in the history. Otherwise it is for this
            request only.
        trusted: Use the provider's system-level slot. Not for text that a stranger can influence.
        resend: Make this false to send a value only once even then, as for large retrieved documents. That
            turn's reasoning is lost.
    """

    stage = "ambient"
    filters = False

    def __init__(
        self, *, pinned: bool = False, trusted: bool = False, resend: bool = True, **sources: Source
    ) -> None:
        for name, source in sources.items():
            ir.Ambient(name, "")  # checks the name
            if not (source is None or isinstance(source, str) or callable(source)):
                raise ConfigurationError(f"The ambient source {name!r} must be a string or a callable.")
        if not isinstance(resend, bool):
            raise ConfigurationError(
                "AmbientContext's resend is True or False. Give the source another name."
            )
        if pinned and not resend:
            raise ConfigurationError("A pinned value stays in the history, so it cannot have resend=False.")
        self._sources = RequestOptions(sources)
        self._pinned, self._trusted, self._resend = pinned, trusted, resend

    def on_request(self, request: ir.Request) -> ir.Request | Awaitable[ir.Request]:
        values = self._sources.sample(request)
        return (
            self._with_values(request, values) if isinstance(values, dict) else self._resume(request, values)
        )

    async def _resume(self, request: ir.Request, values: Awaitable[dict[str, object]]) -> ir.Request:
        return self._with_values(request, await values)

    def _with_values(self, request: ir.Request, values: dict[str, object]) -> ir.Request:
        shared: _Shared | None = request.kept(AmbientContext)
        messages, pinned, notes = (
            (list(request.messages), shared.pinned, []) if shared else _put_back(request)
        )
        shared = shared or _Shared(pinned)
        parts = [part for name, value in values.items() if (part := self._part(name, value, shared, request))]
        if parts and awaits_continuation(messages, request.target):
            notes.append(
                ir.Note("ambient.skipped", "The model is to continue its turn, so nothing may be added.")
            )
        elif parts:
            # What lasts goes first, where it can be cached; system-level parts go last on the wire.
            added = tuple(sorted((*shared.added, *parts), key=lambda part: (part.trusted, part.volatile)))
            if shared.added:
                _take_out(messages, shared.added)
            messages += _with_parts(messages.pop() if messages else None, added)
            shared = _Shared(pinned, added, shared.may_resend and self._resend)
        return request.replace(messages=messages).with_notes(notes).keep(AmbientContext, shared)

    def on_reply(self, reply: ir.Assistant, request: ir.Request) -> ir.Assistant:
        shared: _Shared = request.kept(AmbientContext)
        # The last instance, which runs first, decides for all.
        if (
            not shared.added
            or RECORD in reply.records
            or any(n.code == _NOT_RESENT.code for n in reply.notes)
        ):
            return reply
        is_bound = request.target.profile.resends_ambient and reply.state is not None and reply.state.opaque
        if is_bound and not shared.may_resend:
            reply = reply.replace(notes=(*reply.notes, _NOT_RESENT))
        lasting = [part for part in shared.added if part.pinned or (is_bound and shared.may_resend)]
        if not lasting:
            return reply
        parts = [
            {key: getattr(part, key) for key in ("name", "text", "pinned", "trusted")} for part in lasting
        ]
        return reply.with_record(RECORD, {"scope": request.target.scope, "parts": parts})

    def _part(self, name: str, value: object, shared: _Shared, request: ir.Request) -> ir.Ambient | None:
        if self._pinned:
            text = GONE if value is None else str(value)
            if shared.pinned.get(name, GONE) == text:
                return None
            return ir.Ambient(name, text, pinned=True, trusted=self._trusted)
        if value is None:
            return None
        lasts = self._resend and request.target.profile.resends_ambient
        return ir.Ambient(name, str(value), trusted=self._trusted, volatile=not lasts)


def _with_parts(message: ir.Message | None, parts: tuple[ir.Ambient, ...]) -> list[ir.Message]:
    """`message` and then the parts. They join it where they can, so that positions stay as they were."""
    if isinstance(message, ir.User | ir.ToolResult):
        return [_joined(message, None, parts)]
    return [ir.User(parts)] if message is None else [message, ir.User(parts)]


@ir.per_message
def _joined(message: ir.User | ir.ToolResult, _: None, parts: tuple[ir.Ambient, ...]) -> ir.Message:
    """The message with the parts added. It is cached, since the next request puts the same parts back."""
    return message.replace(parts=(*message.parts, *parts))


def awaits_continuation(messages: Sequence[ir.Message], target: Target) -> bool:
    """Whether the model is to go on with its own turn, so that nothing may be added to the request."""
    turn = next((message for message in reversed(messages) if type(message) is not ir.ToolResult), None)
    if not isinstance(turn, ir.Assistant):
        return False
    waits = turn.awaits_results and turn.state_in_scope(target)
    return waits or turn is messages[-1]


def _take_out(messages: list[ir.Message], parts: Sequence[ir.Ambient]) -> None:
    """Remove what an earlier instance added, wherever another middleware has left it."""
    for position in reversed(range(len(messages))):
        others = [part for part in messages[position].parts if part not in parts]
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
        begin, _, pinned, notes, resends = found[-1] if found else _START
        messages, parts = list(given[begin:position]), _recorded_parts(turn, scopes)
        if parts is None:
            notes += (
                ir.Note("ambient.malformed", "The turn's record of ambient text is damaged.", position),
            )
        elif parts:
            messages += _with_parts(messages.pop() if messages else None, parts)
            if newly_pinned := {part.name: part.text for part in parts if part.pinned}:
                pinned = pinned | newly_pinned
            if not resends and not all(part.pinned for part in parts):
                notes, resends = (*notes, ir.Note("ambient.resent", _RESENT, position)), True
        found.append(_Stretch(position, messages, pinned, notes, resends))


@ir.per_message
def _recorded_parts(turn: ir.Assistant, scopes: ir.Variant[frozenset[str]]) -> tuple[ir.Ambient, ...] | None:
    """The parts to put back before a turn, or `None` if its record is damaged."""
    record = turn.records.thaw().get(RECORD, {"scope": None, "parts": ()})
    try:
        in_scope = record["scope"] in scopes.value
        return tuple([ir.Ambient(**part) for part in record["parts"] if in_scope or part["pinned"]])
    except (KeyError, TypeError, ValueError):
        return None
