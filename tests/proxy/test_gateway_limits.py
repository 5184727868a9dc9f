"""A gateway's limits of calls, memory and connections, of which no tenant can take all."""

import asyncio
import gzip
import json
import socket
import threading
from contextlib import ExitStack, asynccontextmanager, suppress

import anyio
import httpx2
import pytest

import midline
from midline.cli import main
from midline.testing import MemoryStore

from sdks import HI
from serving import needs_serve, samples, served
from support import chat_reply, server

pytestmark = needs_serve

PATH, ASKED = "/acme/v1/chat/completions", {"model": "small", "messages": HI}


def body_of(size):
    return json.dumps(ASKED).encode().ljust(size)


class Holding:
    """A gateway whose provider answers no call until `release` is set."""

    def __init__(self, tasks, **options):
        self._tasks, self._settled, self.release = tasks, None, anyio.Event()
        upstream = httpx2.AsyncClient(transport=httpx2.MockTransport(self._answer))
        urls = {"acme": "http://localhost/v1"}
        app = midline.gateway(
            midline.Pipeline(client=upstream), upstreams=urls, store=MemoryStore(), **options
        )
        self.client = httpx2.AsyncClient(transport=httpx2.ASGITransport(app), base_url="http://127.0.0.1")

    async def _answer(self, request):
        self._settled.set()
        await self.release.wait()
        return httpx2.Response(200, json=chat_reply())

    async def post(self, key, content=None, path=PATH, **headers):
        return await self.client.post(
            path, content=content or body_of(0), headers={"x-api-key": key} | headers
        )

    async def admits(self, *arguments, **headers):
        """Start a call, and tell whether it reached the provider."""
        self._settled, statuses = (settled := anyio.Event()), []

        async def call():
            statuses.append((await self.post(*arguments, **headers)).status_code)
            settled.set()

        self._tasks.start_soon(call)
        await settled.wait()
        assert statuses in ([], [503])
        return not statuses


@asynccontextmanager
async def holding(**options):
    with anyio.fail_after(60):
        async with anyio.create_task_group() as tasks:
            yield (gateway := Holding(tasks, **options))
            gateway.release.set()


async def never_read():
    raise AssertionError("The body was read.")
    yield


async def in_chunks(content):
    for start in range(0, len(content), 100):
        yield content[start : start + 100]


@pytest.mark.anyio
async def test_a_tenant_gets_half_of_the_free_calls_and_a_newcomer_any_that_is_left():
    async with holding(max_calls=8) as gateway:
        admitted = [sum([await gateway.admits(key) for _ in range(6)]) for key in "abcde"]
        assert admitted == [4, 2, 1, 1, 0]
        refusal = await gateway.post("f", never_read(), "/acme/v1/messages")
        assert (refusal.status_code, refusal.json()["type"]) == (503, "error")
        assert (refusal.headers["retry-after"], refusal.headers["x-should-retry"]) == ("1", "true")
        assert (await gateway.client.get("/health")).status_code == 200
        assert samples((await gateway.client.get("/metrics")).text)["midline_calls"] == 8
    assert [(await gateway.post("a")).status_code for _ in range(9)] == [200] * 9


@pytest.mark.anyio
async def test_a_token_has_one_share_whichever_tenants_it_names():
    token = "a-token-for-the-blue-team"
    async with holding(
        max_calls=2, tokens={"blue": token}, tenant=lambda headers: headers["user"]
    ) as gateway:
        assert [await gateway.admits(token, user=user) for user in ("ada", "bo")] == [True, False]


@pytest.mark.anyio
@pytest.mark.parametrize("anyio_backend", ["asyncio"])  # trio warns of a body that is left half read
@pytest.mark.parametrize(
    ("size", "sent", "headers"),
    [
        (1000, bytes, {}),
        (1000, in_chunks, {}),
        (1000, gzip.compress, {"content-encoding": "gzip"}),
        (1_100_000, gzip.compress, {"content-encoding": "gzip"}),
    ],
)
async def test_bodies_count_at_their_real_size_until_their_calls_end(size, sent, headers):
    async with holding(max_body=size, max_bytes=4 * size) as gateway:
        admitted = [await gateway.admits(key, sent(body_of(size)), **headers) for key in "aaab"]
        assert admitted == [True, True, False, True]
        assert (await gateway.post("a", never_read(), **{"content-length": "10"})).status_code == 503
    assert (await gateway.post("a", sent(body_of(size)), **headers)).status_code == 200


@pytest.mark.anyio
@pytest.mark.parametrize("pause", [0.01, 600], ids=["trickle", "silence"])
async def test_a_body_that_stops_arriving_gets_a_408(pause, monkeypatch):
    async def dribble():
        while True:
            yield b" "
            await anyio.sleep(pause)

    monkeypatch.setattr("midline.proxy.gateway.uploads.PATIENCE_SECONDS", 0.05)
    async with holding() as gateway:
        assert (await gateway.post("a", dribble())).status_code == 408


@pytest.mark.anyio
async def test_no_admitted_call_waits_for_a_connection_to_its_provider(monkeypatch):
    everyone, statuses = threading.Barrier(3, timeout=20), []

    async def call():
        statuses.append((await client.post(PATH, json=ASKED)).status_code)

    monkeypatch.setattr("midline.transports.pool.MAX_CONNECTIONS", 1)
    with server(lambda handler, _: (everyone.wait(), handler.reply(200, chat_reply()))) as url:
        app = midline.gateway(upstreams={"acme": f"{url}/v1"}, store=MemoryStore())
        client = httpx2.AsyncClient(transport=httpx2.ASGITransport(app), base_url="http://127.0.0.1")
        async with anyio.create_task_group() as tasks:
            for _ in range(3):
                tasks.start_soon(call)
    assert statuses == [200] * 3


def test_with_few_files_it_says_so_and_idle_or_half_sent_connections_keep_nobody_out():
    head = f"POST {PATH} HTTP/1.1\r\nhost: localhost\r\nx-api-key: %d\r\n"
    with (
        server(lambda handler, _: handler.reply(200, chat_reply())) as url,
        served(f"--upstream=acme={url}/v1", files=(64, 168)) as worker,
        ExitStack() as stack,
    ):
        address = "127.0.0.1", int(worker.url.rpartition(":")[2])
        assert httpx2.get(f"{worker.url}/health", timeout=30).status_code == 200
        for half in "%.0s", head, head + "content-length: 100\r\n\r\n{":
            for number in range(70):
                connection = stack.enter_context(socket.create_connection(address, 30))
                with suppress(ConnectionError):
                    connection.sendall((half % number).encode())
            assert httpx2.post(worker.url + PATH, json=ASKED, timeout=30).status_code == 200
        assert "takes 10 calls at once, and not 2,000, because it may open only 168 files" in worker.log
        assert "Traceback" not in worker.log


@pytest.fixture
def config(monkeypatch):
    """The settings that `midline serve` gives uvicorn."""
    given = []
    monkeypatch.setattr("uvicorn.Server.run", lambda server, sockets: given.append(server.config))
    monkeypatch.setattr("midline.cli.serve._start_the_log", lambda: None)
    monkeypatch.setattr("uvicorn.Config.configure_logging", lambda config: None)
    assert main(["serve", "--port", "0"]) == 0
    return given[0]


def serving(config, app, visit):
    """Run `app` under these settings, and `visit` with a function that connects and sends some bytes."""
    import uvicorn

    async def run():
        config.app, config.factory, config.lifespan = app, False, "off"
        running, writers = uvicorn.Server(config), []

        async def connect(content):
            reader, writer = await asyncio.open_connection(*listener.getsockname())
            writers.append(writer)
            writer.write(content)
            return reader

        with socket.create_server(("127.0.0.1", 0)) as listener:
            task = asyncio.create_task(running.serve([listener]))
            try:
                return await asyncio.wait_for(visit(connect), 120)
            finally:
                for writer in writers:
                    writer.close()
                running.should_exit = True
                await task

    return asyncio.run(run())


GET = b"GET / HTTP/1.1\r\nhost: localhost\r\n\r\n"


@pytest.mark.parametrize("sent", [GET, b"", GET[:10]], ids=["answered", "silent", "half-sent"])
def test_an_idle_connection_outlasts_a_load_balancers_minute_and_is_then_closed(config, sent):
    from starlette.responses import Response

    async def visit(connect):
        loop, idle = asyncio.get_running_loop(), await connect(sent)
        await (await connect(GET)).readuntil(b"\r\n\r\n")  # by now the server has the first one too
        closed, now, were_closed = asyncio.create_task(idle.read()), loop.time(), []
        for seconds in 61, 76:
            loop.time = lambda seconds=seconds: now + seconds
            for _ in range(2):  # round trips, in which a close would arrive
                await (await connect(GET)).readuntil(b"\r\n\r\n")
            were_closed.append(closed.done())
        loop.time = lambda: asyncio.BaseEventLoop.time(loop) + 76  # the clock runs again, for the shutdown
        return were_closed

    assert serving(config, Response(), visit) == [False, True]


def test_a_connection_past_the_limit_gets_a_503_if_none_is_idle(config):
    from midline.cli.connections import protocol_for

    arrived = asyncio.Event()

    async def app(scope, receive, send):
        arrived.set()
        while (await receive())["type"] != "http.disconnect":
            pass

    async def visit(connect):
        await connect(GET)
        await arrived.wait()
        return await (await connect(GET)).read()

    config.http = protocol_for(1)
    answer = serving(config, app, visit)
    assert (answer.startswith(b"HTTP/1.1 503"), b"retry-after: 1" in answer) == (True, True)
