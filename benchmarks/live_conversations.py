"""The CPU of a gateway request as more conversations take turns on one worker than its memory holds.

Each has 400 messages, about 0.6 MB. A figure is the mean over one whole round of them, after two others.
"""

import subprocess
import sys
from contextlib import ExitStack

from clients.bare import Client
from gateway import HERE, isolate, midline

API, STEPS = "anthropic", 200

if __name__ == "__main__":
    isolate()
    python = sys.argv[1] if len(sys.argv) > 1 else sys.executable
    print("| Live conversations | CPU for a request | Peak |\n|---|---|---|")
    for live in 32, 44, 50, 56, 64, 96, 192:
        with ExitStack() as stack:
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
            stub = stack.enter_context(subprocess.Popen([sys.executable, HERE / "stub.py"], **pipes))
            url = f"http://127.0.0.1:{int(stub.stdout.readline())}"
            server, maker = midline(stack, url, python, "-m", "midline", "serve"), Client(API, url)
            histories = [
                [
                    {"role": "user", "content": f"Why does build {build} fail?"},
                    *(message for step in range(STEPS) for message in maker.messages(build + step)),
                ]
                for build in range(1000, 1000 * (live + 1), 1000)
            ]
            for lap in range(3):
                start = server.cpu_ms()
                for number, history in enumerate(histories, 1):
                    server.post(API, history)
                    history += maker.messages(1000 * number + STEPS + lap)
            print(
                f"| {live} | {(server.cpu_ms() - start) / live:.1f} ms | {server.peak_mib():.0f} MiB |",
                flush=True,
            )
