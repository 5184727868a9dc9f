"""What a stream yields. `index` tells the parts of one reply apart, since their deltas can interleave."""

from collections.abc import Iterable, Iterator

from attrs import field, frozen

from midline.basics.value import Value, wrong_type
from midline.ir.parts import Text, ToolCall, TurnPart, sized


@frozen
class _Delta(Value):
    index: int
    text: str = field(repr=sized)

    def __attrs_post_init__(self) -> None:
        if type(self.text) is not str:
            raise wrong_type(f"{type(self).__name__}.text", "a str", self.text)


class TextDelta(_Delta):
    """More of the answer."""

    __slots__ = ()


class ReasoningDelta(_Delta):
    """More readable reasoning."""

    __slots__ = ()


class ToolCallDelta(_Delta):
    """More of the JSON arguments of the call that started under the same `index`."""

    __slots__ = ()


@frozen
class ToolCallStart(Value):
    index: int
    id: str
    name: str


class StreamEnd:
    """The last thing that `on_event` hooks get, so that they can release what they held back."""

    __slots__ = ()


Delta = TextDelta | ReasoningDelta | ToolCallDelta
Event = Delta | ToolCallStart


def events_of(parts: Iterable[TurnPart]) -> Iterator[Event]:
    """Finished parts as the events that would have streamed them."""
    for index, part in enumerate(parts):
        if isinstance(part, ToolCall):
            yield ToolCallStart(index, part.id, part.name)
            yield ToolCallDelta(index, part.arguments)
        elif part.text:
            yield (TextDelta if isinstance(part, Text) else ReasoningDelta)(index, part.text)
