"""The CPU that Route and Budget add to a call. Pipelines take turns, so noise falls on all alike.

An argument is the URL of a PostgreSQL database to measure too. The server's own CPU is not counted.
"""

import statistics
import sys
import time
from tempfile import TemporaryDirectory

import httpx2

import midline
from midline import Request, Target, User
from midline.middlewares import Budget, Route

MODEL = "anthropic/claude-sonnet-5-6"
ROUNDS, CALLS = 15, 100
REPLY = {
    "type": "message",
    "role": "assistant",
    "content": [{"type": "text", "text": "OK"}],
    "stop_reason": "end_turn",
    "usage": {"input_tokens": 100, "output_tokens": 2},
}


def main(folder: str) -> None:
    target = Target(MODEL, api_key="key")
    cases = {
        "standard()": [],
        "Route, by a function": [Route(lambda _: target)],
        "Route, over three keys": [Route({Target(MODEL, api_key=key): 1 for key in "abc"})],
        "Budget, in memory": [Budget(dollars=1e9)],
        "Budget, in SQLite": [Budget(dollars=1e9, store=f"{folder}/budget.db")],
    }
    if sys.argv[1:]:
        cases["Budget, in PostgreSQL"] = [Budget(dollars=1e9, store=sys.argv[1])]
    client = httpx2.Client(transport=httpx2.MockTransport(lambda _: httpx2.Response(200, json=REPLY)))
    calls = {}
    for name, middlewares in cases.items():
        pipeline, history = midline.standard(*middlewares, client=client), [User("Hi")]
        for _ in range(5):
            history += [pipeline.call(Request(target, history)), User("Go on.")]
        calls[name] = pipeline, Request(target, history, metadata={"tenant": "acme"})

    seconds = {name: [] for name in cases}
    for _ in range(ROUNDS):
        for name, (pipeline, request) in calls.items():
            start = time.process_time()
            for _ in range(CALLS):
                pipeline.call(request)
            seconds[name].append((time.process_time() - start) / CALLS)
    base = statistics.median(seconds.pop("standard()"))
    print(f"standard(): {base * 1000:.2f} ms")
    for name, each in seconds.items():
        print(f"{name}: {(statistics.median(each) - base) * 1000:+.2f} ms")


with TemporaryDirectory() as temporary:
    main(temporary)
