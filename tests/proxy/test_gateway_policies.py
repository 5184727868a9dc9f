"""Route and Budget in a gateway: whose keys are used, and whose budget."""

import httpx2
import pytest
import time_machine

import midline
from midline import Spent, Target
from midline.middlewares import Budget, Route
from midline.testing import FakeProvider, MemoryStore

CLAUDE = "anthropic/claude-sonnet-5-6"
TOKENS = {"blue": "blue-token-0123456789abcdef", "green": "green-token-0123456789abcdef"}


def gateway_with(*middlewares):
    """A function that posts with a key, and the provider behind the gateway."""
    fake = FakeProvider()
    pipeline = midline.standard(*middlewares, client=httpx2.AsyncClient(transport=fake.transport))
    app = midline.gateway(pipeline, store=MemoryStore(), tokens=TOKENS, keys={"anthropic": "lent"})
    client = httpx2.AsyncClient(transport=httpx2.ASGITransport(app), base_url="http://127.0.0.1")

    async def post(key, **fields):
        body = {
            "model": "claude-sonnet-5-6",
            "max_tokens": 99,
            "messages": [{"role": "user", "content": "Hi"}],
        }
        headers = {"x-api-key": key, "anthropic-version": "2023-06-01"}
        return await client.post("/anthropic/v1/messages", json=body | fields, headers=headers)

    return post, fake


@pytest.mark.anyio
async def test_a_routes_keys_need_a_token_and_a_refused_caller_rests_none():
    post, fake = gateway_with(Route({Target(CLAUDE, api_key="a"): 1e9, Target(CLAUDE, api_key="b"): 1}))
    assert (await post("own-key")).status_code == 403
    assert (await post(TOKENS["blue"])).status_code == 200
    assert [exchange.headers["x-api-key"] for exchange in fake.exchanges] == ["a"]


@pytest.mark.anyio
async def test_a_caller_with_no_token_gets_a_target_that_takes_its_own_key():
    post, fake = gateway_with(Route({Target(CLAUDE, api_key="ours"): 1e9, CLAUDE: 1}))
    assert (await post("own-key")).status_code == 200
    assert [exchange.headers["x-api-key"] for exchange in fake.exchanges] == ["own-key"]


@pytest.mark.anyio
@pytest.mark.parametrize("stream", [False, True])
async def test_each_token_has_its_tenants_budget(stream, tmp_path):
    budget = Budget(dollars=5, requests=1, store=tmp_path / "budget.db")
    post, _ = gateway_with(budget)
    with time_machine.travel(1_800_000_000):
        statuses = [
            (await post(TOKENS[name], stream=stream)).status_code for name in ("blue", "blue", "green")
        ]
        assert statuses == [200, 429, 200]
        assert budget.spent("blue") > Spent(1, 0)
