from collections.abc import Sequence
from typing import Any, assert_never

from midline import ir
from midline.basics import jsonio
from midline.basics.jsonio import Json, present
from midline.errors import CallError, ConfigurationError
from midline.middlewares.redact.middleware import with_placeholders
from midline.pipeline import CallNext, Middleware, Wire
from midline.sensitive.scrub import Piece, Scrubber, scrub_each

_ROLES = {ir.System: "system", ir.User: "user", ir.Assistant: "assistant", ir.ToolResult: "tool"}


class Trace(Middleware):
    """Makes an OpenTelemetry span for each attempt, by the GenAI semantic conventions.

    Args:
        content: Also export the messages as they were sent, with readable reasoning. Opaque state, keys
            and redacted values are never exported.
        tracer_provider: In place of the global one.
    """

    needs_loop = False

    def __init__(self, *, content: bool = False, tracer_provider: Any = None) -> None:
        try:
            from opentelemetry import trace
        except ImportError:
            raise ConfigurationError("Trace needs OpenTelemetry. Install midline's otel extra.") from None
        self._trace, self._content = trace, content
        self._tracer = trace.get_tracer("midline", tracer_provider=tracer_provider)

    async def around(self, request: ir.Request, call_next: CallNext) -> ir.Assistant:
        # A recorded exception brings its whole chain, which a middleware's error may fill with anything.
        with self._tracer.start_as_current_span(
            f"chat {request.target.model}",
            kind=self._trace.SpanKind.CLIENT,
            attributes=_request_attributes(request, Scrubber()),
            record_exception=False,
            set_status_on_exception=False,
        ) as span:
            reply = None
            try:
                reply = await call_next(request)
            except BaseException as error:
                span.set_attribute(
                    "error.type", type(error).__name__ if isinstance(error, Exception) else "Cancelled"
                )
                span.set_status(
                    self._trace.StatusCode.ERROR, str(error) if isinstance(error, CallError) else None
                )
                raise
            finally:
                if call_next.wire and span.is_recording():
                    span.update_name(f"chat {call_next.wire.request.target.model}")
                    span.set_attributes(self._attempt_attributes(call_next.wire, reply, call_next.usage))
            return reply

    def _attempt_attributes(self, wire: Wire, reply: ir.Assistant | None, used: ir.Usage | None) -> Json:
        from urllib.parse import urlsplit

        address = urlsplit(wire.url)
        attributes = _request_attributes(
            wire.request, wire.scrubber() if wire.request.metadata else Scrubber()
        ) | {
            "gen_ai.request.stream": wire.is_stream or None,
            "server.address": address.hostname,
            "server.port": address.port or {"http": 80, "https": 443}.get(address.scheme),
            "midline.notes": list(dict.fromkeys(note.code for note in (reply or wire).notes)) or None,
            "gen_ai.response.finish_reasons": [(reply.stop_reason or "unknown") if reply else "error"],
        }
        if reply:
            attributes |= {
                "gen_ai.response.id": reply.details.id,
                "gen_ai.response.model": reply.details.model,
            }
        if usage := reply.usage if reply else used:  # an attempt that failed may have been billed too
            attributes |= _usage_attributes(usage)
        if any(note.code == "history.summarized" for note in wire.notes):
            attributes["gen_ai.conversation.compacted"] = True
        if self._content:
            attributes["gen_ai.request.stop_sequences"] = wire.scrubber()(list(wire.request.stop)) or None
            sent = [_piece(message, None) for message in wire.request.messages]
            attributes["gen_ai.input.messages"] = _messages(sent, wire)
            if reply:
                # A password that is an ordinary word cannot be told from other text once it is put back.
                reply = with_placeholders(reply)
                attributes["gen_ai.output.messages"] = _messages([_piece(reply, None)], wire)
        return present(**attributes)


def _request_attributes(request: ir.Request, scrub: Scrubber) -> Json:
    attributes = {
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": request.target.route.entry.otel_name or request.target.provider,
        "gen_ai.request.model": request.target.model,
        "gen_ai.request.max_tokens": request.max_tokens,
        "gen_ai.request.temperature": request.temperature,
        "gen_ai.request.top_p": request.top_p,
        "gen_ai.request.reasoning.level": request.reasoning if isinstance(request.reasoning, str) else None,
        "gen_ai.output.type": request.output and "json",
    }
    for name, value in scrub(request.metadata.thaw()).items():
        plain = isinstance(value, str | int | float | None)
        attributes[f"midline.metadata.{name}"] = value if plain else jsonio.dump(value).decode()
    return present(**attributes)


def _usage_attributes(usage: ir.Usage) -> Json:
    """The counts of tokens. Those for audio and images are left out where they are zero."""
    counts = {
        "input_tokens": usage.input_tokens,
        "output_tokens": usage.output_tokens,
        "cache_read.input_tokens": usage.cache_read_tokens,
        "cache_write.input_tokens": usage.cache_write_tokens,
        "reasoning.output_tokens": usage.reasoning_tokens,
    }
    of_media = {
        "audio.input_tokens": usage.audio_input_tokens,
        "audio.cache_read.input_tokens": usage.audio_cache_read_tokens,
        "audio.output_tokens": usage.audio_output_tokens,
        "image.output_tokens": usage.image_output_tokens,
    }
    counts |= {name: count for name, count in of_media.items() if count}
    return {f"gen_ai.usage.{name}": count for name, count in counts.items()}


def _messages(pieces: Sequence[Piece], wire: Wire) -> str:
    return f"[{b','.join(scrub_each(pieces, wire.secrets)).decode()}]"


@ir.per_message
def _piece(message: ir.Message, _: None) -> Piece:
    if isinstance(message, ir.ToolResult):
        parts = [{"type": "tool_call_response", "id": message.call_id, "response": message.text}]
        parts += (_part(part) for part in message.parts if not isinstance(part, ir.Text | ir.Ambient))
    else:
        parts = [_part(part) for part in message.parts]
    exported = {"role": _ROLES[type(message)], "parts": parts}
    # Copying frees the spare room in orjson's buffer.
    return Piece(bytes(memoryview(jsonio.dump(exported))))


def _part(part: ir.Part) -> Json:
    match part:
        case ir.ToolCall():
            return {"type": "tool_call", "id": part.id, "name": part.name, "arguments": part.arguments}
        case ir.Text():
            return present(type="text", content=part.text, citations=len(part.citations) or None)
        case ir.Ambient():
            return {"type": "text", "content": part.text}
        case ir.Reasoning():
            return {"type": "reasoning", "content": part.text}
        case ir.Summary():
            return {"type": "compaction", "content": part.text}
        case ir.Native():
            return {"type": part.kind, "content": part.text}
        case ir.Image():
            return present(type="image", mime_type=part.media_type)
        case ir.File():  # the conventions keep the type "file" for one that the provider stores
            return present(type="document", mime_type=part.media_type)
        case _:
            assert_never(part)
