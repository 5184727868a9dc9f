"""One loopback server for every cloud. It keeps what it is sent, and the fake provider answers."""

import base64
import json
import struct
from contextlib import contextmanager
from typing import NamedTuple
from zlib import crc32

import httpx2

from midline.testing import FakeProvider

from support import server


class Seen(NamedTuple):
    url: str
    headers: dict
    body: dict


def frame(payload, **headers):
    """One message of an AWS event stream."""
    head = b""
    for name, value in headers.items():
        name = ":" + name.replace("_", "-")
        head += bytes([len(name)]) + name.encode() + b"\7" + struct.pack("!H", len(value)) + value.encode()
    payload = json.dumps(payload).encode()
    prelude = struct.pack("!II", 16 + len(head) + len(payload), len(head))
    message = prelude + struct.pack("!I", crc32(prelude)) + head + payload
    return message + struct.pack("!I", crc32(message))


def as_frames(events):
    data = [line[6:] for line in events.splitlines() if line.startswith(b"data: ")]
    chunks = ({"bytes": base64.b64encode(each).decode()} for each in data)
    return b"".join(frame(chunk, message_type="event", event_type="chunk") for chunk in chunks)


class Stub:
    def __init__(self, script):
        self.fake, self.seen, self.url = FakeProvider(script), [], ""
        self.transport = httpx2.HTTPTransport()

    def handle(self, handler, content):
        url = f"https://{handler.headers['host']}{handler.path}"
        headers = {name.lower(): value for name, value in handler.headers.items()}
        self.seen.append(Seen(url, headers, json.loads(content)))
        answer = httpx2.Client(transport=self.fake.transport).post(url, headers=headers, content=content)
        content, kind = answer.content, answer.headers["content-type"]
        if answer.is_success and url.endswith("invoke-with-response-stream"):
            content, kind = as_frames(content), "application/vnd.amazon.eventstream"
        handler.reply(answer.status_code, content, **{"content-type": kind})

    def client(self):
        """It sends every request here, and leaves the cloud's name in `Host`."""
        local = httpx2.URL(self.url)

        def redirect(request):
            request.url = request.url.copy_with(scheme="http", host=local.host, port=local.port)
            return self.transport.handle_request(request)

        return httpx2.Client(transport=httpx2.MockTransport(redirect))


@contextmanager
def cloud_stub(script=()):
    stub = Stub(script)
    with server(stub.handle) as stub.url, stub.transport:
        yield stub
