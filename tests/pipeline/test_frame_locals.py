"""What an error tracker would show of a failure: the local variables of each frame."""

import asyncio
import json
import traceback
from pathlib import Path

import httpx2
import pytest

import midline
from midline import Middleware, Request, Target, User
from midline.middlewares import Redact, Retry

from support import (
    CLAUDE,
    DEEPSEEK,
    GPT,
    WAYS,
    NeedsLoop,
    ask,
    canned,
    faked,
    needs_litellm,
    outcome_of,
    server,
)

KEY, QUERY_KEY, PRIVATE = "canary-of-the-key", "canary-of-the-query", "canary-of-the-text"
OURS = {str(Path(__file__).parents[1] / "support.py"), __file__}


def frames_of(error):
    pending = [traceback.TracebackException.from_exception(error, capture_locals=True)]
    while pending:
        shown = pending.pop()
        yield from shown.stack
        pending += filter(None, [shown.__cause__, shown.__context__, *(shown.exceptions or ())])


def leaks(error, *own_functions):
    """Where a canary shows, outside the test's own frames."""
    return [
        (frame.name, name)
        for frame in frames_of(error)
        if frame.filename not in OURS or frame.name in own_functions
        for name, shown in (frame.locals or {}).items()
        if "canary" in shown
    ]


def private(name, url="http://localhost"):
    return Request(Target(name, base_url=f"{url}/v1?key={QUERY_KEY}", api_key=KEY), [User(PRIVATE)])


def guarded(*middlewares, **options):
    return midline.standard(*middlewares, Retry(1), Redact(key="k", literals=[PRIVATE]), **options)


def cut(handler):
    handler.begin_stream()
    handler.close_connection = True


def reports(handler):
    handler.begin_stream()
    handler.chunk(b"data: %b\n\n" % json.dumps({"type": "error", "error": {"message": KEY}}).encode())
    handler.chunk(b"")


FAILURES = {
    "refused": lambda handler: handler.reply(401, {"error": {"message": f"Not {KEY} or {QUERY_KEY}."}}),
    "malformed": lambda handler: handler.reply(200, KEY.encode()),
    "dropped": lambda handler: setattr(handler, "close_connection", True),
    "cut": cut,
    "reported": reports,
}


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("failure", FAILURES)
def test_a_failed_call_shows_no_key_or_redacted_value(failure, way):
    with server(lambda handler, _: FAILURES[failure](handler)) as url:
        for target, middlewares in (CLAUDE, []), (DEEPSEEK, [NeedsLoop()]):
            with pytest.raises(midline.CallError) as caught:
                outcome_of(way, guarded(*middlewares), private(target, url))
            assert leaks(caught.value) == []
            assert "canary" not in str(caught.value)


@needs_litellm
@pytest.mark.filterwarnings("ignore")  # LiteLLM's own
@pytest.mark.parametrize("way", ["call", "astream-asyncio"])
@pytest.mark.parametrize("failure", ["refused", "dropped"])
def test_nor_does_one_through_litellm(failure, way):
    with server(lambda handler, _: FAILURES[failure](handler)) as url:
        with pytest.raises(midline.CallError) as caught:
            outcome_of(way, guarded(), private("litellm/openai/gpt-4o", url))
    assert leaks(caught.value) == []


@pytest.mark.parametrize("way", ["call", "stream", "acall-asyncio"])
@pytest.mark.parametrize("kind", [KeyboardInterrupt, asyncio.CancelledError, httpx2.ReadTimeout, OSError])
def test_nor_does_one_that_is_interrupted(kind, way):
    def interrupt(request):
        headers = dict(request.headers)
        raise kind(len(headers))

    pipeline = guarded(client=httpx2.Client(transport=httpx2.MockTransport(interrupt)))
    with pytest.raises((kind, midline.MidlineError)) as caught:
        outcome_of(way, pipeline, private(CLAUDE))
    assert leaks(caught.value, "interrupt") == []


def test_an_around_hook_gets_an_error_that_is_already_clean():
    class Report(Middleware):
        stage = "call"

        async def around(self, request, call_next):
            try:
                return await call_next(request)
            except midline.CallError as error:
                return midline.Assistant(str(leaks(error)))

    assert canned(httpx2.Response(500), middlewares=[Report()])[0].call(private(CLAUDE)).text == "[]"


@pytest.mark.parametrize("way", WAYS)
def test_redact_and_its_detectors_show_nothing(way):
    def detect(text):
        raise ValueError

    refusing = Redact(key="k", literals=[PRIVATE], actions={"literal": "refuse"})
    for redact in Redact(key="k", detectors={"name": detect}), refusing:
        with pytest.raises(midline.MidlineError) as caught:
            outcome_of(way, faked(redact)[0], private(GPT))
        assert leaks(caught.value, "detect") == []


def stumble(*_):
    clue = "the clue"
    raise ValueError(len(clue))


async def stumble_async(*_):
    stumble()


@pytest.mark.parametrize(
    "hooks",
    [
        {"on_request": stumble},
        {"on_request": stumble_async},
        {"on_request": lambda _, request: request.map_text(stumble)},
        {"on_reply": stumble},
        {"on_event": stumble},
        {"on_event": lambda *_: map(stumble, "a")},
        {"around": stumble_async, "stage": "call"},
    ],
)
def test_your_own_hook_keeps_its_locals(hooks):
    with pytest.raises(midline.MiddlewareError) as caught:
        outcome_of("stream", faked(type("Mine", (), hooks)())[0], private(GPT))
    assert "'the clue'" in [(frame.locals or {}).get("clue") for frame in frames_of(caught.value)]
    assert leaks(caught.value) == []


def test_the_error_that_you_were_handling_keeps_its_locals():
    try:
        stumble()
    except ValueError:
        with pytest.raises(midline.ServerError) as caught:
            canned(httpx2.Response(500))[0].call(private(GPT))
    assert "'the clue'" in [(frame.locals or {}).get("clue") for frame in frames_of(caught.value)]


def test_a_generator_that_an_error_once_passed_through_is_not_closed():
    def errors():
        try:
            stumble()
        except ValueError as error:
            yield error
        yield "still running"

    source = errors()

    def respond(request):
        raise next(source)

    with pytest.raises(midline.MiddlewareError):
        canned(respond)[0].call(private(GPT))
    assert next(source) == "still running"


@pytest.mark.parametrize(
    "fail",
    [
        lambda: Target(GPT, api_key=f"{KEY}\n."),
        lambda: Target("no provider", api_key=KEY, headers={"x-token": KEY}),
        lambda: Target(GPT, apikey=KEY),
        lambda: Target(GPT).replace(api_key=KEY, base_url=f"ftp://host?key={QUERY_KEY}"),
        lambda: midline.loads(f'["{PRIVATE}"'),
        lambda: midline.from_openai([{"role": "nobody", "content": PRIVATE}]),
        lambda: midline.read_request({"messages": [{"content": PRIVATE}]}),
        lambda: guarded(strict=True).render(ask(GPT, [User(PRIVATE)])),
        lambda: guarded().render(Request(Target("acme/a", api="chat"), [User(PRIVATE)])),
    ],
)
def test_building_reading_and_rendering_show_nothing(fail):
    with pytest.raises((midline.MidlineError, TypeError)) as caught:
        fail()
    assert leaks(caught.value) == []
