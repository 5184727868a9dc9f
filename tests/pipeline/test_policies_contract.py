"""What an organisation's own middleware can rely on: the call stage, usage, races and async hooks."""

import json
import pickle
import re
from itertools import count

import anyio
import httpx2
import pytest

import midline
from midline import Middleware, Request, System, TextDelta, User
from midline.middlewares import AmbientContext, CheckOutput, Fallback, FilterOutput, Retry
from midline.testing import Call, FakeProvider, Fault, Interception, MemoryStore, Say, assert_cache_reusable

from support import CLAUDE, GPT, OPENING, WAYS, ask, at, codes, faked, outcome_of, streamed

CHAT = "https://llm.example.com/v1"


def models(fake):
    return [exchange.body["model"] for exchange in fake.exchanges]


@pytest.mark.parametrize("way", WAYS)
def test_a_function_in_the_call_stage_runs_once_and_before_fallback(way):
    runs = []

    @midline.stage("call")
    def route(request):
        runs.append(request)
        return request.replace(target=CLAUDE)

    pipeline, fake = faked(route, Fallback(GPT), Retry(2, backoff=0), script=[Fault.overload()] * 2)
    outcome_of(way, pipeline, ask("openai/gpt-5.5"))
    assert (models(fake), len(runs)) == (["claude-sonnet-5-6"] * 2 + ["gpt-5.6"], 1)
    wire = pipeline.render(ask("openai/gpt-5.5"))
    assert (wire.body["model"], str(wire.steps[0].changes[0])) == (
        "claude-sonnet-5-6",
        f"~ target openai/gpt-5.5 → {CLAUDE}",
    )


def test_the_call_stage_runs_in_list_order_among_around_hooks():
    order = []

    class Wraps(Middleware):
        def on_request(self, request):
            order.append("its on_request")
            return request

        async def around(self, request, call_next):
            order.append("around")
            return await call_next(request)

    def saying(word):
        return midline.stage("call")(lambda request: order.append(word) or request)

    faked(saying("before"), Wraps(), saying("after"))[0].call(ask(GPT))
    assert order == ["before", "its on_request", "around", "after"]


def test_fallback_does_not_claim_a_target_that_a_later_stage_overrode():
    def route(request):
        return request.replace(target=CLAUDE)

    pipeline, _ = faked(route, Fallback(GPT), Retry(1), script=[Fault.overload()])
    (note,) = pipeline.call(ask("openai/gpt-5.5")).notes
    assert (note.code, note.middleware, "since route chose" in note.message) == (
        "target.overridden",
        "Fallback",
        True,
    )


class Edits(Middleware):
    def __init__(self, edit):
        self.edit = edit

    async def around(self, request, call_next):
        return await call_next(self.edit(request))


@pytest.mark.parametrize(
    ("edit", "noted"),
    [
        (lambda request: request.replace(target=CLAUDE), ["request.edited"]),
        (lambda request: request.replace(max_tokens=900), ["request.edited"]),
        (lambda request: request.replace(max_tokens=900).with_note("org.capped", "Capped."), ["org.capped"]),
        (lambda request: request.replace(metadata={"team": "blue"}).keep("mine", 1), []),
    ],
)
def test_an_around_hooks_edit_of_the_first_attempt_is_noted(edit, noted):
    reply = faked(Edits(edit))[0].call(ask(GPT))
    assert [(note.code, note.middleware) for note in reply.notes] == [(code, "Edits") for code in noted]


def test_a_miss_is_blamed_on_the_around_hook_that_caused_it():
    numbers = count()
    stamp = Edits(lambda request: request.replace(messages=[System(f"v{next(numbers)}"), *request.messages]))
    with pytest.raises(AssertionError, match=r"By: +Edits"):
        assert_cache_reusable(midline.standard(stamp), requests=3)


class Meter(Middleware):
    async def around(self, request, call_next):
        try:
            return await call_next(request)
        finally:
            self.usage, self.cost = call_next.usage, call_next.cost()


class Judge(Middleware):
    async def around(self, request, call_next):
        reply = await call_next(request)
        self.verdict = await call_next.aside(Request(GPT, [User(f"Grade this: {reply.text}")]))
        self.wire = call_next.wire
        return reply


@pytest.mark.parametrize("way", WAYS)
def test_a_side_call_follows_a_reply_and_counts_in_the_calls_usage(way):
    pipeline, fake = faked(meter := Meter(), judge := Judge(), script=["The answer.", "Good."])
    reply = outcome_of(way, pipeline, ask(CLAUDE))
    assert (reply.text, judge.verdict.text, judge.wire.body["model"]) == (
        "The answer.",
        "Good.",
        "claude-sonnet-5-6",
    )
    assert meter.usage.input_tokens == sum(exchange.bill.total for exchange in fake.exchanges)
    assert meter.cost.total == pytest.approx(reply.cost.total + judge.verdict.cost.total)
    assert meter.usage.cost(CLAUDE).total == pytest.approx(meter.cost.total)


def test_the_usage_has_an_attempt_that_failed_before_a_fallback():
    class Holds(Middleware):
        def on_reply(self, reply, request):
            return reply

    pipeline, fake = faked(meter := Meter(), Holds(), Fallback(GPT), Retry(1), script=[Fault.cut()])
    with pipeline.stream(ask(CLAUDE)) as stream:
        reply = stream.reply
    assert meter.usage.input_tokens == sum(exchange.bill.total for exchange in fake.exchanges)
    assert meter.cost.total > reply.cost.total


def test_a_refusal_uses_nothing_and_an_unknown_price_is_none():
    with pytest.raises(midline.QuotaExceeded):
        faked(meter := Meter(), script=[Fault.quota()])[0].call(ask(GPT))
    assert (meter.usage, meter.cost.total) == (None, 0)
    faked(meter)[0].call(ask(midline.Target("acme/own", base_url=CHAT)))
    assert (meter.usage.input_tokens > 0, meter.cost) == (True, None)


@pytest.mark.parametrize("target", [GPT, CLAUDE, midline.Target(GPT, api="chat")])
def test_a_stream_that_is_left_has_an_estimate_of_its_usage(target):
    pipeline, fake = faked(meter := Meter(), script=[Say("word " * 400)])
    with pipeline.stream(ask(target, [User("long " * 4000)])) as stream:
        said = ""
        while said.count("word") < 300:
            said += next(stream).text
    assert meter.usage.input_tokens == pytest.approx(fake.exchanges[0].bill.total, rel=0.3)
    assert 250 < meter.usage.output_tokens < 600
    assert stream.partial.cost == meter.cost


@pytest.mark.anyio
async def test_a_call_that_is_cancelled_while_the_model_works_has_an_estimate():
    async def never(request):
        scope.cancel()
        await anyio.sleep_forever()

    pipeline = midline.standard(
        meter := Meter(), client=httpx2.AsyncClient(transport=httpx2.MockTransport(never))
    )
    with anyio.CancelScope() as scope:
        await pipeline.acall(ask(at(CHAT, GPT), [User("long " * 4000)]))
    assert meter.usage.input_tokens > 3000


class Hedge(Middleware):
    async def around(self, request, call_next):
        replies = []

        async def attempt():
            replies.append(await call_next(request))
            tasks.cancel_scope.cancel()

        async with anyio.create_task_group() as tasks:
            tasks.start_soon(attempt)
            tasks.start_soon(attempt)
        return replies[0]


def racing(loser):
    """A provider whose second stream speaks first, and goes on only once the first has had its turn."""
    has_spoken, is_over, numbers = anyio.Event(), anyio.Event(), count()

    def chunk(text, finish=None):
        choice = {"index": 0, "delta": {"role": "assistant", "content": text}, "finish_reason": finish}
        return f"data: {json.dumps({'id': 'c', 'choices': [choice]})}\n\n".encode()

    class Slow(httpx2.AsyncByteStream):
        async def __aiter__(self):
            yield chunk("A") + chunk("A", "stop") + b"data: [DONE]\n\n"

    class Quick(httpx2.AsyncByteStream):
        async def __aiter__(self):
            yield chunk("B")
            has_spoken.set()
            await is_over.wait()
            await anyio.wait_all_tasks_blocked()
            yield chunk("B", "stop") + b"data: [DONE]\n\n"

    async def answer(request):
        if next(numbers):
            return httpx2.Response(200, headers={"content-type": "text/event-stream"}, stream=Quick())
        await has_spoken.wait()
        is_over.set()
        if loser == "fails":
            return httpx2.Response(500, json={"error": {"message": "Down."}})
        return httpx2.Response(200, headers={"content-type": "text/event-stream"}, stream=Slow())

    return httpx2.AsyncClient(transport=httpx2.MockTransport(answer))


@pytest.mark.anyio
@pytest.mark.parametrize("anyio_backend", ["asyncio"])
@pytest.mark.parametrize("loser", ["speaks", "fails"])
async def test_of_two_racing_attempts_the_first_to_speak_wins(loser, anyio_backend):
    pipeline = midline.standard(Hedge(), client=racing(loser))
    async with pipeline.astream(ask(at(CHAT, GPT, api="chat"))) as stream:
        said = "".join([event.text async for event in stream])
    assert (said, stream.reply.text) == ("BB", "BB")


@pytest.mark.anyio
@pytest.mark.parametrize("anyio_backend", ["asyncio"])
@pytest.mark.parametrize("loser", ["speaks", "fails"])
@pytest.mark.parametrize("text", ["Hi", "password=Tr0ub4dor-9-xq"], ids=["verbatim", "masked"])
async def test_the_first_to_speak_wins_under_a_client_too(loser, text, anyio_backend):
    client = midline.async_http_client(midline.standard(Hedge(), client=racing(loser)), store=MemoryStore())
    body = {"model": "m", "messages": [{"role": "user", "content": text}], "stream": True}
    response = await client.post(f"{CHAT}/chat/completions", json=body)
    assert "".join(re.findall(r'"content": ?"(\w*)"', response.text)) == "BB"
    assert (response.text.count("[DONE]"), "error" in response.text) == (1, False)


class Shouts(Middleware):
    async def on_event(self, event, request):
        await anyio.lowlevel.checkpoint()
        return event.replace(text=event.text.upper()) if isinstance(event, TextDelta) else event


class ShoutsByYielding(Middleware):
    async def on_event(self, event, request):
        yield await Shouts().on_event(event, request)


class ShoutsWhenItMust(Middleware):
    def on_event(self, event, request):
        return Shouts().on_event(event, request) if isinstance(event, TextDelta) else event


@pytest.mark.parametrize("kind", [Shouts, ShoutsByYielding, ShoutsWhenItMust])
def test_on_event_may_be_async(kind):
    with faked(kind(), script=["All is well."])[0].stream(ask(CLAUDE)) as stream:
        assert "".join(event.text for event in stream) == "ALL IS WELL."


@pytest.mark.parametrize("way", WAYS)
def test_once_awaits_an_async_function_once_for_all_attempts(way):
    searches = []

    async def search():
        await anyio.lowlevel.checkpoint()
        searches.append(len(searches))
        if len(searches) == 1:
            raise midline.ServerError("The index is busy.", retry_after=0)
        return "Documents."

    async def retrieve(request):
        return request.replace(messages=[*request.messages, User(await request.once("search", search))])

    pipeline, fake = faked(retrieve, script=[Fault.rate_limit(0)])
    outcome_of(way, pipeline, ask(GPT))
    assert (searches, [b"Documents." in exchange.content for exchange in fake.exchanges]) == (
        [0, 1],
        [True, True],
    )


def test_a_conversations_latest_record_can_be_read():
    class Counts(Middleware):
        async def around(self, request, call_next):
            return (await call_next(request)).with_record("turns", (request.last_record("turns") or 0) + 1)

    pipeline, history = faked(Counts())[0], []
    for _ in range(3):
        history = midline.loads(midline.dumps([*history, User("More.")]))
        history.append(pipeline.call(ask(GPT, history)))
    assert history[-1].records["turns"] == 3


def refuse(request):
    raise midline.RateLimited("Slow down.", retry_after=300)


def test_a_refusal_is_raised_on_entering_a_stream():
    with pytest.raises(midline.RateLimited), faked(refuse)[0].stream(ask(GPT)):
        pytest.fail("The block was entered.")


@pytest.mark.anyio
async def test_a_refusal_is_raised_on_entering_an_async_stream():
    with pytest.raises(midline.QuotaExceeded):
        async with faked(script=[Fault.quota()])[0].astream(ask(GPT)):
            pytest.fail("The block was entered.")


def test_errors_take_their_fields_as_keywords():
    error = pickle.loads(
        pickle.dumps(midline.ContextOverflow("Too long.", limit=5, code="long", retryable=True))
    )
    assert (str(error), error.limit, error.code, error.retryable) == ("Too long.", 5, "long", True)
    with pytest.raises(TypeError, match="Timeout has no field 'status'"):
        midline.Timeout("Late.", status=504)


@pytest.mark.parametrize(
    ("kind", "status"),
    [(midline.RateLimited, 429), (midline.AuthenticationError, 401), (midline.NotFound, 404)],
)
def test_a_client_gets_the_status_of_a_middlewares_error(kind, status):
    def guard(request):
        raise kind("No.", retry_after=30)

    client = midline.http_client(faked(guard)[0], store=MemoryStore())
    response = client.post(
        f"{CHAT}/chat/completions", json={"model": "m", "messages": [{"role": "user", "content": "Hi"}]}
    )
    assert (response.status_code, response.headers["retry-after"]) == (status, "30")


@pytest.mark.parametrize("hook", ["on_reply", "around"])
def test_a_hooks_error_after_a_delta_is_not_retried(hook):
    class Fails(Middleware):
        filters, after = False, (Retry,)

    def on_reply(self, reply, request):
        raise midline.ServerError("The judge is down.", retry_after=0)

    async def around(self, request, call_next):
        return on_reply(self, await call_next(request), request)

    setattr(Fails, hook, {"on_reply": on_reply, "around": around}[hook])
    pipeline, fake = faked(Fails())
    with pytest.raises(midline.ServerError) as caught:
        streamed(pipeline, ask(GPT))
    assert (caught.value.delivered, len(fake.exchanges)) == (True, 1)


def test_strict_lets_the_notes_pass_that_tell_of_no_loss():
    policies = Edits(lambda request: request.replace(max_tokens=900)), AmbientContext(day="Monday")
    pipeline, _ = faked(*policies, script=[Say("Yes.", reasoning="It is Monday.")], strict=True)
    later = ask(CLAUDE, [*OPENING, pipeline.call(ask(CLAUDE)), User("More.")])
    assert codes(pipeline.call(later)) == ["request.edited", "ambient.resent"]
    with pytest.raises(midline.StrictError):
        pipeline.replace(strict={"ambient.resent"}).call(later)


REFUND = Say("Refunding.", calls=[Call("read", {"path": "refund"})])


class GatesInAround(Middleware):
    async def around(self, request, call_next):
        reply = await call_next(request)
        return reply.replace(parts=[part for part in reply.parts if type(part) is not midline.ToolCall])


class Gates(Middleware):
    def on_reply(self, reply, request):
        return reply.replace(parts=[midline.Text("Ask a person.")])


class GatesInPassing(Gates):
    filters = False


@pytest.mark.parametrize("gate", [GatesInAround, GatesInPassing])
def test_a_change_to_what_was_streamed_ends_the_stream(gate):
    with pytest.raises(midline.MiddlewareError, match=f"{gate.__name__} changed a reply"):
        streamed(faked(gate(), script=[REFUND])[0], ask(CLAUDE))
    client = midline.http_client(faked(gate(), script=[REFUND])[0], store=MemoryStore())
    body = {"model": "gpt-5.6", "input": "Hi", "stream": True}
    text = client.post("https://api.openai.com/v1/responses", json=body).text
    assert ("changed a reply" in text, "response.completed" in text) == (True, False)


@pytest.mark.parametrize("gate", [GatesInAround, Gates])
def test_a_turn_whose_calls_were_taken_out_has_stopped(gate):
    reply = faked(gate(), script=[REFUND])[0].call(ask(CLAUDE))
    assert (reply.tool_calls, reply.stop_reason) == ((), "stop")


def test_the_record_of_a_refused_turn_does_not_count():
    class Counts(Middleware):
        def on_reply(self, reply, request):
            return reply.with_record("turns", (request.last_record("turns") or 0) + 1)

    check = CheckOutput(lambda reply, request: "Again." if reply.text == "No." else None)
    assert faked(Counts(), check, script=["No.", "Yes."])[0].call(ask(GPT)).records["turns"] == 1


def test_an_interception_has_the_turn_that_the_app_got():
    seen = Interception(midline.standard(GatesInAround()), FakeProvider([REFUND]))
    seen.client.post("https://api.openai.com/v1/responses", json={"model": "gpt-5.6", "input": "Hi"})
    assert (len(seen.replies[0].tool_calls), len(seen.results[0].tool_calls)) == (1, 0)


def test_a_filter_that_returns_nothing_is_an_error():
    with pytest.raises(midline.MiddlewareError, match="return"):
        faked(FilterOutput(lambda line: None))[0].call(ask(GPT))
