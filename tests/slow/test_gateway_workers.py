"""Three workers on one PostgreSQL, while one is killed and the database crashes. The provider is a fake."""

import json
import re
from collections import Counter
from contextlib import ExitStack
from random import Random

import anyio
import httpx2
import pytest

from midline.testing import Call, FakeProvider, Say

from postgres import needs_postgres, running
from serving import needs_serve, served

pytestmark = [needs_serve, needs_postgres]

CONVERSATIONS, STEPS = 200, 6


def password_of(number):
    return f"Tr0ub4dor-{number}-horse"


def model(body):
    text = json.dumps(body["messages"])
    stand_in, number = re.findall(r"REDACTED_\w+", text)[-1], re.findall(r"Job (\d+)", text)[-1]
    return Say("Done.", reasoning=f"Job {number} goes on.", calls=[Call("log_in", {"with": stand_in})])


def content_of(events):
    """A stream's blocks, or `None` if it did not reach its end."""
    blocks = []
    for event in events:
        if event["type"] == "content_block_start":
            blocks.append(event["content_block"] | {"partial_json": ""})
        elif event["type"] == "content_block_delta":
            for key, text in event["delta"].items():
                blocks[-1][key] = blocks[-1].get(key, "") + text * (key != "type")
    for block in blocks:
        if arguments := block.pop("partial_json"):
            block["input"] = json.loads(arguments)
    return blocks


async def reply_to(client, url, body):
    """The content of a turn that was acknowledged, or else what went wrong."""
    try:
        response = await client.post(f"{url}/anthropic/v1/messages", json=body)
    except httpx2.TransportError:
        return "no connection"
    if response.is_error:
        return f"HTTP {response.status_code}"
    if not body["stream"]:
        return response.json()["content"]
    events = [json.loads(line[5:]) for line in response.text.splitlines() if line.startswith("data:")]
    return content_of(events) if events[-1]["type"] == "message_stop" else "a stream that failed"


async def converse(client, urls, number, outcomes):
    """Each request goes to any worker. The last one has lost the message that labelled the password."""
    random = Random(number)
    history = [{"role": "user", "content": f"Job {number}. DB_PASSWORD={password_of(number)}"}]
    for step in range(STEPS):
        sent = (
            [{"role": "user", "content": f"Job {number}, trimmed."}, *history[-2:]]
            if step == STEPS - 1
            else history
        )
        body = {"model": "claude-sonnet-5-6", "max_tokens": 100, "messages": sent, "stream": number % 2 == 0}
        while isinstance(content := await reply_to(client, random.choice(urls), body), str):
            outcomes[content] += 1
            await anyio.sleep(random.random())
        outcomes["acknowledged"] += 1
        assert content[-1]["input"] == {"with": password_of(number)}
        result = {"type": "tool_result", "tool_use_id": content[-1]["id"], "content": "ok"}
        history += {"role": "assistant", "content": content}, {"role": "user", "content": [result]}


async def disrupt(worker, database, outcomes):
    async def until(outcome, count):
        while outcomes[outcome] < count:
            await anyio.sleep(0.01)

    await until("acknowledged", CONVERSATIONS)
    worker.process.kill()
    await until("acknowledged", CONVERSATIONS * 2)
    await anyio.to_thread.run_sync(database.crash)
    await until("HTTP 503", 10)
    await anyio.to_thread.run_sync(database.start)


@pytest.mark.anyio
@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_no_cross_talk_no_secret_and_no_record_lost():
    fake, outcomes = FakeProvider(model), Counter()
    with ExitStack() as stack:
        database, upstream = stack.enter_context(running()), stack.enter_context(fake.serve())
        arguments = "--pipeline", "deployment:pipeline", "--upstream", f"anthropic={upstream}"
        workers = [stack.enter_context(served(*arguments, MIDLINE_STORE=database.url)) for _ in range(3)]
        urls, limits = [worker.url for worker in workers], httpx2.Limits(max_keepalive_connections=0)
        with anyio.fail_after(600):
            async with (
                httpx2.AsyncClient(timeout=120, limits=limits) as client,
                anyio.create_task_group() as tasks,
            ):
                tasks.start_soon(disrupt, workers[0], database, outcomes)
                for number in range(CONVERSATIONS):
                    tasks.start_soon(converse, client, urls, number, outcomes)
        assert not [worker for worker in workers if "Traceback" in worker.log]

    assert (outcomes["acknowledged"], outcomes["no connection"] > 0) == (CONVERSATIONS * STEPS, True)
    for exchange in fake.exchanges:
        if not exchange.content.endswith(b"}"):  # the worker was killed as it sent this
            continue
        text, messages = exchange.content.decode(), exchange.body["messages"]
        assert (exchange.error, "Tr0ub4dor" in text, len(set(re.findall(r"Job (\d+)", text)))) == (
            None,
            False,
            1,
        )
        # Claude takes back only the reasoning whose ambient text was resent from its record.
        assert exchange.reasoning_kept == (0 if "trimmed" in text else len(messages) // 2)
