"""A task with screenshots on the fake provider, behind a host that limits bodies. All of it is simulated."""

import json
import struct
import zlib
from base64 import b64encode

import httpx2

import midline
from midline import Image, Request, System, Target, Tool, ToolResult, User
from midline.testing import Call, FakeProvider, MemoryStore, Say

from long_task import SUMMARY, TASK, asks_for_summary

HOST = "http://127.0.0.1:1"


def screenshot(size):
    def chunk(kind, data):
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    rows = max(1, size // 1001)
    head = chunk(b"IHDR", struct.pack(">IIBBBBB", 1000, rows, 8, 0, 0, 0, 0))
    pixels = chunk(b"IDAT", zlib.compress(bytes(1001 * rows), 0))
    return Image(b"\x89PNG\r\n\x1a\n" + head + pixels + chunk(b"IEND", b""), "image/png")


class Task:
    """`limits` are the profile's. The host refuses a body over `host_bytes`, of which midline is not told."""

    def __init__(self, model, *middlewares, host_bytes=2**30, summary=SUMMARY, **limits):
        step = Say("Next.", reasoning="Look again.", calls=[Call("look")])
        self.fake = FakeProvider(lambda body: Say(summary) if asks_for_summary(body) else step)
        self.model, self.prompt, self.tools = model, "Be brief.", {"look": "Takes a look."}
        self.history, self.refused, self.notes = [], 0, []

        def host(request):
            if len(request.content) <= host_bytes:
                return self.fake.transport.handle_request(request)
            self.refused += 1
            return httpx2.Response(413, text="<h1>413 Request Entity Too Large</h1>")

        self.limits = limits
        self.pipeline = midline.standard(
            *middlewares, client=httpx2.Client(transport=httpx2.MockTransport(host))
        )

    @property
    def request(self):
        target = Target(self.model, api_key="k", base_url=HOST, profile=self.limits)
        tools = [Tool(name, description) for name, description in self.tools.items()]
        return Request(target, [System(self.prompt), User(TASK), *self.history], tools=tools)

    def step(self, *result):
        """Make one call, answer it with `result`, and return the reply's notes."""
        reply = self.pipeline.call(self.request)
        self.history += reply, ToolResult(reply.tool_calls[0].id, result)
        return reply.notes


class ClientTask(Task):
    """The same task from a client that speaks Anthropic's format, and keeps nothing of midline's."""

    def __init__(self, model, *middlewares, **options):
        task = self

        class Watch(midline.Middleware):
            needs_loop = False

            async def around(self, request, call_next):
                reply = await call_next(request)
                task.notes = reply.notes
                return reply

        super().__init__(model, *middlewares, Watch(), **options)
        self.client = midline.http_client(self.pipeline, store=MemoryStore(), provider="anthropic")

    def step(self, *result):
        tools = [
            {"name": name, "description": description, "input_schema": {"type": "object"}}
            for name, description in self.tools.items()
        ]
        body = {
            "model": self.model.partition("/")[2],
            "max_tokens": 4000,
            "system": self.prompt,
            "tools": tools,
        }
        body["messages"] = [{"role": "user", "content": TASK}, *self.history]
        headers = {"x-api-key": "k", "anthropic-version": "2023-06-01", "content-type": "application/json"}
        response = self.client.post(f"{HOST}/v1/messages", content=json.dumps(body), headers=headers)
        assert response.status_code == 200, response.text
        content = response.json()["content"]
        answer = {
            "type": "tool_result",
            "tool_use_id": content[-1]["id"],
            "content": list(map(block, result)),
        }
        self.history += {"role": "assistant", "content": content}, {"role": "user", "content": [answer]}
        return self.notes


def block(part):
    if isinstance(part, str):
        return {"type": "text", "text": part}
    source = {"type": "base64", "media_type": part.media_type, "data": b64encode(part.data).decode()}
    return {"type": "image", "source": source}
