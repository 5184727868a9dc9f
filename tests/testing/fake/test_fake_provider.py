"""Scripts, faults, records and the two ways in."""

import json
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import anyio
import httpx2
import pytest
from fake_wire import HEADERS, MODELS, Talk

from midline.testing.fake import FakeProvider, Fault, Say

ENDINGS = {
    "anthropic": "message_stop",
    "responses": "response.completed",
    "chat": "[DONE]",
    "gemini": "finishReason",
}


def said(talk):
    return talk.post().json()["choices"][0]["message"]["content"]


def test_only_accepted_requests_use_up_the_script():
    fake = FakeProvider(["one", Say("two")])
    talk = Talk("chat", fake=fake)
    assert Talk("chat", fake=fake, messages=[]).post().status_code == 400
    assert fake.judge("chat", talk.body) is None
    assert [said(talk) for _ in range(3)] == ["one", "two", "OK"]
    assert [exchange.status for exchange in fake.exchanges] == [400, 200, 200, 200]


def test_a_function_is_given_the_body():
    fake = FakeProvider(lambda body: body["messages"][0]["content"].upper(), keep_exchanges=False)
    assert said(Talk("chat", fake=fake)) == "HI"
    assert fake.exchanges == []


def test_an_exchange_does_not_show_what_was_sent():
    talk = Talk("anthropic", first="hunter2").step()
    assert json.loads(talk.last.content) == talk.last.body
    assert talk.last.body["messages"][0]["content"] == "hunter2"
    assert "hunter2" not in repr(talk.last)
    assert talk.last.headers["anthropic-version"] not in repr(talk.last)


@pytest.mark.parametrize(
    ("api", "fault", "status", "fragment", "retry_after"),
    [
        ("anthropic", Fault.rate_limit(1.5), 429, "rate_limit_error", "2"),
        ("anthropic", Fault.quota(), 429, "spend limit", None),
        ("anthropic", Fault.overload(), 529, "overloaded_error", None),
        ("responses", Fault.rate_limit(0), 429, "rate_limit_exceeded", "0"),
        ("chat", Fault.quota(), 429, "insufficient_quota", None),
        ("chat", Fault.overload(), 503, "overloaded", None),
        ("gemini", Fault.rate_limit(14), 429, '"retryDelay":"14s"', None),
        ("gemini", Fault.quota(), 429, "PerDay", None),
        ("gemini", Fault.overload(), 503, "UNAVAILABLE", None),
    ],
)
def test_faults(api, fault, status, fragment, retry_after):
    talk = Talk(api, fake=FakeProvider([fault]))
    response = talk.post()
    assert (response.status_code, response.headers.get("retry-after")) == (status, retry_after)
    assert fragment in response.text
    assert (talk.last.error, talk.last.bill) == (response.json()["error"]["message"], None)


@pytest.mark.parametrize("api", MODELS)
def test_cut(api):
    talk = Talk(api, fake=FakeProvider([Fault.cut()] * 2))
    with pytest.raises(json.JSONDecodeError):
        talk.post().json()
    cut = talk.post(stream=True).text
    assert "This an" in cut
    assert ENDINGS[api] not in cut
    assert ENDINGS[api] in talk.post(stream=True).text


@pytest.mark.parametrize(("model", "index", "words"), [("gemini-3-pro", -1, ""), ("gemini-2.5-pro", 0, "He")])
def test_where_a_gemini_stream_signs_text(model, index, words):
    events = (
        Talk("gemini", model, FakeProvider([Say("Hello", reasoning="")]))
        .post(stream=True)
        .text.split("data: ")
    )
    parts = [json.loads(event)["candidates"][0]["content"]["parts"][0] for event in events[1:]]
    assert [part for part in parts if "thoughtSignature" in part] == [parts[index]]
    assert parts[index]["text"] == words


def test_another_process_gives_the_same_bytes():
    code = "from fake_wire import *; print(ascii([Talk(api).step().post(True).text for api in MODELS]))"
    environment = os.environ | {"PYTHONHASHSEED": "1", "PYTHONPATH": str(Path(__file__).parent)}
    printed = subprocess.check_output([sys.executable, "-c", code], env=environment, text=True)
    assert printed.strip() == ascii([Talk(api).step().post(True).text for api in MODELS])


@pytest.mark.parametrize("backend", ["asyncio", "trio"])
def test_async_clients(backend):
    talk = Talk("anthropic")

    async def read():
        async with httpx2.AsyncClient(transport=talk.fake.transport, headers=HEADERS) as client:
            return await client.post("http://any" + talk.path(), json=talk.body | {"stream": True})

    assert anyio.run(read, backend=backend).content == talk.post(stream=True).content


def test_threads_share_one_script():
    talk = Talk("chat", fake=FakeProvider(str(number) for number in range(200)))
    with ThreadPoolExecutor(8) as pool:
        assert sorted(map(int, pool.map(said, [talk] * 200))) == list(range(200))


def test_the_server_keeps_connections_alive_and_leaves_nothing_behind(capfd):
    talk, threads = Talk("gemini"), set(threading.enumerate())
    with httpx2.Client(trust_env=False) as client:
        with talk.fake.serve() as url:
            streamed = client.post(url + talk.path(stream=True), json=talk.body)
            whole = client.post(url + talk.path(), content=iter([json.dumps(talk.body).encode()]))
            missing = client.get(url + "/v1/models")
        assert set(threading.enumerate()) <= threads
    assert streamed.extensions["network_stream"] is missing.extensions["network_stream"]
    assert (streamed.content, whole.content) == (talk.post(stream=True).content, talk.post().content)
    assert missing.status_code == 404
    assert capfd.readouterr() == ("", "")


def test_judge_needs_a_model_and_a_known_api():
    fake = FakeProvider()
    assert fake.judge("gemini", Talk("gemini").body) == "model: Field required"
    with pytest.raises(ValueError, match="not 'openai'"):
        fake.judge("openai", {})
