"""The service's own tests. Its provider is the fake, so they need no key and no network."""

import json

import pytest

import midline
from midline.testing import FakeProvider, Fault, Say, assert_nothing_leaks, connect

pytest.importorskip("fastapi")

from fastapi.testclient import TestClient

from service import policy
from service.app import create_app

TOKENS = {"acme": "the-token-of-acme", "zenith": "the-token-of-zenith"}


class Service:
    def __init__(self, folder, script=()):
        self.fake, store = FakeProvider(script), midline.SQLiteStore(folder / "service.db")
        self.client = TestClient(create_app(connect(policy.pipeline_on(store), self.fake), store, TOKENS))

    def ask(self, tenant, text):
        return self.client.post("/chats/1", json={"text": text}, headers=signed(tenant))

    def transcript(self, tenant):
        return self.client.get("/chats/1", headers=signed(tenant)).json()


def signed(tenant):
    return {"authorization": f"Bearer {TOKENS.get(tenant, 'a-guess')}"}


def pieces(response):
    return [json.loads(line) for line in response.text.splitlines()]


def test_an_answer_is_streamed_by_sentence_and_moderated(tmp_path):
    service = Service(tmp_path, ["Hello there. You are an idiot. Goodbye for now."])
    said = [piece["text"].strip() for piece in pieces(service.ask("acme", "Hi"))]
    assert list(filter(None, said)) == ["Hello there.", "[Removed.]", "Goodbye for now."]
    assert service.transcript("acme") == ["Hi", "Hello there. [Removed.] Goodbye for now."]


def test_a_history_outlives_the_process_and_is_its_tenants_alone(tmp_path):
    Service(tmp_path, ["Hello, Ann."]).ask("acme", "I am Ann.")
    service = Service(tmp_path)
    service.ask("acme", "Who am I?")
    service.ask("zenith", "Who am I?")
    assert [b"Ann" in exchange.content for exchange in service.fake.exchanges] == [True, False]
    assert service.ask("a stranger", "Who am I?").status_code == 401


def test_a_premium_tenant_gets_the_large_model_until_that_fails(tmp_path):
    service = Service(tmp_path, ["OK", "OK", Fault.quota()])
    assert [service.ask(tenant, "Hi").status_code for tenant in ("acme", "zenith", "acme")] == [200] * 3
    models = [exchange.body["model"] for exchange in service.fake.exchanges]
    assert models == ["claude-sonnet-5-6", "gpt-5.6", "claude-sonnet-5-6", "gpt-5.6"]


def test_documents_are_the_tenants_own_and_go_with_one_question(tmp_path):
    service = Service(tmp_path, lambda body: Say("It says so.", reasoning="I have read it."))
    service.ask("acme", "Can I have a refund?")
    service.ask("acme", "And where is the parking?")
    first, second = (exchange.content for exchange in service.fake.exchanges)
    assert (b"five days" in first, b"vouchers" in first) == (True, False)
    assert (b"five days" in second, b"Hall B" in second, service.fake.exchanges[1].error) == (
        False,
        True,
        None,
    )


def test_a_tenant_past_its_budget_gets_429_and_the_others_go_on(tmp_path, monkeypatch):
    monkeypatch.setitem(policy.TENANTS, "zenith", policy.Tenant(False, 0.000001, {}))
    service = Service(tmp_path)
    first, refused, other = (service.ask(tenant, "Hi") for tenant in ("zenith", "zenith", "acme"))
    assert (first.status_code, refused.status_code, other.status_code) == (200, 429, 200)
    assert 0 < int(refused.headers["retry-after"]) <= 24 * 3600
    assert len(service.fake.exchanges) == 2


def test_an_answer_that_breaks_off_says_so_and_is_not_saved(tmp_path, monkeypatch):
    async def moderate(sentence):
        if "second" in sentence:
            raise midline.ServerError("Moderation is down.")
        return sentence

    monkeypatch.setattr(policy, "moderate", moderate)
    service = Service(tmp_path, ["The first is fine. The second is not checked."])
    assert pieces(service.ask("acme", "Hi"))[-1] == {"error": "ServerError"}
    assert service.transcript("acme") == []


def test_no_secret_reaches_the_provider_or_a_log(tmp_path):
    pipeline = policy.pipeline_on(midline.SQLiteStore(tmp_path / "service.db"))
    start = midline.Request(policy.SMALL_MODEL, [midline.User("Hi")], metadata={"tenant": "acme"})
    assert_nothing_leaks(pipeline, start)
