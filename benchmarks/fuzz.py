"""Mutates archives, request bodies, replies and streams for a bounded time. Only `MidlineError` may come out.

python benchmarks/fuzz.py [SECONDS] [FOLDER OF RECORDINGS]
"""

import json
import random
import re
import sys
import time
import traceback
from collections import Counter
from pathlib import Path

import httpx2

import midline
from midline import Request, Target, ToolResult, User
from midline.middlewares import AmbientContext
from midline.testing import FakeProvider, play
from midline.transports import Answer

TARGETS = [
    "anthropic/claude-sonnet-5-6",
    "openai/gpt-5.6",
    "gemini/gemini-3.5-flash",
    "openrouter/anthropic/claude-opus-5",
]
ODD = [
    None,
    True,
    0,
    -1,
    10**30,
    1.5,
    "",
    "x",
    "\ud800",
    "{",
    "text",
    "tool_use",
    [],
    [123],
    [[]],
    [{}],
    {},
    {"type": "text"},
]

rng = random.Random(int(time.time()))
standard = midline.standard()


def mutated(data):
    """`data` with one value somewhere in it dropped, repeated or replaced."""
    if not data or not isinstance(data, dict | list) or rng.random() < 0.04:
        return (
            data[: rng.randrange(len(data))]
            if data and isinstance(data, str) and rng.random() < 0.3
            else rng.choice(ODD)
        )
    data = data.copy()
    key = rng.choice(list(data)) if isinstance(data, dict) else rng.randrange(len(data))
    if (move := rng.random()) < 0.08:
        del data[key]
    elif move < 0.14 and isinstance(data, list):
        data.insert(rng.randrange(len(data)), data[key])
    else:
        data[key] = mutated(data[key])
    return data


class Replying:
    def __init__(self, reply, status=200):
        self.reply, self.status = reply, status

    async def send(self, post, on_data, *, blocking):
        if on_data is None:
            return Answer(self.status, {}, json.dumps(self.reply).encode())
        for event in self.reply:
            await on_data(event if event == "[DONE]" else json.dumps(event))
        return Answer(200, {}, None)


def use(history):
    """What loads must also save, and render for any target."""
    history = midline.loads(midline.dumps(history))
    for target in TARGETS:
        standard.render(Request(target, [User("Hi"), *history]))
        standard.render(Request(target, history))


def receive(target, reply, stream):
    pipeline = midline.Pipeline(
        standard.middlewares[2:], transport=Replying(reply, rng.choice([200] * 9 + [400]))
    )
    request = Request(target, [User("Hi")])
    if stream:
        with pipeline.stream(request) as events:
            turn = events.reply
    else:
        turn = pipeline.call(request)
    use([turn, *(ToolResult(call.id) for call in turn.tool_calls)])


def events_of(sse):
    return [
        line if line == "[DONE]" else json.loads(line) for line in re.findall(r"^data: ?(.*?)\r?$", sse, re.M)
    ]


def seeds(folder):
    for target in TARGETS:
        start = Request(target, [User("Use AKIAIOSFODNN7EXAMPLE.")], tools=[midline.Tool("read")])
        playback = play(midline.standard(AmbientContext(day="Monday", pinned=True)), start, requests=2)
        wire = playback.wires[-1]
        yield (
            "archive",
            json.loads(midline.dumps(playback.history)),
            lambda data: use(midline.loads(json.dumps(data))),
        )
        exchange = {"api": Target(target).api, "model": Target(target).model, "request": wire.body}
        with httpx2.Client(transport=FakeProvider().transport, headers=wire.headers) as client:
            yield from from_exchange(exchange | {"reply": client.post(wire.url, json=wire.body).json()})
            url = wire.url.replace(":generateContent", ":streamGenerateContent?alt=sse")
            flag = {} if "contents" in wire.body else {"stream": True}
            yield from from_exchange(exchange | {"sse": client.post(url, json=wire.body | flag).text})
    for path in Path(folder).glob("*/*.json") if folder else ():
        for exchange in json.loads(path.read_bytes())["exchanges"] if path.stat().st_size < 40_000 else ():
            yield from from_exchange(exchange)


def from_exchange(exchange):
    target = next(Target(name) for name in TARGETS if Target(name).api == exchange["api"])
    if body := exchange["request"]:
        yield "body", body, lambda data: standard.render(midline.read_request(data))
        yield "explain", body, lambda data: str(midline.explain(body, data))
    if exchange.get("sse"):
        yield (
            "stream",
            events_of(exchange["sse"]),
            lambda data: receive(target, data if isinstance(data, list) else [data], True),
        )
    else:
        yield "reply", exchange["reply"], lambda data: receive(target, data, False)


def main(seconds="60", folder=None):
    corpus, runs, crashes = {}, Counter(), {}
    for kind, *seed in seeds(folder):
        corpus.setdefault(kind, []).append(seed)
    deadline = time.monotonic() + float(seconds)
    while time.monotonic() < deadline:
        data, run = rng.choice(corpus[kind := rng.choice(list(corpus))])
        for _ in range(rng.randint(1, 3)):
            data = mutated(data)
        runs[kind] += 1
        try:
            run(data)
        except Exception as error:
            # A built-in that trips is wrapped as a MidlineError, but it is a fault all the same.
            if isinstance(error, midline.MiddlewareError) or not isinstance(error, midline.MidlineError):
                frame = traceback.extract_tb((error.__cause__ or error).__traceback__)[-1]
                crashes.setdefault((kind, frame.filename, frame.lineno), f"{frame.line}\n    {error!r:.200}")
    for place, what in crashes.items():
        print(*place, what)
    print(f"{dict(runs)}: {len(crashes)} faults")
    return bool(crashes)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
