"""One caller's long work and many conversations cost the gateway's other callers little."""

import gc
import gzip
import json
import logging
import threading
import time
import weakref
from contextvars import ContextVar

import anyio
import httpx2
import pytest

import midline
from midline.middlewares import Journal
from midline.proxy import histories
from midline.proxy.gateway import misses
from midline.testing import Call, FakeProvider, Fault, MemoryStore, Say

from serving import needs_serve

pytestmark = [needs_serve, pytest.mark.anyio]

CHAT = "/openai/v1/chat/completions"
PATIENCE = 20
REPLY = {
    "choices": [{"index": 0, "message": {"role": "assistant", "content": "Done."}, "finish_reason": "stop"}]
}


@pytest.fixture
def anyio_backend():
    return "asyncio"


def said(text, size=0):
    return [{"role": "user", "content": f"{text} " + "and so on " * (size // 10)}]


def with_turns(messages, count):
    turn = (
        {"role": "assistant", "content": f"On {messages[0]['content'][:9]}."},
        {"role": "user", "content": "Go on."},
    )
    return [*messages, *turn * count]


class Callers:
    def __init__(self, *middlewares, answer=lambda request: httpx2.Response(200, json=REPLY), **options):
        upstream = httpx2.AsyncClient(transport=httpx2.MockTransport(answer))
        self.app = midline.gateway(
            midline.standard(*middlewares, client=upstream), **{"store": MemoryStore()} | options
        )
        self.client = httpx2.AsyncClient(
            transport=httpx2.ASGITransport(self.app), base_url="http://127.0.0.1"
        )

    async def ask(self, key, messages, **fields):
        body = {"model": "gpt-4.1", "messages": messages, **fields}
        response = await self.client.post(CHAT, json=body, headers={"authorization": f"Bearer {key}"})
        assert response.is_success, response.text
        return response.json()["choices"][0]["message"]


class Slow:
    """A hook whose work on a request that begins with "slow" lasts until it is let go."""

    def __init__(self):
        self.go, self.seen, self.gave_up = threading.Event(), [], False

    def on_request(self, request):
        self.seen.append(name := request.messages[0].text.split()[0])
        if name.startswith("slow"):
            self.gave_up |= not self.go.wait(PATIENCE)
        return request

    async def begun(self):
        while not self.seen:
            await anyio.sleep(0.001)


@pytest.mark.parametrize(
    "messages", [said("slow", 300_000), with_turns(said("slow"), 4000)], ids=["a long text", "a long history"]
)
async def test_others_are_answered_during_long_work(messages):
    callers = Callers(slow := Slow())
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(callers.ask, "heavy", messages)
        await slow.begun()
        assert (await callers.client.get("/health")).status_code == 200
        await callers.ask("other", said("small"))
        await callers.ask("heavy", said("middling", 40_000))
        slow.go.set()
    assert (slow.seen, slow.gave_up) == (["slow", "small", "middling"], False)


async def test_a_tenant_with_many_large_requests_keeps_no_other_waiting():
    callers = Callers(slow := Slow())
    async with anyio.create_task_group() as tasks:
        for _ in range(6):
            tasks.start_soon(callers.ask, "heavy", said("slow", 40_000))
        await slow.begun()
        await callers.ask("other", said("other", 40_000))
        assert slow.seen == ["slow", "other"]
        slow.go.set()


async def test_a_reply_does_not_wait_for_its_tenants_next_request():
    async def answer(request):
        if b"first" in request.content:
            slow.seen.clear()
            tasks.start_soon(callers.ask, "heavy", said("slow", 40_000))
            await slow.begun()
        return httpx2.Response(200, json=REPLY)

    callers = Callers(slow := Slow(), answer=answer)
    async with anyio.create_task_group() as tasks:
        await callers.ask("heavy", said("first", 40_000))
        slow.go.set()
    assert not slow.gave_up


async def test_large_requests_do_not_each_wait_for_a_store_that_is_down():
    class Down(MemoryStore):
        def recall(self, keys, *, seconds):
            if threading.current_thread() is not threading.main_thread():
                waits.append(all_are_here.wait(PATIENCE))
                raise midline.StoreError("It is locked.")
            return super().recall(keys, seconds=seconds)

    async def ask():
        body = {"model": "gpt-4.1", "messages": with_turns(said("Hi", 40_000), 1)}
        statuses.append((await callers.client.post(CHAT, json=body)).status_code)

    callers, waits, statuses, all_are_here = Callers(store=Down()), [], [], threading.Event()
    async with anyio.create_task_group() as tasks:
        for _ in range(5):
            tasks.start_soon(ask)
        await anyio.wait_all_tasks_blocked()
        all_are_here.set()
    assert (statuses, waits) == ([503] * 5, [True])


async def test_a_burst_of_compressed_bodies_counts_at_its_real_size():
    async def ask():
        response = await callers.client.post(CHAT, content=content, headers={"content-encoding": "gzip"})
        statuses.append(response.status_code)

    body = {"model": "gpt-4.1", "messages": said("Hi")}
    content = gzip.compress(json.dumps(body).encode() + b" " * 1_100_000)
    callers, statuses = Callers(max_bytes=128 * 2**20), []
    async with anyio.create_task_group() as tasks:
        for _ in range(6):
            tasks.start_soon(ask)
    assert statuses == [200] * 6


async def test_a_huge_name_of_a_model_is_refused():
    response = await Callers().client.post(CHAT, json={"model": "m" * 3000, "messages": said("Hi")})
    assert (response.status_code, "2,048 characters" in response.text) == (400, True)


@pytest.mark.parametrize(("path", "status"), [("/embeddings", 200), ("/files/embeddings", 403)])
async def test_an_allowed_path_does_not_open_the_stored_objects_of_that_name(path, status):
    callers = Callers(tokens={"blue": "t" * 20}, allow=["/embeddings"])
    response = await callers.client.delete(
        f"/openai/v1{path}", headers={"authorization": f"Bearer {'t' * 20}"}
    )
    assert response.status_code == status


async def test_the_loop_goes_round_between_the_requests_of_a_burst():
    events, arrived, all_are_here = [], [], anyio.Event()

    async def together(request):
        arrived.append(request)
        if len(arrived) == 6:
            all_are_here.set()
        await all_are_here.wait()
        return request

    def busy(request):
        time.sleep(0.011)  # which is more than the loop is given at a stretch
        events.append("work")
        return request

    callers = Callers(together, busy)
    async with anyio.create_task_group() as tasks:
        for _ in range(6):
            tasks.start_soon(callers.ask, "heavy", said("small"))
        while events.count("work") < 6:
            events.append("round")
            await anyio.lowlevel.checkpoint()
    assert "work work" not in " ".join(events)


async def test_a_large_request_is_treated_as_a_small_one_is(tmp_path):
    mark, other, loops, password = ContextVar("mark"), ContextVar("other"), [], "Tr0ub4dor-9-xq"

    class Resets:
        filters = False

        def on_request(self, request):
            return request.keep(self, other.set(1))

        def on_reply(self, reply, request):
            other.reset(request.kept(self))
            return reply

    class Hooks:
        filters = False

        def on_request(self, request):
            mark.set(len(request.messages))
            return request

        async def on_reply(self, reply, request):
            loops.append((mark.get(), threading.current_thread()))
            return reply

    def script(body):
        masked = body["messages"][0]["content"].split()[0].removeprefix("password=")
        return (
            Say("Done.") if len(body["messages"]) > 1 else Say(calls=[Call("log_in", {"password": masked})])
        )

    def answer(request):
        return httpx2.Response(200, json=httpx2.Client(transport=fake.transport).send(request).json())

    fake = FakeProvider(script)
    callers = Callers(Journal(tmp_path / "journal"), Hooks(), Resets(), answer=answer)
    tools = [{"type": "function", "function": {"name": "log_in", "parameters": {"type": "object"}}}]
    messages = said(f"password={password}", 50_000)
    turn = await callers.ask("key", messages, tools=tools)
    (call,) = turn["tool_calls"]
    result = {"role": "tool", "tool_call_id": call["id"], "content": f"Welcome, {password}. " * 3000}
    await callers.ask("key", [*messages, turn, result], tools=tools)

    assert json.loads(call["function"]["arguments"]) == {"password": password}
    assert loops == [(1, threading.current_thread()), (3, threading.current_thread())]
    journal = (tmp_path / "journal").read_text()
    assert journal.count("\n") == 2
    assert password not in journal + json.dumps([exchange.body for exchange in fake.exchanges])


async def test_a_hang_up_ends_a_stream_that_floods(caplog):
    caplog.set_level(logging.INFO, "midline.gateway")
    chunk = {"choices": [{"index": 0, "delta": {"content": "word "}}]}
    flooded, has_begun, messages = (
        [],
        anyio.Event(),
        [json.dumps({"model": "m", "messages": said("Hi"), "stream": True})],
    )

    async def flood():
        while len(flooded) < 5000:
            flooded.append(chunk)
            yield f"data: {json.dumps(chunk)}\n\n".encode()
            await anyio.lowlevel.checkpoint()  # so that there is more at each turn of the loop

    async def receive():
        if messages:
            return {"type": "http.request", "body": messages.pop().encode()}
        await has_begun.wait()
        return {"type": "http.disconnect"}

    async def send(message):
        if message.get("body"):
            has_begun.set()

    streamed = httpx2.Response(200, headers={"content-type": "text/event-stream"}, content=flood())
    scope = {"type": "http", "method": "POST", "path": CHAT, "query_string": b""}
    scope |= {"headers": [(b"host", b"localhost")], "server": ("127.0.0.1", 80)}
    await Callers(answer=lambda request: streamed).app(scope, receive, send)
    assert len(flooded) < 100
    assert "status=499" in caplog.text


class Warmth:
    """Counts the requests whose history the worker had kept: it then has the very same messages."""

    def __init__(self):
        self.turns, self.warm = {}, 0

    def on_request(self, request):
        name, turn = request.original_messages[0].text, request.original_messages[1]
        self.warm += self.turns.get(name) is turn
        self.turns[name] = turn
        return request


async def laps(callers, warmth, conversations, count):
    """How many requests of the last lap found their history."""
    for _ in range(count):
        warmth.warm = 0
        for messages in conversations:
            await callers.ask("key", messages)
            messages[:] = with_turns(messages, 1)
    return warmth.warm


@pytest.mark.parametrize("live", [8, 13, 24])
async def test_as_many_conversations_stay_warm_as_memory_holds(live, monkeypatch):
    monkeypatch.setattr(histories, "_HISTORY_BYTES", 1_000_000)  # which holds about ten of these
    callers = Callers(warmth := Warmth())
    conversations = [with_turns(said(f"Task{number}", 15_000), 4) for number in range(live)]
    assert await laps(callers, warmth, conversations, 3) >= 8


async def test_conversations_that_have_ended_make_room(monkeypatch):
    monkeypatch.setattr(histories, "_HISTORY_BYTES", 1_000_000)
    callers = Callers(warmth := Warmth())
    ended, live = ([with_turns(said(f"{name}{n}", 15_000), 4) for n in range(8)] for name in ("Old", "New"))
    await laps(callers, warmth, ended, 1)
    assert await laps(callers, warmth, live, 3) == 8


async def test_one_huge_history_does_not_push_out_the_live_ones(monkeypatch):
    monkeypatch.setattr(histories, "_HISTORY_BYTES", 1_000_000)
    callers = Callers(warmth := Warmth())
    conversations = [with_turns(said(f"Task{number}", 15_000), 4) for number in range(8)]
    await laps(callers, warmth, conversations, 1)
    await callers.ask("other", with_turns(said("Huge", 300_000), 4))
    assert await laps(callers, warmth, conversations, 1) == 8


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("script", [["Done."], [Fault.overload()]], ids=["answered", "failed"])
async def test_a_request_is_freed_without_the_garbage_collector(stream, script, monkeypatch):
    monkeypatch.setattr(misses, "_LARGEST_BODY", 0)  # a smaller request is kept, to explain a miss

    class Mark:
        pass

    def marked(request):
        marks.add(mark := Mark())
        return request.keep(Mark, mark)

    def answer(request):
        sent = httpx2.Client(transport=fake.transport).send(request)
        return httpx2.Response(sent.status_code, headers=sent.headers, content=sent.content)

    fake, marks = FakeProvider(script), weakref.WeakSet()
    body = {"model": "gpt-4.1", "messages": said("Hi"), "stream": stream}
    gc.disable()
    try:
        await Callers(marked, answer=answer).client.post(
            CHAT, json=body, headers={"authorization": "Bearer key"}
        )
        assert (len(fake.exchanges), len(marks)) == (1, 0)
    finally:
        gc.enable()
