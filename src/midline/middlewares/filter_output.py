from collections.abc import Callable, Iterator

from midline.ir import Assistant, Event, ReasoningDelta, Request, StreamEnd, TextDelta, ToolCall
from midline.pipeline import Middleware


class FilterOutput(Middleware):
    """Rewrites a reply's text and readable reasoning, line by line, whether or not it is streamed.

    A stream is held back to the end of each line, so that `rewrite` never sees half a word.
    A turn that it changes loses its reasoning state, as any edited turn does.
    """

    def __init__(self, rewrite: Callable[[str], str]) -> None:
        self._rewrite = rewrite

    def on_request(self, request: Request) -> Request:
        return request.keep(self, [])

    def on_reply(self, reply: Assistant, request: Request) -> Assistant:
        parts = [p if isinstance(p, ToolCall) else p.replace(text=self._by_line(p.text)) for p in reply.parts]
        return reply.replace(parts=parts)

    def on_event(self, event: Event | StreamEnd, request: Request) -> Iterator[Event | StreamEnd]:
        held: list[TextDelta | ReasoningDelta] = request.kept(self)
        if held and (isinstance(event, StreamEnd) or event.index != held[0].index):
            yield from self._release(held)
        if not isinstance(event, TextDelta | ReasoningDelta):
            yield event
            return
        lines, newline, rest = event.text.rpartition("\n")
        if newline:
            held.append(event.replace(text=lines + newline))
            yield from self._release(held)
        held.append(event.replace(text=rest))

    def _release(self, held: list[TextDelta | ReasoningDelta]) -> Iterator[Event]:
        if text := self._by_line("".join(delta.text for delta in held)):
            yield held[0].replace(text=text)
        held.clear()

    def _by_line(self, text: str) -> str:
        return "\n".join(line and self._rewrite(line) for line in text.split("\n"))
