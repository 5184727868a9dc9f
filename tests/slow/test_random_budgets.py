"""Random tasks that change their tools, prompt and model stay in their budgets. All of it is simulated."""

import random

import pytest
from sized_task import ClientTask, Task, screenshot

from midline.middlewares import ClearResults, Summarize, Trim

from support import CLAUDE, GEMINI, GPT, OLDER_CLAUDE

BUDGET, MOST_BYTES = 20_000, 250_000
TOLERANCE = 1.05
"""By how much the fake's bill may pass the budget, since midline only estimates it."""
WINDOWS = [Trim], [ClearResults], [Summarize], [ClearResults, Summarize, Trim]


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize("make", [Task, ClientTask])
def test_no_request_is_over_its_budget_without_a_note(make, seed):
    chance = random.Random(seed)
    models = [CLAUDE, OLDER_CLAUDE, *([GPT, GEMINI] if make is Task else [])]
    # A client has no profile to give, so there the limit on bytes has to be learnt.
    known = {"max_request_bytes": MOST_BYTES} if make is Task else {}
    task = make(CLAUDE, *(kind(BUDGET) for kind in WINDOWS[seed % 4]), host_bytes=MOST_BYTES, **known)
    most, excused, cuts = 0, 0, 0
    for step in range(60):
        match chance.randrange(12):
            case 0:
                task.prompt = "Follow this rule. " * chance.randrange(1, 1500)
            case 1:
                sizes = (chance.randrange(1, 100) for _ in range(chance.randrange(12)))
                others = {f"tool_{step}_{n}": "It does a thing. " * size for n, size in enumerate(sizes)}
                task.tools = {"look": "Takes a look."} | others
            case 2:
                task.model = chance.choice(models)
        text = f"line {step} of a file\n" * chance.choice([5, 100, 300, 600])
        shots = [screenshot(chance.randrange(20_000, 70_000)) for _ in range(chance.choice([0, 0, 1, 2]))]
        seen, refused = len(task.fake.exchanges), task.refused
        notes = task.step(text, *shots)

        codes = {note.code for note in notes}
        cuts += any(note.is_new and note.code.startswith("history.") for note in notes)
        if "history.over_budget" in codes:
            excused += 1
            continue
        most = max(most, *(exchange.bill.total for exchange in task.fake.exchanges[seen:]))
        assert most <= BUDGET * TOLERANCE, step
        assert task.refused == refused or (not known and "history.overflowed" in codes), step
    assert (cuts >= 3, excused <= 3, task.refused <= 6) == (True, True, True)
