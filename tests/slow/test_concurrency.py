"""One pipeline shared by many conversations, with faults. benchmarks/soak.py is the long version."""

import itertools
import json
import os
import re
from concurrent.futures import ThreadPoolExecutor

import anyio
import pytest

import midline
from midline import User
from midline.middlewares import AmbientContext, Retry
from midline.testing import FakeProvider, Fault, Say

from support import CREDENTIAL, DEEPSEEK, ONE_PER_FORMAT, STEP, answered, ask, at, chat_reply, codes, server

pipeline = midline.standard(AmbientContext(tick=itertools.count().__next__), Retry(9, backoff=0.001))
FAULTS = [Fault.overload(), Fault.rate_limit(0), Fault.cut()]


@pytest.fixture
def url():
    """A provider that repeats the one placeholder in each request, and fails every twentieth."""
    requests = itertools.count(1)

    def script(body):
        (placeholder,) = set(re.findall(r"REDACTED_API_KEY_\w{12}", json.dumps(body)))
        number = next(requests)
        return (
            Say(placeholder, reasoning="Hm.", calls=STEP.calls) if number % 20 else FAULTS[number // 20 % 3]
        )

    with FakeProvider(script, keep_exchanges=False).serve() as url:
        yield url


def opening(url, number):
    return ask(at(url, ONE_PER_FORMAT[number % 4]), [User(f"{CREDENTIAL}{number}")])


def following(request, reply):
    assert (reply.text, set(codes(reply)) - {"ambient.resent"}) == (
        request.messages[0].text,
        {"secret.redacted"},
    )
    return request.replace(messages=[*request.messages, *answered(reply)])


@pytest.mark.anyio
async def test_500_concurrent_conversations(url):
    lengths = []

    async def converse(request):
        for _ in range(2):
            request = following(request, await pipeline.acall(request))
        lengths.append(len(request.messages))

    async with anyio.create_task_group() as tasks:
        for number in range(500):
            tasks.start_soon(converse, opening(url, number))
    assert lengths == [5] * 500


def converse(request):
    for _ in range(5):
        request = following(request, pipeline.call(request))
    return len(request.messages)


def test_32_threads(url):
    with ThreadPoolExecutor(32) as threads:
        assert list(threads.map(converse, (opening(url, number) for number in range(96)))) == [11] * 96


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_gets_its_own_connections_and_loop():
    async def nothing(request):
        return request

    ports = []

    def handle(handler, body):
        ports.append(handler.client_address[1])
        handler.reply(200, chat_reply())

    with server(handle) as url:
        request, shared = ask(at(url, DEEPSEEK)), midline.standard(nothing)
        shared.call(request)
        if not (child := os.fork()):
            try:
                shared.call(request)
            finally:
                os._exit(0)
        os.waitpid(child, 0)
        shared.call(request)
    assert ports[0] == ports[2] != ports[1]
