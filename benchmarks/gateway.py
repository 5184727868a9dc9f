"""The CPU of `midline serve` beside that of LiteLLM's proxy, on the same requests to one loopback stub.

They take turns, and each server's own process is measured. midline runs `standard()` with its default kind of
store and its log. LiteLLM has one worker, a master key, and no database, guardrail or callback.
Usage: gateway.py PATH_OF_THE_LITELLM_PROGRAM
"""

import itertools
import json
import os
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path

import httpx2
from clients.bare import Client
from workload import DELTAS, MODELS, SLOW_DELTAS, agent_fields

KEY, ROUNDS = "sk-" + "benchmark" * 3, 5
HERE = Path(__file__).parent
BUILDS = itertools.count(1000, 1000)
OFFLINE = {
    "LITELLM_OFFLINE_MODE": "true",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LITELLM_MODE": "PRODUCTION",
}
PATHS = {"anthropic": "/v1/messages", "responses": "/v1/responses"}
PROVIDERS = {"anthropic": "anthropic", "responses": "openai"}


class Server:
    def __init__(
        self, stack: ExitStack, command: list[str], health: str, prefixes: dict[str, str], **variables
    ) -> None:
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        arguments = [*command, "--host", "127.0.0.1", "--port", str(port)]
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        self._process = stack.enter_context(subprocess.Popen(arguments, env=os.environ | variables, **quiet))
        stack.callback(self._process.kill)
        self._prefixes, headers = (
            prefixes,
            {"authorization": f"Bearer {KEY}", "anthropic-version": "2026-10-21"},
        )
        self._http = httpx2.Client(base_url=f"http://127.0.0.1:{port}", headers=headers, timeout=120)
        while self._process.poll() is None:
            with suppress(httpx2.TransportError):
                self._http.get(health)
                break
            time.sleep(0.5)

    def cpu_ms(self) -> float:
        """Of all its threads, by Linux's clock for a process."""
        return time.clock_gettime(~self._process.pid << 3 | 2) * 1000

    def post(self, api: str, history: list, **fields) -> str:
        limit = {"max_tokens": 1000, "messages": history} if api == "anthropic" else {"input": history}
        body = {"model": MODELS[api], **limit, **fields}
        return self._http.post(self._prefixes.get(api, "") + PATHS[api], json=body).raise_for_status().text


def servers(stack: ExitStack, url: str) -> list[Server]:
    folder, bases = (
        Path(stack.enter_context(tempfile.TemporaryDirectory())),
        {"anthropic": url, "responses": f"{url}/v1"},
    )
    listed = [
        {
            "model_name": model,
            "litellm_params": {
                "model": f"{PROVIDERS[api]}/{model}",
                "api_base": bases[api],
                "api_key": "key",
            },
        }
        for api, model in MODELS.items()
    ]
    (folder / "litellm.yaml").write_text(json.dumps({"model_list": listed}))
    upstreams = [f"--upstream={PROVIDERS[api]}={base}" for api, base in bases.items()]
    ours = [sys.executable, "-m", "midline", "serve", *upstreams, f"--store={folder}/side.db"]
    theirs = [sys.argv[1], f"--config={folder}/litellm.yaml", "--telemetry=False"]
    in_memory = [sys.executable, str(HERE / "gateway_in_memory.py"), *upstreams]
    bare = [sys.executable, str(HERE / "bare_relay.py"), url]
    prefixes = {api: f"/{name}" for api, name in PROVIDERS.items()}
    return [
        Server(stack, ours, "/health", prefixes),
        Server(stack, theirs, "/health/liveliness", {}, LITELLM_MASTER_KEY=KEY, **OFFLINE),
        Server(stack, in_memory, "/health", prefixes),
        Server(stack, bare, "/", {}),
    ]


def converse(server: Server, api: str, url: str, steps: range, at_once: int = 1, **fields) -> float:
    """The CPU for each of those steps of new conversations."""
    maker, builds = Client(api, url), [next(BUILDS) for _ in range(at_once)]
    histories = {build: [{"role": "user", "content": f"Why does build {build} fail?"}] for build in builds}

    def go_on(build: int, some: range) -> None:
        for step in some:
            server.post(api, histories[build], **fields)
            histories[build] = maker.extended(histories[build], build + step)

    for build in builds:
        go_on(build, range(steps.start))
    start = server.cpu_ms()
    with ThreadPoolExecutor(at_once) as threads:
        list(threads.map(go_on, builds, [steps] * at_once))
    time.sleep(0.2)  # for work that it does after its answer
    assert httpx2.get(url).json() == steps.stop - 1, "some state was not sent"
    return (server.cpu_ms() - start) / len(steps) / at_once


def stream(server: Server, api: str, words: str, deltas: int = DELTAS) -> float:
    start = server.cpu_ms()
    assert f"w{deltas - 1:04}" in server.post(api, [{"role": "user", "content": f"Hi. {words}"}], stream=True)
    time.sleep(0.2)
    return (server.cpu_ms() - start) / deltas * 1000


if __name__ == "__main__":
    with ExitStack() as stack:
        command = [sys.executable, HERE / "stub.py"]
        stub = stack.enter_context(subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE))
        url = f"http://127.0.0.1:{int(stub.stdout.readline())}"
        running, request = servers(stack, url), partial(converse, url=url, steps=range(10))
        cases = {
            "A request, 1 to 20 messages": request,
            "The same, 16 at once": partial(request, at_once=16),
            "The same, with a system prompt and 20 tools": lambda server, api: request(
                server, api, **agent_fields(api)
            ),
            "A request, 180 to 200 messages": partial(request, steps=range(90, 100)),
            "1,000 deltas at once": partial(stream, words=""),
            "The same, after masking a value": partial(stream, words="password=Tr0ub4dor-9"),
            "1,000 deltas, 10 ms apart": partial(stream, words="Answer slowly.", deltas=SLOW_DELTAS),
        }
        print("| Median CPU in ms | LiteLLM's proxy | midline | Its store in memory | Bare relay |")
        print("|---|---|---|---|---|")
        for label, case in cases.items():
            for api in MODELS:
                rounds = [[case(server, api) for server in running] for _ in range(ROUNDS + 1)]
                ours, theirs, in_memory, bare = map(statistics.median, zip(*rounds[1:], strict=True))
                shares = " | ".join(f"{ms:.1f} ({ms / theirs:.2f})" for ms in (ours, in_memory, bare))
                print(f"| {label}, {api.capitalize()} | {theirs:.1f} | {shares} |", flush=True)
