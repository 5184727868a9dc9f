"""The LiteLLM route, through the real library, against the fake provider on loopback."""

import os
import subprocess
import sys

import pytest

import midline
from midline import Target, Usage, User
from midline.middlewares import AmbientContext
from midline.testing import FakeProvider, Fault

from support import (
    CREDENTIAL,
    GPT,
    LONG_OPENING,
    OLDER_CLAUDE,
    OPENING,
    STEP,
    answered,
    ask,
    blobs,
    codes,
    faked,
    needs_litellm,
    server,
    streamed,
    tool_loop,
)

pytestmark = [needs_litellm, pytest.mark.filterwarnings("ignore")]  # the warnings are LiteLLM's own

MODELS = [
    "anthropic/claude-sonnet-4-6",
    "anthropic/claude-opus-5-5",
    "openai/responses/gpt-5.4",
    "gemini/gemini-3.5-flash",
]


def via(url, model, key="test-key"):
    return Target(f"litellm/{model}", base_url=url + "/v1" * (not model.startswith("anthropic")), api_key=key)


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("model", MODELS)
def test_a_tool_loop_keeps_its_reasoning_through_litellm(model, stream):
    fake, ticks = FakeProvider([STEP] * 3), iter(range(9))
    pipeline, history = (
        midline.standard(AmbientContext(tick=lambda: next(ticks))),
        [OPENING[0], User(CREDENTIAL)],
    )
    with fake.serve() as url:
        for _ in range(3):
            request = ask(via(url, model), midline.loads(midline.dumps(history)), reasoning="low")
            reply = streamed(pipeline, request)[1] if stream else pipeline.call(request)
            history += answered(reply)
    assert [(e.error, e.reasoning_kept, e.reasoning_dropped) for e in fake.exchanges] == [
        (None, n, 0) for n in range(3)
    ]
    assert (reply.text, reply.stop_reason) == (STEP.text, "tool_calls")
    assert reply.usage.input_tokens == fake.exchanges[-1].bill.total
    assert CREDENTIAL.encode() not in fake.exchanges[-1].content
    assert not any(blob in repr(history) for blob in blobs(fake.exchanges[-1].body))


def test_the_replay_gate_and_cache_markers_hold_through_litellm():
    fake, pipeline = FakeProvider([STEP] * 2), midline.standard()
    with fake.serve() as url:
        history = tool_loop(pipeline, via(url, MODELS[0]), 2, LONG_OPENING)
        assert history[-2].usage.cache_read_tokens == fake.exchanges[0].bill.total
        pipeline.call(ask(via(url, MODELS[1]), history))
        pipeline.call(ask(via(url, MODELS[0]), [message.map_text(str.upper) for message in history]))
    assert [len(blobs(exchange.body)) for exchange in fake.exchanges] == [0, 1, 0, 0]


@pytest.mark.anyio
async def test_each_request_has_its_own_url_key_and_model(monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "from-the-environment")
    first, second, pipeline = FakeProvider(), FakeProvider(), midline.standard()
    with first.serve() as url, second.serve() as other_url:
        await pipeline.acall(ask(via(url, MODELS[0], "key-one")))
        async with pipeline.astream(ask(via(other_url, MODELS[1], None))) as stream:
            assert [event async for event in stream]
    assert (first.exchanges[0].model, second.exchanges[0].model) == ("claude-sonnet-4-6", "claude-opus-5-5")
    assert "key-one" in str(dict(first.exchanges[0].headers))
    assert "from-the-environment" not in str(dict(second.exchanges[0].headers))


def test_litellm_can_still_carry_bedrock():
    thinking = {"reasoningContent": {"reasoningText": {"text": "Hm.", "signature": "s1"}}}
    content = [thinking, {"toolUse": {"toolUseId": "a", "name": "read", "input": {}}}]
    usage = {"inputTokens": 5, "outputTokens": 2, "totalTokens": 7}
    bodies = []

    def handle(handler, body):
        bodies.append(body)
        handler.reply(
            200,
            {
                "output": {"message": {"role": "assistant", "content": content}},
                "stopReason": "tool_use",
                "usage": usage,
            },
        )

    with server(handle) as url:
        target = Target(
            "bedrock/us.anthropic.claude-sonnet-4-6", api="litellm", base_url=url, api_key="bearer-token"
        )
        tool_loop(midline.standard(), target, 2)
    assert b'"signature": "s1"' in bodies[1]
    assert b"cachePoint" in bodies[1]


CLOUD_CREDENTIALS = {
    "aws_access_key_id": "canary-id",
    "aws_secret_access_key": "canary secret",
    "aws_session_token": "canary session",
    "vertex_credentials": '{"type": "service_account", "private_key": "canary private"}',
    "azure_ad_token": "canary azure",
    "api_key": "canary key",
    "extra_headers": {"x-gateway": "canary header"},
}


@pytest.mark.parametrize("in_profile", [False, True])
def test_cloud_credentials_reach_litellm_but_not_the_wire_or_errors(in_profile, monkeypatch):
    import litellm

    given = {}

    def completion(**arguments):
        given.update(arguments)
        raise ValueError("Tried canary-id, canary secret, canary session, canary private and canary azure.")

    monkeypatch.setattr(litellm, "completion", completion)
    fields = CLOUD_CREDENTIALS | {"aws_region_name": "eu-west-1"}
    target = Target(
        "bedrock/us.anthropic.claude-sonnet-4-6",
        api="litellm",
        profile={"body": fields} if in_profile else None,
    )
    request = ask(target, extra_body=None if in_profile else fields)
    with pytest.raises(midline.BadRequest, match="Tried") as caught:
        midline.standard().call(request)
    wire = midline.standard().render(request)
    assert given.items() >= fields.items()
    assert wire.body["aws_region_name"] == "eu-west-1"
    assert "canary" not in wire.content.decode() + str(caught.value)


def test_vertex_credentials_are_not_sent_to_a_url_given_in_code():
    with pytest.raises(midline.ConfigurationError, match="Google credentials"):
        midline.standard().call(
            ask(Target("vertex_ai/gemini-3.5-flash", api="litellm", base_url="http://localhost"))
        )


@pytest.mark.parametrize(("models", "replays"), [(MODELS[:1], True), (MODELS[:2], False)])
def test_a_router_replays_state_only_if_it_has_one_model_to_choose(models, replays):
    import litellm

    fake = FakeProvider([STEP] * 2)
    with fake.serve() as url:
        deployments = [
            {"model_name": "smart", "litellm_params": {"model": m, "api_base": url, "api_key": "k"}}
            for m in models
        ]
        history = tool_loop(midline.standard(router=litellm.Router(deployments)), "litellm/smart", 2)
    assert bool(blobs(fake.exchanges[1].body)) == replays
    assert codes(history[-2]) == ["state.out_of_scope"] * (not replays)


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("fault", "error"),
    [
        (Fault.rate_limit(7), midline.RateLimited),
        (Fault.quota(), midline.QuotaExceeded),
        (Fault.overload(), midline.ServerError),
        (Fault.cut(), midline.CallError),
    ],
)
@pytest.mark.parametrize("model", [MODELS[0], "openai/gpt-4o"])
def test_failures_are_typed_quiet_and_not_retried_behind_our_back(model, fault, error, stream, capfd):
    fake, pipeline = FakeProvider([fault]), midline.Pipeline()
    with fake.serve() as url, pytest.raises(error) as caught:
        streamed(pipeline, ask(via(url, model))) if stream else pipeline.call(ask(via(url, model)))
    assert (caught.value.retry_after, len(fake.exchanges)) == (fault.retry_after, 1)
    assert capfd.readouterr().out == ""


def test_litellm_is_imported_only_when_used_and_does_not_load_dotenv(tmp_path):
    (tmp_path / ".env").write_text("FROM_DOTENV=1\n")
    program = """
import os, sys, midline
request = midline.Request(midline.Target("litellm/openai/gpt-4o", base_url=sys.argv[1]), [midline.User("Hi")])
midline.standard().render(request.replace(target="together_ai/some-model"))
assert midline.Usage(5, 5).cost("openai/gpt-4o") and "litellm" not in sys.modules
midline.standard().call(request)
print("litellm" in sys.modules, "FROM_DOTENV" in os.environ, "LITELLM_MODE" in os.environ)
"""
    environment = {name: value for name, value in os.environ.items() if name != "LITELLM_MODE"}
    with FakeProvider().serve() as url:
        output = subprocess.check_output(
            [sys.executable, "-c", program, url], cwd=tmp_path, env=environment, text=True
        )
    assert output == "True False False\n"


def test_a_reply_knows_its_cost_and_what_the_cache_saved():
    import litellm

    prices = litellm.model_cost["claude-sonnet-4-6"]
    first, second = tool_loop(faked(script=[STEP] * 2)[0], OLDER_CLAUDE, 2, LONG_OPENING)[2::2]
    usage = second.usage
    assert second.cost.total == pytest.approx(
        usage.cache_read_tokens * prices["cache_read_input_token_cost"]
        + usage.cache_write_tokens * prices["cache_creation_input_token_cost"]
        + usage.uncached_tokens * prices["input_cost_per_token"]
        + usage.output_tokens * prices["output_cost_per_token"]
    )
    assert first.cost.saved < 0 < second.cost.saved


def test_a_long_prompt_gets_its_tiers_price():
    small, large = (Usage(tokens).cost(GPT).total / tokens for tokens in (1000, 400_000))
    assert large > small


@pytest.mark.parametrize(
    ("usage", "model"),
    [
        (Usage(9, 9), "anthropic/claude-newline-9"),
        (Usage(9, 9), "ollama/llama3"),
        (Usage(9, 9), "acme/gpt-4o"),
        (Usage(), GPT),
        (Usage(9, 9, 0, 5), "openai/gpt-4o"),
    ],
)
def test_an_unknown_price_is_none(usage, model):
    assert usage.cost(model) is None
