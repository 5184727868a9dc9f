"""Budget: whose it is, what counts, its periods, and its stores when they work and when they fail."""

import asyncio
import shutil
import sqlite3
import time
from contextlib import closing
from datetime import UTC, datetime

import anyio
import pytest
import time_machine

import midline
from midline import (
    ConfigurationError,
    Middleware,
    Price,
    Prices,
    QuotaExceeded,
    RateLimited,
    Request,
    Spent,
    SQLiteStore,
    StoreError,
    User,
)
from midline.middlewares import Budget, Fallback, Retry, Route
from midline.testing import FakeProvider, Fault, assert_store_conforms
from midline.toolkit import counters_of

from sdks import client_on, reply_by_sdk
from support import SAMPLES, WAYS, canned, chat_reply, codes, faked, keyed, outcome_of

CLAUDE, GPT = "anthropic/claude-sonnet-5-6", "openai/gpt-5.6"
NOON = datetime(2026, 12, 30, 12, 0, 15, tzinfo=UTC)  # a Wednesday
LONG = "Many words. " * 300


@pytest.fixture(autouse=True)
def clock():
    with time_machine.travel(NOON, tick=False) as clock:
        yield clock


@pytest.fixture
def path(tmp_path):
    return tmp_path / "budget.db"


def hello(tenant="acme", target=CLAUDE, **metadata):
    return Request(target, [User("Hi")], metadata={"tenant": tenant, **metadata})


def admitted(pipeline, request, tries=5):
    for count in range(tries):
        try:
            pipeline.call(request)
        except QuotaExceeded:
            return count
    return tries


class Flaky(SQLiteStore):
    is_down = False

    def count(self, *arguments, **options):
        if self.is_down:
            raise StoreError("The store is down.")
        return super().count(*arguments, **options)


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("is_stored", [False, True])
def test_dollars_are_counted_and_then_refused_before_paying(way, is_stored, path):
    budget = Budget(dollars=1e-9, store=path if is_stored else None)
    pipeline, fake = faked(budget)
    reply = outcome_of(way, pipeline, hello())
    with pytest.raises(QuotaExceeded, match="per day is used up"):
        outcome_of(way, pipeline, hello())
    assert budget.spent("acme") == Spent(1, Prices().cost(reply).total)
    assert len(fake.exchanges) == 1


def test_each_tenant_has_a_budget_and_those_with_none_share_one():
    budget = Budget(requests=2)
    pipeline, _ = faked(budget)
    pipeline.render(hello())
    assert [admitted(pipeline, hello(tenant)) for tenant in ("acme", 7, None, "")] == [2, 2, 2, 0]
    assert budget.spent().requests == budget.spent(7).requests == 2


@pytest.mark.parametrize("way", WAYS)
def test_the_name_and_the_amounts_may_come_from_the_request(way):
    async def allowed(request):
        await anyio.sleep(0)
        return request.metadata["allowed"]

    pipeline, _ = faked(Budget(requests=allowed, by=lambda request: request.metadata["user"]))
    outcome_of(way, pipeline, hello(user="ann", allowed=3))
    assert admitted(pipeline, hello(user="ann", allowed=3)) == 2
    assert admitted(pipeline, hello(user="bob", allowed=0)) == 0
    assert admitted(pipeline, hello(user="cy", allowed=None)) == 5


@pytest.mark.parametrize(
    ("per", "seconds"),
    [("minute", 45), ("hour", 3585), ("day", 43_185), ("week", 388_785), ("month", 129_585)],
)
def test_a_budget_renews_when_its_error_says(per, seconds, clock):
    pipeline, _ = faked(Budget(requests=1, per=per))
    pipeline.call(hello())
    with pytest.raises(QuotaExceeded) as raised:
        pipeline.call(hello())
    assert raised.value.retry_after == seconds
    assert raised.value.retryable == isinstance(raised.value, RateLimited) == (per == "minute")
    clock.shift(seconds - 1)
    assert admitted(pipeline, hello()) == 0
    clock.shift(1)
    assert admitted(pipeline, hello()) == 1


@pytest.mark.parametrize(
    "options",
    [{}, {"dollars": -1}, {"dollars": float("nan")}, {"requests": 1.5}, {"dollars": "5"}]
    + [{"dollars": 1, name: value} for name, value in [("per", "year"), ("by", "user"), ("store", 3)]],
)
def test_bad_options_are_refused(options):
    with pytest.raises(ConfigurationError):
        Budget(**options)


def test_failed_attempts_and_side_calls_count_as_dollars_of_one_request():
    costs = []

    class Moderates(Middleware):
        async def around(self, request, call_next):
            reply = await call_next(request)
            verdict = await call_next.aside(Request(GPT, [User("Is it safe?")]))
            costs.extend([call_next.cost().total, *(Prices().cost(each).total for each in (reply, verdict))])
            return reply

    class Refuses(Middleware):
        def on_reply(self, reply, request):
            if reply.text == "Bad.":
                raise midline.ServerError("Try again.")
            return reply

    budget = Budget(dollars=1e-9, requests=1)
    pipeline, _ = faked(Moderates(), Refuses(), budget, Retry(backoff=0), script=["Bad."])
    pipeline.call(hello())
    whole, *seen = costs
    assert budget.spent("acme") == Spent(1, pytest.approx(whole))
    assert whole > sum(seen)


def test_a_call_that_fails_is_counted(path):
    budget = Budget(dollars=1, store=path)
    with pytest.raises(midline.IncompleteStream):
        outcome_of("stream", faked(budget, script=[Fault.cut()])[0], hello())
    assert Budget(dollars=1, store=path).spent("acme") > Spent(1, 0)


def test_a_stream_that_is_closed_is_counted(path):
    pipeline, _ = faked(Budget(dollars=1, store=path), script=[LONG])
    with pipeline.stream(hello()) as stream:
        next(iter(stream))
    assert Budget(dollars=1, store=path).spent("acme") > Spent(1, 0)


class Silent:
    """A transport that never answers."""

    def __init__(self, on_send):
        self._on_send = on_send

    async def send(self, post, on_data, *, blocking):
        self._on_send()
        await anyio.sleep_forever()


@pytest.mark.anyio
async def test_a_call_that_is_cancelled_is_counted(path):
    with anyio.CancelScope() as scope:
        await midline.standard(Budget(dollars=1, store=path), transport=Silent(scope.cancel)).acall(hello())
    assert Budget(dollars=1, store=path).spent("acme") > Spent(1, 0)


def test_a_task_that_asyncio_cancels_is_counted(path):
    transport = Silent(lambda: asyncio.current_task().cancel())
    with pytest.raises(asyncio.CancelledError):
        asyncio.run(midline.standard(Budget(dollars=1, store=path), transport=transport).acall(hello()))
    assert Budget(dollars=1, store=path).spent("acme") > Spent(1, 0)


def test_a_model_with_no_price_is_refused_before_it_is_paid_wherever_it_was_chosen():
    unknown = "anthropic/claude-of-our-own"
    for chooser, sent in (Route(lambda _: unknown), 0), (Fallback(unknown), 1):
        pipeline, fake = faked(chooser, Budget(dollars=1), script=[Fault.quota()])
        with pytest.raises(ConfigurationError, match=f"{unknown}, which has no known price"):
            pipeline.call(hello())
        assert len(fake.exchanges) == sent


@pytest.mark.parametrize(
    ("options", "is_free"),
    [
        ({"requests": 1}, True),
        ({"dollars": 1, "prices": Prices({"openai/*": Price(0, 0)})}, True),
        ({"dollars": 1, "prices": Prices({"openai/ours": Price(1, 4)})}, False),
    ],
)
def test_such_a_model_passes_with_a_price_of_your_own_or_no_limit_on_dollars(options, is_free):
    budget, usage = Budget(**options), {"usage": {"prompt_tokens": 9, "completion_tokens": 2}}
    pipeline, _ = canned(chat_reply() | usage, middlewares=[budget])
    assert codes(pipeline.call(hello(target=keyed("openai/ours", api="chat")))) == []
    assert budget.spent("acme") == Spent(1, 0 if is_free else pytest.approx(17e-6))


def test_a_reply_with_no_usage_is_estimated():
    budget = Budget(dollars=1)
    pipeline, _ = canned(chat_reply(LONG), middlewares=[budget])
    assert "budget.estimated" in codes(pipeline.call(hello(target=keyed(GPT, api="chat"))))
    assert budget.spent("acme").dollars > 0.001


@pytest.mark.parametrize("way", WAYS)
def test_a_store_that_fails_costs_no_reply_and_no_count_and_refuses_the_next_call(way, path):
    store = Flaky(path)

    def answer_and_break_the_store(_):
        store.is_down = True
        return "Bought."

    budget = Budget(dollars=1e-9, store=store)
    pipeline, fake = faked(budget, script=answer_and_break_the_store)
    reply = outcome_of(way, pipeline, hello())
    assert (reply.text, codes(reply)) == ("Bought.", ["budget.unwritten"])
    with pytest.raises(StoreError):
        outcome_of(way, pipeline, hello("other"))
    store.is_down = False
    assert admitted(pipeline, hello()) == 0
    assert budget.spent("acme").dollars == Prices().cost(reply).total
    assert len(fake.exchanges) == 1


def test_budgets_in_one_store_do_not_count_for_each_other(path):
    budgets = [Budget(requests=9, store=path, **own) for own in ({}, {"per": "hour"}, {"name": "trial"})]
    budgets.append(Budget(requests=9, store=path, by=lambda _: "acme"))
    faked(*budgets)[0].call(hello())
    assert [budget.spent("acme").requests for budget in budgets] == [1] * 4
    with pytest.raises(ConfigurationError, match="its own name"):
        faked(budgets[0], Budget(dollars=1, store=path))[0].call(hello())


def test_old_periods_are_deleted(path, clock):
    pipeline, _ = faked(Budget(requests=9, store=path))
    for _ in range(3):
        pipeline.call(hello())
        clock.shift(86_400)
    with closing(sqlite3.connect(path)) as database:
        assert database.execute("SELECT count(*) FROM counters").fetchone() == (1,)


def test_counters_in_memory_conform_and_are_bounded(clock):
    assert_store_conforms(counters_of(None))
    counters, options = counters_of(None), {"expires": time.time() + 60, "below": Spent(2, 1)}
    for n in range(100_000):
        counters.count(b"%d" % n, Spent(1), **options)
    with pytest.raises(StoreError, match="Give a store"):
        counters.count(b"new", Spent(1), **options)
    assert counters.count(b"0", Spent(1), **options)
    clock.shift(61)
    assert counters.count(b"new", Spent(1), expires=time.time() + 60, below=Spent(2, 1))
    assert counters.counted(b"0") == Spent()


def test_a_file_that_is_deleted_starts_again(path):
    pipeline, _ = faked(Budget(requests=1, store=path))
    pipeline.call(hello())
    path.unlink()
    assert admitted(pipeline, hello()) == 1


def test_counters_of_version_1_open_and_later_ones_are_refused_alone(path):
    shutil.copy(SAMPLES / "counters-1.db", path)
    assert Budget(dollars=1, store=path).spent("acme") == Spent(2, 0.5)
    with closing(sqlite3.connect(path)) as database, database:
        database.execute("UPDATE counters_version SET version = 2")
    with pytest.raises(StoreError, match="version 2"):
        Budget(dollars=1, store=path).spent("acme")
    assert SQLiteStore(path).conversations() == []


def test_an_older_store_takes_counters_and_keeps_its_version(path):
    shutil.copy(SAMPLES / "store-v1.sqlite", path)
    assert admitted(faked(Budget(requests=1, store=path))[0], hello()) == 1
    with closing(sqlite3.connect(path)) as database:
        assert database.execute("PRAGMA user_version").fetchone() == (1,)
    assert SQLiteStore(path).conversations()


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("api", ["anthropic", "chat", "responses", "gemini"])
def test_an_sdk_is_counted_and_then_gets_a_429_that_says_when_to_retry(api, stream, path):
    budget = Budget(dollars=1e-9, per="minute", store=path)
    client = client_on(FakeProvider(), midline.Pipeline([budget]), tenant="acme")
    reply_by_sdk(api, client, stream=stream)
    with pytest.raises(Exception, match="per minute is used up") as raised:
        reply_by_sdk(api, client, stream=stream)
    response = raised.value.response
    assert response.status_code == 429
    assert (response.headers["retry-after"], response.headers["x-should-retry"]) == ("45", "true")
    assert budget.spent("acme") > Spent(1, 0)


def test_an_sdk_is_told_not_to_retry_a_month(clock):
    clock.move_to(datetime(2026, 12, 1, tzinfo=UTC))
    client = client_on(FakeProvider(), midline.standard(Budget(requests=0, per="month")))
    with pytest.raises(Exception, match="per month") as raised:
        reply_by_sdk("chat", client, stream=False)
    assert raised.value.code == "insufficient_quota"
    headers = raised.value.response.headers
    assert (headers["retry-after"], headers["x-should-retry"]) == ("2678400", "false")
