"""Compares a target's profile with what its provider really does, by a few small calls.

Each probe returns a few words on what it saw, or raises `Differs` or `Unclear`. `Check` runs them in turn,
and looks for the profile override that mends each difference.
"""

import time
from collections.abc import Callable, Iterator, Sequence
from itertools import count
from secrets import token_hex
from typing import Any, Literal, NamedTuple

from midline import errors
from midline.archive import dumps, loads
from midline.ir import Assistant, Message, Request, System, TextDelta, Tool, ToolCall, ToolResult, Usage, User
from midline.middlewares import AmbientContext
from midline.middlewares.standard_pipeline import standard
from midline.pipeline.middleware import AnyMiddleware
from midline.targets import Profile, Target

_LOST_STATE = ("state.recovered", "state.dropped_by_provider", "state.unreplayable")

SHORT, LONG = 32, 1500
"""Limits on a reply: where it need not finish, and where a model must have room to think first."""

_SAY_OK = (System("Answer in one word."), User("Say OK."))
_WEATHER = Tool(
    "weather",
    "Today's weather in one city.",
    {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]},
)
_TASK = (
    System("Use the weather tool for one city at a time. Answer in one short sentence."),
    User("Is it warmer in the capital of Norway or in that of Peru today?"),
)
_SECONDS_TO_CACHE = 2

Verdict = Literal["agrees", "differs", "unclear"]

_PROMPT_TOKENS = 800  # with a provider's own prompt for tools, and the turns so far


class Differs(Exception):
    """The provider did not do what the profile says."""

    def __init__(self, what: str, *suggested: dict[str, Any]) -> None:
        super().__init__(what)
        self.suggested = suggested
        """Overrides that follow from what was seen."""


class Unclear(Exception):
    """The calls show neither agreement nor a difference."""


class Caller:
    """Calls one target through the standard pipeline, and adds each reply's usage to `spent`."""

    def __init__(self, target: Target, spent: list[Usage]) -> None:
        self.target, self.profile, self._spent = target, target.profile, spent

    def call(self, messages: Sequence[Message], *middlewares: AnyMiddleware, **settings: Any) -> Assistant:
        reply = standard(*middlewares).call(Request(self.target, messages, **settings))
        self._spent.append(reply.usage)
        if lost := [note for note in reply.notes if note.code in _LOST_STATE]:
            raise Differs(lost[0].message)
        return reply

    def stream(self, messages: Sequence[Message], **settings: Any) -> tuple[str, Assistant]:
        """The text of the deltas, and the reply."""
        with standard().stream(Request(self.target, messages, **settings)) as stream:
            text = "".join(event.text for event in stream if isinstance(event, TextDelta))
        self._spent.append(stream.reply.usage)
        return text, stream.reply


class Probe(NamedTuple):
    """One thing to try, with the most calls and tokens that it takes."""

    name: str
    run: Callable[[Caller], str]
    calls: int
    max_tokens: int
    overrides: tuple[dict[str, Any], ...] = ()
    """The profile overrides that are tried, in order, if the provider differs."""
    needs: str = "Plain call"
    """The probe without which this one could only fail in the same way."""

    def mended_by(self, *overrides: dict[str, Any]) -> "Probe":
        return self._replace(overrides=overrides)


def _plain_call(caller: Caller) -> str:
    reply = caller.call(_SAY_OK, max_tokens=SHORT)
    if not reply.usage.input_tokens:
        raise Unclear("The reply has no usage.")
    return "It is answered, with usage."


def _efforts(caller: Caller) -> str:
    efforts = caller.profile.efforts
    if not efforts:
        return "The profile sends none."
    if caller.profile.reasoning_style == "budget":  # each is only a number, and the limit must exceed it
        efforts = efforts[:2]
    refused: dict[str, str] = {}
    for effort in efforts:
        limit = LONG if caller.profile.reasoning_style == "budget" and effort != "none" else SHORT
        try:
            reply = caller.call(_SAY_OK, reasoning=effort, max_tokens=limit)
        except errors.BadRequest as error:
            refused[effort] = error.message
        else:
            if any(note.message.startswith("reasoning is left out") for note in reply.notes):
                refused[effort] = "The format has no such style of reasoning."
    if refused:
        rest = [effort for effort in caller.profile.efforts if effort not in refused]
        suggested = [{"efforts": rest}] if len(refused) < len(efforts) else []
        raise Differs(f"Refused {', '.join(refused)}: {next(iter(refused.values()))}", *suggested)
    return f"Takes {', '.join(efforts)}."


def _sampling(caller: Caller) -> str:
    reply = caller.call(_SAY_OK, temperature=0.5, top_p=0.9, stop=["END"], max_tokens=SHORT)
    changes = [note.message.partition(" ")[0] for note in reply.notes if note.code == "setting.changed"]
    left_out = ", ".join(changes)
    return f"The profile leaves out {left_out}." if changes else "Takes temperature, top_p and stop."


def _thinking(profile: Profile) -> dict[str, Any]:
    """Settings for the least reasoning that there can be beside tools."""
    efforts = [effort for effort in profile.efforts if effort not in ("none", "minimal")]
    allowed = profile.tools_with_reasoning and profile.function_tools == "always"
    return {"reasoning": efforts[0] if efforts and allowed else None, "max_tokens": LONG}


def _step(caller: Caller, history: list[Message], *middlewares: AnyMiddleware, **settings: Any) -> Assistant:
    """Call, and add the reply and what follows it to `history`."""
    reply = caller.call(history, *middlewares, tools=[_WEATHER], **_thinking(caller.profile), **settings)
    results: list[Message] = [ToolResult(call.id, "12 degrees and dry.") for call in reply.tool_calls]
    history += [reply, *(results or [User("And in Cairo?")])]
    return reply


def _tool_loop(caller: Caller) -> str:
    history: list[Message] = [*_TASK]
    if made_call := bool(_step(caller, history, tool_choice="required").tool_calls):
        _step(caller, history)
    # As another model's turns would be: one that the user interrupts, and one in the current loop.
    foreign: list[Message] = []
    for city in "Oslo", "Lima":
        call = ToolCall(f"call_of-another.model_{city}", "weather", f'{{"city":"{city}"}}')
        foreign += [Assistant([call]), ToolResult(call.id, "3 degrees."), User("Go on.")]
    _step(caller, [*_TASK, *foreign[:-1]])
    if not made_call:
        raise Unclear("The model called no tool. A call and a result that were written for it are accepted.")
    return "Its own call is answered, and so is another model's."


def _replay(caller: Caller) -> str:
    history: list[Message] = [*_TASK]
    first = _step(caller, history)
    _step(caller, loads(dumps(history)))
    if not (first.state and first.state.opaque):
        raise Unclear("The turn is accepted again, but had no reasoning.")
    return "Reasoning is accepted again."


def _ambient(caller: Caller) -> str:
    history: list[Message] = [*_TASK]
    ticks = count()
    untrusted = AmbientContext(step=lambda: str(next(ticks)))
    trusted = AmbientContext(clock=lambda: f"12:{next(ticks):02}", trusted=True)
    for _ in range(3):
        _step(caller, history, untrusted, trusted)
    return "Changing context is accepted, and no reasoning is reported lost."


def cached_tokens(profile: Profile) -> int:
    """About how long the prompt is that tests the cache."""
    return max(profile.min_cache_tokens, 1024) * 3 // 2


def _cache_read(caller: Caller) -> str:
    rules = " ".join(f"Rule {n} is to be brief." for n in range(cached_tokens(caller.profile) // 7))
    history: list[Message] = [System(f"Check {token_hex(4)}. {rules}"), User("Say OK.")]
    for attempt in range(3):
        usage = caller.call(history, max_tokens=SHORT).usage
        if attempt and usage.cache_read_tokens:
            return f"Read {usage.cache_read_tokens:,} of {usage.input_tokens:,} tokens."
        history += [Assistant("OK."), User("Say it again.")]
        if attempt == 1:  # an automatic cache can take a moment
            time.sleep(_SECONDS_TO_CACHE)
    if caller.profile.cache_marker is None and not caller.profile.min_cache_tokens:
        raise Unclear("No read was reported, and the profile promises none.")
    raise Differs("No read was reported.")


def _stream(caller: Caller) -> str:
    text, reply = caller.stream(_SAY_OK, **_thinking(caller.profile))
    if text != reply.text:
        raise Differs("The deltas do not add up to the reply.")
    if not reply.usage.input_tokens:
        raise Differs("The stream has no usage.")
    return "It ends properly, with usage."


def _structured_output(caller: Caller) -> str:
    from pydantic import create_model

    answer = create_model("Capital", name_of_city=(str, ...), is_coastal=(bool, ...))
    reply = caller.call([User("What is the capital of Peru?")], output=answer, **_thinking(caller.profile))
    try:
        reply.parse(answer)
    except errors.OutputError:
        if reply.text and reply.stop_reason == "stop" and caller.profile.structured_output == "schema":
            raise Differs("The schema is accepted, but not enforced.") from None
        raise Unclear("The request is accepted, but the model's answer does not fit the schema.") from None
    return "The answer fits the schema."


def _each(field: str, *values: Any) -> list[dict[str, Any]]:
    return [{field: value} for value in values]


_BINDS = {"prefix_binding": "rejects", "resends_ambient": True}
PROBES = (
    Probe("Plain call", _plain_call, calls=1, max_tokens=SHORT).mended_by(
        *_each("max_tokens_field", "max_completion_tokens", "max_tokens"),
        *_each("system_role", "system", "user"),
        {"cache_marker": None},
        {"body": {}},
        {"api_version": "2023-06-01"},
    ),
    Probe("Efforts", _efforts, calls=7, max_tokens=LONG // 5).mended_by(
        *_each("reasoning_style", "effort", "adaptive", "budget", "switch", "nested_effort"), {"efforts": []}
    ),
    Probe("Sampling", _sampling, calls=1, max_tokens=SHORT).mended_by(
        {"takes_stop": False},
        {"top_p_with_temperature": "never"},
        *_each("sampling", "without_reasoning", "never"),
        {"sampling": "never", "takes_stop": False},
    ),
    Probe("Tool loop", _tool_loop, calls=3, max_tokens=LONG).mended_by(
        *_each("forced_tools", "without_reasoning", "never"),
        {"tools_with_reasoning": False},
        {"call_ids": "[A-Za-z0-9]{9}"},
        {"user_after_result": False},
        {"call_ids": "[A-Za-z0-9]{9}", "user_after_result": False},
        {"reasoning_field": "reasoning_content"},
        {"signs_calls": True},
        {"marks_tools": False, "marks_turns": False},
    ),
    Probe("Replay after a reload", _replay, calls=2, max_tokens=LONG, needs="Tool loop").mended_by(
        {"signs_reasoning": False}, {"signs_reasoning": True}
    ),
    Probe("Ambient context", _ambient, calls=3, max_tokens=LONG, needs="Tool loop").mended_by(
        _BINDS,
        {"trusted_slot": "none", "late_system": False},
        *_each("ambient_in_result", True, False),
        _BINDS | {"trusted_slot": "none", "late_system": False},
    ),
    Probe("Cache read", _cache_read, calls=3, max_tokens=SHORT).mended_by(
        {"cache_marker": "cache_control", "cache_ttls": ["5m"]},
        {"cache_marker": "prompt_cache_breakpoint", "cache_ttls": ["30m"]},
        {"min_cache_tokens": 4096},
    ),
    Probe("Stream", _stream, calls=1, max_tokens=LONG).mended_by(*_each("stream_usage", True, False)),
    Probe("Structured output", _structured_output, calls=1, max_tokens=LONG).mended_by(
        {"structured_output": "json"}
    ),
)


class CheckResult(NamedTuple):
    name: str
    verdict: Verdict
    seen: str
    override: dict[str, Any] | None = None
    """Profile fields with which the same probe passed."""


class _Attempt(NamedTuple):
    verdict: Verdict
    seen: str
    suggested: tuple[dict[str, Any], ...] = ()
    refused: bool = False


def planned_usage(target: Target) -> tuple[int, Usage]:
    """The most calls and tokens that a check takes if nothing differs."""
    calls = sum(probe.calls for probe in PROBES)
    output = sum(probe.calls * probe.max_tokens for probe in PROBES)
    return calls, Usage(calls * _PROMPT_TOKENS + 3 * cached_tokens(target.profile), output)


class Check:
    """Runs the probes as it is iterated. A failure that no profile explains, as a wrong key, is raised."""

    def __init__(self, target: Target) -> None:
        self._target, self._spent = target, list[Usage]()
        self._planned = planned_usage(target)[1]
        self.overrides: dict[str, Any] = {}
        """The overrides that have mended something so far. Later probes use them."""

    @property
    def spent(self) -> Usage:
        return sum(self._spent, Usage())

    def __iter__(self) -> Iterator[CheckResult]:
        broken: set[str] = set()
        for probe in PROBES:
            if probe.needs in broken:
                broken.add(probe.name)
                why = f"It is not tried, since the {probe.needs.lower()} fails."
                yield CheckResult(probe.name, "unclear", why)
                continue
            result = self._mended(probe)
            if result.verdict == "differs" and not result.override:
                broken.add(probe.name)
            self.overrides |= result.override or {}
            yield result

    def _mended(self, probe: Probe) -> CheckResult:
        first = self._attempt(probe, {})
        if first.refused:  # a refusal costs nothing, and may not be the profile's doing
            first = self._attempt(probe, {})
        profile = self._target.profile.replace(**self.overrides)
        # A refusal is mended once it is gone. Anything else must be seen to work.
        passes = ("agrees", "unclear") if first.refused else ("agrees",)
        for override in (*first.suggested, *probe.overrides) if first.verdict == "differs" else ():
            spent, planned = self.spent, self._planned
            if spent.input_tokens > planned.input_tokens or spent.output_tokens > planned.output_tokens:
                break
            if profile.replace(**override) != profile and self._attempt(probe, override).verdict in passes:
                return CheckResult(probe.name, first.verdict, first.seen, override)
        return CheckResult(probe.name, first.verdict, first.seen)

    def _attempt(self, probe: Probe, override: dict[str, Any]) -> _Attempt:
        profile = self._target.profile.replace(**self.overrides | override)
        try:
            return _Attempt("agrees", probe.run(Caller(self._target.replace(profile=profile), self._spent)))
        except Differs as difference:
            return _Attempt("differs", str(difference), difference.suggested)
        except Unclear as doubt:
            return _Attempt("unclear", str(doubt))
        except errors.BadRequest as refusal:
            return _Attempt("differs", f"Refused: {refusal.message}", refused=True)
        except (errors.IncompleteStream, errors.MalformedReply, errors.ServerError) as error:
            if not self._spent:  # nothing has worked yet, so the address is probably wrong
                raise
            return _Attempt("differs", str(error))
        except (
            errors.GenerationFailed,
            errors.InvalidRequest,
        ) as error:  # nothing is shown, so no override is proved
            return _Attempt("differs" if override else "unclear", str(error))
