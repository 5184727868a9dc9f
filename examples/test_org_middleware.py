"""Testing that pipeline, with no key and no network. `pytest --snapshot-update` rewrites the snapshots."""

from org_middleware import cap_output, pipeline

from midline import Request, User
from midline.testing import assert_cache_reusable, assert_nothing_leaks, assert_reasoning_survives, effect

REQUEST = Request("anthropic/claude-sonnet-5-6", [User("ACC-123456 (sam@example.com) was charged twice.")])


def test_what_is_sent(wire_snapshot):
    assert pipeline.render(REQUEST) == wire_snapshot


def test_what_the_cap_changes(wire_snapshot):
    assert effect(cap_output, REQUEST) == wire_snapshot


def test_a_long_conversation_stays_cheap_whole_and_private():
    assert_cache_reusable(pipeline)
    assert_reasoning_survives(pipeline)
    assert_nothing_leaks(pipeline, secrets=["ACC-123456"])
