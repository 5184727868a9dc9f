"""The CPU that it takes to search text for credentials, beside Kingfisher and any other checkout of midline.

    python benchmarks/scanning.py [--against OTHER/src] [--minified FILE.js] [--source FOLDER]

The source is Python's standard library, unless a folder is given. The minified JavaScript is the largest such
file that the peers install, unless one is given. Kingfisher only matches: it verifies nothing.
"""

import argparse
import json
import os
import random
import subprocess
import sys
import sysconfig
import time
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path

from hostile_input import DENSE, hostile_texts

SIZE = 4 * 2**20
HOSTILE_SIZE = 2**17
SUFFIXES = (".py", ".ts", ".go", ".rs", ".java")
MESSAGES = [
    "Can you look at why the nightly export fails on large accounts? It worked until we upgraded on Monday.",
    "The login page says that my password is wrong, and the reset token in the mail has expired. What now?",
]


def source(folder: Path) -> list[str]:
    """Files drawn at random, each searched by itself as a tool's result is."""
    paths = sorted(path for path in folder.rglob("*") if path.suffix in SUFFIXES and path.is_file())
    paths = [path for path in paths if not {"site-packages", "test"} & set(path.relative_to(folder).parts)]
    random.Random(0).shuffle(paths)
    texts: list[str] = []
    while paths and sum(map(len, texts)) < SIZE:
        texts.append(paths.pop().read_text("utf-8", "replace"))
    return texts


def logs() -> list[str]:
    """Made-up lines of a web server, an application, sshd and a JSON logger. One in 1,000 has a token."""
    draw = random.Random(0)

    def line() -> str:
        stamp = f"2026-03-{draw.randint(10, 28)}T{draw.randint(10, 23)}:{draw.randint(10, 59)}:07.123Z"
        host, trace, number = (
            f"192.0.2.{draw.randint(1, 254)}",
            draw.randbytes(8).hex(),
            draw.randint(1, 9999),
        )
        path = draw.choice(
            ["/api/orders", "/api/cart", "/static/app.js", "/health", "/auth/login", "/search"]
        )
        request = f'"GET {path}?page={number} HTTP/1.1"'
        kinds = {
            f'{host} - - [{stamp}] {request} 200 {number} "https://shop.example/"': 400,
            f"{stamp} INFO  [worker-3] OrderService: order {number} saved in 12 ms trace={trace}": 300,
            json.dumps({"time": stamp, "level": "info", "path": path, "status": 200, "trace_id": trace}): 200,
            f"{stamp} DEBUG cache miss key=orders:{number} ttl=60": 50,
            json.dumps({"time": stamp, "error": f'Timeout\n  File "app.py", line {number}\n'}): 25,
            f"{stamp} sshd[{number}]: Failed password for root from {host} port {number} ssh2": 24,
            f"{stamp} DEBUG GET /callback?access_token={trace * 2}": 1,
        }
        return draw.choices(list(kinds), list(kinds.values()))[0]

    return ["\n".join(line() for _ in range(500)) for _ in range(SIZE // 50_000)]


def minified(path: Path | None) -> list[str]:
    installed = Path(sysconfig.get_path("purelib")).rglob("*.js")
    path = path or max(installed, key=lambda path: path.stat().st_size)
    return [path.read_text("utf-8", "replace")[:SIZE]]


def scanner(name: str) -> Callable[[str], object]:
    if name == "Kingfisher":
        from kingfisher_sdk import Scanner

        return Scanner().scan
    from midline.sensitive.credentials import find_credentials

    return find_credentials


def seconds(scan: Callable[[str], object], texts: list[str], runs: int = 3) -> float:
    """The least of a few runs."""
    timings = []
    for _ in range(runs):
        begun = time.process_time()
        for text in texts:
            scan(text)
        timings.append(time.process_time() - begun)
    return min(timings)


def measure(name: str, options: argparse.Namespace) -> None:
    scan = scanner(name)
    print(name, flush=True)
    for kind, texts in (
        ("source", source(options.source)),
        ("logs", logs()),
        ("minified", minified(options.minified)),
    ):
        print(f"  {kind}: {seconds(scan, texts) / sum(map(len, texts)) * 2**20 * 1000:.1f} ms a MiB")
    for message in MESSAGES:
        print(f"  {message[:28]}...: {seconds(scan, [message] * 1000) * 1000:.1f} µs")
    hostile = {kind: seconds(scan, [text], 1) for kind, text in hostile_texts(HOSTILE_SIZE).items()}
    dense = {kind: hostile.pop(kind) for kind in map(repr, DENSE)}
    for group, timings in ("hostile", hostile), ("dense", dense):
        worst = max(timings, key=timings.__getitem__)
        print(
            f"  {group}, at worst: {timings[worst] / HOSTILE_SIZE * 2**20:.2f} s a MiB ({worst})", flush=True
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--against", help="the src folder of another checkout")
    parser.add_argument("--minified", type=Path)
    parser.add_argument("--source", type=Path, default=Path(sysconfig.get_path("stdlib")))
    parser.add_argument("--only", help=argparse.SUPPRESS)
    options = parser.parse_args()
    measure(options.only or "midline", options)
    if options.against and not options.only:
        command = [sys.executable, *sys.argv, "--only", options.against]
        subprocess.run(command, env={**os.environ, "PYTHONPATH": options.against}, check=True)
    if find_spec("kingfisher_sdk") and not options.only:
        measure("Kingfisher", options)
