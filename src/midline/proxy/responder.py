"""Answering a client in its own format: with a reply, a stream or an error."""

from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from weakref import proxy

from midline.adapters import Front, TurnBuilder
from midline.adapters.base.serving.front import Original
from midline.basics import jsonio
from midline.basics.jsonio import Json
from midline.errors import IncompleteStream, MalformedReply, MidlineError, ProviderError
from midline.ir import AnyEvent, Assistant, Image, Native, Note, Summary, Text, TurnPart
from midline.pipeline import Wire
from midline.pipeline.drivers import Emit
from midline.pipeline.wire import StepLog
from midline.proxy.attempts import Asked, Attempt
from midline.proxy.failures import Refusal, failure_of
from midline.proxy.http import NOTES_HEADER, Head, returned
from midline.proxy.routing import NotLent
from midline.sensitive.scrub import HIDDEN

_JSON, _EVENTS = "application/json", "text/event-stream; charset=utf-8"
_CONTENT_FIELDS = ("content", "output", "choices", "candidates")


async def refuse(
    error: MidlineError, front: Front, emit: Emit[Head | bytes], notes: Iterable[Note] = ()
) -> None:
    """Answer with an error in the format's own shape."""
    status, message, code, headers = failure_of(error)
    content = jsonio.dump(front.error(status, message, code))
    await emit(_head(status, dict(headers), _JSON, [note.code for note in notes], content))
    await emit(content)


class Responder:
    def __init__(self, asked: Asked, emit: Emit[Head | bytes], *, is_remote: bool) -> None:
        """A remote caller must not see the credentials that a provider's error may quote."""
        self._asked, self._front, self._emit, self._is_remote = asked, asked.front, emit, is_remote
        self.attempts: list[Attempt] = []
        self.latest: Attempt | None = None
        self.streaming: Attempt | None = None
        self._numbered = 0

    def witness(self, wire: Wire, steps: StepLog, turn: TurnBuilder) -> Attempt:
        attempt = self.latest = Attempt(self._asked, wire, steps, bool(turn.given_names), proxy(self))
        if not attempt.is_verbatim and (field := self._front.bypass(self._asked.fields)):
            raise Refusal(
                400, "unsupported", f"With {field!r}, the reply could not pass the pipeline. Remove it."
            )
        self.attempts.append(attempt)
        return attempt

    async def take(self, event: AnyEvent) -> None:
        """An event that has passed the hooks. The first one begins the client's stream."""
        attempt = self.streaming or self.latest
        if attempt is None or not (attempt.has_events or (attempt.filters_only_events and attempt.answer)):
            return
        if self.streaming is None:
            if not (attempt.has_events and attempt.is_own_format):
                attempt.writer = self._front.writer(attempt.wire.request.target.model, None)
            await self._begin(attempt)
        if attempt.writer:
            attempt.writer.write(event)
        if attempt.answer or not attempt.has_lulls:
            await self.flush(attempt)

    def written(self, reply: Assistant) -> Sequence[TurnPart]:
        """The reply's parts as the client gets them."""
        writer = self.streaming and self.streaming.writer
        return [part.part for part in writer.written] if writer else reply.parts

    async def finish(self, reply: Assistant) -> None:
        if (attempt := self.streaming) is None:
            await self._send_whole(reply, self._attempt_of(reply))
        elif not attempt.turns:
            await self.fail(IncompleteStream("The stream broke off, and no other reply can take its place."))
        else:
            await self._end(attempt, reply, keeps_stop=reply.stop_reason == attempt.turns[0].stop_reason)

    async def send_count(self, tokens: int) -> None:
        content = jsonio.dump(self._front.count(tokens))
        await self._emit(_head(200, {}, _JSON, [], content))
        await self._send(content)

    async def fail(self, error: MidlineError) -> None:
        """The provider's own error, where the client can read that."""
        attempt = self.streaming or (self.attempts[-1] if self.attempts else None)
        answer = attempt.answer if attempt and attempt.is_own_format and not attempt.turns else None
        if self._is_remote and answer and 300 <= answer.status < 400:
            is_providers = False  # the client would follow the redirect, with a body that no hook has seen
        elif isinstance(error, ProviderError):
            is_providers = answer is not None and (
                answer.status == error.status or isinstance(error, NotLent)
            )
        else:
            is_providers = isinstance(error, MalformedReply) and attempt is not None and attempt.is_verbatim

        if attempt and answer and answer.content is not None and is_providers:
            await self._send_failure(attempt, answer.status, self._hidden(answer.content, attempt))
        elif (
            attempt
            and answer
            and is_providers
            and (attempt.failure or attempt.is_finished)
            and (not attempt.is_held)
        ):
            await self._stream_failure(attempt)
        elif self.streaming:
            await self.flush(self.streaming)
            await self._send_events([self._front.error_event(*failure_of(error)[:3])])
        else:
            await refuse(error, self._front, self._emit, attempt.wire.notes if attempt else ())

    def _attempt_of(self, reply: Assistant) -> Attempt | None:
        """`None` for a reply that an `around` hook has made, or has from a cache."""
        answered = (attempt for attempt in reversed(self.attempts) if attempt.turns)
        return next((attempt for attempt in answered if attempt.gave(reply)), None)

    async def _begin(self, attempt: Attempt) -> None:
        self.streaming = attempt
        await self._emit(_head(200, attempt.headers, _EVENTS, [note.code for note in attempt.wire.notes]))

    async def flush(self, attempt: Attempt) -> None:
        if attempt is not self.streaming:
            return
        if attempt.writer and attempt.writer.out:
            events, attempt.writer.out = attempt.writer.out, []
            await self._send_events(events)
        elif attempt.unsent and not attempt.writer:
            unsent, attempt.unsent = attempt.unsent, []
            await self._send_verbatim(unsent)

    async def _end(self, attempt: Attempt, reply: Assistant, *, keeps_stop: bool) -> None:
        if attempt.writer:
            attempt.writer.finish(reply, keeps_stop=keeps_stop)
        attempt.unsent += attempt.ending
        await self.flush(attempt)
        await self._send(self._front.last_event)

    async def _stream_failure(self, attempt: Attempt) -> None:
        if self.streaming is None:
            await self._begin(attempt)
        if attempt.failure is None:  # its last event says why
            await self._end(attempt, Assistant(), keeps_stop=True)
            return
        attempt.unsent += attempt.ending
        await self.flush(attempt)
        data, event = attempt.failure
        await self._send(self._hidden(self._framed(data.encode(), event), attempt))

    async def _send_failure(self, attempt: Attempt, status: int, content: bytes) -> None:
        if status < 300 and not attempt.is_verbatim:  # a blocked reply may have text that no hook has seen
            body = jsonio.parse(content)
            if any(body.get(field) for field in _CONTENT_FIELDS):
                nothing = Assistant()
                content = jsonio.dump(self._front.body(nothing, self._asked.model, Original(body, nothing)))
        kind = attempt.headers.get("content-type", _JSON)
        await self._emit(_head(status, attempt.headers, kind, [n.code for n in attempt.wire.notes], content))
        await self._send(content)

    async def _send_whole(self, reply: Assistant, attempt: Attempt | None) -> None:
        headers, codes = attempt.headers if attempt else {}, [note.code for note in reply.notes]
        is_unchanged = attempt is not None and attempt.is_unchanged(reply)
        content = attempt.answer.content if attempt and attempt.answer and is_unchanged else None
        if attempt and is_unchanged and content is None:
            await self._emit(_head(200, headers, _EVENTS, codes))
            await self._send_verbatim([*attempt.unsent, *attempt.ending])
            await self._send(self._front.last_event)
            return
        if content is None or self._asked.is_stream:
            original = attempt.original() if attempt else None
            codes += [] if original else self._losses(reply)
            body = self._front.body(reply, reply.details.model or self._asked.model, original)
            content = jsonio.dump(body)
        if self._asked.is_stream:
            await self._emit(_head(200, headers, _EVENTS, codes))
            await self._send_events(self._front.events(body))
            await self._send(self._front.last_event)
        else:
            await self._emit(_head(200, headers, _JSON, codes, content))
            await self._send(content)

    def _losses(self, reply: Assistant) -> Iterable[str]:
        """What the client does not see of a reply from elsewhere. The model still gets it back."""
        for part in reply.parts:
            if isinstance(part, Native | Summary | Image) and not self._front.item(part):
                yield "part.dropped"
            elif isinstance(part, Text) and part.citations:
                yield "citation.dropped"

    async def _send_verbatim(self, events: Iterable[tuple[str, Json]]) -> None:
        is_wanted, fields = self._front.is_wanted, self._asked.fields
        frames = [self._framed(data.encode(), event) for data, event in events if is_wanted(event, fields)]
        await self._send(b"".join(frames))

    async def _send_events(self, events: Iterable[Json]) -> None:
        frames = []
        for event in filter(self._is_wanted, events):
            frames.append(self._framed(jsonio.dump(self._front.numbered(event, self._numbered)), event))
            self._numbered += 1
        await self._send(b"".join(frames))

    def _is_wanted(self, event: Json) -> bool:
        return self._front.is_wanted(event, self._asked.fields)

    def _framed(self, data: bytes, event: Json) -> bytes:
        name = event.get("type") if self._front.names_events else None
        return (
            (_named_start(name) if isinstance(name, str) else b"data: ") + data.replace(b"\n", b" ") + b"\n\n"
        )

    def _hidden(self, content: bytes, attempt: Attempt) -> bytes:
        for key in attempt.answer.secrets if self._is_remote and attempt.answer else ():
            content = content.replace(key.encode(), HIDDEN.encode())
        return content

    async def _send(self, content: bytes) -> None:
        if content:
            await self._emit(content)


@lru_cache(maxsize=256)
def _named_start(name: str) -> bytes:
    return f"event: {name}\ndata: ".encode() if name.isprintable() else b"data: "


def _head(
    status: int, headers: Mapping[str, str], kind: str, codes: list[str], content: bytes | None = None
) -> Head:
    own = [("content-type", kind)]
    own += [] if content is None else [("content-length", str(len(content)))]
    # A code is a middleware's own string, and must not end the header.
    listed = ", ".join(code for code in dict.fromkeys(codes) if code.isascii() and code.isprintable())
    own += [(NOTES_HEADER, listed)] if listed else []
    return Head(status, [*(pair for pair in returned(headers) if pair[0].lower() != "content-type"), *own])
