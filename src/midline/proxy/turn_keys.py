"""What a turn is known by when a client sends it back, in a spelling of its own."""

import re
from collections.abc import Iterable, Iterator, Sequence
from hashlib import sha256
from typing import Any

from midline.basics import jsonio
from midline.basics.jsonio import Json
from midline.ir import Message, Part, Text, ToolCall, leading_system
from midline.sensitive.scrub import is_ciphertext

_TAGGED_REASONING = re.compile(r"\A\s*<(think|thinking)>.*?</\1>", re.DOTALL)
_URL_SAFE = str.maketrans("+/", "-_", "=")


class TurnContent:
    """What a turn says, however it is spelled. Clients join texts and write arguments anew."""

    def __init__(self, parts: Sequence[Part]) -> None:
        self.parts = parts
        lasting = [_words(parts), *[_call(part) for part in parts if type(part) is ToolCall]]
        self.content = sha256(b"\xff".join(lasting)).digest()
        """A digest of the text and the calls, since clients drop reasoning."""


def marks_of(items: Sequence[Json], parts: Sequence[Part]) -> list[str]:
    """What the provider issued for this turn alone: its first item's id, signature and call id."""
    first_id = items[0].get("id") if items else None
    signature = next(_signatures(items), "").translate(_URL_SAFE)
    call_id = next((part.id for part in parts if type(part) is ToolCall), None)
    return list(dict.fromkeys(mark for mark in (first_id, signature, call_id) if mark and type(mark) is str))


def prefix_with(prefix: bytes, content: bytes) -> bytes:
    """A digest of a history, with one more turn's content or other message's digest."""
    return sha256(prefix + content).digest()


def opening_of(messages: Sequence[Message]) -> bytes:
    return digest_of(messages[: leading_system(messages)])


def digest_of(messages: Iterable[Message]) -> bytes:
    return sha256("".join(message.digest for message in messages).encode()).digest()


def _words(parts: Iterable[Part]) -> bytes:
    text = "".join(part.text for part in parts if isinstance(part, Text))
    return jsonio.utf8("".join(_TAGGED_REASONING.sub("", text).split()))


def _call(call: ToolCall) -> bytes:
    try:
        return jsonio.dump([call.name, _plain(jsonio.parse(call.arguments or "{}"))], sort_keys=True)
    except (ValueError, RecursionError):
        return jsonio.dump([call.name, call.arguments])


def _plain(value: Any) -> Any:
    """Some clients drop nulls, and make floats of all numbers."""
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items() if item is not None}
    if isinstance(value, list):
        return list(map(_plain, value))
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _signatures(value: Any) -> Iterator[str]:
    if isinstance(value, dict):
        for key, item in value.items():
            yield from [item] if is_ciphertext(value, key) else _signatures(item)
    elif isinstance(value, list):
        for item in value:
            yield from _signatures(item)
