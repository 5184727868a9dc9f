"""How time and memory grow with a history, and what starting up costs beside the peers."""

import gc
import os
import statistics
import subprocess
import sys
import time
import tracemalloc
from contextlib import ExitStack

from clients.ours import Client
from overhead import start

FIRST_RENDER = (
    "import midline;"
    "midline.standard().render(midline.Request('anthropic/claude-sonnet-5-6', [midline.User('Hi')]))"
)
IMPORTS = [
    "import litellm",
    "import pydantic_ai",
    "import pydantic_ai.models.openai",
    "import pydantic_ai.models.anthropic",
    "import langchain_openai",
    "import langchain_anthropic",
]


def cpu_ms(action, *arguments) -> float:
    begun = time.process_time()
    action(*arguments)
    return (time.process_time() - begun) * 1e3


def growth(client: Client, messages: int) -> list[float]:
    steps = messages // 2 - 1
    base = client.history(steps - 1)
    saved = client.save(client.extended(base, steps - 1))
    warm = statistics.median(cpu_ms(client.call, client.extended(base, steps - 1)) for _ in range(15))
    del base
    cold = statistics.median(cpu_ms(lambda: client.call(client.load(saved))) for _ in range(7))

    tracemalloc.start()
    history = client.load(saved)
    client.call(history)
    held, peak = tracemalloc.get_traced_memory()
    del history
    gc.collect()
    left = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    return [warm, cold, *(size / 2**20 for size in (len(saved), held, peak, left))]


def start_up(statement: str) -> tuple[float, float]:
    """Milliseconds, and the process's peak memory in MiB."""
    program = (
        f"import time; begun = time.perf_counter(); {statement}; print((time.perf_counter() - begun) * 1e3);"
        "print(int(open('/proc/self/status').read().split('VmHWM:')[1].split()[0]) / 1024)"
    )
    environment = os.environ | {"LITELLM_OFFLINE_MODE": "true", "LITELLM_MODE": "PRODUCTION"}
    milliseconds, memory = subprocess.check_output([sys.executable, "-c", program], env=environment).split()
    return float(milliseconds), float(memory)


def main() -> None:
    statements = ["import midline", FIRST_RENDER, *IMPORTS]
    rounds = [[start_up(statement) for statement in statements] for _ in range(7)]
    print("| Start-up | ms | MiB |\n|---|---|---|")
    for statement, runs in zip(statements, zip(*rounds, strict=True), strict=True):
        milliseconds, memory = map(statistics.median, zip(*runs, strict=True))
        label = "`import midline` and a first render" if statement is FIRST_RENDER else f"`{statement}`"
        print(f"| {label} | {milliseconds:.0f} | {memory:.0f} |", flush=True)

    print("\n| Messages | Next call, ms | Load and call, ms | Archive, MiB | Held | Peak | Left after |")
    print("|---" * 7 + "|")
    with ExitStack() as stack:
        client = Client("anthropic", f"http://127.0.0.1:{int(start(stack, 'stub.py').stdout.readline())}")
        for messages in 2000, 20_000:
            print(f"| {messages:,} | {' | '.join(f'{figure:.1f}' for figure in growth(client, messages))} |")


if __name__ == "__main__":
    main()
