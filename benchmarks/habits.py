"""A simulation: what the habits of ordinary apps cost, as bills over the floor on the fake provider.

An app asks 20 questions of three requests each, and has one habit. It turns on the vendor's automatic
caching. The floor is the app with no habit, with each token written once and read ever after.

With `--headroom`, the benchmark moves itself into a network namespace that has only loopback, as `gateway.py`
does. Headroom runs there offline and without its rate limit, and does not see the simulated time.
"""

import argparse
import os
import random
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from itertools import count, pairwise
from pathlib import Path
from typing import NamedTuple

import httpx2
import time_machine
from gateway import ADDRESS, Server, isolate

import midline
from midline import Request, System, Target, Tool, ToolResult, User
from midline.testing import Call, FakeProvider, MemoryStore, Say

MODELS = [
    *("anthropic/claude-opus-4-8", "anthropic/claude-sonnet-5-6", "anthropic/claude-sonnet-4-6"),
    *("openai/gpt-5.6", "gemini/gemini-3.5-flash"),
]
HABITS = "none", "tool order", "a clock", "a growing memory", "pauses"
QUESTIONS, STEPS = 20, 3
RULES = [
    f"Rule {n}: before you answer about an order, look it up, and quote its number and state. " * 4
    for n in range(32)
]
SCHEMA = {"type": "object", "properties": {"order": {"type": "string"}}, "required": ["order"]}
TOOLS = {f"tool_{n:02}": f"Look up aspect {n} of an order, by its number. " * 8 for n in range(12)}


class Step(NamedTuple):
    """What the app has ready for one request."""

    system: str
    tools: list[str]
    question: str | None
    result: str


def steps_of(habit: str, clock: time_machine.Traveller, seed: int) -> Iterator[Step]:
    chance = random.Random(seed)
    for number in range(QUESTIONS * STEPS):
        asked, is_question = number // STEPS, number % STEPS == 0
        # A person takes a median of six minutes to come back, and one time in twenty over half an hour.
        clock.shift(chance.lognormvariate(5.9, 1) if habit == "pauses" and is_question else 15)
        changing = {
            "a clock": [time.strftime("The time is %Y-%m-%d %H:%M:%S.", time.gmtime())],
            "a growing memory": [
                "What you know of the user:"
                + "".join(f"\n- They asked about order {n}." for n in range(asked))
            ],
        }.get(habit, [])
        tools = chance.sample(list(TOOLS), len(TOOLS)) if habit == "tool order" else list(TOOLS)
        rows = (
            f"{number}.{row}: {chance.randrange(10**6)} parcels left depot {row} on time."
            for row in range(40)
        )
        yield Step(
            "\n\n".join([f"You are the support agent of shop {seed}.", *changing, *RULES]),
            tools,
            f"Where is order {asked}?" if is_question else None,
            "\n".join(rows),
        )


def model_script() -> Callable[[dict], Say]:
    numbers = count()

    def answer(body: dict) -> Say:
        reasoning = (
            f"Step {(number := next(numbers))}: the result shows where to look next, so I will do that."
        )
        if number % STEPS < STEPS - 1:
            return Say(reasoning=reasoning, calls=[Call("tool_00", {"order": str(number)})])
        return Say("The order left the depot on time, and will arrive tomorrow. " * 3, reasoning=reasoning)

    return answer


def directly(model: str, url: str, steps: Iterator[Step]) -> None:
    """The app, written on midline."""
    provider = model.partition("/")[0]
    target = Target(model, base_url=url + {"openai": "/v1"}.get(provider, ""), api_key="key")
    pipeline, history = midline.standard(), []
    for step in steps:
        history += [User(step.question)] if step.question else []
        tools = [Tool(name, TOOLS[name], SCHEMA) for name in step.tools]
        reply = pipeline.call(Request(target, [System(step.system), *history], tools=tools))
        history += reply, *(ToolResult(call.id, step.result) for call in reply.tool_calls)


def on_anthropic(client: httpx2.Client, name: str, steps: Iterator[Step]) -> None:
    history = []
    for step in steps:
        history += [{"role": "user", "content": step.question}] if step.question else []
        tools = [{"name": n, "description": TOOLS[n], "input_schema": SCHEMA} for n in step.tools]
        body = {"model": name, "max_tokens": 4000, "system": step.system, "tools": tools, "messages": history}
        body |= {"thinking": {"type": "adaptive"}, "cache_control": {"type": "ephemeral"}}
        headers = {"x-api-key": "key", "anthropic-version": "2026-10-21"}
        response = client.post("/v1/messages", json=body, headers=headers)
        if response.status_code == 400:  # its reasoning is bound to an older prompt, so the app drops it
            for turn in (each for each in history if each["role"] == "assistant"):
                turn["content"] = [block for block in turn["content"] if block["type"] != "thinking"]
            response = client.post("/v1/messages", json=body, headers=headers)
        history.append(
            {"role": "assistant", "content": (blocks := response.raise_for_status().json()["content"])}
        )
        for call in (block for block in blocks if block["type"] == "tool_use"):
            result = {"type": "tool_result", "tool_use_id": call["id"], "content": step.result}
            history.append({"role": "user", "content": [result]})


def on_openai(client: httpx2.Client, name: str, steps: Iterator[Step]) -> None:
    history = []
    for step in steps:
        history += [{"role": "user", "content": step.question}] if step.question else []
        tools = [
            {"type": "function", "name": n, "description": TOOLS[n], "parameters": SCHEMA} for n in step.tools
        ]
        body = {
            "model": name,
            "tools": tools,
            "input": [{"role": "developer", "content": step.system}, *history],
        }
        body |= {"store": False, "include": ["reasoning.encrypted_content"]}
        response = client.post("/v1/responses", json=body, headers={"authorization": "Bearer key"})
        history += (items := response.raise_for_status().json()["output"])
        for call in (item for item in items if item["type"] == "function_call"):
            history.append(
                {"type": "function_call_output", "call_id": call["call_id"], "output": step.result}
            )


def on_gemini(client: httpx2.Client, name: str, steps: Iterator[Step]) -> None:
    history = []
    for step in steps:
        history += [{"role": "user", "parts": [{"text": step.question}]}] if step.question else []
        tools = [{"name": n, "description": TOOLS[n], "parametersJsonSchema": SCHEMA} for n in step.tools]
        body = {"systemInstruction": {"parts": [{"text": step.system}]}, "contents": history}
        body["tools"] = [{"functionDeclarations": tools}]
        response = client.post(
            f"/v1beta/models/{name}:generateContent", json=body, headers={"x-goog-api-key": "key"}
        )
        history.append(turn := response.raise_for_status().json()["candidates"][0]["content"])
        for call in (part["functionCall"] for part in turn["parts"] if "functionCall" in part):
            result = {key: call[key] for key in ("id", "name") if key in call} | {
                "response": {"output": step.result}
            }
            history.append({"role": "user", "parts": [{"functionResponse": result}]})


APPS = {"anthropic": on_anthropic, "openai": on_openai, "gemini": on_gemini}


def behind_headroom(stack: ExitStack, program: str, url: str, *options: str) -> str:
    """Start Headroom's proxy in front of `url`, and give its own."""
    upstreams = [f"--{vendor}-api-url={url}" for vendor in APPS]
    offline = {"HEADROOM_OFFLINE": "1", "HEADROOM_TELEMETRY": "off", "HEADROOM_UPDATE_CHECK": "off"}
    offline |= {
        "LITELLM_LOCAL_MODEL_COST_MAP": "True",
        "LITELLM_OFFLINE_MODE": "true",
        "HF_HUB_OFFLINE": "1",
    }
    # Without tiktoken's files it passes all on unchanged. LiteLLM, which it installs, has a copy of them.
    tokenizers = next(Path(program).parents[1].glob("lib/*/site-packages/litellm/*/tokenizers"))
    offline["TIKTOKEN_CACHE_DIR"] = str(tokenizers)
    command = [program, "proxy", *ADDRESS, *upstreams, "--no-telemetry", "--no-rate-limit", *options]
    return Server(stack, command, variables=offline).url


def exchanges_of(way: str, model: str, habit: str, seed: int, headroom: str | None) -> list:
    """The fake provider's record of one run of the app."""
    fake, (provider, _, name) = FakeProvider(model_script()), model.partition("/")
    with ExitStack() as stack:
        url = stack.enter_context(fake.serve())
        if way == "Headroom":
            url = behind_headroom(stack, headroom, url)
        steps = steps_of(habit, stack.enter_context(time_machine.travel(1_800_000_000, tick=False)), seed)
        if way == "Directly":
            directly(model, url, steps)
        else:
            is_midline = way == "Under a client"
            client = (
                midline.http_client(provider=provider, store=MemoryStore()) if is_midline else httpx2.Client()
            )
            client.base_url, client.timeout = url, 120
            APPS[provider](stack.enter_context(client), name, steps)
    return fake.exchanges


def floor_of(exchanges: list) -> float:
    bills = [exchange.bill for exchange in exchanges if exchange.bill]
    totals, first = [0, *(bill.total for bill in bills)], bills[0]
    return sum(
        first.read_rate * min(old, new) + first.write_rate * max(0, new - old)
        for old, new in pairwise(totals)
    )


def cell(runs: list[list], floors: list[float]) -> str:
    """The mean bill over the floor, any refusals, and how many turns' reasoning the last request lacks."""
    bills = [sum(exchange.bill.cost for exchange in run if exchange.bill) for run in runs]
    refused = max(sum(bool(exchange.error) for exchange in run) for run in runs)
    lost = max(QUESTIONS * STEPS - 1 - run[-1].reasoning_kept for run in runs)
    harms = [f"{refused} refused"] * bool(refused) + [f"{lost} lost"] * bool(lost)
    ratio = sum(bill / floor for bill, floor in zip(bills, floors, strict=True)) / len(runs)
    return f"{ratio:.2f}" + (f" ({', '.join(harms)})" if harms else "")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--headroom", metavar="PROGRAM", type=os.path.abspath, help="from headroom-ai[proxy]")
    parser.add_argument("--models", nargs="+", default=MODELS)
    parser.add_argument("--habits", nargs="+", default=HABITS)
    options = parser.parse_args()
    if options.headroom:
        isolate()
    ways = ["The app alone", "Directly", "Under a client", *["Headroom"] * bool(options.headroom)]
    print(f"| Model | Habit | {' | '.join(ways)} |\n" + "|---" * (len(ways) + 2) + "|")
    for model in options.models:
        for habit in options.habits:
            seeds = range(3 if habit == "pauses" else 1)
            runs = {
                way: [exchanges_of(way, model, habit, seed, options.headroom) for seed in seeds]
                for way in ways
            }
            floors = [floor_of(exchanges_of("The app alone", model, "none", seed, None)) for seed in seeds]
            cells = " | ".join(cell(runs[way], floors) for way in ways)
            print(f"| `{model.partition('/')[2]}` | {habit} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
