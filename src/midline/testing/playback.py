"""Playing a growing agent conversation through a pipeline, against the fake provider."""

import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext
from itertools import count, cycle
from typing import NamedTuple

import httpx2

from midline.archive import dumps, loads
from midline.errors import ConfigurationError, ProviderError
from midline.ir import Assistant, Message, Request, System, Tool, ToolResult, User
from midline.pipeline import CallNext, Middleware, Pipeline, Wire
from midline.pipeline.hooks import hooks_of
from midline.sensitive.secret import Secret
from midline.targets import Target
from midline.testing.fake import Call, Exchange, FakeProvider, Say
from midline.transports import Answer, OnData, Post
from midline.transports.http import HttpTransport

STRICTEST_TARGET = "anthropic/claude-sonnet-5-6"
"""The default model. It refuses reasoning whose context has changed, and caches only up to markers."""

_SUMMARY = Say("Several modules were read, and none has the fault.")
_TOOLS = [
    Tool(name, f"{name.capitalize()} a file.", {"type": "object", "properties": {"path": {"type": "string"}}})
    for name in ("edit", "read", "search", "test")
]


class _Keyless(HttpTransport):
    def credentials(self, post: Post) -> dict[str, Secret]:
        return {}


class _InProcess:
    def __init__(self, fake: FakeProvider) -> None:
        self._blocking = _Keyless(httpx2.Client(transport=fake.transport))
        self._async = _Keyless(httpx2.AsyncClient(transport=fake.transport))

    async def send(self, post: Post, on_data: OnData | None, *, blocking: bool) -> Answer:
        if not post.url.startswith("http"):  # a LiteLLM route: the fake gets what LiteLLM would
            post = post.replace(url="http://localhost/chat/completions")
        return await (self._blocking if blocking else self._async).send(post, on_data, blocking=blocking)


def connect(pipeline: Pipeline, fake: FakeProvider) -> Pipeline:
    """The same pipeline, with every request going to `fake` in this process. It needs and sends no key."""
    return pipeline.replace(transport=_InProcess(fake), client=None)


class Playback(NamedTuple):
    """The record of a conversation that `play` ran."""

    wires: list[Wire]
    """Every attempt, in order."""
    history: list[Message]
    fake: FakeProvider
    refusal: ProviderError | None
    """The error that ended the conversation early."""
    exchanges: list[Exchange]
    """The fake provider's record of each of `wires`."""
    asides: list[Wire]
    """The calls that middlewares made for themselves."""


class _Recorder(Middleware):
    needs_loop = False

    def __init__(self, script: Iterator[Say], clock: Callable[[], float] | None) -> None:
        self.wires: list[Wire] = []
        self.asides: list[Wire] = []
        self.exchanges: list[Exchange] = []
        self._is_aside = False
        self.fake = FakeProvider(lambda _: _SUMMARY if self._is_aside else next(script), clock=clock)

    async def around(self, request: Request, call_next: CallNext) -> Assistant:
        self._is_aside, known = request.context.is_aside, len(self.fake.exchanges)
        try:
            return await call_next(request)
        finally:
            (self.asides if self._is_aside else self.wires).extend(filter(None, [call_next.wire]))
            self.exchanges += () if self._is_aside else self.fake.exchanges[known:]

    def playback(self, history: list[Message], refusal: ProviderError | None) -> Playback:
        return Playback(self.wires, history, self.fake, refusal, self.exchanges, self.asides)


def opening(start: str | Target | Request) -> Request:
    """A coding agent's first request, with a prompt that every model finds large enough to cache."""
    if isinstance(start, Request):
        return start
    rules = "\n".join(
        f"Rule {n}: read the module and its tests before you change any line of it." for n in range(240)
    )
    return Request(
        start,
        [System(f"You maintain this repository.\n{rules}"), User("Why does the build fail?")],
        tools=_TOOLS,
    )


def with_recorder(pipeline: Pipeline, recorder: Middleware) -> Pipeline:
    """Add a recording middleware to a pipeline, last in the `call` stage, where it sees each attempt."""
    middlewares = list(pipeline.middlewares)
    middlewares.insert(sum(hooks_of(middleware).stage == "call" for middleware in middlewares), recorder)
    return pipeline.replace(middlewares=middlewares)


def _script(tool_names: list[str], steps_per_question: int) -> Iterator[Say]:
    for step in count(1):
        reasoning = f"Step {step}: the last result narrows it down, so I know where to look next."
        if step % steps_per_question and tool_names:
            call = Call(tool_names[step % len(tool_names)], {"path": f"src/module_{step}.py"})
            yield Say(f"I will look at module {step}.", reasoning=reasoning, calls=[call])
        else:
            yield Say(f"The fault was in module {step - 1}, and it is fixed.", reasoning=reasoning)


@contextmanager
def moving_clock() -> Iterator[Callable[[float], None]]:
    """Give a `with` block a function that moves the wall clock on by some seconds, until the block ends."""
    try:
        import time_machine
    except ImportError:
        raise ConfigurationError("Assertions and pauses need midline's testing extra.") from None
    with time_machine.travel(time.time()) as clock:
        yield clock.shift


def play(
    pipeline: Pipeline,
    start: str | Target | Request = STRICTEST_TARGET,
    *,
    requests: int = 24,
    steps_per_question: int = 4,
    mention: str = "",
    between: Callable[[], object] = lambda: None,
    pauses: Iterable[float] = (),
    clock: Callable[[], float] | None = None,
) -> Playback:
    """Run a tool-using conversation with reasoning, saving and reloading it at each new question.

    Args:
        start: A target, or your own first request with your prompt and tools.
        steps_per_question: How many requests it takes to answer one. More than `requests` is one long loop.
        mention: Text that the user's questions and the tools' results will contain.
        between: Called before each request.
        pauses: The seconds that pass before each new question, repeated if they run out. They move the wall
            clock, and nothing waits.
        clock: The fake provider's clock, if it is not to be the wall clock.
    """
    first = opening(start)
    names = [tool.name for tool in first.tools if isinstance(tool, Tool)]
    recorder = _Recorder(_script(names, steps_per_question), clock)
    offline = connect(with_recorder(pipeline, recorder), recorder.fake)

    history = list(first.messages)
    waits = cycle(pauses)
    wait = next(waits, None)
    with nullcontext() if wait is None else moving_clock() as move_on:
        for step in range(1, requests + 1):
            between()
            try:
                reply = offline.call(first.replace(messages=history))
            except ProviderError as refusal:
                return recorder.playback(history, refusal)
            listing = "\n".join(
                f"{line:3} def check_{step}_{line}(value): return value > {line}" for line in range(36)
            )
            history += [reply, *(ToolResult(call.id, f"{listing}\n{mention}") for call in reply.tool_calls)]
            if not reply.tool_calls:
                history = [
                    *loads(dumps(history)),
                    User(f"Thanks. Now look into failure {step}. {mention}".strip()),
                ]
                if move_on and wait is not None:
                    move_on(wait)
                    wait = next(waits)
    return recorder.playback(history, None)
