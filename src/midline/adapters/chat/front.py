"""This format's server side."""

from collections.abc import Mapping, Sequence
from functools import partial
from types import MappingProxyType

from midline.adapters import Assembler, Front, StreamWriter
from midline.adapters.base.serving.front import Action, Original, filled, has_other_text, keeps_stop
from midline.adapters.chat.decode import REASONING_FIELDS, REASONING_LISTS, SIGNATURE_FIELDS
from midline.adapters.chat.replies import call_of, counts_of, frame_of, image_of, stop_of
from midline.adapters.chat.writer import ChatWriter
from midline.adapters.openai_errors import error_body
from midline.basics.jsonio import Json, freeze, present
from midline.ir import Assistant, Image, ToolCall, TurnPart
from midline.ir.parts.base import strings_seen_by
from midline.ir.provider_json import map_readable, take_ciphertext


class ChatFront(Front):
    paths: Mapping[str, Action] = MappingProxyType({r"(?P<root>.*)/chat/completions": "call"})
    history_field = "messages"
    last_event = b"data: [DONE]\n\n"

    def unread(self, entries: Sequence[Json]) -> list[str]:
        holders = [holder for entry in entries for holder in (entry, *(entry.get("tool_calls") or ()))]
        fields = (*REASONING_LISTS, *SIGNATURE_FIELDS)
        state = freeze({"all": [holder.get(field) for holder in holders for field in fields]}).thaw()
        list(take_ciphertext(state))
        formats = {e.get("format") for entry in entries for e in entry.get("reasoning_details") or ()}
        return [text for text in strings_seen_by(partial(map_readable, freeze(state))) if text not in formats]

    def refusal(self, fields: Json) -> str | None:
        return "'functions' is the older form of 'tools'. Use that." if fields.get("functions") else None

    def bypass(self, fields: Json) -> str | None:
        return "n" if fields.get("n") not in (None, 1) else None

    def item(self, part: TurnPart, source: Json | None = None) -> Json | None:
        if isinstance(part, ToolCall):
            return call_of(part, source)
        return image_of(part) if isinstance(part, Image) else None

    def body(self, reply: Assistant, model: str, original: Original | None) -> Json:
        body: Json = (
            original.body
            if original
            else frame_of(model, "chat.completion") | {"usage": counts_of(reply.usage)}
        )
        choice = dict((body.get("choices") or [{"index": 0, "logprobs": None}])[0])
        given = choice.get("message") or {}
        message = self._message(reply, given, original)
        sources = {call.get("id"): call for call in given.get("tool_calls") or ()}
        if calls := [call_of(part, sources.get(part.id)) for part in reply.parts if type(part) is ToolCall]:
            message["tool_calls"] = calls
        else:
            message.pop("tool_calls", None)
        if original and has_other_text(reply, original):
            choice["logprobs"] = None
            message = {
                key: message[key] for key in message if key not in ("audio", "provider_specific_fields")
            }
        if not keeps_stop(reply, original):
            choice["finish_reason"] = stop_of(reply)
        return body | {"choices": [choice | {"index": 0, "message": message}]}

    def _message(self, reply: Assistant, given: Json, original: Original | None) -> Json:
        """Without its calls."""
        pairs = list(zip(original.turn.parts, reply.parts, strict=False)) if original else []
        if not (original and len(original.turn.parts) == len(reply.parts) and original.turn.state) or any(
            type(old) not in (type(new), ToolCall) for old, new in pairs
        ):
            images = [image_of(part) for part in reply.parts if type(part) is Image]
            message = {"role": "assistant", "content": reply.text or None, "refusal": None}
            return message | present(reasoning_content=reply.reasoning or None, images=images or None)
        (own,) = filled(original.turn, [old if type(old) is ToolCall else new for old, new in pairs])
        if any(type(old) is not type(new) for old, new in pairs):
            own["content"] = reply.text or None
        repeats = {
            field: reply.reasoning for field in REASONING_FIELDS if given.get(field) and field not in own
        }
        return given | (repeats if reply.reasoning != original.turn.reasoning else {}) | own

    def events(self, body: Json) -> list[Json]:
        (choice,) = body["choices"]
        delta = dict(choice["message"])
        if calls := delta.get("tool_calls"):
            delta["tool_calls"] = [call | {"index": number} for number, call in enumerate(calls)]
        frame = (
            frame_of(body.get("model") or "", "") | body | {"object": "chat.completion.chunk", "usage": None}
        )
        ending = {key: value for key, value in choice.items() if key != "message"}
        return [
            frame | {"choices": [{"index": 0, "delta": delta, "finish_reason": None}]},
            frame | {"choices": [ending | {"delta": {}}]},
            frame | {"choices": [], "usage": body.get("usage")},
        ]

    def writer(self, model: str, assembler: Assembler | None) -> StreamWriter:
        return ChatWriter(model, has_source=assembler is not None)

    def error(self, status: int, message: str, code: str | None) -> Json:
        return error_body(status, message, code)

    def is_ending(self, event: Json) -> bool:
        return any(choice.get("finish_reason") for choice in event.get("choices") or ())

    def is_wanted(self, event: Json, fields: Json) -> bool:
        """midline always asks for usage, whose chunk has no choice. Apps that did not ask fail on that."""
        only_counts = "usage" in event and event.get("choices") == []
        return not only_counts or bool((fields.get("stream_options") or {}).get("include_usage"))
