"""What a call costs the client as one task grows to 10,000 steps, without the fake provider's own share."""

import gc
import statistics
import time
import tracemalloc

import httpx2

import midline
from midline import Request, System, Tool, ToolResult, User
from midline.middlewares import ClearResults, Summarize, Trim
from midline.testing import Call, FakeProvider, Say

TARGET, TOOLS = midline.Target("anthropic/claude-sonnet-5-6", api_key="none"), [Tool("read")]
MARKS, SAMPLE = (1000, 3000, 10_000), 200


def answer(body):
    if "write nothing but the summary" in str(body["messages"][-1]):
        return "Many files were read. " * 40
    return Say("Next.", reasoning="The next file may tell.", calls=[Call("read")])


def measure(kind) -> list[str]:
    fake, in_fake = httpx2.Client(transport=FakeProvider(answer, keep_exchanges=False).transport), [0.0]

    def timed(request):
        start = time.process_time()
        response = fake.send(request)
        in_fake[0] += time.process_time() - start
        return response

    pipeline = midline.standard(kind(12_000), client=httpx2.Client(transport=httpx2.MockTransport(timed)))
    history, seconds, cells = [System("Rules. " * 700), User("Fix the build.")], [], []
    for step in range(1, MARKS[-1] + 1):
        start, in_fake[0] = time.process_time(), 0
        reply = pipeline.call(Request(TARGET, history, tools=TOOLS))
        seconds.append(time.process_time() - start - in_fake[0])
        history += reply, ToolResult(reply.tool_calls[0].id, f"{step} line of text\n" * 110)
        if step in MARKS:
            gc.collect()
            tracemalloc.start()
            pipeline.render(Request(TARGET, history, tools=TOOLS))
            peak = tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
            cells.append(f"{statistics.median(seconds[-SAMPLE:]) * 1000:.1f} ms, {peak / 2**20:.1f} MiB")
    return cells


if __name__ == "__main__":
    print(f"| Steps | {' | '.join(f'{mark:,}' for mark in MARKS)} |\n{'|---' * 4}|")
    for kind in Trim, ClearResults, Summarize:
        print(f"| `{kind.__name__}` | {' | '.join(measure(kind))} |", flush=True)
