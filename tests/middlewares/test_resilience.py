"""Retry, Fallback and Recover, which share their attempts."""

import time

import pytest

import midline
from midline.middlewares import AmbientContext, Fallback, Retry
from midline.testing import FakeProvider, Fault, connect

from support import (
    CLAUDE,
    GEMINI,
    GPT,
    OLDER_CLAUDE,
    ONE_PER_FORMAT,
    STEP,
    answered,
    ask,
    codes,
    faked,
    history_from,
    streamed,
)


@pytest.fixture
def waits(monkeypatch):
    monkeypatch.setattr(time, "sleep", (slept := []).append)
    return slept


@pytest.mark.parametrize("target", ONE_PER_FORMAT)
def test_retry_obeys_the_hint_and_otherwise_backs_off_with_jitter(target, waits):
    pipeline, fake = faked(
        Retry(4), script=[Fault.rate_limit(14), Fault.overload(), Fault.overload(), "Done."]
    )
    assert streamed(pipeline, ask(target))[1].text == "Done."
    assert 14 <= waits[0] <= 14.25
    assert 0.75 <= waits[1] < 1 < 1.5 <= waits[2] < 2
    assert len({exchange.content for exchange in fake.exchanges}) == 1


@pytest.mark.parametrize("target", [CLAUDE, GPT, GEMINI, "openai/gpt-4o"])
@pytest.mark.parametrize(
    ("fault", "error", "attempts"),
    [
        (Fault.quota(), midline.QuotaExceeded, 1),
        (Fault.rate_limit(600), midline.RateLimited, 1),
        (Fault.overload(), midline.ServerError, 3),
    ],
)
def test_retry_gives_up(target, fault, error, attempts, waits):
    pipeline, fake = faked(script=[fault] * 9)
    with pytest.raises(error):
        pipeline.call(ask(target))
    assert (len(fake.exchanges), len(waits)) == (attempts, attempts - 1)


@pytest.mark.anyio
async def test_retry_waits_without_blocking_the_loop(waits):
    pipeline, _ = faked(Retry(backoff=0.001), script=[Fault.overload(), "Done."])
    assert ((await pipeline.acall(ask(GPT))).text, waits) == ("Done.", [])


def test_fallback_renders_each_target_afresh():
    history = history_from(CLAUDE)
    request = ask(CLAUDE, history, extra_body={"service_tier": "auto"})
    pipeline, fake = faked(Fallback("anthropic/claude-opus-5-6", GPT), script=[Fault.quota()] * 2)
    reply = pipeline.call(request)
    _, same_provider, other_provider = fake.exchanges
    assert same_provider.body["service_tier"] == "auto"
    assert other_provider.content == pipeline.render(ask(GPT, history)).content
    assert (reply.model, codes(reply)) == (GPT, ["target.fallback", "setting.changed", "state.out_of_scope"])
    assert reply.notes[0].middleware == "Fallback"
    assert request == ask(CLAUDE, history, extra_body={"service_tier": "auto"})


def test_fallback_reports_every_failure_and_does_not_hide_a_bad_request():
    with pytest.raises(midline.QuotaExceeded) as caught:
        faked(Fallback(GPT), script=[Fault.quota()] * 2)[0].call(ask(CLAUDE))
    assert CLAUDE in caught.value.__notes__[0]
    request = ask(CLAUDE, extra_body={"top_k": 5})
    with pytest.raises(midline.BadRequest):
        faked(Fallback(GPT))[0].call(request)
    assert faked(Fallback(GPT, on=(midline.BadRequest,)))[0].call(request).model == GPT


@pytest.mark.parametrize(
    "target", [CLAUDE, OLDER_CLAUDE, GPT, GEMINI, "openrouter/anthropic/claude-sonnet-4.6"]
)
def test_a_rejected_blob_costs_one_extra_request_in_the_whole_conversation(target, waits):
    history = history_from(target, 2)
    other_account = FakeProvider([Fault.overload(), *[STEP] * 4], account="other")
    for _ in range(4):
        pipeline = connect(midline.standard(AmbientContext(status="clean")), other_account)
        history = midline.loads(midline.dumps(history))
        history += answered(reply := pipeline.call(ask(target, history)))
        assert ("state.recovered" in codes(reply)) == (len(history) == 8)
    assert [exchange.status == 400 for exchange in other_account.exchanges] == [True] + [False] * 5
    assert other_account.exchanges[-1].reasoning_kept == 3
    assert [code for code in codes(reply) if code != "ambient.resent"] == ["state.rejected"] * 2


def test_a_strict_pipeline_does_not_recover():
    fake = FakeProvider(account="other")
    with pytest.raises(midline.StrictError, match="state.rejected"):
        connect(midline.standard(strict=True), fake).call(ask(CLAUDE, history_from(CLAUDE)))
    assert len(fake.exchanges) == 1
