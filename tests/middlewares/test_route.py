"""Route: choosing by a function or by weights, staying, and moving on from a target that fails."""

import subprocess
import sys
import time
from collections import Counter

import anyio
import httpx2
import pytest
import time_machine

import midline
from midline import Assistant, ConfigurationError, Middleware, Pipeline, Request, System, Target, User
from midline.middlewares import Fallback, Retry, Route, Trim
from midline.testing import FakeProvider, Fault, MemoryStore

from sdks import client_on, sdk
from support import WAYS, codes, faked, outcome_of

CLAUDE, GPT = "anthropic/claude-sonnet-5-6", "openai/gpt-5.6"
KEYS = ["key-a", "key-b", "key-c"]


class Keys:
    """A fake provider for each key, so that each has a cache of its own."""

    def __init__(self):
        self.fakes, self.failing, self.used = {}, {}, []
        self.transport = httpx2.MockTransport(self._handle)

    def _handle(self, request):
        key = request.headers.get("x-api-key") or request.headers["authorization"].removeprefix("Bearer ")
        self.used.append(key)
        if key not in self.fakes:
            self.fakes[key] = FakeProvider(lambda _: self.failing.get(key, "OK"), account=key)
        return self.fakes[key].transport.handler(request)

    def pipeline(self, *others, keys=KEYS):
        route = Route({Target(CLAUDE, api_key=key): 1 for key in keys})
        return midline.standard(route, *others, client=httpx2.Client(transport=self.transport))


def hello(text="Hi", **settings):
    return Request(CLAUDE, [User(text)], **settings)


def go_on(request, reply):
    return request.replace(messages=[*request.messages, reply, User("Go on.")])


async def to_gpt(request):
    await anyio.sleep(0)
    return GPT


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("choice", [lambda _: GPT, to_gpt, {GPT: 1}], ids=["plain", "async", "weights"])
def test_render_shows_the_choice_that_a_call_makes(way, choice):
    pipeline, fake = faked(Route(choice))
    request = hello(extra_body={"top_k": 3})
    reply = outcome_of(way, pipeline, request)
    assert fake.exchanges[0].body["model"] == pipeline.render(request).body["model"] == "gpt-5.6"
    assert "top_k" not in fake.exchanges[0].body
    assert "setting.changed" in codes(reply)


def test_a_function_is_asked_once_and_does_not_defeat_fallback():
    asked = []
    route = Route(lambda request: asked.append(request) or GPT)
    pipeline, fake = faked(Fallback(CLAUDE), Retry(2, backoff=0), route, script=[Fault.overload()] * 2)
    assert pipeline.call(hello()).model == CLAUDE
    assert [exchange.api for exchange in fake.exchanges] == ["responses", "responses", "anthropic"]
    assert len(asked) == 1
    with pytest.raises(ConfigurationError, match=r"\[Route, Fallback\]"):
        Pipeline([Fallback(CLAUDE), route])


def test_none_leaves_the_target_and_anything_else_is_refused():
    assert midline.standard(Route(lambda _: None)).render(hello()).request.target.name == CLAUDE
    with pytest.raises(midline.MiddlewareError, match="gave int"):
        midline.standard(Route(lambda _: 3)).render(hello())


@pytest.mark.parametrize("weights", [{}, {GPT: 0}, {GPT: -1}, {GPT: float("nan")}, {3: 1}, [GPT], GPT])
def test_bad_weights_are_refused(weights):
    with pytest.raises(ConfigurationError, match="Route takes"):
        Route(weights)


@pytest.mark.parametrize("choice", [lambda _: GPT, {GPT: 1}], ids=["function", "weights"])
def test_a_side_call_keeps_its_target(choice):
    class Asks(Middleware):
        async def around(self, request, call_next):
            await call_next.aside(hello("Is it safe?"))
            return await call_next(request)

    pipeline, fake = faked(Asks(), Route(choice))
    pipeline.call(hello())
    assert [exchange.api for exchange in fake.exchanges] == ["anthropic", "responses"]


@pytest.mark.parametrize(
    "numbered",
    [
        lambda n: Request(CLAUDE, [System("Be brief."), User(f"Question {n}")]),
        lambda n: hello(metadata={"user_id": n}),
        lambda n: hello(extra_body={"metadata": {"user_id": str(n)}}),
    ],
    ids=["text", "metadata", "body"],
)
def test_new_conversations_are_shared_by_weight(numbered):
    route = Route({CLAUDE: 3, GPT: 1})
    shares = Counter(route.on_request(numbered(n)).target.name for n in range(1000))
    assert 210 < shares[GPT] < 290


def test_a_history_of_plain_text_stays_too():
    route = Route({CLAUDE: 1, GPT: 1})
    for n in range(30):
        first = hello(f"Question {n}", metadata={"request_id": 1})
        later = go_on(first, Assistant("Yes.")).replace(metadata={"request_id": 2})
        assert route.on_request(first).target == route.on_request(later).target


def test_the_choice_is_the_same_under_any_hash_seed():
    code = (
        "from midline import *; from midline.middlewares import Route\n"
        f"route = Route({{{CLAUDE!r}: 1, {GPT!r}: 1}})\n"
        f"print([route.on_request(Request({GPT!r}, [User(str(n))])).target.name for n in range(30)])"
    )
    route = Route({CLAUDE: 1, GPT: 1})
    here = [route.on_request(hello(str(n))).target.name for n in range(30)]
    there = subprocess.check_output([sys.executable, "-c", code], env={"PYTHONHASHSEED": "7"}, text=True)
    assert there.strip() == str(here)


def test_a_conversation_stays_in_another_pipeline_after_its_beginning_is_cut():
    keys = Keys()
    for n in range(10):
        request = hello(f"Question {n}")
        saved = midline.dumps([User("Other words."), keys.pipeline().call(request), User("Go on.")])
        keys.pipeline(Trim(), keys=[*KEYS, "key-d"]).call(request.replace(messages=midline.loads(saved)))
        assert keys.used[-1] == keys.used[-2]
        assert "key-" not in saved
    assert len(set(keys.used)) == 3


def test_the_record_does_not_depend_on_the_key():
    first, second = (Keys().pipeline(keys=[key]).call(hello()).records["route"] for key in KEYS[:2])
    assert first == second


def test_a_conversation_from_before_the_route_stays_with_its_model():
    reply, route = faked()[0].call(hello()), Route({CLAUDE: 1, GPT: 1000})
    assert route.on_request(go_on(hello(), reply)).target.name == CLAUDE


@pytest.mark.parametrize("way", WAYS)
def test_a_failure_goes_to_another_target_before_any_retry_or_fallback(way):
    route = Route({CLAUDE: 1e9, GPT: 1})
    pipeline, fake = faked(route, Fallback("gemini/gemini-2.5-pro"), script=[Fault.rate_limit(60)])
    reply = outcome_of(way, pipeline, hello(extra_body={"service_tier": "auto"}))
    assert [exchange.api for exchange in fake.exchanges] == ["anthropic", "responses"]
    assert {"target.moved", "setting.changed"} <= set(codes(reply))


@pytest.mark.parametrize(("fault", "seconds"), [(Fault.rate_limit(100), 100), (Fault.overload(), 30)])
def test_a_target_rests_for_its_time(fault, seconds):
    pipeline, _ = faked(Route({CLAUDE: 1e9, GPT: 1}), script=["OK", fault])
    with time_machine.travel(time.time(), tick=False) as clock:
        idle = go_on(hello(), pipeline.call(hello()))
        moved = go_on(hello(), pipeline.call(hello()))
        clock.shift(seconds - 1)
        assert pipeline.render(idle).request.target.name == GPT
        assert "target.moved" in codes(pipeline.render(idle))
        clock.shift(2)
        assert pipeline.call(idle).model == CLAUDE
        assert pipeline.call(moved).model == GPT


def test_when_all_have_failed_the_last_is_retried_and_then_fallback_acts():
    keys = Keys()
    pipeline = keys.pipeline(Retry(2, backoff=0), Fallback(Target(GPT, api_key="spare")))
    request = go_on(hello(), pipeline.call(hello()))
    home = keys.used.pop()
    keys.failing = dict.fromkeys(KEYS, Fault.overload())
    reply = pipeline.call(request)
    assert sorted(keys.used[:3]) == KEYS
    assert keys.used[3:] == [keys.used[2], "spare"]
    keys.failing = {}
    pipeline.call(go_on(request, reply))
    assert keys.used[-1] == home


def test_the_error_of_the_last_target_tells_of_the_others():
    pipeline, fake = faked(Route({CLAUDE: 1e9, GPT: 1}), script=[Fault.quota()] * 2)
    with pytest.raises(midline.QuotaExceeded) as raised:
        pipeline.call(hello())
    assert f"Earlier, {CLAUDE} (target 1) failed with QuotaExceeded." in raised.value.__notes__
    assert len(fake.exchanges) == 2


def test_a_reply_that_broke_off_is_not_repeated_and_its_target_rests():
    pipeline, fake = faked(Route({CLAUDE: 1e9, GPT: 1}), script=[Fault.cut()])
    with pytest.raises(midline.IncompleteStream):
        outcome_of("stream", pipeline, hello())
    assert len(fake.exchanges) == 1
    assert pipeline.call(hello()).model == GPT


def test_a_hooks_own_refusal_rests_no_target():
    def refuse(request):
        if request.metadata:
            raise midline.RateLimited("Slow down.")
        return request

    pipeline, _ = faked(Route({CLAUDE: 1e9, GPT: 1}), refuse, Retry(1))
    with pytest.raises(midline.RateLimited):
        pipeline.call(hello(metadata={"tenant": "greedy"}))
    assert pipeline.call(hello()).model == CLAUDE


def test_only_the_conversations_of_a_rate_limited_key_move_and_the_rest_keep_their_cache():
    keys, prompt = Keys(), "A long brief. " * 600
    pipeline = keys.pipeline()
    requests = [Request(CLAUDE, [System(f"{n}. {prompt}"), User("Hi")]) for n in range(30)]

    def a_round():
        """Each conversation's key, and whether it read the cache."""
        outcomes = []
        for n, request in enumerate(requests):
            reply = pipeline.call(request)
            requests[n] = go_on(request, reply)
            outcomes.append((keys.used[-1], reply.usage.cache_read_tokens > 0.9 * reply.usage.input_tokens))
        return outcomes

    homes = [key for key, _ in a_round()]
    assert set(homes) == set(KEYS)
    keys.failing["key-b"] = Fault.rate_limit(60)
    during = a_round()
    assert keys.used[30:].count("key-b") == 1
    for home, outcome in zip(homes, during, strict=True):
        assert outcome in ([("key-a", False), ("key-c", False)] if home == "key-b" else [(home, True)])
    keys.failing = {}
    with time_machine.travel(time.time() + 61):
        assert a_round() == [(key, True) for key, _ in during]


@pytest.mark.parametrize("stream", [False, True])
def test_under_an_sdk_a_conversation_moves_and_stays_moved_in_another_worker(stream):
    keys, store = Keys(), MemoryStore()

    def say(messages):
        client = sdk("anthropic", client_on(keys, keys.pipeline(), store=store))
        options = {"model": "claude-sonnet-5-6", "max_tokens": 100, "messages": messages}
        if stream:
            with client.messages.stream(**options) as events:
                reply = events.get_final_message()
        else:
            reply = client.messages.create(**options)
        return [
            *messages,
            {"role": "assistant", "content": reply.content},
            {"role": "user", "content": "On."},
        ]

    history = say([{"role": "user", "content": "Hi"}])
    keys.failing[keys.used[0]] = Fault.rate_limit(60)
    history = say(history)
    keys.failing = {}
    say(history)
    home, failed, moved, stayed = keys.used
    assert home == failed != moved == stayed


def test_one_clients_own_key_rests_no_target_for_another():
    keys, other = Keys(), "anthropic/claude-haiku-4-5"
    client = client_on(keys, midline.standard(Route({CLAUDE: 1e9, other: 1})))
    options = {"model": "claude-sonnet-5-6", "max_tokens": 9, "messages": [{"role": "user", "content": "Hi"}]}
    keys.fakes["poor"] = FakeProvider([Fault.quota()])
    assert sdk("anthropic", client, "poor").messages.create(**options).model == "claude-haiku-4-5"
    assert sdk("anthropic", client, "rich").messages.create(**options).model == "claude-sonnet-5-6"
