"""Assertions that play a conversation through a pipeline, and fail with the middleware's name.

The clock jumps a day between requests, so that a date in a prompt shows as surely as a time does.
The fake provider's clock stands still meanwhile, so that nothing expires. With `pauses`, which are the
seconds before each new question, both clocks move by those instead.
A middleware may cut the history, if it says so in a note and does it seldom.
"""

import io
import logging
import re
import sys
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from itertools import pairwise
from operator import attrgetter
from traceback import walk_stack
from typing import NamedTuple

from midline.archive import dumps
from midline.basics import jsonio
from midline.diagnostics import explain
from midline.diagnostics.explanation import culprit
from midline.errors import ConfigurationError
from midline.ir import Assistant, Request, Tool, round_start
from midline.pipeline import Pipeline, Wire
from midline.pipeline.hooks import hooks_of
from midline.sensitive.scrub import digest, scrub
from midline.targets import Target
from midline.testing.playback import STRICTEST_TARGET, Playback, moving_clock, opening, play

__tracebackhide__ = True  # pytest then shows a failure in the caller's test

Start = str | Target | Request

_JUMP = 25 * 3600 + 61
_LONG_LOOP = 40
_REQUESTS_PER_CUT = 8
_CUTS = ("history.trimmed", "history.cleared", "history.summarized")
_MARKER_CAUSES = ("no_markers", "marker_too_early", "look_back_exceeded", "marker_after_volatile")
_REASONING_FIX = "\nFix:   Leave turns as the model wrote them, and add context with AmbientContext."
_CREDENTIAL = "sk-proj-" + "M1dL1n3" * 6
_API_KEY = "midline-test-key-" + "7c" * 12


def assert_prefix_stable(
    pipeline: Pipeline, start: Start = STRICTEST_TARGET, *, requests: int = 24, pauses: Sequence[float] = ()
) -> None:
    """Assert that each request only appends to the one before it, apart from volatile parts."""
    for playback in _both_conversations(pipeline, start, requests, pauses):
        _assert_no_miss(playback, ignoring=_MARKER_CAUSES)
        for number, previous, current in _uncut_pairs(playback):
            if name := culprit("history_edited", previous, current):
                raise AssertionError(
                    f"Request {number} lacks content that request {number - 1} ended with.\nBy:    {name}\n"
                    "Fix:   Add it with AmbientContext, or give the part volatile=True."
                )
        _assert_accepted(playback)


def assert_cache_reusable(
    pipeline: Pipeline, start: Start = STRICTEST_TARGET, *, requests: int = 24, pauses: Sequence[float] = ()
) -> None:
    """Assert that each request can read the one before it from the cache, apart from volatile parts.

    With `pauses`, the cache may expire once, since that is how a pipeline learns of them.
    """
    for playback in _both_conversations(pipeline, start, requests, pauses):
        _assert_no_miss(playback)
        _assert_accepted(playback)
        if pauses:
            _assert_outlasts_pauses(playback)


def assert_reasoning_survives(
    pipeline: Pipeline, start: Start = STRICTEST_TARGET, *, requests: int = 24, pauses: Sequence[float] = ()
) -> None:
    """Assert that every turn's reasoning state is sent back, and the provider reads it."""
    for playback in _both_conversations(pipeline, start, requests, pauses):
        pairs = list(_uncut_pairs(playback))
        for number, previous, current in pairs:
            if loss := _lost_reasoning(pipeline, previous, current):
                raise AssertionError(
                    f"Request {number} loses reasoning.\n{loss}{'' if 'Fix:' in loss else _REASONING_FIX}"
                )
        _assert_accepted(playback)
        for number, previous, current in pairs:
            before, now = playback.exchanges[number - 2 : number]
            if now.reasoning_dropped > before.reasoning_dropped:
                why = explain(previous, current)
                raise AssertionError(f"The provider ignored reasoning in request {number}.\n{why}")


def assert_nothing_leaks(
    pipeline: Pipeline, start: Start = STRICTEST_TARGET, *, secrets: Iterable[str] = (), requests: int = 8
) -> None:
    """Assert that a planted credential and your `secrets` never reach the provider.

    Nor do they, the API key or opaque state reach a log record, standard output or standard error.
    """
    planted = {_CREDENTIAL: "A credential"} | {text: f"secrets[{n}]" for n, text in enumerate(secrets)}
    first = opening(start)
    first = first.replace(target=first.target.replace(api_key=_API_KEY))
    with _eavesdrop(pipeline.middlewares) as heard:
        playback = _play(pipeline, first, requests, mention=" ".join(planted))

    private = planted | {_API_KEY: "The API key"}
    for wire in *playback.wires, *playback.asides:
        for text, what in private.items():
            if _as_json(text) in wire.content.decode():
                steps = [s.name for s in wire.steps if _places(s.after, text) - _places(s.before, text)]
                blame = f"By:    {steps[-1]}" if steps else "No middleware redacts it. See Redact()."
                raise AssertionError(f"{what} was sent to the provider.\n{blame}")
    private |= dict.fromkeys(_state_blobs(playback.wires), "Opaque state")
    for speaker, channel, said in heard:
        for text, what in private.items():
            if text in said:
                raise AssertionError(f"{what} was written to {channel}.\nBy:    {speaker}")
    _assert_accepted(playback)


def _both_conversations(
    pipeline: Pipeline, start: Start, requests: int, pauses: Sequence[float]
) -> Iterator[Playback]:
    """Play two conversations: one with a question every few steps, and one that is a single tool loop."""
    yield _play(pipeline, start, requests, pauses=pauses)
    if any(isinstance(tool, Tool) for tool in opening(start).tools):
        steps = max(requests, _LONG_LOOP)
        yield _play(pipeline, start, steps, steps_per_question=steps + 1)


def _uncut_pairs(playback: Playback) -> Iterator[tuple[int, Wire, Wire]]:
    """Each request with its number and the one before it, except those that make a deliberate cut."""
    cuts = []
    for number, (previous, current) in enumerate(pairwise(playback.wires), 2):
        notes = [note for note in current.notes if note.is_new and note.code in _CUTS]
        if not notes:
            yield number, previous, current
            continue
        cuts.append(number)
        if len(cuts) > max(1, len(playback.wires) // _REQUESTS_PER_CUT):
            raise AssertionError(
                f"Requests {', '.join(map(str, cuts))} each cut the history, which costs the cache.\n"
                f"By:    {notes[0].middleware}\nFix:   Cut seldom and in large steps, or raise the budget."
            )


def _play(
    pipeline: Pipeline,
    start: Start,
    requests: int,
    mention: str = "",
    steps_per_question: int = 4,
    pauses: Sequence[float] = (),
) -> Playback:
    if not isinstance(pipeline, Pipeline):
        raise ConfigurationError("These assertions take a pipeline: midline.standard(your_middleware).")
    with moving_clock() as move_on:
        return play(
            pipeline,
            start,
            requests=requests,
            steps_per_question=steps_per_question,
            mention=mention,
            between=lambda: move_on(0 if pauses else _JUMP),
            pauses=pauses,
            clock=None if pauses else lambda: 0,
        )


def _assert_no_miss(playback: Playback, ignoring: Collection[str] = ()) -> None:
    for number, previous, current in _uncut_pairs(playback):
        explanation = explain(previous, current)
        if explanation.cause not in (None, "below_minimum", *ignoring):
            raise AssertionError(f"Request {number} misses the cache of request {number - 1}.\n{explanation}")


def _assert_outlasts_pauses(playback: Playback) -> None:
    bills = [exchange.bill for exchange in playback.exchanges]
    expired = [
        number
        for number, _, _ in _uncut_pairs(playback)
        if (before := bills[number - 2]) and (now := bills[number - 1]) and now.read < before.read
    ]
    if len(expired) > 1:
        raise AssertionError(
            f"Requests {', '.join(map(str, expired))} each find that the cache has expired in a pause.\n"
            "Fix:   Allow a longer lifetime in CacheMarkers, if the target has one."
        )


def _assert_accepted(playback: Playback) -> None:
    for number, (wire, exchange) in enumerate(zip(playback.wires, playback.exchanges, strict=False), 1):
        if exchange.error:
            steps = "\n".join(str(step) for step in wire.steps if step.changes)
            raise AssertionError(f"The provider refused request {number}: {scrub(exchange.error)}\n{steps}")


def _lost_reasoning(pipeline: Pipeline, previous: Wire, current: Wire) -> str | None:
    for step in current.steps:
        # What an old cut took was not sent last time either.
        gone = (_intact(step.before) - _intact(step.after)) & (
            _intact(previous.request) | _latest(step.before)
        )
        if step.stage != "redact" and gone:
            return f"A turn was edited or removed, so its state cannot be sent.\nBy:    {step.name}"
    for note in filter(attrgetter("is_new"), current.notes):
        if note.code == "state.edited":  # by no request transform, so on the reply's way back
            theirs = (
                hooks_of(m) for m in pipeline.middlewares if not type(m).__module__.startswith("midline.")
            )
            return f"{note}\nBy:    {' or '.join(h.name for h in theirs if h.on_reply or h.around)}"
        if note.code.startswith("state.") and note.code != "state.prefix_changed":
            explanation = explain(previous, current)
            if explanation.middleware and explanation.cause not in _MARKER_CAUSES:
                return f"{note}\n{explanation}"
            # Where the provider binds reasoning to its context, even a volatile part may not go.
            changers = [step.name for step in previous.steps if step.before.messages != step.after.messages]
            suspects = [culprit("history_edited", previous, current), *changers[:1], note.middleware]
            return f"{note}\nBy:    {next(filter(None, suspects))}"
    return None


def _intact(request: Request) -> set[tuple[str, str]]:
    turns = (message for message in request.messages if isinstance(message, Assistant))
    return {(turn.state.checksum, turn.digest) for turn in turns if turn.state and turn.state.opaque}


def _latest(request: Request) -> set[tuple[str, str]]:
    """The checksum and digest of the latest turn, if it has opaque state."""
    start = max(0, round_start(request.messages, len(request.messages)) - 1)
    return _intact(request.replace(messages=request.messages[start:]))


def _places(request: Request, text: str) -> set[int]:
    tools = "".join(tool.description for tool in request.tools if isinstance(tool, Tool))
    places = dumps(request.messages), request.extra_body.raw.decode(), tools
    return {number for number, place in enumerate(places) if _as_json(text) in place}


def _as_json(text: str) -> str:
    return jsonio.dump(text).decode()[1:-1]


class Heard(NamedTuple):
    """Text that was logged or printed, with the middleware that did it."""

    speaker: str
    channel: str
    text: str


@contextmanager
def _eavesdrop(middlewares: Sequence[object]) -> Iterator[list[Heard]]:
    """Collect all that is logged or printed inside a `with` block."""
    heard: list[Heard] = []

    def hear(channel: str, text: str) -> None:
        heard.append(Heard(_speaker(middlewares), channel, text))

    class Output(io.StringIO):
        def write(self, text: str) -> int:
            hear("standard output or error", text)
            return len(text)

    class Listener(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            hear(f"the log {record.name!r}", self.format(record) + repr(vars(record)))

    root, listener = logging.getLogger(), Listener()
    handlers, level = root.handlers, root.level
    root.handlers = [listener]
    root.setLevel(logging.DEBUG)
    try:
        with redirect_stdout(Output()), redirect_stderr(Output()):
            yield heard
    finally:
        root.handlers = handlers
        root.setLevel(level)


def _speaker(middlewares: Sequence[object]) -> str:
    """The name of the innermost middleware on the call stack."""
    for frame, _ in walk_stack(sys._getframe()):
        for middleware in middlewares:
            if (
                frame.f_code is getattr(middleware, "__code__", None)
                or frame.f_locals.get("self") is middleware
            ):
                return hooks_of(middleware).name
    return "code outside the middlewares"


def _state_blobs(wires: Iterable[Wire]) -> set[str]:
    """The strings in these requests that the scrubber takes for opaque state."""
    blobs = set()
    for wire in wires:
        shown = str(wire.scrubbed())
        blobs |= {run for run in re.findall(r"[\w+/=.-]{24,}", wire.content.decode()) if digest(run) in shown}
    return blobs
