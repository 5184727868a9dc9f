"""A loopback provider that does as little as it can. It prints its port, and runs until its input closes."""

import re
import sys
import threading
import time
from functools import cache
from http.client import responses
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import orjson
from workload import DELTAS, SLOW_DELTAS, STATE_MARK, reply_body

PAUSE_SECONDS = 0.01


def events(api: str, deltas: int) -> list[dict]:
    words = [f"w{number:04} " for number in range(deltas)]
    whole, text = reply_body(api, 0), "".join(words)
    if api == "anthropic":
        return [
            {"type": "message_start", "message": whole | {"content": [], "stop_reason": None}},
            {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}},
            *(
                {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": w}}
                for w in words
            ),
            {"type": "content_block_stop", "index": 0},
            {
                "type": "message_delta",
                "delta": {"stop_reason": "end_turn"},
                "usage": {"output_tokens": deltas},
            },
            {"type": "message_stop"},
        ]
    part = {"type": "output_text", "text": text, "annotations": []}
    item = {"type": "message", "id": "msg_1", "role": "assistant", "status": "completed", "content": [part]}
    place = {"item_id": "msg_1", "output_index": 0, "content_index": 0}
    listed = [
        {"type": "response.created", "response": whole | {"output": [], "status": "in_progress"}},
        {"type": "response.output_item.added", "output_index": 0, "item": item | {"content": []}},
        {"type": "response.content_part.added", **place, "part": part | {"text": ""}},
        *({"type": "response.output_text.delta", **place, "delta": w, "logprobs": []} for w in words),
        {"type": "response.output_item.done", "output_index": 0, "item": item},
        {"type": "response.completed", "response": whole | {"output": [item]}},
    ]
    return [event | {"sequence_number": number} for number, event in enumerate(listed)]


@cache
def stream_of(api: str, deltas: int) -> list[bytes]:
    return [b"event: %s\ndata: %s\n\n" % (e["type"].encode(), orjson.dumps(e)) for e in events(api, deltas)]


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    states_seen = 0

    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers["content-length"]))
        api = "anthropic" if "/messages" in self.path else "responses"
        Handler.states_seen = states = body.count(STATE_MARK.encode())
        if b"Refuse this." in body:
            error = {"type": "invalid_request_error", "message": "prompt is too long: 5000000 tokens"}
            self.answer("application/json", orjson.dumps({"type": "error", "error": error}), status=400)
        elif b"slowly" in body:
            self.trickle(stream_of(api, SLOW_DELTAS))
        elif b'"stream":true' in body or b'"stream": true' in body:
            self.answer("text/event-stream", b"".join(stream_of(api, DELTAS)))
        else:
            # No provider gives two conversations one id, so a build's number is where its steps begin.
            build = re.search(rb"build (\d+)", body)
            self.answer(
                "application/json", orjson.dumps(reply_body(api, states + (int(build[1]) if build else 0)))
            )

    def do_GET(self) -> None:
        """How many blobs of state the last request held."""
        self.answer("application/json", b"%d" % Handler.states_seen)

    def answer(self, content_type: str, content: bytes, status: int = 200) -> None:
        headers = f"content-type: {content_type}\r\ncontent-length: {len(content)}"
        self.wfile.write(f"HTTP/1.1 {status} {responses[status]}\r\n{headers}\r\n\r\n".encode() + content)

    def trickle(self, stream: list[bytes]) -> None:
        """Send each event on its own, as a model does that is still writing."""
        self.wfile.write(
            b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n"
        )
        for event in *stream, b"":
            self.wfile.write(b"%x\r\n%b\r\n" % (len(event), event))
            time.sleep(PAUSE_SECONDS)


if __name__ == "__main__":
    ThreadingHTTPServer.request_queue_size = 1024
    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    print(server.server_port, flush=True)
    sys.stdin.read()
