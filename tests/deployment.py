"""A task for the apps, on the fake provider: read a password, and use it at each later step."""

import itertools
import json
import re

import midline
from midline import System
from midline.middlewares import AmbientContext
from midline.testing import Call, FakeProvider, Say

PASSWORD = "Tr0ub4dor-horse-9"
POLICY, DONE, STEPS = "Never promise a refund.", "It is deployed.", 6
_ticks = itertools.count()


def policy(request):
    return request.replace(messages=(System(POLICY), *request.messages))


def pipeline():
    return midline.standard(policy, AmbientContext(tick=lambda: next(_ticks)))


def model(body):
    """It copies the password, or what stands for it, from its latest sight of one."""
    text = json.dumps(body)
    step = max(map(int, re.findall(r"Step (\d+) is done", text)), default=0) + 1
    if step > STEPS:
        return Say(DONE, reasoning="Nothing is left.")
    seen = re.findall(r"(?:DB_PASSWORD=|deploy )([\w-]+)", text.partition("Deploy the service.")[2])
    command = f"deploy {seen[-1]} {step}" if seen else "cat .env"
    return Say(f"Step {step}.", reasoning=f"Now step {step}.", calls=[Call("shell", {"command": command})])


class Deployment:
    def __init__(self):
        self.fake, self.commands = FakeProvider(model), []

    def shell(self, command):
        self.commands.append(command)
        output = f"DB_PASSWORD={PASSWORD}" if command == "cat .env" else "Waiting for the service. " * 40
        return f"{output}\nStep {len(self.commands)} is done."

    @property
    def reasoning(self):
        """For each request that was answered, how much of the earlier reasoning the model got."""
        return [exchange.reasoning_kept for exchange in self.fake.exchanges if exchange.bill]

    def assert_task_is_done(self, answer):
        assert answer == DONE
        assert self.commands == ["cat .env", *(f"deploy {PASSWORD} {step}" for step in range(2, STEPS + 1))]
        assert [exchange.error for exchange in self.fake.exchanges] == [None] * (STEPS + 1)

    def assert_each_request_has_the_policy_and_no_password(self):
        for exchange in self.fake.exchanges:
            assert PASSWORD.encode() not in exchange.content
            assert (exchange.content.count(POLICY.encode()), b"ambient_context" in exchange.content) == (
                1,
                True,
            )

    def assert_reasoning_and_cache_hold(self, direct, *, trims):
        exchanges = self.fake.exchanges
        assert all(ours >= theirs for ours, theirs in zip(self.reasoning, direct.reasoning, strict=False))
        if not trims:
            assert self.reasoning == list(range(STEPS + 1))
        if exchanges[0].api == "anthropic":
            assert all(exchange.bill.read > 0.85 * exchange.bill.total for exchange in exchanges[1:])
