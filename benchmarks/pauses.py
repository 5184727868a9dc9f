"""What the cache lifetime that `standard()` chooses costs, beside both fixed ones.

It is a simulation: seeded conversations of 20 questions, with three requests each, on the fake provider.

    python benchmarks/pauses.py [conversations]
"""

import sys
from collections.abc import Callable
from random import Random

import midline
from midline.middlewares import CacheMarkers
from midline.testing import play

TARGET = "anthropic/claude-sonnet-4-6"
QUESTIONS, STEPS = 20, 3

PAUSES: dict[str, Callable[[Random], float]] = {
    "never": lambda random: random.uniform(5, 240),
    "always long": lambda random: random.uniform(360, 3000),
    "mixed": lambda random: random.uniform(360, 3000) if random.random() < 0.3 else 30,
    "rare": lambda random: random.uniform(360, 3000) if random.random() < 0.08 else 30,
    "heavy-tailed": lambda random: random.lognormvariate(5, 2),
    "over an hour": lambda random: random.uniform(4000, 40_000),
    "either side of an hour": lambda random: random.uniform(360, 8000),
}
"""How to draw the seconds before a question."""


def bill(ttl: str | None, pauses: tuple[float, ...]) -> float:
    """The input cost of one conversation, in uncached tokens."""
    pipeline = midline.standard(CacheMarkers(ttl=ttl))
    played = play(pipeline, TARGET, requests=QUESTIONS * STEPS, steps_per_question=STEPS, pauses=pauses)
    assert played.refusal is None
    return sum(exchange.bill.cost for exchange in played.exchanges if exchange.bill)


def mean_bills(name: str, conversations: int) -> list[float]:
    """The mean bill with the chosen lifetime, with five minutes and with an hour."""
    random = Random(name)
    drawn = [tuple(PAUSES[name](random) for _ in range(QUESTIONS)) for _ in range(conversations)]
    return [sum(bill(ttl, pauses) for pauses in drawn) / conversations for ttl in (None, "5m", "1h")]


def main() -> None:
    floor = bill("5m", ())
    print("Bills over that of a conversation whose cache never expires\n")
    print("| Pauses | Chosen | 5m | 1h | Chosen over the better |\n|---|---|---|---|---|")
    for name in PAUSES:
        chosen, *fixed = mean_bills(name, int(sys.argv[1]) if sys.argv[1:] else 20)
        cells = " | ".join(f"{each / floor:.2f}" for each in (chosen, *fixed))
        print(f"| {name} | {cells} | {chosen / min(fixed):.3f} |", flush=True)


if __name__ == "__main__":
    main()
