"""The fake provider's cache entries expire, and reads renew them."""

import pytest

import midline
from midline.middlewares import CacheMarkers
from midline.testing import FakeProvider, assert_cache_reusable, connect, play
from midline.testing.playback import opening

CLAUDE = "anthropic/claude-sonnet-4-6"


def reads(target, minutes, ttl=None, **settings):
    """Whether the same request, sent at each of these times, reads the cache."""
    fake = FakeProvider(clock=(60 * minute for minute in minutes).__next__)
    pipeline = connect(midline.standard(CacheMarkers(ttl=ttl)), fake)
    for _ in minutes:
        pipeline.call(opening(target).replace(**settings))
    return [exchange.bill.read > 0 for exchange in fake.exchanges]


@pytest.mark.parametrize(
    ("target", "ttl", "settings", "life"),
    [
        (CLAUDE, None, {}, 5),
        (CLAUDE, "1h", {}, 60),
        ("openai/gpt-5.6", None, {}, 30),
        ("openai/gpt-5.6", "12h", {}, 720),
        ("openai/gpt-5.5", None, {}, 1440),
        ("openai/gpt-5.2", None, {}, 5),
        ("openai/gpt-5.2", None, {"extra_body": {"prompt_cache_retention": "24h"}}, 1440),
        ("gemini/gemini-2.5-pro", None, {}, 5),
    ],
)
def test_an_entry_lives_for_its_lifetime_after_each_use(target, ttl, settings, life):
    minutes = [0, life - 1, 2 * life - 2, 3 * life - 1, 3 * life]
    assert reads(target, minutes, ttl, **settings) == [False, True, True, False, True]


def test_a_longer_marker_on_what_is_read_does_not_lengthen_its_life_for_free():
    fake = FakeProvider(clock=iter([0, 60, 1000]).__next__)
    for ttl in "5m", "1h", "1h":
        connect(midline.standard(CacheMarkers(ttl=ttl)), fake).call(opening(CLAUDE))
    first, second, third = (exchange.bill for exchange in fake.exchanges)
    assert (second.written, third.read, third.cost) == (0, 0, 2 * first.total)


def test_play_pauses_before_each_new_question():
    pipeline = midline.standard(CacheMarkers(ttl="5m"))
    played = play(pipeline, CLAUDE, requests=8, steps_per_question=2, pauses=[600, 10])
    assert [n for n, exchange in enumerate(played.exchanges) if not exchange.bill.read] == [0, 2, 6]


def test_an_assertion_with_pauses_allows_one_expiry():
    first = opening(CLAUDE).replace(tools=[])
    assert_cache_reusable(midline.standard(), first, requests=6, pauses=[10, 10, 600, 600, 600])
    with pytest.raises(AssertionError, match="Requests 3, 5 each find that the cache has expired"):
        assert_cache_reusable(midline.standard(CacheMarkers(ttl="5m")), first, requests=6, pauses=[10, 600])
