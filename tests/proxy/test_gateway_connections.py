"""A gateway's connections to providers, which behave alike on asyncio (aiohttp) and trio (httpx2)."""

import datetime
import gc
import gzip
import json
import socket
import ssl
import struct
import time
from ipaddress import ip_address

import anyio
import httpx2
import pytest
from cryptography import x509
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.hashes import SHA256

import midline
from midline.testing import MemoryStore

from sdks import HI
from serving import needs_serve, served
from support import chat_reply, server

pytestmark = needs_serve

PATH, ASKED = "/acme/v1/chat/completions", {"model": "small", "messages": HI}
STREAMED = ASKED | {"stream": True}
HEAD = b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n"


def gateway_to(url, pipeline=None, seconds_to_read=0):
    gateway = midline.gateway(pipeline, upstreams={"acme": f"{url}/v1"}, store=MemoryStore())

    async def app(scope, receive, send):
        async def send_slowly(message):
            await anyio.sleep(seconds_to_read)
            await send(message)

        await gateway(scope, receive, send_slowly)

    return httpx2.AsyncClient(transport=httpx2.ASGITransport(app), base_url="http://127.0.0.1")


def sending(*pieces):
    """A provider that writes each piece after a pause, and hangs up."""

    def handle(handler, _):
        for piece in pieces:
            time.sleep(0.05)
            handler.wfile.write(piece)
        handler.close_connection = True

    return server(handle)


def chunked(*events):
    frames = [b"data: %b\n\n" % (e if isinstance(e, bytes) else json.dumps(e).encode()) for e in events]
    return b"".join(b"%x\r\n%b\r\n" % (len(frame), frame) for frame in frames)


def delta(text, finish_reason=None):
    return {"choices": [{"index": 0, "delta": {"content": text}, "finish_reason": finish_reason}]}


@pytest.mark.anyio
async def test_one_connection_carries_the_callers_headers_and_no_cookie_of_another():
    seen = []

    def handle(handler, _):
        seen.append((handler.client_address, {name.lower() for name in handler.headers}))
        handler.reply(200, chat_reply(), **{"Set-Cookie": "caller=first", "X-Trace": "t" * 20_000})

    with server(handle) as url:
        gateway = gateway_to(url.replace("127.0.0.1", "localhost"))  # no cookie is kept for an address
        for _ in range(2):
            gateway.cookies.clear()
            request = httpx2.Request("POST", f"http://127.0.0.1{PATH}", json=ASKED, headers={"x-team": "a"})
            response = await gateway.send(request)
    assert (response.headers["set-cookie"], len(response.headers["x-trace"])) == ("caller=first", 20_000)
    assert seen[0] == seen[1]
    own = {"host", "via", "user-agent", "accept-encoding", "content-type", "content-length"}
    assert seen[0][1] == own | {"x-team"}


@pytest.mark.anyio
async def test_a_connection_that_the_provider_has_just_closed_is_not_used():
    connections = []

    def handle(handler, _):
        connections.append(handler.connection)
        handler.reply(200, chat_reply())

    def hang_up(request):
        """It runs just before a connection is chosen, so the event loop has not seen the end."""
        while connections:
            connections.pop().shutdown(socket.SHUT_RDWR)
        return request

    with server(handle) as url:
        gateway = gateway_to(url, midline.Pipeline([hang_up]))
        assert [(await gateway.post(PATH, json=ASKED)).status_code for _ in range(3)] == [200] * 3


@pytest.mark.anyio
async def test_a_reset_of_an_idle_connection_is_not_logged(caplog):
    def handle(handler, _):
        handler.begin_stream()
        time.sleep(0.05)
        handler.wfile.write(chunked(delta("So.", "stop"), b"[DONE]") + b"0\r\n\r\n")
        time.sleep(0.1)
        handler.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        handler.rfile.close()
        handler.connection.close()
        handler.close_connection = True

    with server(handle) as url:
        gateway = gateway_to(url)
        for _ in range(2):
            assert "[DONE]" in (await gateway.post(PATH, json=STREAMED)).text
            await anyio.sleep(0.3)
    gc.collect()
    assert caplog.messages == []


@pytest.mark.anyio
async def test_a_large_body_goes_whole_and_a_compressed_reply_is_read():
    def handle(handler, body):
        size = len(json.loads(body)["messages"][0]["content"])
        content = gzip.compress(json.dumps(chat_reply() | {"id": str(size)}).encode())
        handler.reply(200, content, **{"content-encoding": "gzip"})

    with server(handle) as url:
        body = ASKED | {"messages": [{"role": "user", "content": "word " * 500_000}]}
        assert (await gateway_to(url).post(PATH, json=body)).json()["id"] == "2500000"


@pytest.mark.anyio
async def test_a_redirect_is_not_followed():
    followed = []
    with server(lambda handler, _: (followed.append(1), handler.reply(200, chat_reply()))) as elsewhere:
        with server(lambda handler, _: handler.reply(307, {}, location=elsewhere)) as url:
            assert ((await gateway_to(url).post(PATH, json=ASKED)).status_code, followed) == (502, [])


@pytest.mark.anyio
@pytest.mark.parametrize(
    ("ending", "told"),
    [
        ([{"error": {"message": "The GPU is gone."}}], "The GPU is gone."),
        ([delta("", "stop"), b"[DONE]"], "[DONE]"),
        ([], "midline: The connection to"),
    ],
)
async def test_all_that_a_provider_sent_before_it_hung_up_reaches_a_slow_caller(ending, told):
    with sending(HEAD + chunked(delta("So far.")), chunked(*ending)) as url:
        response = await gateway_to(url, seconds_to_read=0.1).post(PATH, json=STREAMED)
    assert ("So far." in response.text, told in response.text.split("data: ")[-1]) == (True, True)


@pytest.mark.anyio
@pytest.mark.parametrize(
    "content",
    [
        b"",
        b"SSH-2.0-OpenSSH\r\n\r\n",
        b'HTTP/1.1 200 OK\r\ncontent-length: 100\r\n\r\n{"choices"',
        HEAD + b"no size\r\n",
    ],
    ids=["nothing", "no-http", "cut", "no-chunk"],
)
async def test_a_broken_answer_is_a_502_that_shows_no_url(content):
    with sending(content) as url:
        response = await gateway_to(url).post(f"{PATH}?key=a-key-in-the-query", json=ASKED)
    assert (response.status_code, response.headers["x-should-retry"]) == (502, "true")
    assert ("a-key-in-the-query" in response.text, "/v1" in response.text) == (False, False)


@pytest.mark.anyio
async def test_a_refused_connection_is_a_502():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        response = await gateway_to(f"http://127.0.0.1:{unused.getsockname()[1]}").post(PATH, json=ASKED)
    assert (response.status_code, "ConnectError" in response.text) == (502, True)


@pytest.mark.anyio
@pytest.mark.parametrize("words", [1, 4_000_000], ids=["answers-nothing", "reads-nothing"])
async def test_a_silent_provider_is_a_504_at_the_pipelines_timeout(words):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        gateway = gateway_to(f"http://127.0.0.1:{silent.getsockname()[1]}", midline.Pipeline(timeout=0.2))
        body = ASKED | {"messages": [{"role": "user", "content": "word " * words}]}
        assert (await gateway.post(PATH, json=body)).status_code == 504


@pytest.mark.anyio
@pytest.mark.parametrize(("last", "timeout"), [(b"", 1), (b"no size\r\n", 600)], ids=["silent", "no-chunk"])
async def test_a_stream_that_gets_no_further_ends_with_an_error(last, timeout):
    def handle(handler, _):
        handler.wfile.write(HEAD + chunked(delta("So")))
        time.sleep(0.3)
        handler.wfile.write(last)

    with server(handle) as url, anyio.fail_after(20):
        response = await gateway_to(url, midline.Pipeline(timeout=timeout)).post(PATH, json=STREAMED)
    assert ('"So"' in response.text, "midline: The connection to" in response.text) == (True, True)


@pytest.mark.anyio
async def test_a_large_reply_is_whole_though_the_provider_hangs_up_at_once():
    content = json.dumps(chat_reply() | {"id": "long" * 1_000_000}).encode()
    with sending(b"HTTP/1.1 200 OK\r\ncontent-length: %d\r\n\r\n%b" % (len(content), content)) as url:
        assert (await gateway_to(url).post(PATH, json=ASKED)).content == content


@pytest.mark.anyio
async def test_a_waiting_connection_is_kept_alive():
    seen = []

    def handle(handler, _):
        for candidate in gc.get_objects():
            is_open = type(candidate) is socket.socket and candidate.fileno() >= 0
            if is_open and candidate.getsockname() == handler.client_address:
                seen.append(candidate.getsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE) > 0)
        handler.reply(200, chat_reply())

    with server(handle) as url:
        await gateway_to(url).post(PATH, json=ASKED)
    assert seen == [True]


def test_a_status_that_http_does_not_define_is_a_502():
    with server(lambda handler, _: handler.reply(999, {"error": {"message": "Denied."}})) as url:
        with served(f"--upstream=acme={url}/v1") as worker:
            response = httpx2.post(worker.url + PATH, json=ASKED, timeout=30)
    assert (response.status_code, "Denied." in response.text) == (502, True)


def test_the_environments_proxy_is_used():
    with server(lambda handler, _: handler.reply(200, chat_reply() | {"id": handler.path})) as proxy:
        with served("--upstream=acme=http://127.0.0.1:1/v1", http_proxy=proxy, no_proxy="") as worker:
            response = httpx2.post(worker.url + PATH, json=ASKED, timeout=30)
    assert response.json()["id"] == "http://127.0.0.1:1/v1/chat/completions"


@pytest.fixture
def certificate(tmp_path):
    """A file with a key, and a certificate for 127.0.0.1 that it has signed itself."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.datetime.now(datetime.UTC)
    name, day = x509.Name.from_rfc4514_string("CN=test"), datetime.timedelta(1)
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
    builder = builder.add_extension(
        x509.SubjectAlternativeName([x509.IPAddress(ip_address("127.0.0.1"))]), False
    )
    pem = serialization.Encoding.PEM
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    (path := tmp_path / "server.pem").write_bytes(private + builder.sign(key, SHA256()).public_bytes(pem))
    return str(path)


@pytest.mark.parametrize(("is_trusted", "status"), [(True, 200), (False, 502)])
def test_a_providers_certificate_must_be_trusted(certificate, is_trusted, status):
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate)
    trust = {"SSL_CERT_FILE": certificate} if is_trusted else {}
    with server(lambda handler, _: handler.reply(200, chat_reply()), tls) as url:
        with served(f"--upstream=acme={url}/v1", **trust) as worker:
            assert httpx2.post(worker.url + PATH, json=ASKED, timeout=30).status_code == status
