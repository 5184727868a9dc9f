"""Our model rules against pydantic-ai's profiles and LiteLLM's catalogue, for every model that they know."""

import re
import tomllib
from functools import cache
from pathlib import Path

import pytest

from midline import Target

import peers

LISTED = tomllib.loads(Path(__file__).with_name("peer_differences.toml").read_text("utf-8"))["difference"]
CLAIMS = {"litellm": peers.litellm_claims, "pydantic-ai": peers.pydantic_ai_claims}


@cache
def profile_of(name, api):
    return Target(name, api=api, base_url="http://localhost").profile


def covers(row, name, fact, ours):
    return fact in row["facts"] and re.search(row["models"], name) and row.get("ours", ours) == ours


@pytest.mark.skipif(not peers.are_installed(), reason="no pydantic-ai or LiteLLM")
@pytest.mark.parametrize("peer", CLAIMS)
def test_each_difference_is_listed_with_its_source(peer):
    rows, used, unlisted, models = [row for row in LISTED if row["peer"] == peer], set(), set(), set()
    for provider, model, api, fact, theirs in CLAIMS[peer]():
        models.add(name := f"{provider}/{model}")
        if (ours := peers.FACTS[fact](profile_of(name, api))) != theirs:
            reasons = {row["why"] for row in rows if covers(row, name, fact, ours)}
            used |= reasons
            if not reasons:
                unlisted.add(f"{name} on {api}: {fact} is {ours} here and {theirs} there")
    assert sorted(unlisted) == []
    assert [row["why"] for row in rows if row["why"] not in used] == []
    assert len(models) > 800
