"""Writing a stream for a client of this format."""

from collections import deque
from collections.abc import Sequence

from midline.adapters import StreamWriter
from midline.adapters.base.serving.writer import WrittenPart
from midline.adapters.gemini.replies import counts_of, frame_of, part_of, stop_of, with_parts, without_echoes
from midline.basics.jsonio import Json, without
from midline.ir import (
    AnyEvent,
    Assistant,
    Image,
    Reasoning,
    ReasoningDelta,
    TextDelta,
    ToolCall,
    ToolCallStart,
)


class GeminiWriter(StreamWriter):
    def __init__(self, model: str, *, has_source: bool) -> None:
        super().__init__(model, has_source=has_source)
        self._frame = frame_of(model)
        self._unnamed: deque[Json] = deque()
        """The source's calls whose events have not been made yet."""
        self._calls: dict[str, Json] = {}
        self._sent: set[WrittenPart] = set()
        self._fields: dict[int, Json] = {}
        """By a text's index, what its part has besides, such as a signature."""
        self._said: list[str] = []
        self._following: list[Json] = []
        """The source's other parts, which go after the text that came with them."""
        self._candidate: Json = {}
        self._last: Json = {}

    def original(self, event: Json, made: Sequence[AnyEvent]) -> None:
        self._add_following()
        self._frame = self._last = without(event, "candidates")
        candidate = (event.get("candidates") or [{}])[0]
        self._candidate |= without(candidate, "content")
        deltas = (delta for delta in made if isinstance(delta, TextDelta | ReasoningDelta))
        for part in candidate.get("content", {}).get("parts", ()):
            if "name" in part.get("functionCall", ()):
                self._unnamed.append(part)
            elif "functionCall" in part and self._unnamed:
                self._unnamed[-1] |= without(part, "functionCall")
            elif part.get("text"):
                self._fields[next(deltas).index] = without(part, "text")
                self._said += [] if part.get("thought") else [part["text"]]
            elif "functionCall" not in part and without(part, "text", "thought"):
                self._following.append(part)
        self._calls |= {start.id: self._unnamed.popleft() for start in made if type(start) is ToolCallStart}
        if not candidate and "promptFeedback" not in event:
            self.out.append(event)
        elif not any(isinstance(event, TextDelta | ReasoningDelta | ToolCallStart) for event in made):
            self._add_following()

    def begin(self, part: WrittenPart) -> None:
        pass

    def extend(self, part: WrittenPart, text: str) -> None:
        if part.kind is not ToolCall:
            thought = {"thought": True} if part.kind is Reasoning else {}
            self._add([{"text": text} | thought | self._fields.pop(part.index, {})])
        elif text.rstrip().endswith("}") and part.has_whole_arguments:
            self.end(part)

    def end(self, part: WrittenPart) -> None:
        """A call goes whole. A signature goes even if its text was filtered out."""
        if part.kind is ToolCall and part not in self._sent:
            self._sent.add(part)
            self._add([part_of(part.part, self._calls.get(part.id)) or {}])
        elif without(fields := self._fields.pop(part.index, {}), "thought"):
            self._add([{"text": ""} | fields])

    def image(self, image: Image) -> None:
        self._add([part_of(image) or {}])

    def conclude(self, reply: Assistant, *, keeps_stop: bool) -> None:
        frame = self._last or self._frame | {"usageMetadata": counts_of(reply.usage)}
        if self.has_source and not self._candidate:  # the prompt was blocked
            self.out.append(frame)
            return
        candidate = self._candidate if "".join(self._said) == reply.text else without_echoes(self._candidate)
        candidate = candidate | ({} if keeps_stop else stop_of(reply))
        self.out.append(with_parts(frame, candidate, self._following or [{"text": ""}]))

    def _add_following(self) -> None:
        if self._following:
            self._add(self._following)
            self._following = []

    def _add(self, parts: list[Json]) -> None:
        self.out.append(with_parts(self._frame, {"index": 0}, parts))
