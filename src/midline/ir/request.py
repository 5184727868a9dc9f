from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import TYPE_CHECKING, Any, Self, TypeVar

from attrs import field, frozen

from midline.basics.jsonio import EMPTY, FrozenJson
from midline.basics.value import Value, wrong_type
from midline.errors import InvalidRequest, LimitExceeded
from midline.ir.messages import Assistant, Message, System, ToolResult, User
from midline.ir.notes import Note
from midline.ir.tools import ProviderTool, Tool, json_schema
from midline.sensitive.secret import Secret
from midline.targets import Target
from midline.targets.profile import EFFORTS, Effort, gated_body

if TYPE_CHECKING:
    from pydantic import BaseModel

T = TypeVar("T")

MAX_MESSAGES = 100_000
_ORIGINAL = object()
_MESSAGE_TYPES = frozenset({System, User, Assistant, ToolResult})


def _target(target: str | Target) -> Target:
    if not isinstance(target, str | Target):
        raise wrong_type("Request.target", "'provider/model' or a Target", target)
    return Target(target) if isinstance(target, str) else target


def checked_messages(messages: Iterable[Message]) -> tuple[Message, ...]:
    if isinstance(messages, str) or not isinstance(messages, Iterable):
        hint = "For one question: [User(text)]." if isinstance(messages, str) else ""
        raise wrong_type("messages", "a list of messages", messages, hint)
    checked = tuple(messages)
    if len(checked) > MAX_MESSAGES:
        raise LimitExceeded(f"{len(checked):,} messages are over the limit of {MAX_MESSAGES:,}.")
    if not _MESSAGE_TYPES.issuperset(map(type, checked)):
        position = next(i for i, message in enumerate(checked) if type(message) not in _MESSAGE_TYPES)
        stray: object = checked[position]
        hint = "Convert OpenAI-style dicts with midline.from_openai(...)." if isinstance(stray, dict) else ""
        raise wrong_type(f"messages[{position}]", "a System, User, Assistant or ToolResult", stray, hint)
    return checked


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
    return (stop,) if isinstance(stop, str) else tuple(stop or ())


def _output(output: Mapping[str, Any] | type[BaseModel] | None) -> FrozenJson | None:
    if isinstance(output, Mapping) and output.get("type") in ("json_schema", "json_object", "text"):
        raise InvalidRequest("output takes the schema itself, not OpenAI's response_format around it.")
    return None if output is None else json_schema(output)


class _Slots:
    """Middlewares' own values, behind a wall that `repr` and generic serialisers do not look through."""

    __slots__ = ("values",)

    def __init__(self, values: dict[Hashable, Any]) -> None:
        self.values = values


@frozen
class Request(Value):
    """Everything that decides one call to a model."""

    target: Target = field(converter=_target)
    messages: tuple[Message, ...] = field(converter=checked_messages)
    tools: tuple[Tool | ProviderTool, ...] = field(default=(), converter=_tools, kw_only=True)
    tool_choice: str | None = field(default=None, converter=_tool_choice, kw_only=True)
    """`auto`, `none`, `required`, or the name of the tool that must be called."""
    parallel_tool_calls: bool | None = field(default=None, kw_only=True)
    max_tokens: int | None = field(default=None, kw_only=True)
    reasoning: Effort | None = field(default=None, kw_only=True)
    temperature: float | None = field(default=None, kw_only=True)
    top_p: float | None = field(default=None, kw_only=True)
    stop: tuple[str, ...] = field(default=(), converter=_stop, kw_only=True)
    output: FrozenJson | None = field(default=None, converter=_output, kw_only=True)
    """The schema that the answer must follow. Read the answer with `reply.parse(Model)`."""
    extra_body: FrozenJson = field(default=EMPTY, converter=gated_body, kw_only=True)
    """Fields in the target's own terms, merged into the body. `None` removes one."""

    notes: tuple[Note, ...] = field(default=(), kw_only=True, repr=False)
    withheld: frozenset[int] | None = field(default=None, kw_only=True, repr=False)
    """The positions of the turns whose state may not be sent. Until the `replay` stage sets it, none may."""
    secrets: tuple[Secret, ...] = field(default=(), kw_only=True, repr=False)
    """Values that diagnostics about this request must hide."""
    _kept: _Slots = field(default=_Slots({}), kw_only=True, repr=False, eq=False)
    _call: _Slots | None = field(default=None, kw_only=True, repr=False, eq=False)

    def __attrs_post_init__(self) -> None:
        if self.reasoning is not None and self.reasoning not in EFFORTS:
            raise InvalidRequest(f"reasoning={self.reasoning!r} is no effort. Use: {', '.join(EFFORTS)}.")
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
        key = rewrite if isinstance(rewrite, Hashable) else id(rewrite)
        messages = list(self.messages)
        for position, message in enumerate(messages):
            if assistant or type(message) is not Assistant:
                known = message.memo.get(key)
                if known is None:
                    mapped = message.map_text(rewrite)
                    # Holding the function keeps its id from being reused.
                    known = message.remember(key, (None if mapped is message else mapped, rewrite))
                messages[position] = known[0] or message
        return self.replace(messages=messages)

    @property
    def original_messages(self) -> tuple[Message, ...]:
        """The history as the caller gave it, before any middleware changed it."""
        return self._call.values[_ORIGINAL] if self._call else self.messages

    def releases(self, position: int) -> bool:
        """Whether the state of the turn at `position` goes to the provider."""
        turn = self.messages[position]
        has_state = type(turn) is Assistant and turn.state is not None
        return has_state and self.withheld is not None and position not in self.withheld

    def with_note(self, code: str, message: str, position: int | None = None) -> Self:
        return self.with_notes([Note(code, message, position)])

    def with_notes(self, notes: Iterable[Note]) -> Self:
        return self.replace(notes=(*self.notes, *notes)) if notes else self

    def keep(self, key: Hashable, value: Any) -> Self:
        """This request with `value` kept for later hooks of the same attempt."""
        return self.replace(kept=_Slots({**self._kept.values, key: value}))

    def kept(self, key: Hashable) -> Any:
        """What was kept under `key`, or `None`."""
        return self._kept.values.get(key)

    def once(self, key: Hashable, compute: Callable[[], T]) -> T:
        """The result of `compute`, run once in a call however many attempts that takes."""
        if self._call is None:
            return compute()
        if key not in self._call.values:
            self._call.values[key] = compute()
        result: T = self._call.values[key]
        return result

    def begin_call(self) -> Self:
        """The form in which a request enters a pipeline: nothing released or kept, and tools by name.

        Tools often come from a set or a plugin scan, and any change in their order loses the whole cache.
        """
        tools = sorted(self.tools, key=lambda tool: tool.name) if len(self.tools) > 1 else self.tools
        call = _Slots({_ORIGINAL: self.messages})
        return self.replace(tools=tools, withheld=None, kept=_Slots({}), call=call)

    def continuing(self, earlier: Request) -> Self:
        """This request as part of the call that `earlier` belongs to, even if it was built from scratch."""
        if self._call is earlier._call:
            return self
        kept = _Slots(earlier._kept.values | self._kept.values)
        notes = tuple(dict.fromkeys(earlier.notes + self.notes))
        return self.replace(
            call=earlier._call, kept=kept, notes=notes, secrets=earlier.secrets + self.secrets
        )
