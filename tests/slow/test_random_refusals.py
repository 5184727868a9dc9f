"""Conversations in which turns are refused at random, directly and under the vendors' SDKs."""

import random
from itertools import count, pairwise

import httpx2
import pytest

import midline
from midline import Assistant
from midline.middlewares import AmbientContext, ApproveCalls, CheckOutput
from midline.testing import (
    Call,
    FakeProvider,
    MemoryStore,
    Say,
    assert_cache_reusable,
    assert_prefix_stable,
    assert_reasoning_survives,
    connect,
)

import apps
from refusals import REASON, check, decide, refusing_every, text_of
from sdks import client_on
from support import (
    LONG_OPENING,
    ONE_PER_FORMAT,
    answered,
    ask,
    codes,
    streamed,
)

SEEDS = 12
URLS = {
    "anthropic_messages": "https://api.anthropic.com",
    "openai_responses": "https://api.openai.com",
    "openai_chat": "https://api.deepseek.com",
    "google_genai": "https://generativelanguage.googleapis.com",
}


def random_turns(rng, tool, field, steps):
    """A script in which `steps` turns with calls, and then an answer, each follow up to two refused turns."""
    script = []
    for step in range(steps + 1):
        good, bad = Call(tool, {field: f"ls {step}"}), Call(tool, {field: "WRONG"})
        for number in range(rng.choice([0, 1, 1, 2])):
            text, calls = rng.choice([("WRONG", []), ("WRONG", [good]), ("", [bad]), ("Both.", [good, bad])])
            script.append(Say(text, reasoning=f"WRONG {step}.{number}", calls=calls))
        calls = [good] * (step < steps)
        script.append(Say(f"Step {step}.", reasoning=f"Think {step}.", calls=calls))
    return script


def policies(*others):
    clock = count()
    ambient = AmbientContext(pinned=True, now=lambda: next(clock))
    return midline.standard(CheckOutput(check), ApproveCalls(decide, attempts=3), ambient, *others)


def assert_each_request_goes_on_from_the_last(fake, script):
    assert [exchange.error for exchange in fake.exchanges] == [None] * len(script)
    assert not any(exchange.reasoning_dropped for exchange in fake.exchanges)
    for before, now in pairwise(fake.exchanges):
        field = next(name for name in ("messages", "input", "contents") if name in now.body)
        old, new = (unmarked(each.body[field]) for each in (before, now))
        assert new[: len(old)] == old
        assert len(new) > len(old)
    if fake.exchanges[0].api == "anthropic":
        assert [exchange.reasoning_kept for exchange in fake.exchanges] == list(range(len(script)))


def unmarked(value):
    """JSON without cache markers, and with a lone block of text as the string that it stands for."""
    if isinstance(value, list):
        items = list(map(unmarked, value))
        is_text = len(items) == 1 and isinstance(items[0], dict) and items[0].keys() == {"type", "text"}
        return items[0]["text"] if is_text else items
    if isinstance(value, dict):
        return {key: unmarked(each) for key, each in value.items() if "cache" not in key}
    return value


@pytest.mark.parametrize("seed", range(SEEDS))
@pytest.mark.parametrize("target", ONE_PER_FORMAT)
def test_random_refusals_reloads_and_streams(target, seed):
    rng = random.Random(f"{target} {seed}")
    fake, history = FakeProvider(script := random_turns(rng, "read", "path", 5)), list(LONG_OPENING)
    pipeline, input_tokens = connect(policies(), fake), 0
    for step in range(6):
        if rng.random() < 0.5:
            events, reply = streamed(pipeline, ask(target, history))
            assert text_of(events) == reply.text
            assert "WRONG" not in "".join(getattr(event, "text", "") for event in events)
        else:
            reply = pipeline.call(ask(target, history))
        assert reply.text == f"Step {step}."
        refusals = [code for code in codes(reply) if code.endswith(".refused")]
        assert len(refusals) == sum(type(each) is Assistant for each in reply.drafts)
        assert not [code for code in codes(reply) if code.startswith("state.")]
        history += answered(reply)
        history = midline.loads(midline.dumps(history)) if rng.random() < 0.5 else history
        input_tokens += reply.usage.input_tokens
    assert_each_request_goes_on_from_the_last(fake, script)
    bills = [exchange.bill for exchange in fake.exchanges]
    assert input_tokens == sum(bill.read + bill.written + bill.uncached for bill in bills)


@pytest.mark.parametrize("seed", range(SEEDS))
@pytest.mark.parametrize(
    "app", [apps.anthropic_messages, apps.openai_responses, apps.openai_chat, apps.google_genai]
)
def test_random_refusals_workers_and_streams_under_an_sdk(app, seed):
    pytest.importorskip(
        {apps.anthropic_messages: "anthropic", apps.google_genai: "google.genai"}.get(app, "openai")
    )
    rng, store, ran, heard = random.Random(f"{app.__name__} {seed}"), MemoryStore(), [], []
    fake, pipeline = FakeProvider(script := random_turns(rng, "shell", "command", 3)), policies()
    workers = [client_on(fake, pipeline, store=store) for _ in range(2)]

    def any_worker(request):
        response = rng.choice(workers).send(request)
        heard.append(response.text)
        return httpx2.Response(response.status_code, headers=response.headers, content=response.content)

    def shell(command):
        ran.append(command)
        return "Done."

    client = httpx2.Client(transport=httpx2.MockTransport(any_worker))
    assert app(apps.Setting(URLS[app.__name__], client, None, bool(seed % 2), shell)) == "Step 3."
    assert ran == ["ls 0", "ls 1", "ls 2"]
    assert "WRONG" not in "".join(heard)
    assert_each_request_goes_on_from_the_last(fake, script)


@pytest.mark.parametrize(
    "assertion", [assert_reasoning_survives, assert_cache_reusable, assert_prefix_stable]
)
def test_cache_and_bound_reasoning_hold(assertion):
    clock = count()
    pipeline = midline.standard(
        CheckOutput(refusing_every(4, REASON, None)),
        ApproveCalls(refusing_every(3, False, True), attempts=3),
        AmbientContext(now=lambda: next(clock)),
    )
    assertion(pipeline)
