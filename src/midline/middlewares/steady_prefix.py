"""Keeping the start of a request steady, when an app shuffles its tools or keeps changing its prompt."""

from collections.abc import Sequence
from itertools import chain
from typing import Literal, NamedTuple

from midline import ir
from midline.basics.jsonio import EMPTY, Json
from midline.errors import ConfigurationError
from midline.ir.extras import Extras, written
from midline.ir.tools import in_order
from midline.middlewares import paragraphs
from midline.middlewares.ambient_context import AmbientContext, awaits_continuation
from midline.middlewares.cache_markers import UnseenMarkers
from midline.middlewares.paragraphs import CHANGED, MOVING, Paragraph, Pattern
from midline.pipeline import Middleware

_ORDER, _PATTERN, _MOVED = "tool_order", "paragraphs", "moved"
_MOST_PARAGRAPHS, _MOST_MOVED_CHARACTERS = 500, 8000
_LATELY = 60
"""For how many messages a change counts towards a habit."""
_UNTIL_CLEARED = Extras("anthropic", {"clear_at": "next_user_message"})
_REORDERED = ir.Note("tools.reordered", "The tools are sent in the order that the conversation began with.")
_PARAGRAPH_MOVED = ir.Note("system.moved", "What keeps changing in the system prompt is sent at the end.")


class _Learnt(NamedTuple):
    """What the turns up to the one at `position` have recorded."""

    position: int = 0
    order: Sequence[str] = ()
    pattern: Sequence[str] = ()
    pattern_at: int = 0
    """The position of the turn that has the pattern."""


class _Plan(NamedTuple):
    """What becomes of one version of the prompt."""

    pattern: Pattern
    steady: Sequence[ir.Message] | None = None
    """The prompt that is sent, or `None` if it goes as it is."""
    moved: str = ""


class _Stretch(NamedTuple):
    """The messages from one turn that has moved text up to the next, and then the latter's text."""

    end: int
    messages: list[ir.Message]


class SteadyPrefix(Middleware):
    """Repairs two habits that cost an app its cache and reasoning: shuffled tools and a changing prompt.

    Args:
        tool_order: Send another client's tools in the order that the conversation began with.
        move_paragraphs: What is sent at the end of the request, if it keeps changing in the system prompt and
            the model has a system-level place there. By default that is only a paragraph that tells the time.
            With `True` it is any paragraph, which is then read without what stood around it. With `always`,
            other models get it too, as the user's text if need be.
    """

    stage = "ambient"
    after = (AmbientContext,)
    unique = True
    filters = False

    def __init__(
        self, *, tool_order: bool = True, move_paragraphs: bool | Literal["clocks", "always"] = "clocks"
    ) -> None:
        if move_paragraphs not in (True, False, "clocks", "always"):
            raise ConfigurationError("SteadyPrefix's move_paragraphs is 'clocks', True, False or 'always'.")
        self._tool_order, self._move_paragraphs = tool_order, move_paragraphs

    def on_request(self, request: ir.Request) -> ir.Request:
        profile, records = request.target.profile, Json()
        learnt = next(reversed(_learnt(request.original_messages)), _Learnt())
        # A direct caller's tools were sorted when they entered the pipeline.
        if self._tool_order and len(request.tools) > 1 and request.kept(UnseenMarkers) is not None:
            request = _with_tools_in_order(request, learnt, records)
        has_a_place = profile.late_system and profile.trusted_slot != "none"
        if self._move_paragraphs == "always" or (self._move_paragraphs and has_a_place):
            request = _with_steady_prompt(request, learnt, records, self._move_paragraphs == "clocks")
        return request.keep(self, records) if records else request

    def on_reply(self, reply: ir.Assistant, request: ir.Request) -> ir.Assistant:
        for name, record in (request.kept(self) or {}).items():
            if name != _MOVED or (reply.state and reply.state.opaque):
                reply = reply.with_record(name, record)
        return reply


@ir.over_history
def _learnt(messages: Sequence[ir.Message], start: int, found: list[_Learnt]) -> None:
    for position in range(start, len(messages)):
        turn = messages[position]
        if type(turn) is not ir.Assistant or turn.records is EMPTY:
            continue
        order, pattern = turn.records.get(_ORDER), turn.records.get(_PATTERN)
        learnt = found[-1] if found else _Learnt()
        if type(order) is str:
            learnt = learnt._replace(order=order.split("\n"))
        if type(pattern) is str:
            learnt = learnt._replace(pattern=pattern.split(), pattern_at=position)
        if order or pattern:
            found.append(learnt._replace(position=position))


def _with_tools_in_order(request: ir.Request, learnt: _Learnt, records: Json) -> ir.Request:
    """The request with its tools in their recorded order. A new order is added to `records`."""
    tools = in_order(request.tools, learnt.order)
    if (names := [tool.name for tool in tools]) != learnt.order:
        records[_ORDER] = "\n".join(names)
    return request if tools is request.tools else request.replace(tools=tools).with_notes([_REORDERED])


def _with_steady_prompt(request: ir.Request, learnt: _Learnt, records: Json, only_clocks: bool) -> ir.Request:
    """The request with what keeps changing in its prompt at the end. What is new is added to `records`."""
    given, messages, target = request.original_messages, request.messages, request.target
    before = list(learnt.pattern)
    if len(given) - learnt.pattern_at > _LATELY:
        before = [mark.removesuffix(CHANGED) for mark in before]
    # Only the app's own habits are learnt. A middleware that varies the prompt is for its author to mend.
    (_, own), (last, prompt) = (_prompt_of(each, request) for each in (given, messages))
    plan = _plan(request.workings, only_clocks, own, prompt, before)
    if plan.pattern != before:
        records[_PATTERN] = " ".join(plan.pattern)
    if plan.steady is None:
        return request

    is_scoped = target.profile.trusted_slot == "turn_scoped" and target.api == _UNTIL_CLEARED.api
    rest = list(messages[ir.leading_system(messages) :])
    if is_scoped and (stretches := _stretches(request, ir.variant(target.route.readable_scopes))):
        rest = [*chain.from_iterable(each.messages for each in stretches), *messages[stretches[-1].end :]]
    if awaits_continuation(messages, target) or not _has_room(messages, len(messages)):
        # Nothing can be added, nor is the last copy cleared. It will do only if it is still right.
        if not (is_scoped and type(rest[-1] if rest else None) is ir.Assistant):
            return request
        if rest[-2:-1] != [_scoped(plan.moved)]:
            return request
    elif plan.moved and is_scoped:
        rest.append(_scoped(plan.moved))
        records[_MOVED] = {"scope": target.scope, "text": plan.moved}
    elif plan.moved:
        rest.append(ir.System(ir.Text(plan.moved, volatile=True)))
    return request.replace(messages=[*last, *plan.steady, *rest]).with_notes([_PARAGRAPH_MOVED])


def _prompt_of(
    messages: Sequence[ir.Message], request: ir.Request
) -> tuple[Sequence[ir.Message], Sequence[ir.Message]]:
    """The `instructions` that the provider itself reads last, if any, and the rest of the system prompt."""
    prompt = messages[: ir.leading_system(messages)]
    reads_them_last = request.target.profile.trusted_slot == "instructions"
    count = int(bool(reads_them_last and prompt and written(prompt[0].extras, "instructions")))
    return prompt[:count], prompt[count:]


@ir.per_conversation
def _plan(
    workings: ir.Workings,
    only_clocks: bool,
    own: Sequence[ir.Message],
    prompt: Sequence[ir.Message],
    before: Pattern,
) -> _Plan:
    """The plan for the app's `own` prompt, which the middlewares have made into `prompt`."""
    found = workings.remember(
        Paragraph, paragraphs.paragraphs_of(paragraphs.texts_of(own), workings.memo.get(Paragraph, ()))
    )
    if not 1 < len(found) + (MOVING in before) <= _MOST_PARAGRAPHS:
        return _Plan(before)
    afresh = [each.digest for each in found]
    pattern, moving = paragraphs.compared(before, found) if before else (afresh, [])
    if MOVING not in pattern:
        return _Plan(pattern)
    if only_clocks and not all(paragraphs.is_a_clock(each.text) for each in moving):
        return _Plan(pattern)
    moved = paragraphs.as_one_text([each._replace(heading="") for each in moving] if only_clocks else moving)
    steady_size = sum(len(each.text) for each in found) - sum(len(each.text) for each in moving)
    is_another_prompt = len(moved) > steady_size and (MOVING not in before or len(pattern) < len(before))
    if is_another_prompt or not steady_size or len(moved) > _MOST_MOVED_CHARACTERS:
        return _Plan(afresh)
    if prompt != own:
        texts = [each.text for each in moving]
        found = paragraphs.paragraphs_of(paragraphs.texts_of(prompt), found)
        moving = [each for each in found if each.text in texts]
        if [each.text for each in moving] != texts:
            return _Plan(pattern)
    return _Plan(pattern, paragraphs.without(prompt, found, moving), moved)


def _scoped(text: str) -> ir.Message:
    """A system message that the model is no longer shown once a user message or a result follows it."""
    return ir.System(text, extras=_UNTIL_CLEARED)


def _has_room(messages: Sequence[ir.Message], place: int) -> bool:
    """Whether a system message may stand at `place`: after a result, or a user message that is not blank."""
    return any(
        type(message) is ir.ToolResult or (type(message) is ir.User and _has_content(message))
        for message in messages[ir.round_start(messages, place) : place]
    )


def _has_content(message: ir.Message) -> bool:
    return bool(message.text.strip()) or any(
        type(part) in (ir.ToolCall, ir.Image, ir.File) for part in message.parts
    )


@ir.over_history
def _stretches(
    messages: Sequence[ir.Message], start: int, found: list[_Stretch], scopes: ir.Variant[frozenset[str]]
) -> None:
    """The history after its prompt, with each turn's cleared text before it, as its reasoning requires."""
    for position in range(start, len(messages)):
        turn = messages[position]
        copy = _copy_before(turn, scopes) if type(turn) is ir.Assistant else None
        if copy and _has_room(messages, position):
            begin = found[-1].end if found else ir.leading_system(messages)
            found.append(_Stretch(position, [*messages[begin:position], copy]))


@ir.per_message
def _copy_before(turn: ir.Assistant, scopes: ir.Variant[frozenset[str]]) -> ir.Message | None:
    """The message that a turn followed. One with no content may be left out, and would not clear it."""
    match turn.records.thaw().get(_MOVED):
        case {"scope": str(scope), "text": str(text)} if scope in scopes.value and _has_content(turn):
            return _scoped(text)
    return None
