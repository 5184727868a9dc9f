"""The strings of a message that a model can read."""

from collections.abc import Callable, Iterator

from midline.basics import jsonio
from midline.ir import Ambient, File, Message, Part, Reasoning, Text, ToolCall


def strings_of(message: Message) -> Iterator[str]:
    for part in message.parts:
        if isinstance(part, Text | Ambient | Reasoning):
            yield part.text
        elif isinstance(part, ToolCall):
            yield part.arguments
        elif isinstance(part, File):
            yield from filter(None, (part.filename, part.text))


def with_strings(message: Message, rewrite: Callable[[str], str]) -> Message:
    rewritten = {text: new for text in strings_of(message) if (new := rewrite(text)) is not text}
    if not rewritten:
        return message
    return message.replace(
        parts=[_rewritten(part, lambda text: rewritten.get(text, text)) for part in message.parts]
    )


def _rewritten(part: Part, rewrite: Callable[[str], str]) -> Part:
    if isinstance(part, Text | Ambient | Reasoning):
        return part.replace(text=rewrite(part.text))
    if isinstance(part, ToolCall):
        return part.replace(arguments=rewrite(part.arguments))
    if isinstance(part, File):
        part = part.replace(filename=part.filename and rewrite(part.filename))
        if (content := part.text) and (masked := rewrite(content)) != content:
            return part.replace(data=jsonio.utf8(jsonio.mend(masked)), media_type="text/plain")
    return part
