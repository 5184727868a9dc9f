"""Peak memory of `midline audit` on a log of 1 GB, made of interleaved agent conversations."""

import itertools
import json
import resource
import subprocess
import sys
import tempfile
import time

import orjson
from workload import MODELS, step

INTERLEAVED, STEPS = 40, 100


def bodies():
    """Each conversation's messages are kept encoded, so that this process stays small."""
    for group in itertools.count(0, INTERLEAVED):
        histories = {
            number: [orjson.dumps({"role": "user", "content": f"Task {number}"})]
            for number in range(group, group + INTERLEAVED)
        }
        for turn, (number, messages) in itertools.product(range(STEPS), histories.items()):
            new = step(number * STEPS + turn)
            result = {"type": "tool_result", "tool_use_id": new.call_id, "content": new.result}
            messages += (
                orjson.dumps({"role": "assistant", "content": new.blocks()}),
                orjson.dumps({"role": "user", "content": [result]}),
            )
            history = orjson.Fragment(b"[%s]" % b",".join(messages))
            yield orjson.dumps(
                {
                    "model": MODELS["anthropic"],
                    "max_tokens": 99,
                    "cache_control": {"type": "ephemeral"},
                    "messages": history,
                }
            )


def main() -> None:
    with tempfile.NamedTemporaryFile(suffix=".jsonl") as log:
        for body in itertools.takewhile(lambda _: log.tell() < 10**9, bodies()):
            log.write(body + b"\n")
        log.flush()
        begun = time.perf_counter()
        report = json.loads(
            subprocess.check_output([sys.executable, "-m", "midline", "audit", log.name, "--json"])
        )
    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024
    print(f"{report['totals']}\n{time.perf_counter() - begun:.0f} s, peak {peak:.0f} MiB")


if __name__ == "__main__":
    main()
