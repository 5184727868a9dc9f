"""What the caller asks a model for, and the context that travels with it through a call."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Iterable, Mapping
from functools import partial
from types import CoroutineType, MappingProxyType
from typing import TYPE_CHECKING, Any, NoReturn, Self, TypedDict, TypeVar, Unpack, cast

from attrs import field, frozen
from attrs.exceptions import FrozenInstanceError

from midline.basics.jsonio import EMPTY, FrozenJson, freeze
from midline.basics.value import Value, check_types, set_slot, wrong_type
from midline.concurrency.shared_result import SharedResult
from midline.errors import InvalidRequest
from midline.ir.extras import Extras, check_extras
from midline.ir.history import Message, checked_messages
from midline.ir.memo import as_key, per_message
from midline.ir.messages import User
from midline.ir.notes import Note, checked_notes
from midline.ir.tools import ProviderTool, Tool, json_schema
from midline.ir.turn import Assistant
from midline.ir.workings import Workings
from midline.sensitive.secret import Secret
from midline.targets import Target
from midline.targets.profile import EFFORTS, Effort, gated_body

if TYPE_CHECKING:
    from pydantic import BaseModel

T = TypeVar("T")


class ContextFields(TypedDict, total=False):
    """The keywords of `Context` and of its `replace`."""

    original_messages: tuple[Message, ...] | None
    workings: Workings | None
    withheld: frozenset[int] | None
    parts_withheld_before: int
    refused_scopes: frozenset[str]
    refused_parts: frozenset[str]
    secrets: tuple[Secret, ...]
    kept: Mapping[Hashable, Any]
    once: dict[Hashable, Any] | None
    middlewares: tuple[object, ...]
    is_aside: bool
    settled_turns: int | None
    callable_tools: tuple[str, ...] | None


class _Defaults:
    """The fields of a `Context`, each with the value that it has until one is given."""

    original_messages: tuple[Message, ...] | None = None
    """The history as the caller gave it. `None` outside a pipeline."""
    workings: Workings | None = None
    """The value behind `request.workings`. `None` outside a pipeline."""
    withheld: frozenset[int] | None = None
    """The positions of the turns whose state is not sent. Until the `replay` stage it is `None`, for all."""
    parts_withheld_before: int = 0
    """The position before which the ciphertext inside parts is withheld too."""
    refused_scopes: frozenset[str] = frozenset()
    """The scopes that have refused this call's turns' state, and are sent none."""
    refused_parts: frozenset[str] = frozenset()
    """The scopes that have also refused the ciphertext inside parts."""
    secrets: tuple[Secret, ...] = ()
    """Values that diagnostics about this request must hide."""
    kept: Mapping[Hashable, Any] = MappingProxyType({})
    """The values behind `request.kept`."""
    once: dict[Hashable, Any] | None = None
    """The values behind `request.once`, which all attempts share. `None` outside a pipeline."""
    middlewares: tuple[object, ...] = ()
    """All of the pipeline's middlewares, for one that works together with others."""
    is_aside: bool = False
    """Whether a middleware makes this call for itself, as for a summary."""
    settled_turns: int | None = None
    """How many turns follow the latest turn whose history before it is unchanged since it was made."""
    callable_tools: tuple[str, ...] | None = None
    """The names of the functions that may be called, if changes in the history differ from `tools`."""

    __slots__ = ()


class Context(_Defaults):
    """What all middlewares share, as `request.context`. It is frozen: use `request.with_context(...)`.

    It is deliberately not an attrs class, so that `repr` and generic serialisers cannot see inside.
    """

    __slots__ = tuple(ContextFields.__annotations__)

    def __init__(self, **fields: Unpack[ContextFields]) -> None:
        self._fill(_Defaults, fields)

    def replace(self, **changes: Unpack[ContextFields]) -> Context:
        """A copy with these fields changed."""
        copy = object.__new__(Context)
        copy._fill(self, changes)
        return copy

    def _fill(self, source: object, changes: Mapping[str, Any]) -> None:
        for name in self.__slots__:
            set_slot(self, name, getattr(source, name))
        for name, value in changes.items():
            set_slot(self, name, value)

    def __setattr__(self, name: str, value: object) -> NoReturn:
        raise FrozenInstanceError

    def __reduce__(self) -> tuple[Any, ...]:
        fields = {name: getattr(self, name) for name in self.__slots__}
        fields |= {"kept": dict(self.kept), "workings": None}
        return partial(Context, **fields), ()


def _target(target: str | Target) -> Target:
    if not isinstance(target, str | Target):
        raise wrong_type("Request.target", "'provider/model' or a Target", target)
    return Target(target) if isinstance(target, str) else target


def _tools(tools: Iterable[Tool | ProviderTool] | None) -> tuple[Tool | ProviderTool, ...]:
    if tools is not None and not isinstance(tools, Iterable):
        raise wrong_type("tools", "a list of tools", tools)
    checked, names = tuple(tools or ()), set()
    for position, tool in enumerate(checked):
        if isinstance(tool, Tool):
            if tool.name in names:
                raise InvalidRequest(f"tools[{position}] repeats the name {tool.name!r}. Rename or drop one.")
            names.add(tool.name)
        elif not isinstance(tool, ProviderTool):
            raise wrong_type(f"tools[{position}]", "a Tool or ProviderTool", tool)
    return checked


def _tool_choice(choice: str | Tool | None) -> str | None:
    if choice is not None and not isinstance(choice, str | Tool):
        raise wrong_type("tool_choice", "'auto', 'none', 'required' or a tool's name", choice)
    return choice.name if isinstance(choice, Tool) else choice


def _stop(stop: str | Iterable[str] | None) -> tuple[str, ...]:
    if stop is not None and not isinstance(stop, Iterable):
        raise wrong_type("stop", "a string or a list of them", stop)
    strings = (stop,) if isinstance(stop, str) else tuple(stop or ())
    for string in strings:
        if not isinstance(string, str):
            raise wrong_type("stop", "a string or a list of them", string)
    return strings


def _output(output: Mapping[str, Any] | type[BaseModel] | None) -> FrozenJson | None:
    if isinstance(output, Mapping) and output.get("type") in ("json_schema", "json_object", "text"):
        raise InvalidRequest("output takes the schema itself, not OpenAI's response_format around it.")
    return None if output is None else json_schema(output)


@frozen
class Request(Value):
    """Everything that decides one call to a model.

    Args:
        target: `provider/model`, or a `Target`.
        messages: The whole history.
        tools: What the model may call.
        tool_choice: `auto`, `none`, `required`, or the tool that must be called, or its name.
        parallel_tool_calls: Whether a turn may make several calls. `None` leaves it to the provider.
        max_tokens: The most that the reply may take, reasoning included.
        reasoning: How hard the model thinks: an effort, or a budget of tokens. A target gets the nearest
            that it has.
        temperature: The sampling temperature.
        top_p: The share of probability that tokens are sampled from.
        stop: Strings that end the reply.
        output: The schema or pydantic model that the answer must follow. Read it with `reply.parse(Model)`.
        extra_body: Fields in the target's own terms, merged into the body. `None` removes one.
        metadata: Your own JSON values, such as a tenant. Middlewares, the journal and spans see them, and
            no provider does.
        extras: The form in which `read_request` found the settings.
        notes: What was changed or left out so far.
        context: What a pipeline carries along. Leave it to the pipeline.
    """

    target: Target = field(converter=_target)
    messages: tuple[Message, ...] = field(converter=checked_messages)
    tools: tuple[Tool | ProviderTool, ...] = field(default=(), converter=_tools, kw_only=True)
    tool_choice: str | None = field(default=None, converter=_tool_choice, kw_only=True)
    parallel_tool_calls: bool | None = field(default=None, kw_only=True)
    max_tokens: int | None = field(default=None, kw_only=True)
    reasoning: Effort | int | None = field(default=None, kw_only=True)
    temperature: float | None = field(default=None, kw_only=True)
    top_p: float | None = field(default=None, kw_only=True)
    stop: tuple[str, ...] = field(default=(), converter=_stop, kw_only=True)
    output: FrozenJson | None = field(default=None, converter=_output, kw_only=True)
    extra_body: FrozenJson = field(default=EMPTY, converter=gated_body, kw_only=True)
    metadata: FrozenJson = field(default=EMPTY, converter=freeze, kw_only=True)
    extras: Extras | None = field(default=None, kw_only=True, repr=False)

    notes: tuple[Note, ...] = field(default=(), converter=checked_notes, kw_only=True, repr=False)
    context: Context = field(default=Context(), kw_only=True, repr=False, eq=False)

    def __attrs_post_init__(self) -> None:
        is_budget = type(self.reasoning) is int and self.reasoning >= 0
        if not (self.reasoning is None or is_budget or self.reasoning in EFFORTS):
            raise InvalidRequest(
                f"reasoning={self.reasoning!r} is no effort. Use a token count, or {', '.join(EFFORTS)}."
            )
        if self.parallel_tool_calls is not None:
            check_types(self, bool, "True, False or None", "parallel_tool_calls")
        if self.extras is not None:
            check_extras(self.extras)
            if self.extras.fields:
                raise InvalidRequest("A Request's own fields go in extra_body, not in extras.")
        if self.max_tokens is not None and (type(self.max_tokens) is not int or self.max_tokens < 0):
            raise InvalidRequest(f"max_tokens must be a whole number, 0 or more, not {self.max_tokens!r}.")
        for number in self.temperature, self.top_p:
            if number is not None and not (isinstance(number, int | float) and math.isfinite(number)):
                raise InvalidRequest(f"temperature and top_p must be numbers, not {number!r}.")

    def map_text(self, rewrite: Callable[[str], str], *, assistant: bool = False) -> Self:
        """Apply `rewrite` to the text of every system, user and tool message.

        Results are remembered per message, so `rewrite` must be pure. Changing an assistant turn costs
        its reasoning state, so those are left alone unless `assistant` is true.
        """
        key = as_key(rewrite)
        return self.replace(
            messages=[
                _mapped(message, key, rewrite=rewrite)
                if assistant or type(message) is not Assistant
                else message
                for message in self.messages
            ]
        )

    @property
    def original_messages(self) -> tuple[Message, ...]:
        """The history before any middleware changed it: the caller's, with each turn's drafts before it."""
        original = self.context.original_messages
        return self.messages if original is None else original

    @property
    def workings(self) -> Workings:
        """What has been worked out for the conversation, for `per_conversation` functions."""
        # A middleware's own call may have other messages, which must not displace the conversation's.
        of_the_call = None if self.context.is_aside else self.context.workings
        return of_the_call or Workings.of(self.messages)

    def releases(self, position: int) -> bool:
        """Whether the state of the turn at `position` goes to the provider."""
        turn, withheld = self.messages[position], self.context.withheld
        has_state = type(turn) is Assistant and turn.state is not None
        return has_state and withheld is not None and position not in withheld

    def with_note(self, code: str, message: str, position: int | None = None) -> Self:
        """This request with one more note, about the message at `position` if one is given."""
        return self.with_notes([Note(code, message, position)])

    def with_notes(self, notes: Iterable[Note]) -> Self:
        """This request with more notes."""
        return self.replace(notes=(*self.notes, *notes)) if notes else self

    def with_context(self, **changes: Unpack[ContextFields]) -> Self:
        """This request with fields of its `context` changed."""
        return self.replace(context=self.context.replace(**changes))

    def keep(self, key: object, value: Any) -> Self:
        """This request with `value` kept under `key`, for later hooks of the same attempt."""
        return self.with_context(kept={**self.context.kept, as_key(key): value})

    def kept(self, key: object) -> Any:
        """What was kept under `key`, or `None`."""
        return self.context.kept.get(as_key(key))

    def once(self, key: object, compute: Callable[[], T]) -> T:
        """The result of `compute`, run once for `key` in a call, however many attempts that takes.

        If `compute` is async, await the result. One that fails is run again at the next use.
        """
        values, key = self.context.once, as_key(key)
        if values is None:
            return compute()
        if key not in values:
            value: Any = compute()
            values[key] = SharedResult(value, compute) if type(value) is CoroutineType else value
        known = values[key]
        return cast(T, known.get() if type(known) is SharedResult else known)

    @property
    def question(self) -> User | None:
        """The caller's latest user message. The reason for a refused turn is none."""
        history = self.original_messages
        for position in reversed(range(len(history))):
            message, before = history[position], history[position - 1] if position else None
            if type(message) is User and not (type(before) is Assistant and before.is_draft):
                return message
        return None

    def last_record(self, name: str) -> Any:
        """What the conversation's latest turn with a record of this `name` has under it, or `None`.

        Turns that a middleware refused do not count.
        """
        for message in reversed(self.original_messages):
            if type(message) is Assistant and name in message.records and not message.is_draft:
                return message.records[name]
        return None

    if TYPE_CHECKING:

        def replace(
            self,
            *,
            target: str | Target = ...,
            messages: Iterable[Message] = ...,
            tools: Iterable[Tool | ProviderTool] | None = ...,
            tool_choice: str | Tool | None = ...,
            parallel_tool_calls: bool | None = ...,
            max_tokens: int | None = ...,
            reasoning: Effort | int | None = ...,
            temperature: float | None = ...,
            top_p: float | None = ...,
            stop: str | Iterable[str] | None = ...,
            output: Mapping[str, Any] | type[BaseModel] | None = ...,
            extra_body: Mapping[str, Any] | None = ...,
            metadata: Mapping[str, Any] | None = ...,
            extras: Extras | None = ...,
            notes: Iterable[Note] = ...,
            context: Context = ...,
        ) -> Self: ...


@per_message
def _mapped(message: Message, key: Hashable, *, rewrite: Callable[[str], str]) -> Message:
    return message.map_text(rewrite)
