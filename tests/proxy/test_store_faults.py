"""What a sick side store costs: no second payment for a reply, and no secret."""

import json
import re
import shutil
import sqlite3
import time
from contextlib import closing

import anyio
import httpx2
import pytest

import midline
from midline import StoreError
from midline.middlewares import AmbientContext
from midline.proxy import watched_store
from midline.testing import Call, FakeProvider, MemoryStore, Say

from plain_client import MESSAGES, turn, user
from sdks import client_on
from serving import needs_serve

CHAT = "https://api.openai.com/v1/chat/completions"
UNGUESSABLE = "kX9vQ2mZ7pLw4RtB8nYc"


class Sick(MemoryStore):
    """A store whose methods in `failing` fail, as does a write of more than `room` bytes."""

    def __init__(self, *failing):
        super().__init__()
        self.failing, self.room, self.failures = failing, 2**30, 0

    def recall(self, keys, *, seconds):
        self._fail_if("recall" in self.failing and seconds)
        return super().recall(keys, seconds=seconds)

    def keep(self, entries, *, owner, seconds):
        self._fail_if("keep" in self.failing or sum(map(len, entries.values())) > self.room)
        super().keep(entries, owner=owner, seconds=seconds)

    def _fail_if(self, fails):
        if fails:
            self.failures += 1
            raise StoreError("It is down.")


@pytest.fixture(autouse=True)
def no_pause(monkeypatch):
    monkeypatch.setattr(watched_store, "_PAUSE_SECONDS", 0)


def log_in(body):
    name = [*re.findall(r"REDACTED_\w+", json.dumps(body)), "nothing"][0]
    return Say(f"Using {name}.", reasoning=f"So {name}.", calls=[Call("log_in", {"with": name})])


def breaking(store, *methods, at=1):
    """A provider during whose call number `at` the store begins to fail."""

    def model(body):
        calls.append(body)
        store.failing = methods if len(calls) == at else store.failing
        return log_in(body)

    calls = []
    return FakeProvider(model)


def ask(client, *history, **fields):
    body = {"model": "claude-sonnet-5-6", "max_tokens": 100, "messages": history} | fields
    return client.post(MESSAGES, json=body, headers={"x-api-key": "key"})


def result_of(reply):
    return user([{"type": "tool_result", "tool_use_id": reply["content"][-1]["id"], "content": "ok"}])


@pytest.mark.parametrize("method", ["recall", "keep"])
def test_no_provider_is_paid_while_the_store_is_down(method):
    fake, store = FakeProvider(), Sick(method)
    client = client_on(fake, midline.Pipeline([]), store=store)
    response = ask(client, user("Hi"), {"role": "assistant", "content": "Done."}, user("More."))
    assert (response.status_code, response.headers["x-should-retry"], fake.exchanges) == (503, "true", [])
    store.failing = ()
    assert ask(client, user("Hi")).status_code == 200


def test_a_worker_that_has_been_idle_finds_out_before_it_pays(monkeypatch):
    fake, store = FakeProvider(), Sick()
    ask(client := client_on(fake, store=store), user("Hi"))
    store.failing = ["keep"]
    monkeypatch.setattr(watched_store, "monotonic", lambda: time.monotonic() + 60)
    assert (ask(client, user("Hi again")).status_code, len(fake.exchanges)) == (503, 1)


def test_a_store_that_is_down_is_not_tried_for_each_call(monkeypatch):
    monkeypatch.setattr(watched_store, "_PAUSE_SECONDS", 3600)
    client = client_on(FakeProvider(), store=(store := Sick("keep")))
    assert ({ask(client, user("Hi")).status_code for _ in range(9)}, store.failures) == ({503}, 2)


@pytest.mark.parametrize(("stream", "end"), [(False, '"tool_calls"'), (True, "[DONE]")])
def test_a_reply_that_was_bought_is_delivered_and_the_next_is_not_bought(stream, end):
    fake = breaking(store := Sick(), "keep")
    client = client_on(fake, store=store)
    body = {"model": "gpt-5.6", "messages": [user("Hi")], "stream": stream}
    first, second = client.post(CHAT, json=body), client.post(CHAT, json=body)
    assert (first.status_code, end in first.text, "It is down" in first.text) == (200, True, False)
    assert (second.status_code, len(fake.exchanges)) == (503, 1)


def test_a_reply_that_could_not_be_stored_reaches_other_workers_once_the_store_is_back():
    fake, pipeline = breaking(store := Sick(), "keep"), midline.standard(AmbientContext(now="then"))
    reply, _ = turn(worker := client_on(fake, pipeline, store=store), [user("Hi")])
    store.failing = ()
    turn(worker, [user("Another conversation.")])
    turn(client_on(fake, pipeline, store=store), [user("Hi"), reply, result_of(reply)])
    assert fake.exchanges[-1].reasoning_kept == 1


def test_tiny_writes_do_not_resume_service_but_one_entry_cannot_stop_it_for_good(monkeypatch):
    fake, store = FakeProvider(lambda _: Say("Long. " * 500)), Sick()
    store.room, client = 2000, client_on(fake, store=store)
    assert [ask(client, user("Hi")).status_code for _ in range(3)] == [200, 503, 503]
    monkeypatch.setattr(watched_store, "monotonic", lambda: time.monotonic() + 60)
    assert ask(client, user("Hi")).status_code == 200


def test_the_backlog_is_bounded(monkeypatch, caplog):
    monkeypatch.setattr(watched_store, "_BACKLOG_BYTES", 10)
    assert ask(client_on(breaking(store := Sick(), "keep"), store=store), user("Hi")).status_code == 200
    assert "A reply is not stored" in caplog.text


@pytest.mark.parametrize("first_call", [1, 2])
@pytest.mark.parametrize("value", [UNGUESSABLE, "Summer2026!", "postgres"])
def test_a_restored_value_stays_masked_if_its_worker_dies_with_a_backlog(value, first_call):
    fake = breaking(store := Sick(), "keep", at=first_call)
    worker = client_on(fake, store=store)
    for _ in range(first_call):
        response = ask(worker, user(f"DB_PASSWORD={value}"))
    is_known = value == UNGUESSABLE or (first_call == 2 and value != "postgres")
    if not is_known:
        assert (response.status_code, response.headers["x-should-retry"]) == (424, "false")
        assert value not in response.text
        return
    reply, store.failing = {"role": "assistant", "content": response.json()["content"]}, ()
    assert reply["content"][-1]["input"] == {"with": value}
    for opening in f"DB_PASSWORD={value}", "Trimmed.":
        turn(client_on(fake, store=store), [user(opening), reply, result_of(reply)])
        assert value.encode() not in fake.exchanges[-1].content


def test_a_stream_does_not_get_a_value_that_the_memory_could_not_be_told_of():
    client = client_on(breaking(store := Sick(), "keep"), store=store)
    text = ask(client, user("DB_PASSWORD=Summer2026!"), stream=True).text
    assert ("The reply was dropped" in text, "Summer" in text, "message_stop" in text) == (True, False, False)


def test_a_value_from_the_memory_is_put_back_although_the_store_went_down_during_the_call():
    worker = client_on(breaking(store := Sick(), "keep", "recall", at=3), store=store)
    turn(worker, [user(f"DB_PASSWORD={UNGUESSABLE}")])
    opening = {"role": "assistant", "content": [{"type": "tool_use", "id": "a", "name": "b", "input": {}}]}
    result = user([{"type": "tool_result", "tool_use_id": "a", "content": f"Try {UNGUESSABLE}"}])
    reply, _ = turn(worker, history := [user("Go."), opening, result])
    reply, _ = turn(worker, [*history, reply, result_of(reply)])
    assert (reply["content"][-1]["input"], store.failures) == ({"with": UNGUESSABLE}, 1)


def test_a_worker_stores_its_values_again_in_a_store_that_was_deleted_or_set_back(tmp_path):
    path, backup, fake = tmp_path / "state" / "side.db", tmp_path / "backup.db", FakeProvider()
    path.parent.mkdir()
    worker = client_on(fake, store=path)
    turn(worker, [user("Hi")])
    with closing(sqlite3.connect(path)) as source, closing(sqlite3.connect(backup)) as copy:
        source.backup(copy)
    for lose in lambda: None, lambda: backup.replace(path), lambda: shutil.rmtree(path.parent):
        lose()
        turn(worker, [user(f"DB_PASSWORD={UNGUESSABLE}")])
        turn(client_on(fake, store=path), [user(f"Is it {UNGUESSABLE}?")])
        assert UNGUESSABLE.encode() not in fake.exchanges[-1].content


def gateway_on(store, fake):
    upstream = httpx2.AsyncClient(transport=fake.transport)
    app = midline.gateway(midline.standard().replace(client=upstream), store=store)
    return httpx2.AsyncClient(transport=httpx2.ASGITransport(app), base_url="http://127.0.0.1")


async def post(gateway):
    body = {"model": "claude-sonnet-5-6", "max_tokens": 100, "messages": [user("Hi")]}
    return (await gateway.post("/anthropic/v1/messages", json=body, headers={"x-api-key": "key"})).status_code


@needs_serve
@pytest.mark.anyio
async def test_health_finds_a_store_that_cannot_be_written_and_sees_it_recover():
    gateway = gateway_on(store := Sick("keep"), fake := FakeProvider())
    assert ((await gateway.get("/health")).status_code, await post(gateway), fake.exchanges) == (503, 503, [])
    store.failing = ()
    assert ((await gateway.get("/health")).status_code, await post(gateway)) == (200, 200)


@needs_serve
@pytest.mark.anyio
async def test_a_store_with_no_deadline_of_its_own_does_not_hold_a_reply_for_ever(monkeypatch):
    class Hanging(MemoryStore):
        async def akeep(self, entries, **options):
            await (anyio.sleep_forever() if fake.exchanges else super().akeep(entries, **options))

    monkeypatch.setattr(watched_store, "_LONGEST_WAIT", 0.01)
    gateway = gateway_on(Hanging(), fake := FakeProvider())
    assert (await post(gateway), await post(gateway), len(fake.exchanges)) == (200, 503, 1)
    assert (await gateway.get("/health")).status_code == 503
