"""Each recipe in the manual does what its page says."""

import json
import os
import re
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import anyio
import httpx2
import pytest

import midline
from midline import Request, Tool, User
from midline.middlewares import Fallback, Retry
from midline.testing import Call, FakeProvider, Fault, MemoryStore, Say, connect

from support import CLAUDE, GPT, WAYS, codes, faked, keyed, outcome_of


@pytest.fixture(scope="module")
def recipes():
    page, names = (Path(__file__).parents[1] / "docs/how-to/recipes.md").read_text("utf-8"), {}
    with mock.patch.dict(os.environ, REDACT_KEY="a key"):
        exec("\n".join(re.findall(r"```python\n(.*?)```", page, re.S)), names)
    return SimpleNamespace(**names)


def asking(text, target=GPT, **metadata):
    return Request(target, [User(text)], metadata=metadata)


def test_settings_for_each_tenant(recipes):
    acme, zenith = (
        recipes.per_tenant.render(asking("How is Project Heron?", tenant=name)) for name in ("acme", "zenith")
    )
    assert (acme.body["model"], b"Be formal." in acme.content, b"Heron" in acme.content) == (
        "claude-sonnet-5-6",
        True,
        False,
    )
    assert (zenith.body["model"], b"Be brief." in zenith.content, b"Heron" in zenith.content) == (
        "gpt-5.6",
        True,
        True,
    )
    with pytest.raises(midline.AuthenticationError):
        recipes.per_tenant.render(asking("Hi"))


@pytest.mark.parametrize("target", [CLAUDE, GPT])
def test_retrieval(recipes, target):
    fake, history = FakeProvider(lambda body: Say("Noted.", reasoning="It says so.")), []
    for question in "When is my refund due?", "How much holiday is there?":
        history.append(User(question))
        history.append(connect(recipes.retrieving, fake).call(Request(target, history)))
    sent = [(b"five days" in each.content, b"25 days" in each.content, each.error) for each in fake.exchanges]
    assert sent == [(True, False, None), (False, True, None)]


@pytest.mark.parametrize("way", WAYS)
def test_a_guard_that_answers_by_itself(recipes, way):
    pipeline = connect(recipes.guarded, fake := FakeProvider())
    assert "legal team" in outcome_of(way, pipeline, asking("Should I start a lawsuit?")).text
    assert (outcome_of(way, pipeline, asking("Hi")).text, len(fake.exchanges)) == ("OK", 1)


@pytest.mark.parametrize(
    ("role", "names"), [("viewer", ["read"]), ("admin", ["deploy", "read"]), ("guest", [])]
)
def test_tools_by_role(recipes, role, names):
    fake = FakeProvider([Say(calls=[Call("deploy"), Call("read")])])
    reply = connect(recipes.by_role, fake).call(
        asking("Go.", role=role).replace(tools=[Tool("read"), Tool("deploy")])
    )
    assert [tool["name"] for tool in fake.exchanges[0].body.get("tools", [])] == names
    assert [call.name for call in reply.tool_calls] == names


def test_a_circuit_breaker(recipes):
    def script(body):
        return Fault.overload() if "claude" in body["model"] else "OK"

    pipeline, fake = faked(recipes.Breaker(), Fallback(GPT), Retry(1), script=script)
    assert {pipeline.call(asking("Hi", CLAUDE)).text for _ in range(8)} == {"OK"}
    assert sum("claude" in exchange.body["model"] for exchange in fake.exchanges) == 5


@pytest.mark.parametrize("way", ["acall-asyncio", "astream-asyncio", "astream-trio"])
def test_hedging(recipes, way):
    fake, requests = FakeProvider(["The second."]), []

    async def answer(request):
        requests.append(request)
        if len(requests) == 1:
            await anyio.sleep_forever()
        sent = httpx2.Client(transport=fake.transport).send(request)
        return httpx2.Response(sent.status_code, headers=sent.headers, content=sent.content)

    pipeline = midline.standard(
        recipes.Hedge(0.001), client=httpx2.AsyncClient(transport=httpx2.MockTransport(answer))
    )
    assert outcome_of(way, pipeline, asking("Hi", keyed(GPT))).text == "The second."
    with pytest.raises(midline.QuotaExceeded):
        outcome_of(way, faked(recipes.Hedge(), script=[Fault.quota()])[0], asking("Hi"))


def echo(body):
    return "Use " + re.search(r"REDACTED_\w+", json.dumps(body))[0]


@pytest.mark.parametrize("way", ["call", "stream", "acall-asyncio"])
def test_an_exact_cache(recipes, way):
    pipeline, fake = faked(recipes.ExactCache(), script=echo)
    asked = [("acme", "hunter22x"), ("acme", "Tr0ub4dor"), ("zenith", "Tr0ub4dor")]
    replies = [outcome_of(way, pipeline, asking(f"password={value}", tenant=name)) for name, value in asked]
    assert [reply.text for reply in replies] == [f"Use {value}" for _, value in asked]
    assert (len(fake.exchanges), "org.cached" in codes(replies[1]), replies[1].usage.input_tokens) == (
        2,
        True,
        0,
    )
    assert "hunter22x" not in midline.dumps(replies[1:])


@pytest.mark.parametrize("stream", [False, True])
def test_the_guard_and_the_cache_work_under_a_client(recipes, stream):
    pipeline, fake = faked(recipes.NoLegalAdvice(), recipes.ExactCache(), script=["Hello."])
    client = midline.http_client(pipeline, store=MemoryStore())
    for text, expected in ("A lawsuit?", "legal"), ("Hi", "Hello"), ("Hi", "Hello"):
        body = {"model": "gpt-5.6", "input": text, "stream": stream}
        assert (
            expected in client.post("https://api.openai.com/v1/responses", json=body).raise_for_status().text
        )
    assert len(fake.exchanges) == 1
