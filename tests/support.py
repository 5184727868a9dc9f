"""What many tests share: targets, a small conversation, and providers to talk to."""

import base64
import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib.util import find_spec
from pathlib import Path

import anyio
import httpx2
import pytest

import midline
from midline import Request, System, Target, Tool, ToolResult, User
from midline.middlewares import Retry
from midline.testing import Call, FakeProvider, Say, connect

SAMPLES = Path(__file__).with_name("samples")
CLAUDE = "anthropic/claude-sonnet-5-6"
OLDER_CLAUDE = "anthropic/claude-sonnet-4-6"
GPT = "openai/gpt-5.6"
GEMINI = "gemini/gemini-3.5-flash"
DEEPSEEK = "deepseek/deepseek-reasoner"
ONE_PER_FORMAT = [CLAUDE, GPT, GEMINI, DEEPSEEK]
STREAMING_WAYS = ["stream", "astream-asyncio", "astream-trio"]
WAYS = ["call", "acall-asyncio", "acall-trio", *STREAMING_WAYS]

needs_litellm = pytest.mark.skipif(not find_spec("litellm"), reason="no LiteLLM")

CREDENTIAL = "sk-proj-" + "Ab3dEf6hIj9kLm2nOp5qRs8tUv1wXy4z"
PNG = midline.Image(
    base64.b64decode(
        "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAAAAAA6fptVAAAACklEQVR4nGP4DwABAQEAsTj2FAAAAABJRU5ErkJggg=="
    ),
    "image/png",
)
TOOLS = [Tool("read", "Read a file.", {"type": "object", "properties": {"path": {"type": "string"}}})]
OPENING = (System("You maintain this repository."), User("Why does the build fail?"))
LONG_OPENING = (System("Read the tests before you change the code. " * 500), OPENING[1])
STEP = Say("Let me look.", reasoning="The log will say.", calls=[Call("read", '{"path":"build.log"}')])


class NeedsLoop(midline.Middleware):
    stage = "call"

    async def around(self, request, call_next):
        return await call_next(request)


def ask(target, messages=OPENING, **settings):
    return Request(target, messages, **{"tools": TOOLS} | settings)


def faked(*middlewares, script=(), **options):
    """The standard pipeline in front of a new fake provider, and that provider."""
    fake = FakeProvider(script)
    return connect(midline.standard(*middlewares, **options), fake), fake


def answered(reply, text="error: missing module"):
    return [reply, *(ToolResult(call.id, text) for call in reply.tool_calls)]


def tool_loop(pipeline, target, steps=1, opening=OPENING):
    history = list(opening)
    for _ in range(steps):
        history += answered(pipeline.call(ask(target, history)))
    return history


def history_from(target, steps=1, *middlewares):
    return tool_loop(faked(*middlewares, script=[STEP] * steps)[0], target, steps)


def streamed(pipeline, request, **options):
    with pipeline.stream(request, **options) as stream:
        return list(stream), stream.reply


def codes(noted):
    return [note.code for note in noted.notes]


def keyed(target, **options):
    return Target(target, api_key="test-key", **options)


def sse(*events):
    """A streamed response. Strings are sent as they are."""
    lines = (f"data: {event if isinstance(event, str) else json.dumps(event)}\n\n" for event in events)
    return httpx2.Response(200, headers={"content-type": "text/event-stream"}, content="".join(lines))


def canned(*responses, middlewares=(), **options):
    """The standard pipeline, without retries, in front of fixed responses, and the requests it posts."""
    queue, posted = list(responses), []

    def respond(request):
        posted.append(request)
        response = queue.pop(0) if len(queue) > 1 else queue[0]
        response = response(request) if callable(response) else response
        return (
            response
            if isinstance(response, httpx2.Response)
            else httpx2.Response(200, content=json.dumps(response))
        )

    if not any(isinstance(middleware, Retry) for middleware in middlewares):
        middlewares = (*middlewares, Retry(1))
    client = httpx2.Client(transport=httpx2.MockTransport(respond))
    return midline.standard(*middlewares, client=client, **options), posted


def outcome_of(way, pipeline, request):
    """The reply, by any of `WAYS`."""

    async def read_async():
        async with pipeline.astream(request) as stream:
            async for _ in stream:
                pass
        return stream.reply

    method, _, backend = way.partition("-")
    if backend:
        return anyio.run(
            read_async if method == "astream" else lambda: pipeline.acall(request), backend=backend
        )
    return streamed(pipeline, request)[1] if method == "stream" else pipeline.call(request)


def chat_reply(content="Hello.", finish_reason="stop", **message):
    return {"choices": [{"message": {"content": content, **message}, "finish_reason": finish_reason}]}


def walk(data):
    """Every object inside JSON data."""
    if isinstance(data, dict):
        yield data
    for child in data.values() if isinstance(data, dict) else data if isinstance(data, list) else ():
        yield from walk(child)


def blobs(body):
    """The opaque state in a request body."""
    keys = "signature", "encrypted_content", "thoughtSignature", "thought_signature"
    found = [node[key] for node in walk(body) for key in keys if node.get(key)]
    return [blob for blob in found if blob != "skip_thought_signature_validator"]


def unmarked(data):
    if isinstance(data, list):
        return [unmarked(item) for item in data]
    if not isinstance(data, dict):
        return data
    return {k: unmarked(v) for k, v in data.items() if k not in ("cache_control", "prompt_cache_breakpoint")}


def wire_messages(body):
    return body.get("messages") or body.get("input") or body["contents"]


def at(url, name, **options):
    """A target whose requests go to a loopback server."""
    return keyed(
        name, base_url=url + "/v1" * (Target(name, **options).api in ("chat", "responses")), **options
    )


@contextmanager
def server(handle, tls=None):
    """A loopback server that calls `handle(handler, body)` for each POST."""

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def do_POST(self):
            handle(self, self.rfile.read(int(self.headers["content-length"])))

        def reply(self, status, body, **headers):
            content = body if isinstance(body, bytes) else json.dumps(body).encode()
            self.send_response(status)
            for name, value in {
                "content-type": "application/json",
                "content-length": len(content),
                **headers,
            }.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(content)

        def begin_stream(self):
            self.send_response(200)
            self.send_header("content-type", "text/event-stream")
            self.send_header("transfer-encoding", "chunked")
            self.end_headers()

        def chunk(self, data):
            self.wfile.write(b"%x\r\n%b\r\n" % (len(data), data))

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as listening:
        if tls:
            listening.socket = tls.wrap_socket(listening.socket, server_side=True)
        thread = threading.Thread(target=listening.serve_forever, args=[0.01])
        thread.start()
        try:
            yield f"{'https' if tls else 'http'}://127.0.0.1:{listening.server_port}"
        finally:
            listening.shutdown()
            thread.join()
