"""The four kinds of message. Whatever is derived from one is kept on it, and dies with it."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from hashlib import sha256
from typing import TYPE_CHECKING, Any, Self, TypeVar, get_args
from weakref import WeakValueDictionary

import orjson
from attrs import field, frozen

from midline.basics import jsonio
from midline.basics.jsonio import EMPTY, FrozenJson, freeze
from midline.basics.value import Value, set_slot, wrong_type
from midline.billing.usage import Cost, Usage
from midline.errors import InvalidRequest, OutputError
from midline.ir.envelope import Envelope
from midline.ir.notes import Note
from midline.ir.parts import (
    Ambient,
    CacheMarker,
    File,
    Image,
    InputPart,
    Part,
    Reasoning,
    Text,
    ToolCall,
    TurnPart,
)
from midline.sensitive.frames import hides_locals

if TYPE_CHECKING:
    from pydantic import BaseModel

    from midline.targets import Target

T = TypeVar("T")
Model = TypeVar("Model", bound="BaseModel")

RESULTS_ONLY = "results_only"
"""A record on a turn: a tool that the provider runs is waiting, so only results may follow."""

MEMO_ENTRIES = 64
_TEXT = str, type(None)
_SYSTEM_PARTS = frozenset({Text, Ambient})
_INPUT_PARTS = frozenset(get_args(InputPart))
_TURN_PARTS = frozenset(get_args(TurnPart))


class _MemoKey:
    __slots__ = ("__weakref__", "configuration")

    def __init__(self, configuration: tuple[Hashable, ...]) -> None:
        self.configuration = configuration


# By hash: a configuration can lead to the history that holds its key, and this table would keep both alive.
_memo_keys: WeakValueDictionary[int, _MemoKey] = WeakValueDictionary()


def memo_key(*configuration: Hashable) -> object:
    """One cheaply hashed object for each configuration, to key `Message.memo` with.

    It stays the same for as long as anything holds it, however many configurations there are.
    """
    slot = hash(configuration)
    key = _memo_keys.get(slot)
    if key is None or key.configuration != configuration:
        key = _memo_keys[slot] = _MemoKey(configuration)
    return key


def _parts(content: Any, allowed: frozenset[type]) -> tuple[Any, ...]:
    if type(content) is not tuple:
        if isinstance(content, str):
            return (Text(content),)
        content = tuple(content) if isinstance(content, list | tuple | Iterator) else (content,)
    if not allowed.issuperset(map(type, content)):
        content = tuple(Text(part) if isinstance(part, str) else part for part in content)
        for part in content:
            if type(part) not in allowed:
                names = ", ".join(sorted(kind.__name__ for kind in allowed))
                raise wrong_type(
                    "This message's content", f"str, {names}", part, "Pass data as json.dumps(...)."
                )
    return tuple(content)


def _system_parts(content: str | Text | Iterable[str | Text | Ambient]) -> tuple[Text | Ambient, ...]:
    return _parts(content, _SYSTEM_PARTS)


def _input_parts(content: str | InputPart | Iterable[str | InputPart]) -> tuple[InputPart, ...]:
    return _parts(content, _INPUT_PARTS)


def _turn_parts(content: str | TurnPart | Iterable[str | TurnPart]) -> tuple[TurnPart, ...]:
    return _parts(content, _TURN_PARTS)


def digest_of(label: str, parts: Iterable[Part]) -> str:
    """SHA-256 of what the parts say, in order. Cache markers and volatility do not count."""
    fields = [label]
    for part in parts:
        if type(part) is Text:
            fields += "text", part.text
        elif type(part) is ToolCall:
            fields += "call", part.id, part.name, part.arguments
        elif type(part) is Reasoning:
            fields += "reasoning", part.text
        elif type(part) is Ambient:
            fields += f"ambient {part.name} {part.pinned} {part.trusted}", part.text
        elif isinstance(part, Image | File):
            source = sha256(part.data).hexdigest() if part.data is not None else part.url or part.file_id
            detail = part.detail if isinstance(part, Image) else part.filename
            fields += type(part).__name__, str(source), str(part.media_type), str(detail)
        else:
            raise NotImplementedError(type(part))
    # UTF-8 never holds the byte 0xFF, so no text can forge a boundary.
    try:
        return sha256(b"\xff".join(map(str.encode, fields))).hexdigest()
    except UnicodeEncodeError:
        return sha256(b"\xff".join(map(jsonio.utf8, fields))).hexdigest()


class _Message(Value):
    __slots__ = ("hinted", "memo")

    memo: dict[Hashable, Any]
    """Results derived from this message. Read it directly in a hot loop; write through `remember`."""
    hinted: bool
    """Whether any part carries a cache marker or is volatile."""

    if TYPE_CHECKING:

        @property
        def parts(self) -> Sequence[Part]: ...

    def __attrs_post_init__(self) -> None:
        hinted = False
        for part in self.parts:
            if part.cache is not None or part.volatile:
                hinted = True
        set_slot(self, "hinted", hinted)
        set_slot(self, "memo", {})

    def remember(self, key: Hashable, result: T) -> T:
        """Keep `result` under `key` for as long as this message lives, and return it."""
        if len(self.memo) >= MEMO_ENTRIES:  # keys made afresh for each request must not pile up
            self.memo.clear()
        self.memo[key] = result
        return result

    @property
    def text(self) -> str:
        """The `Text` parts, joined."""
        return "".join(part.text for part in self.parts if type(part) is Text)

    @property
    def digest(self) -> str:
        """SHA-256 of the public content. For an assistant turn, this is its carrier."""
        known: str | None = self.memo.get("digest")
        return known or self.remember("digest", digest_of(self._label(), self.parts))

    @property
    def lasting_digest(self) -> str | None:
        """The digest of what the next request will still have, or `None` if it will have none of it."""
        if not self.hinted:
            return self.digest
        lasting = [part for part in self.parts if not part.volatile]
        return digest_of(self._label(), lasting) if lasting else None

    def _label(self) -> str:
        return type(self).__name__

    def map_text(self, rewrite: Callable[[str], str]) -> Self:
        """This message with `rewrite` applied to each `Text` and `Ambient` part."""
        return self.replace(
            parts=[
                part.replace(text=rewrite(part.text)) if isinstance(part, Text | Ambient) else part
                for part in self.parts
            ]
        )

    def cached(self, ttl: str | None = None) -> Self:
        """This message with a cache marker on its last part that can carry one."""
        parts = list(self.parts)
        for index in reversed(range(len(parts))):
            if type(parts[index]) is not Reasoning:
                parts[index] = parts[index].replace(cache=CacheMarker(ttl))
                return self.replace(parts=parts)
        raise InvalidRequest("This message has no part that can carry a cache marker.")


@frozen
class System(_Message):
    parts: tuple[Text | Ambient, ...] = field(converter=_system_parts)


@frozen
class User(_Message):
    parts: tuple[InputPart, ...] = field(converter=_input_parts)


@frozen
class ToolResult(_Message):
    call_id: str
    parts: tuple[InputPart, ...] = field(default="", converter=_input_parts)
    is_error: bool = field(default=False, converter=bool, kw_only=True)

    def __attrs_post_init__(self) -> None:
        if not isinstance(self.call_id, str):
            raise wrong_type("ToolResult.call_id", "a str", self.call_id, "Pass the call's .id.")
        _Message.__attrs_post_init__(self)

    def _label(self) -> str:
        return f"ToolResult {self.is_error} {self.call_id}"


def _notes(notes: Iterable[Note]) -> tuple[Note, ...]:
    return tuple(notes)


@frozen
class Assistant(_Message):
    """One turn of the model: its public parts, and the opaque state that the provider wants back."""

    parts: tuple[TurnPart, ...] = field(default=(), converter=_turn_parts)
    state: Envelope | None = field(default=None, kw_only=True)
    model: str | None = field(default=None, kw_only=True)
    """The `provider/model` that was asked."""
    stop_reason: str | None = field(default=None, kw_only=True)
    """`stop`, `tool_calls`, `length`, `refusal`, `pause`, or the provider's own word for anything else."""
    usage: Usage = field(default=Usage(), kw_only=True)
    records: FrozenJson = field(default=EMPTY, converter=freeze, kw_only=True)
    """What middlewares stored on this turn, by name. Archived with it."""
    notes: tuple[Note, ...] = field(default=(), converter=_notes, kw_only=True, eq=False)
    """The notes of the call that produced this turn. Not archived."""

    def __attrs_post_init__(self) -> None:
        if not (
            isinstance(self.usage, Usage)
            and isinstance(self.model, _TEXT)
            and isinstance(self.stop_reason, _TEXT)
        ):
            raise InvalidRequest(
                "An Assistant's usage is a Usage, and its model and stop_reason are strings."
            )
        if self.state is not None and not isinstance(self.state, Envelope):
            set_slot(self, "state", Envelope.from_archive(self.state))
        _Message.__attrs_post_init__(self)

    @property
    def tool_calls(self) -> tuple[ToolCall, ...]:
        return tuple([part for part in self.parts if type(part) is ToolCall])

    @property
    def reasoning(self) -> str:
        """The readable reasoning, joined."""
        return "\n\n".join(part.text for part in self.parts if type(part) is Reasoning and part.text)

    @property
    def cost(self) -> Cost | None:
        """From LiteLLM's catalogue. `None` if that is not installed or has no price for the model."""
        return self.usage.cost(self.model) if self.model else None

    def state_in_scope(self, target: Target) -> bool:
        """Whether this turn has state from a scope that `target` reads."""
        return self.state is not None and target.reads(self.state.scope)

    def with_record(self, name: str, record: Any) -> Self:
        """This turn with a small JSON value stored under `name`."""
        # Sorted, so that a store which sorts keys gives back an equal turn.
        records = jsonio.dump(self.records.thaw() | {name: record}, option=orjson.OPT_SORT_KEYS)
        return self.replace(records=FrozenJson(records))

    def with_note(self, code: str, message: str) -> Self:
        return self.replace(notes=(*self.notes, Note(code, message)))

    @hides_locals
    def parse(self, model: type[Model]) -> Model:
        """The answer as an instance of the pydantic model that was asked for with `Request(output=...)`."""
        from midline.sensitive.validation import ValidationError, problems

        if not hasattr(model, "model_validate_json"):
            raise InvalidRequest("parse() takes a pydantic model class. For a dict: json.loads(reply.text).")
        if self.stop_reason not in (None, "stop"):
            raise OutputError(f"The reply holds no finished answer: it stopped for {self.stop_reason!r}.")
        texts = [part.text for part in self.parts if type(part) is Text]
        # Commentary can come before the answer, as a part of its own.
        for answer in dict.fromkeys((self.text, *texts[-1:])):
            try:
                return model.model_validate_json(jsonio.mend(answer))
            except ValidationError as error:
                problem = problems(error)
        raise OutputError(f"The reply is not a valid {model.__name__}: {problem}.")


Message = System | User | Assistant | ToolResult


def leading_system(messages: Sequence[Message]) -> int:
    """How many messages at the start are the system prompt."""
    for position, message in enumerate(messages):
        if type(message) is not System:
            return position
    return len(messages)


def round_start(messages: Sequence[Message], end: int) -> int:
    """The position just after the last assistant turn before `end`, or 0 if there is none."""
    start = end
    while start > 0 and type(messages[start - 1]) is not Assistant:
        start -= 1
    return start
