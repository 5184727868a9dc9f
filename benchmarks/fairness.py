"""What one caller's heavy requests cost another caller of the same `midline serve` worker.

The bystander reads streams whose deltas the stub sends 10 ms apart, and asks `/health` ten times a second.
The other caller, with its own key, sends each load in turn and then all at once. All of it is on loopback.
"""

import argparse
import itertools
import json
import random
import re
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, closing
from functools import partial
from http.client import HTTPConnection

import httpx2
from gateway import HERE, isolate, midline
from workload import MODELS

LONGEST_GAP_MS, MEMORY_CAP_MIB = 250, 1280
PATH = "/anthropic/v1/messages"
SEEDS = itertools.count()


def asking(messages: list[dict], **fields) -> bytes:
    body = {"model": MODELS["anthropic"], "max_tokens": 1000, "messages": messages, **fields}
    return json.dumps(body).encode()


def text_of(size: int, line: Callable[[int], str]) -> str:
    lines = []
    while size > 0:
        lines.append(line(len(lines)))
        size -= len(lines[-1])
    return "".join(lines)


def log(chance: random.Random, size: int = 20_000_000, question: str = "What is wrong?") -> bytes:
    """A server's log, in which one line in a thousand has a credential."""

    def line(number: int) -> str:
        start = f"2027-01-02T10:{number // 60 % 60:02}:{number % 60:02}Z"
        if number % 1000 == 999:
            return f"{start} ERROR cannot reach postgres://app:{chance.randbytes(9).hex()}@db.example.com/a\n"
        request = f"request={chance.randbytes(8).hex()} user=zoë auth=ok cache_key=orders:{number}"
        return f'{start} INFO {request} msg="token refreshed" took={chance.randrange(900)}ms\n'

    return asking([{"role": "user", "content": f"{question}\n{text_of(size, line)}"}])


def javascript(chance: random.Random) -> bytes:
    def function(number: int) -> str:
        name = f"{chance.choice('abcdef')}{number}"
        return (
            f'{name}=(e,t)=>{{const s={{secret:t.secret,token:e.token,key:"{name}"}};return e.auth?s:n(t)}};'
        )

    return asking([{"role": "user", "content": text_of(5_000_000, function)}])


def history(chance: random.Random) -> bytes:
    messages = [{"role": "user", "content": "Go through all the files."}]
    for step in range(20_000):
        name = f"toolu_{chance.randbytes(12).hex()}"
        call = {"type": "tool_use", "id": name, "name": "read", "input": {"path": f"src/part_{step}.py"}}
        result = {
            "type": "tool_result",
            "tool_use_id": name,
            "content": f"def part_{step}():\n    return 1\n",
        }
        messages += {"role": "assistant", "content": [call]}, {"role": "user", "content": [result]}
    return asking(messages, tools=[{"name": "read", "input_schema": {"type": "object"}}])


LOADS = {
    "Two logs of 20 MB": [log] * 2,
    "One that the provider refuses": [partial(log, question="Refuse this.")],
    "5 MB of minified JavaScript": [javascript],
    "A cold history of 40,000 messages": [history],
    "All of those at once": [log, log, javascript, history],
    "300 logs of 12 KB at once": [partial(log, size=12_000)] * 300,
}


def send_load(url: str, name: str) -> float:
    """Post a load's requests at once, and give the seconds until all were answered."""
    bodies = [make(random.Random(f"{name} {next(SEEDS)}")) for make in LOADS[name]]
    connections = [HTTPConnection(url.removeprefix("http://")) for _ in bodies]
    for connection in connections:  # so that the requests really arrive together
        connection.request("GET", "/health")
        connection.getresponse().read()
    start = time.monotonic()
    for connection, body in zip(connections, bodies, strict=True):
        connection.request("POST", PATH, body, {"x-api-key": "heavy"})
    for connection, body in zip(connections, bodies, strict=True):
        with closing(connection):
            response = connection.getresponse()
            assert response.status == (400 if b"Refuse this." in body else 200), response.read()
    return time.monotonic() - start


class Bystander:
    """Notes the longest wait for a delta, for the start of a stream and for `/health`, in seconds."""

    def __init__(self, url: str) -> None:
        self._client = httpx2.Client(base_url=url, headers={"x-api-key": "bystander"}, timeout=600)
        self._longest = dict.fromkeys(("delta", "start", "health"), 0.0)
        self._threads = [threading.Thread(target=job, daemon=True) for job in (self._read, self._ask_health)]
        for thread in self._threads:
            thread.start()

    def take(self) -> dict[str, float]:
        time.sleep(1)  # for what the gateway does after its answer
        assert all(thread.is_alive() for thread in self._threads), "The bystander was refused."
        longest, self._longest = self._longest, dict.fromkeys(self._longest, 0.0)
        return longest

    def _note(self, kind: str, since: float) -> float:
        now = time.monotonic()
        self._longest[kind] = max(self._longest[kind], now - since)
        return now

    def _read(self) -> None:
        body = asking([{"role": "user", "content": "Answer slowly."}], stream=True)
        while True:
            last, kind = time.monotonic(), "start"
            with self._client.stream("POST", PATH, content=body) as response:
                for _ in response.raise_for_status().iter_raw():
                    last, kind = self._note(kind, last), "delta"

    def _ask_health(self) -> None:
        while True:
            asked = time.monotonic()
            self._client.get("/health").raise_for_status()
            self._note("health", asked)
            time.sleep(0.1)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--python", default=sys.executable, help="that of another install of midline")
    parser.add_argument("--pipeline", metavar="MODULE:NAME", help="as for midline serve")
    parser.add_argument("--loads", metavar="PATTERN", default="", help="only the rows whose label has this")
    options = parser.parse_args()
    isolate()
    with ExitStack() as stack:
        other_caller = stack.enter_context(ProcessPoolExecutor(1))
        other_caller.submit(int).result()  # so that it is forked before there are threads
        command = [sys.executable, HERE / "stub.py"]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        stub = stack.enter_context(subprocess.Popen(command, **pipes))
        program = [options.python, "-m", "midline", "serve"]
        program += ["--pipeline", options.pipeline] if options.pipeline else []
        server = midline(stack, f"http://127.0.0.1:{int(stub.stdout.readline())}", *program)
        server.post("anthropic", [{"role": "user", "content": "password=Tr0ub4dor-9"}])  # for lazy imports
        bystander, is_met = Bystander(server.url), True
        bystander.take()
        print(
            "| The other caller sends | Answered in | Longest gap | Slowest start | Slowest /health | Peak |"
        )
        print("|---" * 6 + "|")
        for name in filter(re.compile(options.loads).search, LOADS):
            seconds = other_caller.submit(send_load, server.url, name).result()
            longest = bystander.take()
            peak = server.peak_mib()
            waits = " | ".join(f"{wait * 1000:.0f} ms" for wait in longest.values())
            print(f"| {name} | {seconds:.1f} s | {waits} | {peak:.0f} MiB |", flush=True)
            is_met &= longest["delta"] * 1000 < LONGEST_GAP_MS and peak < MEMORY_CAP_MIB
        threading.excepthook = lambda _: None  # the bystander's connections are about to break
    sys.exit(None if is_met else f"A gap was over {LONGEST_GAP_MS} ms, or memory over {MEMORY_CAP_MIB} MiB.")
