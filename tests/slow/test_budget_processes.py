"""Eight processes spend from one budget, in a SQLite file, in PostgreSQL and behind PgBouncer."""

import subprocess
import sys
from contextlib import ExitStack

import pytest
import time_machine

from midline import Spent
from midline.middlewares import Budget

from postgres import needs_pgbouncer, needs_postgres, pooled, running

PROCESSES, CALL = 8, 0.25
NOW = 1_800_000_000  # the same for all, so that no period ends during a test
WORKER = f"""
import sys, time_machine, midline
from midline.middlewares import Budget
from midline.testing import FakeProvider, connect

time_machine.travel({NOW}).start()
fake, prices = FakeProvider(), midline.Prices({{"anthropic/*": midline.Price(0, 0, request={CALL})}})
print(flush=True)
input()  # so that they also race to make the tables
budget = Budget(store=sys.argv[1], prices=prices, **{{sys.argv[2]: int(sys.argv[3])}})
pipeline = connect(midline.standard(budget), fake)
request = midline.Request("anthropic/claude-sonnet-5-6", [midline.User("Hi")], metadata={{"tenant": "acme"}})
midline.Usage(input_tokens=1).cost(request.target.name)  # loads the list of prices
print(flush=True)
input()
for _ in range(500):
    try:
        assert not pipeline.call(request).notes
    except midline.QuotaExceeded:
        break
print(len(fake.exchanges))
"""


@pytest.fixture(
    params=[
        "sqlite",
        pytest.param("postgres", marks=needs_postgres),
        pytest.param("pgbouncer", marks=[needs_postgres, needs_pgbouncer]),
    ]
)
def store(request, tmp_path):
    with ExitStack() as stack:
        if request.param == "sqlite":
            yield str(tmp_path / "budget.db")
        else:
            server = stack.enter_context(running())
            yield stack.enter_context(pooled(server)) if request.param == "pgbouncer" else server.url


def calls_paid(store, unit, limit):
    """How many calls reached a provider, once every process has been refused. The store must agree."""
    command = [sys.executable, "-c", WORKER, store, unit, str(limit)]
    options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
    with ExitStack() as stack:
        workers = [stack.enter_context(subprocess.Popen(command, **options)) for _ in range(PROCESSES)]
        for worker in workers:
            stack.callback(worker.kill)
        for _ in range(2):
            assert [worker.stdout.readline() for worker in workers] == ["\n"] * PROCESSES
            for worker in workers:
                worker.stdin.write("\n")
        calls = [int(worker.stdout.read()) for worker in workers]
    print(calls)
    assert sum(map(bool, calls)) > 1
    with time_machine.travel(NOW):
        assert Budget(requests=0, store=store).spent("acme") == Spent(sum(calls), sum(calls) * CALL)
    return sum(calls)


def test_they_never_exceed_a_budget_of_requests(store):
    assert calls_paid(store, "requests", 400) == 400


def test_they_overspend_dollars_by_no_more_than_the_calls_in_flight(store):
    assert 100 <= calls_paid(store, "dollars", 100) * CALL < 100 + PROCESSES * CALL
