"""Writing a stream for a client of this format."""

from collections.abc import Sequence

from midline.adapters import StreamWriter
from midline.adapters.base.serving.writer import WrittenPart
from midline.adapters.chat.decode import REASONING_FIELDS, REASONING_LISTS, SIGNATURE_FIELDS, public_id
from midline.adapters.chat.replies import call_of, counts_of, frame_of, image_of, stop_of
from midline.adapters.chat.stream import GROWING_KEYS
from midline.basics.jsonio import Json
from midline.ir import AnyEvent, Assistant, Image, Reasoning, ReasoningDelta, Text, TextDelta, ToolCall

_READ = ("role", "content", "refusal", "tool_calls", *REASONING_FIELDS, *REASONING_LISTS)
"""The fields of a delta that are written anew."""
_LABELS = ("type", "index", "id", "format")
_FRAME = ("id", "object", "created", "model", "system_fingerprint", "service_tier", "provider")


class ChatWriter(StreamWriter):
    def __init__(self, model: str, *, has_source: bool) -> None:
        super().__init__(model, has_source=has_source)
        self._frame = frame_of(model, "chat.completion.chunk")
        self._has_role = False
        self._shapes: dict[int, Json] = {}
        """By a part's index, the source's latest delta with some of it, which shows how it is written."""
        self._logprobs: tuple[object, object] = None, None
        """The source's latest text, and its tokens' probabilities."""
        self._sources: dict[str, Json] = {}
        self._calls: dict[WrittenPart, int] = {}
        self._in_tags = False
        self._following: list[Json] = []
        """What was left of the source's latest chunk, which goes after that chunk's text."""
        self._ending: list[Json] = []

    def original(self, event: Json, made: Sequence[AnyEvent]) -> None:
        self.out += self._following
        self._following = []
        if not event.get("choices"):
            (self._ending if self._ending or event.get("usage") else self.out).append(event)
            return
        self._frame |= {key: event[key] for key in _FRAME if event.get(key)}
        choice = event["choices"][0]
        delta = choice.get("delta") or {}
        self._shapes |= {e.index: delta for e in made if isinstance(e, TextDelta | ReasoningDelta) and e.text}
        self._logprobs = delta.get("content"), choice.get("logprobs")
        for piece in delta.get("tool_calls") or ():
            call_id = public_id(piece.get("id")) or next(reversed(self._sources), "")
            kept = {key: piece[key] for key in ("custom", *SIGNATURE_FIELDS) if piece.get(key)}
            self._sources.setdefault(call_id, {}).update(kept)

        rest = {key: value for key, value in delta.items() if value and key not in _READ}
        for field in REASONING_LISTS:
            if pieces := [_without_text(piece) for piece in delta.get(field) or () if _says_more(piece)]:
                rest[field] = pieces
        left = event | {"choices": [choice | {"delta": rest, "logprobs": None}]}
        if choice.get("finish_reason") or self._ending:
            self._ending.append(left)
        elif rest or event.get("usage") or not made:
            (self._following if made else self.out).append(self._with_role(left) if not made else left)

    def begin(self, part: WrittenPart) -> None:
        if part.kind is ToolCall:
            self._calls[part] = len(self._calls)
            if "custom" not in self._sources.get(part.id, ()):
                self._add_call(part, call_of(ToolCall(part.id, part.name, ""), self._sources.get(part.id)))
        elif not self._has_role:
            self._add({"content": ""})

    def extend(self, part: WrittenPart, text: str) -> None:
        shape = self._shapes.get(part.index, {})
        if part.kind is Reasoning:
            self._add(self._reasoning(shape, text))
        elif part.kind is Text and shape.get("refusal"):
            self._add({"refusal": text})
        elif part.kind is Text:
            closing, self._in_tags = "</think>" if self._in_tags else "", False
            self._add({"content": closing + text}, self._logprobs[1] if self._logprobs[0] == text else None)
        elif "custom" not in self._sources.get(part.id, ()):
            self._add_call(part, {"function": {"arguments": text}})

    def end(self, part: WrittenPart) -> None:
        source = self._sources.get(part.id, {})
        if isinstance(call := part.part, ToolCall) and "custom" in source:
            self._add_call(part, call_of(call, source))

    def image(self, image: Image) -> None:
        self._add({"images": [image_of(image)]})

    def conclude(self, reply: Assistant, *, keeps_stop: bool) -> None:
        self.out += self._following
        if self._in_tags or not self._has_role:
            self._add({"content": "</think>" if self._in_tags else ""})
        if not any(chunk["choices"] for chunk in self._ending if "choices" in chunk):
            ending = {"index": 0, "delta": {}, "finish_reason": stop_of(reply)}
            self._ending.insert(0, self._frame | {"choices": [ending]})
        for choice in (choice for chunk in self._ending for choice in chunk.get("choices") or ()):
            if choice.get("finish_reason") and not keeps_stop:
                choice["finish_reason"] = stop_of(reply)
        self.out += self._ending
        if not self.has_source:
            self.out.append(self._frame | {"choices": [], "usage": counts_of(reply.usage)})

    def _reasoning(self, shape: Json, text: str) -> Json:
        """In the fields that the source has it in."""
        delta: Json = {field: text for field in REASONING_FIELDS if shape.get(field)}
        for field in REASONING_LISTS:
            for piece in shape.get(field) or ():
                if keys := [key for key in GROWING_KEYS if piece.get(key) and isinstance(piece[key], str)]:
                    labels = {key: piece[key] for key in _LABELS if key in piece}
                    delta[field] = [labels | {keys[0]: text}]
        if delta or not shape:
            return delta or {"reasoning_content": text}
        if isinstance(shape.get("content"), list):  # Mistral's chunks
            return {"content": [{"type": "thinking", "thinking": [{"type": "text", "text": text}]}]}
        opening, self._in_tags = "" if self._in_tags else "<think>", True
        return {"content": opening + text}

    def _add_call(self, part: WrittenPart, fields: Json) -> None:
        self._add({"tool_calls": [fields | {"index": self._calls[part]}]})

    def _add(self, delta: Json, logprobs: object = None) -> None:
        choice = {"index": 0, "delta": delta, "logprobs": logprobs, "finish_reason": None}
        self.out.append(self._with_role(self._frame | {"choices": [choice]}))

    def _with_role(self, chunk: Json) -> Json:
        if not self._has_role:
            chunk["choices"][0]["delta"]["role"], self._has_role = "assistant", True
        return chunk


def _says_more(piece: Json) -> bool:
    """Whether a piece of a reasoning list has anything besides its text, such as a signature."""
    return any(value for key, value in _without_text(piece).items() if key not in _LABELS)


def _without_text(piece: Json) -> Json:
    return {
        key: "" if key in GROWING_KEYS and isinstance(value, str) else value for key, value in piece.items()
    }
