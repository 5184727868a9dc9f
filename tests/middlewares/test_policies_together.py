"""The policies beside each other, and beside an organisation's own hooks."""

from itertools import count

import anyio
import httpx2
import pytest

import midline
from midline import Middleware, Request, Target, User
from midline.middlewares import ApproveCalls, Budget, CheckOutput, FilterOutput, Retry, Route
from midline.testing import Call, FakeProvider, Fault, Say

from support import CLAUDE, GPT, WAYS, ask, faked, keyed, outcome_of, streamed

ACME = {"tenant": "acme"}


class Moderates(Middleware):
    async def around(self, request, call_next):
        await call_next.aside(Request(GPT, [User("Is it fine?")], metadata={"purpose": "moderation"}))
        return await call_next(request)


class Races(Middleware):
    def __init__(self, delay=0):
        self.delay = delay

    async def around(self, request, call_next):
        replies = []

        async def attempt(delay):
            replies.append(await call_next(request, delay=delay))
            tasks.cancel_scope.cancel()

        async with anyio.create_task_group() as tasks:
            tasks.start_soon(attempt, 0)
            tasks.start_soon(attempt, self.delay)
        return replies[0]


@pytest.mark.parametrize("outer", [Moderates(), Races()], ids=["a side call", "a race"])
def test_all_of_a_call_is_one_request_of_its_tenant(outer, tmp_path):
    budget = Budget(dollars=5, requests=1, store=tmp_path / "budget.db")
    reply = faked(outer, budget)[0].call(ask(GPT, metadata=ACME))
    assert (budget.spent("acme").requests, budget.spent().requests) == (1, 0)
    assert budget.spent("acme").dollars >= reply.cost.total


def test_a_tenant_that_is_set_after_the_budget_is_refused():
    pipeline, fake = faked(lambda request: request.replace(metadata=ACME), Budget(requests=5))
    with pytest.raises(midline.ConfigurationError, match="call stage"):
        pipeline.call(ask(GPT))
    assert fake.exchanges == []


@pytest.mark.parametrize(
    ("failure", "is_billed"),
    [(httpx2.ReadTimeout("Late."), True), (b'{"id": "resp', True), (httpx2.ConnectError("Nobody."), False)],
    ids=["timed out", "cut short", "never sent"],
)
def test_a_reply_that_never_arrived_whole_counts_if_it_was_asked_for(failure, is_billed):
    def answer(request):
        if isinstance(failure, Exception):
            raise failure
        return httpx2.Response(200, content=failure)

    budget, client = Budget(dollars=5), httpx2.Client(transport=httpx2.MockTransport(answer))
    with pytest.raises(midline.CallError):
        midline.standard(budget, Retry(1), client=client).call(ask(keyed(GPT)))
    assert (budget.spent().dollars > 0) == is_billed


@pytest.mark.parametrize("way", ["call", "stream"])
def test_a_hooks_error_rests_no_target(way):
    def moderate(line):
        raise midline.RateLimited("Moderation is busy.", retry_after=600)

    pipeline, fake = faked(
        Route({CLAUDE: 1, GPT: 1}), FilterOutput(moderate), script=lambda body: "One.\nTwo."
    )
    before = pipeline.render(ask(GPT)).body["model"]
    with pytest.raises(midline.RateLimited):
        outcome_of(way, pipeline, ask(GPT))
    assert (len(fake.exchanges), pipeline.render(ask(GPT)).body["model"]) == (1, before)


@pytest.mark.parametrize(
    "choice", [lambda request: "anthropic/claude-haiku-4-5", {"anthropic/claude-haiku-4-5": 1}]
)
def test_a_route_to_a_bare_name_keeps_the_requests_key_and_url(choice):
    own = Target(CLAUDE, api_key="the-tenants-own", base_url="https://llm.example.com")
    wire = midline.standard(Route(choice)).render(ask(own))
    assert (wire.url, wire.body["model"]) == ("https://llm.example.com/v1/messages", "claude-haiku-4-5")
    assert wire.request.target.api_key == own.api_key


@pytest.mark.parametrize("way", WAYS)
def test_a_race_that_is_won_before_the_second_begins(way):
    pipeline, fake = faked(Races(delay=60))
    assert (outcome_of(way, pipeline, ask(GPT)).text, len(fake.exchanges)) == ("OK", 1)


@pytest.mark.anyio
async def test_a_silent_loser_does_not_disturb_held_calls():
    call, arrivals, both_sent, is_deciding = (
        Call("read", {"path": "a"}),
        count(),
        anyio.Event(),
        anyio.Event(),
    )
    fake = httpx2.Client(
        transport=FakeProvider([Say("Looking.", calls=[call]), Say(calls=[call] * 2)]).transport
    )

    async def answer(request):
        if next(arrivals):
            both_sent.set()
            await is_deciding.wait()
        await both_sent.wait()
        sent = fake.send(request)
        return httpx2.Response(200, headers=sent.headers, content=sent.content)

    async def decide(call, request):
        if not is_deciding.is_set():
            is_deciding.set()
            await anyio.wait_all_tasks_blocked()
        return True

    client = httpx2.AsyncClient(transport=httpx2.MockTransport(answer))
    async with midline.standard(Races(), ApproveCalls(decide), client=client).astream(
        ask(keyed(CLAUDE))
    ) as stream:
        said = "".join([event.text async for event in stream if type(event) is midline.TextDelta])
    assert said == stream.reply.text == "Looking."


def test_a_reply_hook_in_the_call_stage_starts_afresh_with_each_attempt():
    class Buffers(Middleware):
        stage = "call"

        def on_request(self, request):
            return request.keep(self, [])

        def on_event(self, event, request):
            return (
                request.kept(self)
                if isinstance(event, midline.StreamEnd)
                else request.kept(self).append(event)
            )

    events, _ = streamed(faked(Buffers(), Retry(backoff=0), script=[Fault.cut(), "Hello."])[0], ask(CLAUDE))
    assert "".join(event.text for event in events) == "Hello."


def test_the_reason_for_a_refusal_is_not_the_question():
    questions = []

    def look(request):
        questions.append(request.question.text)
        return request

    check = CheckOutput(lambda reply, request: "Again." if reply.text == "No." else None)
    faked(look, check, script=["No.", "Yes."])[0].call(ask(GPT, [User("Why?")]))
    assert questions == ["Why?", "Why?"]
