"""A simulation: what 60 agent requests are billed by the fake provider, against the least possible.

The limit is each lasting token written once and read ever after, and the ambient text paid for once.
"""

from itertools import count, pairwise

import midline
from midline.middlewares import AmbientContext, Redact
from midline.testing import play
from midline.testing.playback import Playback

CASES = [
    ("anthropic/claude-sonnet-4-6", False, "sent once"),
    ("anthropic/claude-sonnet-5-6", True, "`clear_at` slot"),
    ("anthropic/claude-sonnet-5-6", False, "resent"),
    ("openai/gpt-5.6", False, "sent once"),
    ("openai/gpt-6.2-sol", False, "sent once"),
    ("openai/gpt-6.2-sol", True, "`instructions` slot"),
    ("gemini/gemini-2.5-pro", False, "sent once"),
    ("gemini/gemini-3.5-flash", False, "resent"),
]
SENSITIVE = "Ask sam@example.com about AKIAIOSFODNN7EXAMPLE."


def converse(target: str, *ambient: AmbientContext) -> Playback:
    pipeline = midline.standard(*ambient, Redact(key="benchmark"))
    return play(pipeline, target, requests=60, mention=SENSITIVE)


def git_status(number: int) -> str:
    return "On branch main\n" + "".join(f" M src/package/module_{number + n:03}.py\n" for n in range(12))


def main() -> None:
    print("| Target | Ambient text | Bill / limit | Refused | Reasoning lost |\n|---|---|---|---|---|")
    for target, trusted, mechanism in CASES:
        playback = converse(target, AmbientContext(status=map(git_status, count()).__next__, trusted=trusted))
        sent = playback.fake.exchanges
        lasting = [0, *(exchange.bill.total for exchange in converse(target).fake.exchanges)]
        first = sent[0].bill
        limit = sum(first.read_rate * old + first.write_rate * (new - old) for old, new in pairwise(lasting))
        limit += len(sent) * (first.total - lasting[1])
        billed = sum(exchange.bill.cost for exchange in sent if exchange.bill)
        refused = sum(bool(exchange.error) for exchange in sent)
        lost = sum(exchange.reasoning_dropped for exchange in sent) + len(
            playback.wires[-1].request.context.withheld
        )
        print(f"| `{target}` | {mechanism} | {billed / limit:.3f} | {refused} | {lost} |")


if __name__ == "__main__":
    main()
