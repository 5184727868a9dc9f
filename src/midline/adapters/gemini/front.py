"""This format's server side."""

from collections.abc import Mapping, Sequence
from types import MappingProxyType

from midline.adapters import Assembler, Front, StreamWriter
from midline.adapters.base.serving.front import Action, Original, has_other_text, keeps_stop
from midline.adapters.gemini.dialect import camel, parts_of
from midline.adapters.gemini.replies import counts_of, frame_of, part_of, stop_of, with_parts, without_echoes
from midline.adapters.gemini.writer import GeminiWriter
from midline.basics.jsonio import Json
from midline.ir import Assistant, TurnPart

_MODEL = (
    r"(?P<root>.*?)/(?P<version>v1\w*)/(?:projects/(?P<project>[^/]+)/locations/(?P<region>[^/]+)/)?"
    r"(?:publishers/google/)?models/(?P<model>[^/:]+):"
)
_STATUSES = {
    401: "UNAUTHENTICATED",
    403: "PERMISSION_DENIED",
    404: "NOT_FOUND",
    429: "RESOURCE_EXHAUSTED",
    503: "UNAVAILABLE",
    504: "DEADLINE_EXCEEDED",
}


class GeminiFront(Front):
    paths: Mapping[str, Action] = MappingProxyType(
        {
            _MODEL + "generateContent": "call",
            _MODEL + "streamGenerateContent": "stream",
            _MODEL + "countTokens": "count",
        }
    )
    history_field = "contents"

    def opened(self, fields: Json, action: Action) -> Json:
        inner = camel(fields).get("generateContentRequest") if action == "count" else None
        return inner if isinstance(inner, dict) else fields

    def items_of(self, entries: Sequence[Json]) -> list[Json]:
        return [part for entry in entries for part in parts_of(entry)]

    def bypass(self, fields: Json) -> str | None:
        config = camel(camel(fields).get("generationConfig"))
        return "candidateCount" if config.get("candidateCount", 1) != 1 else None

    def item(self, part: TurnPart, source: Json | None = None) -> Json | None:
        return part_of(part, source)

    def body(self, reply: Assistant, model: str, original: Original | None) -> Json:
        frame: Json = (
            original.body if original else frame_of(model) | {"usageMetadata": counts_of(reply.usage)}
        )
        if original and not frame.get("candidates"):  # the prompt was blocked
            return frame
        candidate = frame["candidates"][0] if original else {"index": 0}
        if original and has_other_text(reply, original):
            candidate = without_echoes(candidate)
        stop = {} if keeps_stop(reply, original) else stop_of(reply)
        return with_parts(frame, candidate | stop, self.items(reply, original))

    def events(self, body: Json) -> list[Json]:
        return [body]

    def writer(self, model: str, assembler: Assembler | None) -> StreamWriter:
        return GeminiWriter(model, has_source=assembler is not None)

    def error(self, status: int, message: str, code: str | None) -> Json:
        word = _STATUSES.get(status, "INTERNAL" if status >= 500 else "INVALID_ARGUMENT")
        return {"error": {"code": status, "message": message, "status": word}}

    def count(self, tokens: int) -> Json:
        return {"totalTokens": tokens}
