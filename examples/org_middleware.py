"""An organisation's pipeline: a policy, a cap on output, and a meter.

python examples/org_middleware.py [provider/model]
"""

import sys
from collections import Counter

import midline
from midline import Assistant, CallNext, Middleware, Request, System, User
from midline.middlewares import AmbientContext, Redact
from midline.testing import FakeProvider, connect

POLICY = System("Never promise a refund. Refer billing questions to the billing team.")


def org_policy(request: Request) -> Request:
    return request.replace(messages=(POLICY, *request.messages))


def cap_output(request: Request) -> Request:
    if request.max_tokens is not None and request.max_tokens <= 60:
        return request
    return request.replace(max_tokens=60).with_note("org.capped", "Output is capped at 60 tokens.")


class Meter(Middleware):
    def __init__(self) -> None:
        self.tokens: Counter[str] = Counter()

    async def around(self, request: Request, call_next: CallNext) -> Assistant:
        reply = await call_next(request)
        self.tokens[request.target.name] += reply.usage.input_tokens + reply.usage.output_tokens
        return reply


meter = Meter()
pipeline = midline.standard(
    meter,
    org_policy,
    cap_output,
    AmbientContext(plan="Team", pinned=True),
    Redact(key="in production, a secret from your vault", patterns={"account": r"\bACC-\d{6}\b"}),
)

if __name__ == "__main__":
    target = sys.argv[1] if sys.argv[1:] else "openai/gpt-5.6"
    used = pipeline if sys.argv[1:] else connect(pipeline, FakeProvider(["Billing will look into it."]))
    reply = used.call(Request(target, [User("ACC-123456 was charged twice.")]))
    print(reply.text, *reply.notes, dict(meter.tokens), sep="\n")
