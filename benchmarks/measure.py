"""Measures one client in a process of its own. It reads `api case messages` lines and answers each."""

import os
import sys
import time
from functools import cache
from importlib import import_module

import httpx2
from workload import DELTAS

os.environ |= {"LITELLM_OFFLINE_MODE": "true", "LITELLM_MODE": "PRODUCTION", "LANGSMITH_TRACING": "false"}
NAME, URL = sys.argv[1:]
stub = httpx2.Client(base_url=URL)


@cache
def prepared(api: str, messages: int):
    """A client, and a history that is one step short."""
    client = import_module(f"clients.{NAME}").Client(api, URL)
    return client, client.history(messages // 2 - 2)


def cpu_seconds(api: str, case: str, messages: int) -> float:
    client, base = prepared(api, messages)
    steps = messages // 2 - 1
    history = client.extended(base, steps - 1)
    saved = client.save(history) if case == "load" else None
    if NAME != "ours":  # which has just made this call, to get its new turn
        client.call(base)

    start = time.process_time()
    if case == "stream":
        assert client.stream(history) >= DELTAS - 1
    else:
        client.call(client.load(saved) if saved else history)
    seconds = time.process_time() - start

    assert stub.get("/").json() == steps, f"{NAME} did not send all the reasoning state"
    return seconds / DELTAS if case == "stream" else seconds


for line in sys.stdin:
    api, case, messages = line.split()
    print(cpu_seconds(api, case, int(messages)), flush=True)
