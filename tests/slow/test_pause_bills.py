"""The chosen cache lifetime against both fixed ones, on the seeded conversations of benchmarks/pauses.py."""

import runpy
from pathlib import Path

import pytest

pytest.importorskip("time_machine")

BENCHMARK = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks" / "pauses.py"))


@pytest.mark.parametrize("pauses", BENCHMARK["PAUSES"])
def test_the_chosen_lifetime_is_at_most_a_tenth_dearer_than_the_better_fixed_one(pauses):
    chosen, *fixed = BENCHMARK["mean_bills"](pauses, 4)
    assert chosen <= 1.1 * min(fixed)
