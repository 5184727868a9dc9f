"""A model's turn."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, Self, TypeVar, get_args

from attrs import field, frozen

from midline.basics import jsonio
from midline.basics.jsonio import EMPTY, FrozenJson, freeze
from midline.basics.value import set_slot
from midline.billing import Cost, Prices, Usage
from midline.errors import InvalidRequest, OutputError
from midline.ir.answers import parsed
from midline.ir.details import ReplyDetails
from midline.ir.envelope import Envelope
from midline.ir.extras import Extras
from midline.ir.messages import BaseMessage, ToolResult, User, checked_parts
from midline.ir.notes import Note, checked_notes
from midline.ir.parts import Reasoning, Text, ToolCall, TurnPart
from midline.ir.parts.base import strings_seen_by
from midline.ir.provider_json import Rewrite, map_readable
from midline.sensitive.frames import hides_locals

if TYPE_CHECKING:
    from midline.targets import Target

Model = TypeVar("Model")

StopReason = Literal["stop", "tool_calls", "length", "refusal", "pause", "compaction", "interrupted"]
"""Why a turn ended. For a reason that midline does not know, a turn has the provider's own word."""

ADDED = "added"
"""The record behind `Assistant.additions`."""

_DRAFT = "draft"
_TEXT = str, type(None)
_TURN_PARTS = frozenset(get_args(TurnPart))


def _turn_parts(content: str | TurnPart | Iterable[str | TurnPart]) -> tuple[TurnPart, ...]:
    return checked_parts(content, _TURN_PARTS)


def _drafts(messages: Iterable[Assistant | User | ToolResult]) -> tuple[Assistant | User | ToolResult, ...]:
    drafts = tuple(messages)
    for each in drafts:
        if type(each) not in (Assistant, User, ToolResult) or (type(each) is Assistant and each.drafts):
            raise InvalidRequest("drafts must be turns with no drafts of their own, and the answers to them.")
    return drafts


def calls_in(parts: Iterable[object]) -> list[ToolCall]:
    """All the calls among some parts, also those that must not be run."""
    return [part for part in parts if type(part) is ToolCall]


def unfinished_calls(parts: Sequence[TurnPart], stop_reason: str | None) -> int:
    """How many of a turn's last calls must not be run. Cut-off arguments can look whole."""
    if stop_reason == "refusal":
        return len(calls_in(parts))
    return int(stop_reason == "length" and bool(parts) and type(parts[-1]) is ToolCall)


@frozen
class Assistant(BaseMessage):
    """One turn of the model: its public parts, and the opaque state that the provider wants back.

    Args:
        parts: A string, a part, or a list of them.
        state: Signatures, ciphertext and item ids, sealed with the bindings that say where they may go.
        model: The `provider/model` that was asked.
        stop_reason: Why the turn ended.
        usage: The tokens that it took.
        details: Its id, the model that served it, and what else the provider said about it.
        extras: Fields of one wire format.
        records: What middlewares stored on the turn, by name. They are archived with it.
        drafts: The turns that were refused before this one, each followed by what the model was told of it.
            They are archived with it, and a pipeline sends them before it.
        notes: The notes of the call that produced the turn. They are not archived.
    """

    parts: tuple[TurnPart, ...] = field(default=(), converter=_turn_parts)
    state: Envelope | None = field(default=None, kw_only=True)
    model: str | None = field(default=None, kw_only=True)
    stop_reason: StopReason | None = field(default=None, kw_only=True)
    usage: Usage = field(default=Usage(), kw_only=True)
    details: ReplyDetails = field(default=ReplyDetails(), kw_only=True, eq=False, repr=False)
    extras: Extras | None = field(default=None, kw_only=True)
    records: FrozenJson = field(default=EMPTY, converter=freeze, kw_only=True)
    drafts: tuple[Assistant | User | ToolResult, ...] = field(
        default=(), converter=_drafts, kw_only=True, repr=False
    )
    notes: tuple[Note, ...] = field(default=(), converter=checked_notes, kw_only=True, eq=False)

    def __attrs_post_init__(self) -> None:
        if not (
            isinstance(self.usage, Usage)
            and isinstance(self.details, ReplyDetails)
            and isinstance(self.model, _TEXT)
            and isinstance(self.stop_reason, _TEXT)
        ):
            raise InvalidRequest(
                "An Assistant takes a Usage and a ReplyDetails, and its model and stop_reason are strings."
            )
        if self.state is not None and not isinstance(self.state, Envelope):
            set_slot(self, "state", Envelope.from_archive(self.state))
        BaseMessage.__attrs_post_init__(self)

    @property
    def tool_calls(self) -> tuple[ToolCall, ...]:
        """The calls to run. One that was cut off or refused is only among the `parts`."""
        calls = calls_in(self.parts)
        return tuple(calls[: len(calls) - unfinished_calls(self.parts, self.stop_reason)])

    @property
    def reasoning(self) -> str:
        """The readable reasoning, joined."""
        return "\n\n".join(part.text for part in self.parts if type(part) is Reasoning and part.text)

    @property
    def cost(self) -> Cost | None:
        """What the provider says that it charged, or else at list prices. `None` if a price is unknown."""
        return Prices().cost(self)

    @property
    def awaits_results(self) -> bool:
        """Whether a tool that the provider runs is waiting, so that only tool results may follow."""
        return "results_only" in self.records

    def awaiting_results(self) -> Self:
        """This turn with `awaits_results` set."""
        return self.with_record("results_only", True)

    @property
    def is_draft(self) -> bool:
        """Whether a middleware refused this turn. What follows it is then the reason, which no user wrote."""
        return _DRAFT in self.records

    def as_draft(self) -> Self:
        """This turn with `is_draft` set."""
        return self.with_record(_DRAFT, True)

    @property
    def refused_scope(self) -> str | None:
        """The scope that refused all state before this turn, if one did."""
        return str(self.records["state_rejected"]) if "state_rejected" in self.records else None

    @property
    def refused_parts(self) -> bool:
        """Whether that scope refused the ciphertext inside earlier parts as well."""
        return "parts_rejected" in self.records

    def after_refusal(self, scope: str, *, of_parts: bool = False) -> Self:
        """This turn with `refused_scope` set, and with `of_parts` also `refused_parts`."""
        turn = self.with_record("state_rejected", scope)
        return turn.with_record("parts_rejected", True) if of_parts else turn

    def state_in_scope(self, target: Target) -> bool:
        """Whether this turn has state from a scope that `target` reads."""
        return self.state is not None and target.reads(self.state.scope)

    @property
    def additions(self) -> FrozenJson | None:
        """The text that another client has added to this turn, in fields that no part stands for."""
        return freeze(self.records[ADDED]) if ADDED in self.records else None

    def map_additions(self, rewrite: Rewrite) -> Self:
        """This turn with `rewrite` applied to its `additions` alone."""
        added = self.additions
        return self.with_record(ADDED, map_readable(added, rewrite).thaw()) if added else self

    def strings(self) -> list[str]:
        return strings_seen_by(self.map_strings) if ADDED in self.records else BaseMessage.strings(self)

    def map_strings(self, rewrite: Rewrite) -> Self:
        return BaseMessage.map_strings(self, rewrite).map_additions(rewrite)

    def with_record(self, name: str, record: Any) -> Self:
        """This turn with a small JSON value stored under `name`."""
        # Sorted, so that a store which sorts keys gives back an equal turn.
        try:
            records = jsonio.dump(self.records.thaw() | {name: record}, sort_keys=True)
        except InvalidRequest as error:
            raise InvalidRequest(f"The record {name!r} must be plain JSON data. {error}") from None
        return self.replace(records=FrozenJson(records))

    def with_note(self, code: str, message: str) -> Self:
        """This turn with one more note."""
        return self.replace(notes=(*self.notes, Note(code, message)))

    @hides_locals
    def parse(self, model: type[Model]) -> Model:
        """The answer to `Request(output=...)`, as a pydantic model or a type such as `list[str]`."""
        if self.stop_reason not in (None, "stop"):
            raise OutputError(f"The reply holds no finished answer: it stopped for {self.stop_reason!r}.")
        texts = [part.text for part in self.parts if type(part) is Text]
        # Commentary can come before the answer, as a part of its own.
        answer: Model = parsed(model, dict.fromkeys((self.text, *texts[-1:])))
        return answer

    if TYPE_CHECKING:

        def replace(
            self,
            *,
            parts: str | TurnPart | Iterable[str | TurnPart] = ...,
            state: Envelope | None = ...,
            model: str | None = ...,
            stop_reason: StopReason | None = ...,
            usage: Usage = ...,
            details: ReplyDetails = ...,
            extras: Extras | None = ...,
            records: Mapping[str, Any] | None = ...,
            drafts: Iterable[Assistant | User | ToolResult] = ...,
            notes: Iterable[Note] = ...,
        ) -> Self: ...
