"""Real HTTP on loopback: keys, connections and typed errors."""

import gc
import json
import pickle
import socket
import threading
from email.utils import formatdate
from functools import cache
from time import time

import httpx2
import pytest

import midline
from midline import Pipeline, Target
from midline.testing import FakeProvider
from midline.transports import pool

from support import (
    CLAUDE,
    DEEPSEEK,
    GEMINI,
    GPT,
    ONE_PER_FORMAT,
    ask,
    at,
    canned,
    chat_reply,
    keyed,
    outcome_of,
    server,
    streamed,
)

ROUTES = [
    (GPT, "OPENAI_API_KEY", "https://api.openai.com/v1/responses", "authorization", "Bearer k"),
    (CLAUDE, "ANTHROPIC_API_KEY", "https://api.anthropic.com/v1/messages", "x-api-key", "k"),
    (CLAUDE, "ANTHROPIC_AUTH_TOKEN", "https://api.anthropic.com/v1/messages", "authorization", "Bearer k"),
    (
        GEMINI,
        "GEMINI_API_KEY",
        "https://generativelanguage.googleapis.com/v1beta/models/gemini-3.5-flash:generateContent",
        "x-goog-api-key",
        "k",
    ),
    (DEEPSEEK, "DEEPSEEK_API_KEY", "https://api.deepseek.com/chat/completions", "authorization", "Bearer k"),
]


def in_process():
    fake = FakeProvider()
    return Pipeline(
        client=httpx2.Client(transport=fake.transport, headers={"x-team": "core"})
    ), fake.exchanges


@pytest.mark.parametrize(("target", "variable", "url", "header", "value"), ROUTES)
def test_an_environment_key_goes_to_its_provider_and_to_no_url_given_in_code(
    monkeypatch, target, variable, url, header, value
):
    pipeline, exchanges = in_process()
    with pytest.raises(midline.MissingKey, match="_API_KEY.*api_key="):
        pipeline.call(ask(target))
    monkeypatch.setenv(variable, "k\n")
    for used in (
        Target(target, base_url="http://localhost"),
        Target(target, base_url="http://localhost", api_key="mine"),
        target,
    ):
        pipeline.call(ask(used))
    keyless, own, default = exchanges
    assert not {"authorization", "x-api-key", "x-goog-api-key"} & set(keyless.headers)
    assert any(value.endswith("mine") for value in own.headers.values())
    assert (default.url, default.headers[header], default.headers["x-team"]) == (url, value, "core")


def test_an_environment_url_gets_the_environments_credentials(monkeypatch):
    environment = {"OPENAI_BASE_URL": "http://localhost/v1", "OPENAI_API_KEY": "k", "OPENAI_ORG_ID": "org"}
    for name, value in (
        environment | {"AZURE_OPENAI_ENDPOINT": "http://localhost/", "AZURE_OPENAI_API_KEY": "z"}
    ).items():
        monkeypatch.setenv(name, value)
    pipeline, exchanges = in_process()
    for target in GPT, "azure/production", "vllm/qwen3":
        pipeline.call(ask(target))
    openai, azure, local = exchanges
    assert (openai.url, openai.headers["openai-organization"]) == ("http://localhost/v1/responses", "org")
    assert (azure.url, azure.headers["api-key"]) == ("http://localhost/openai/v1/responses", "z")
    assert "authorization" not in {*azure.headers, *local.headers}


def test_a_redirect_is_not_followed_even_by_a_client_that_would():
    fake = FakeProvider()
    with (
        fake.serve() as elsewhere,
        server(lambda h, _: h.reply(307, b"", location=f"{elsewhere}/v1/messages")) as url,
    ):
        with (
            httpx2.Client(follow_redirects=True) as client,
            pytest.raises(midline.ProviderError, match="not followed"),
        ):
            Pipeline(client=client).call(ask(at(url, CLAUDE)))
    assert fake.exchanges == []


@pytest.mark.parametrize(
    "options",
    [
        {"api_key": "canary\r\nx-evil: 1"},
        {"headers": {"x-user": "canary\nx-evil: 1"}},
        {"headers": {"x-evil: 1\r\ncanary": "1"}},
        {"base_url": "https://user:canary@localhost"},
        {"base_url": "localhost/canary"},
    ],
)
def test_text_cannot_become_a_header(options):
    with pytest.raises(midline.ConfigurationError) as caught:
        Target(GPT, **options)
    assert "canary" not in str(caught.value)


def test_a_model_name_cannot_change_the_path():
    assert "/models/a%2F..%2Fb%3Fc:generateContent" in Pipeline().render(ask("gemini/a/../b?c")).url


def test_the_targets_betas_join_the_adapters_and_its_other_headers_are_hidden():
    target = keyed(CLAUDE, headers={"Anthropic-Beta": "compact-2026-09-04", "x-tenant": "acme"})
    pipeline = midline.standard(midline.middlewares.AmbientContext(day="Monday", trusted=True))
    assert dict(pipeline.render(ask(target)).headers) == {
        "x-tenant": "[hidden]",
        "anthropic-version": "2026-10-21",
        "anthropic-beta": "compact-2026-09-04,mid-conversation-system-clear-at-2026-08-21",
    }


@pytest.mark.anyio
async def test_connections_are_kept_across_calls_and_pipelines_even_inside_a_running_loop():
    ports = []

    def handle(handler, body):
        ports.append(handler.client_address[1])
        handler.reply(200, chat_reply(), **{"set-cookie": "session=1"})
        assert "cookie" not in handler.headers

    with server(handle) as url:
        for _ in range(3):
            midline.standard().call(ask(at(url, DEEPSEEK)))
            await midline.standard().acall(ask(at(url, DEEPSEEK)))
    assert (len(ports), len(set(ports))) == (6, 2)


def test_timeouts_suit_long_reasoning_and_can_be_set():
    pipeline, posted = canned(chat_reply())
    pipeline.call(ask(keyed(DEEPSEEK)))
    assert posted[0].extensions["timeout"]["read"] >= 600

    release = threading.Event()
    with server(lambda handler, _: release.wait(10)) as url:
        with pytest.raises(midline.Timeout):
            Pipeline(timeout=0.05).call(ask(at(url, GPT)))
        release.set()


def test_a_refused_connection_is_a_transport_error():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        with pytest.raises(midline.TransportError, match="connection to 127.0.0.1"):
            Pipeline().call(ask(at(f"http://127.0.0.1:{unused.getsockname()[1]}", GPT)))


def error_from(status, body, **headers):
    response = httpx2.Response(status, headers=headers, **{"text" if isinstance(body, str) else "json": body})
    with pytest.raises(midline.ProviderError) as caught:
        canned(response)[0].call(ask(keyed(GPT)))
    return caught.value


@pytest.mark.parametrize(
    ("status", "error", "kind", "retryable"),
    [
        (400, {"message": "Bad."}, midline.BadRequest, False),
        (400, {"message": "prompt is too long: 9 tokens"}, midline.ContextOverflow, False),
        (400, {"message": "The block is bound to a different conversation"}, midline.StateRejected, False),
        (404, {"message": "Item with id 'rs_1' not found"}, midline.StateRejected, False),
        (401, {"message": "Who?"}, midline.AuthenticationError, False),
        (408, {"message": "Late."}, midline.BadRequest, True),
        (429, {"message": "Slow down."}, midline.RateLimited, True),
        (429, {"message": "Pay.", "code": "project_spend_limit_exceeded"}, midline.QuotaExceeded, False),
        (
            429,
            {"message": "Quota.", "details": [{"quotaId": "RequestsPerDayPerProject"}]},
            midline.QuotaExceeded,
            False,
        ),
        (529, {"message": "Overloaded"}, midline.ServerError, True),
    ],
)
def test_errors_are_typed_and_carry_the_providers_words(status, error, kind, retryable):
    caught = pickle.loads(pickle.dumps(error_from(status, {"error": error}, **{"x-request-id": "req_1"})))
    assert (type(caught), caught.retryable) == (kind, retryable)
    assert (caught.status, caught.request_id, caught.message) == (status, "req_1", error["message"])
    assert error["message"] in str(caught)


def test_every_vendors_wait_hint_is_read():
    assert error_from(429, {}, **{"retry-after-ms": "1500", "retry-after": "9"}).retry_after == 1.5
    assert error_from(429, {}, **{"retry-after": "9"}).retry_after == 9
    assert (
        3000
        < error_from(429, {}, **{"retry-after": formatdate(time() + 3600, usegmt=True)}).retry_after
        <= 3600
    )
    assert error_from(429, [{"error": {"details": [{"retryDelay": "14s"}]}}]).retry_after == 14
    assert error_from(429, {}, **{"retry-after": "soon"}).retry_after is None
    assert not error_from(500, {}, **{"x-should-retry": "false"}).retryable


@pytest.mark.parametrize(
    ("key", "shown"),
    [("k", "k"), ("EMPTY", "EMPTY"), ("1", "1"), ("sk-1234", "[hidden]"), ("password", "[hidden]")],
)
@pytest.mark.parametrize("target", [DEEPSEEK, CLAUDE])
def test_a_dummy_key_is_not_hidden_but_a_short_real_one_is(target, key, shown):
    response = httpx2.Response(400, json={"error": {"message": f"8192 tokens is too many for {key}"}})
    with pytest.raises(midline.BadRequest) as caught:
        canned(response)[0].call(ask(Target(target, api_key=key)))
    assert caught.value.message == f"8192 tokens is too many for {shown}"


def test_a_gateways_page_is_shown_without_its_control_characters():
    assert error_from(502, "<h1>Bad\n  gateway\x1b[2J</h1>").message == "<h1>Bad gateway\\u001b[2J</h1>"


@pytest.mark.parametrize("target", ONE_PER_FORMAT)
@pytest.mark.parametrize(
    "content",
    [
        b"<html>",
        b"",
        b"[]",
        b'{"ok": true}',
        b'{"content": [1], "output": [1], "choices": [1], "candidates": [1]}',
    ],
)
def test_a_reply_that_is_not_the_format_says_so(target, content):
    with pytest.raises(midline.MalformedReply, match="The reply"):
        canned(httpx2.Response(200, content=content))[0].call(ask(keyed(target)))


GOOGLE_ERROR = {"error": {"code": 429, "message": "Try later.", "status": "RESOURCE_EXHAUSTED"}}


@pytest.mark.parametrize("ending", ["\n", "", "\r\n\r\n", "hang up"])
@pytest.mark.parametrize("indent", [None, 0, 2])
def test_a_bare_json_error_after_the_events_is_the_streams_error(indent, ending):
    def handle(handler, _):
        handler.begin_stream()
        handler.chunk(b'data: {"candidates": [{"content": {"parts": [{"text": "a"}]}}]}\r\n\r\n')
        for byte in (json.dumps(GOOGLE_ERROR, indent=indent) + ending.replace("hang up", "")).encode():
            handler.chunk(bytes([byte]))
        if ending != "hang up":
            handler.chunk(b"")
        handler.close_connection = True

    with server(handle) as url, pytest.raises(midline.RateLimited, match="Try later") as caught:
        streamed(Pipeline(), ask(at(url, GEMINI)))
    assert caught.value.delivered


def test_other_stray_lines_in_a_stream_are_passed_over():
    whole = '{"candidates": [{"content": {"parts": [{"text": "a"}]}, "finishReason": "STOP"}]}'
    content = f'keep-alive\n\n{{"ping": 1}}\n\ndata: {whole}\n\n'
    response = httpx2.Response(200, headers={"content-type": "text/event-stream"}, content=content)
    assert streamed(canned(response)[0], ask(keyed(GEMINI)))[1].text == "a"


@pytest.mark.parametrize("proxied", [False, True])
@pytest.mark.parametrize("way", ["call", "acall-asyncio", "acall-trio"])
def test_a_waiting_connection_is_kept_alive_also_through_the_environments_proxy(way, proxied, monkeypatch):
    seen = []

    def handle(handler, _):
        for candidate in gc.get_objects():
            is_open = type(candidate) is socket.socket and candidate.fileno() >= 0
            if is_open and candidate.getsockname() == handler.client_address:
                seen.append((handler.path, candidate.getsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE) > 0))
        handler.reply(200, chat_reply(), connection="close")

    monkeypatch.setattr(pool, "blocking_client", cache(pool.blocking_client.__wrapped__))
    for name in "no_proxy", "NO_PROXY", "http_proxy", "HTTP_PROXY", "all_proxy", "ALL_PROXY":
        monkeypatch.delenv(name, raising=False)
    with server(handle) as url, server(handle) as proxy:
        if proxied:
            monkeypatch.setenv("http_proxy", proxy)
        outcome_of(way, Pipeline(), ask(at(url, DEEPSEEK)))
    assert seen == [(url * proxied + "/v1/chat/completions", True)]
