"""Claude, Gemini and GPT on the clouds: addresses, credentials, replay and failures."""

import itertools
import json
import re
import time
from datetime import UTC, datetime, timedelta
from importlib.util import find_spec

import httpx2
import pytest
import time_machine

import midline
from midline import ConfigurationError, Target
from midline.testing import FakeProvider, Fault

from cloud_stub import as_frames, cloud_stub, frame
from support import (
    CLAUDE,
    GPT,
    LONG_OPENING,
    SAMPLES,
    STEP,
    WAYS,
    answered,
    ask,
    at,
    canned,
    codes,
    faked,
    outcome_of,
    server,
    tool_loop,
)

needs_clouds = pytest.mark.skipif(
    not all(map(find_spec, ("botocore", "azure", "google"))), reason="no extras"
)
INVOKED = "bedrock/eu.anthropic.claude-sonnet-5-6"


@pytest.mark.parametrize(
    "name",
    [
        INVOKED,
        "bedrock/anthropic.claude-opus-5-5",
        "vertex_ai/claude-sonnet-5-6",
        "foundry/claude-sonnet-5-6",
        "vertex_ai/gemini-3.5-flash",
        "bedrock/openai.gpt-5.6",
    ],
)
def test_a_tool_loop_keeps_its_reasoning_and_its_cache(name):
    pipeline, fake = faked(script=[STEP] * 3)
    history = tool_loop(pipeline, name, 3, LONG_OPENING)
    assert [exchange.reasoning_kept for exchange in fake.exchanges] == [0, 1, 2]
    assert history[-2].usage.cache_read_tokens > 4000


@pytest.mark.parametrize(
    ("environment", "target", "url"),
    [
        (
            {"GROQ_BASE_URL": "https://api.groq.com"},
            "groq/x",
            "https://api.groq.com/openai/v1/chat/completions",
        ),
        (
            {"GOOGLE_GEMINI_BASE_URL": "https://proxy.example"},
            Target("gemini/gemini-3.8-flash", api="chat"),
            "https://proxy.example/v1beta/openai/chat/completions",
        ),
        (
            {"VLLM_BASE_URL": "http://a.example/v1"},
            Target("vllm/x", api="anthropic"),
            "http://a.example/v1/messages",
        ),
        (
            {"OLLAMA_BASE_URL": "http://a.example:11434"},
            "ollama/x",
            "http://a.example:11434/v1/chat/completions",
        ),
        (
            {"AWS_REGION": "eu-north-1"},
            "bedrock/eu.anthropic.claude-haiku-4-5-20251001-v1:0",
            "https://bedrock-runtime.eu-north-1.amazonaws.com/model/eu.anthropic.claude-haiku-4-5-20251001-v1:0/invoke",
        ),
        (
            {"AWS_REGION": "eu-north-1"},
            "bedrock/openai.gpt-oss-120b",
            "https://bedrock-mantle.eu-north-1.api.aws/v1/responses",
        ),
        (
            {"ANTHROPIC_VERTEX_PROJECT_ID": "acme", "CLOUD_ML_REGION": "us-east5"},
            "vertex_ai/claude-haiku-4-5@20251001",
            "https://us-east5-aiplatform.googleapis.com/v1/projects/acme/locations/us-east5"
            "/publishers/anthropic/models/claude-haiku-4-5@20251001:rawPredict",
        ),
        (
            {"ANTHROPIC_FOUNDRY_RESOURCE": "acme"},
            "foundry/claude-opus-5-5",
            "https://acme.services.ai.azure.com/anthropic/v1/messages",
        ),
        (
            {"AZURE_OPENAI_ENDPOINT": "https://acme.openai.azure.com/"},
            "azure/production",
            "https://acme.openai.azure.com/openai/v1/responses",
        ),
        (
            {"AWS_ENDPOINT_URL_BEDROCK_RUNTIME": "https://bedrock-runtime.us-east-1.amazonaws.com"},
            Target(INVOKED, region="eu-west-1"),
            "https://bedrock-runtime.eu-west-1.amazonaws.com/model/eu.anthropic.claude-sonnet-5-6/invoke",
        ),
        (
            {"ANTHROPIC_FOUNDRY_BASE_URL": "https://acme.services.ai.azure.com/anthropic/v1/messages"},
            "foundry/claude-opus-5-5",
            "https://acme.services.ai.azure.com/anthropic/v1/messages",
        ),
        ({}, "bedrock/amazon.nova-pro-v1:0", "litellm:bedrock/amazon.nova-pro-v1:0"),
        ({}, f"litellm/{INVOKED}", f"litellm:litellm/{INVOKED}"),
    ],
)
def test_the_environment_gives_the_address(environment, target, url, monkeypatch):
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    assert midline.standard().render(ask(target)).url == url


@pytest.mark.parametrize(
    ("make", "says"),
    [
        (lambda: ask(Target(INVOKED, region="evil.example/x")), "only the name of a region"),
        (lambda: ask(Target(CLAUDE, region="eu-west-1")), "has no region"),
        (lambda: ask(Target(INVOKED, api_key="k")), "No region"),
        (lambda: ask(Target("foundry/claude-opus-5-5", api_key="k")), "No resource"),
        (lambda: ask(Target(INVOKED, api_key=midline.GoogleAuth())), "another cloud"),
        (lambda: ask(Target(INVOKED, api_key=object())), "AwsAuth"),
        (lambda: ask(INVOKED, extra_body={"aws_region_name": "eu-west-1"}), "region=.*api='litellm'"),
        (lambda: ask("vertex_ai/gemini-3.5-flash", extra_body={"vertex_credentials": "{}"}), "GoogleAuth"),
    ],
)
def test_a_wrong_address_or_credential_is_refused_before_anything_is_sent(make, says):
    pipeline, posted = canned({})
    with pytest.raises(ConfigurationError, match=says):
        pipeline.call(make())
    assert not posted


def test_the_environments_credentials_do_not_go_to_a_url_given_in_code(monkeypatch):
    monkeypatch.setenv("AWS_BEARER_TOKEN_BEDROCK", "from-the-environment")
    fake = FakeProvider()
    with fake.serve() as url:
        for name in INVOKED, "vertex_ai/gemini-3.5-flash":
            place = {"project": "acme"} if "vertex" in name else {}
            midline.standard().call(ask(Target(name, base_url=url, **place)))
    assert ["authorization" in exchange.headers for exchange in fake.exchanges] == [False, False]


class Counting(httpx2.Auth):
    def __init__(self, keys):
        self.keys = keys

    def auth_flow(self, request):
        request.headers["authorization"] = f"Bearer {next(self.keys)}"
        yield request


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("kind", ["function", "async", "auth"])
def test_a_function_or_an_auth_is_asked_for_every_attempt(kind, way):
    keys = (f"token-{number}" for number in itertools.count())

    async def next_key():
        return next(keys)

    given = {"function": keys.__next__, "async": next_key, "auth": Counting(keys)}[kind]
    fake = FakeProvider([Fault.rate_limit(0)])
    with fake.serve() as url:
        outcome_of(way, midline.standard(), ask(at(url, GPT).replace(api_key=given)))
    assert [exchange.headers["authorization"] for exchange in fake.exchanges] == [
        "Bearer token-0",
        "Bearer token-1",
    ]


@pytest.mark.parametrize(
    "given", [lambda: "canary-credential", Counting(itertools.repeat("canary-credential"))]
)
def test_an_error_does_not_quote_a_credential_that_was_fetched(given):
    pipeline, _ = canned(httpx2.Response(401, json={"error": {"message": "Bad token canary-credential."}}))
    with pytest.raises(midline.AuthenticationError, match="Bad token") as caught:
        pipeline.call(ask(Target(GPT, api_key=given)))
    assert "canary" not in str(caught.value)


def test_a_failure_to_sign_in_is_a_typed_error():
    with pytest.raises(midline.AuthenticationError, match="Getting credentials.*KeyError"):
        canned({})[0].call(ask(Target(GPT, api_key=lambda: {}["vault"])))


def hours_of_calls(target, header):
    """The header as it was at the start, a minute later, and once a token of an hour has expired."""
    with cloud_stub() as stub, time_machine.travel(datetime.now(UTC)) as clock:
        pipeline = midline.standard(client=stub.client())
        for minutes in 0, 1, 70:
            clock.shift(timedelta(minutes=minutes))
            pipeline.call(ask(target))
    return [seen.headers[header] for seen in stub.seen]


@needs_clouds
def test_botocore_refreshes_expired_credentials():
    from botocore.credentials import DeferredRefreshableCredentials

    numbers = itertools.count()

    def fetch():
        expiry = (datetime.now(UTC) + timedelta(hours=1)).isoformat()
        return {
            "access_key": "AKID",
            "secret_key": "dummy",
            "token": f"t{next(numbers)}",
            "expiry_time": expiry,
        }

    auth = midline.AwsAuth(DeferredRefreshableCredentials(fetch, "test"))
    assert hours_of_calls(Target(INVOKED, api_key=auth, region="eu-west-1"), "x-amz-security-token") == [
        "t0",
        "t0",
        "t1",
    ]


@needs_clouds
@pytest.mark.parametrize("model", ["claude-sonnet-5-6", "gemini-3.5-flash"])
def test_google_auth_refreshes_an_expired_token(model):
    from google.oauth2.credentials import Credentials

    numbers = itertools.count()

    def issue(handler, body):
        handler.reply(200, {"access_token": f"t{next(numbers)}", "expires_in": 3600}, connection="close")

    with server(issue) as url:
        user = Credentials(None, refresh_token="dummy", token_uri=url, client_id="id", client_secret="dummy")
        target = Target(f"vertex_ai/{model}", api_key=midline.GoogleAuth(user), project="acme")
        assert hours_of_calls(target, "authorization") == ["Bearer t0", "Bearer t0", "Bearer t1"]


@needs_clouds
@pytest.mark.parametrize("name", ["azure/gpt-5.6", "foundry/claude-sonnet-5-6"])
def test_azure_identity_refreshes_an_expired_token(name):
    from azure.core.credentials import AccessToken

    numbers = itertools.count()

    class Credential:
        def get_token(self, *scopes, **options):
            return AccessToken(f"t{next(numbers)}", int(time.time()) + 3600)

    target = Target(name, api_key=midline.AzureAuth(Credential()), resource="acme")
    assert hours_of_calls(target, "authorization") == ["Bearer t0", "Bearer t0", "Bearer t1"]


def frames(content):
    return httpx2.Response(
        200, headers={"content-type": "application/vnd.amazon.eventstream"}, content=content
    )


START = as_frames(b"data: " + json.dumps({"type": "message_start", "message": {"content": []}}).encode())
THROTTLED = frame({"message": "Slow down."}, message_type="exception", exception_type="throttlingException")


@needs_clouds
@pytest.mark.parametrize(
    ("response", "kind"),
    [
        (frames(START + THROTTLED), midline.RateLimited),
        (frames(START[:-1] + b"?"), midline.MalformedReply),
        (frames(START + START[:20]), midline.IncompleteStream),
        (
            httpx2.Response(
                400,
                headers={"x-amzn-errortype": "ValidationException:http://internal.example/"},
                json={"message": "prompt is too long: 210000 tokens > 200000"},
            ),
            midline.ContextOverflow,
        ),
    ],
)
def test_bedrocks_failures_are_typed(response, kind):
    with pytest.raises(kind):
        outcome_of("stream", canned(response)[0], ask(Target(INVOKED, api_key="k", region="eu-west-1")))


@needs_clouds
def test_a_streamed_turn_from_bedrocks_frames_replays():
    with cloud_stub([STEP]) as stub:
        pipeline, target = (
            midline.standard(client=stub.client()),
            Target(INVOKED, api_key="k", region="eu-west-1"),
        )
        reply = outcome_of("stream", pipeline, ask(target))
        pipeline.call(ask(target, [*ask(target).messages, *answered(reply)]))
    assert stub.fake.exchanges[1].reasoning_kept == 1


@pytest.mark.parametrize(
    ("sample", "name"),
    [
        ("bedrock", "bedrock/us.anthropic.claude-sonnet-5-6"),
        ("vertex-claude", "vertex_ai/claude-sonnet-5-6"),
        ("vertex-gemini", "vertex_ai/gemini-3.5-flash"),
    ],
)
def test_a_version_1_conversation_goes_on_with_its_reasoning_through_litellm(sample, name):
    text = (SAMPLES / f"archive-v1-{sample}.json").read_text("utf-8")
    history = midline.loads(text)
    assert midline.dumps(history) == text.replace('"version":1,"messages"', '"version":2,"messages"')
    carried = midline.standard(strict=True).render(ask(Target(name, api="litellm"), history))
    assert len(set(re.findall(rb"sealed-\d", carried.content))) == 2

    native = midline.standard().render(ask(name, history))
    assert b"sealed-" not in native.content
    assert "state.out_of_scope" in codes(native)
    assert faked()[0].call(ask(name, history)).text == "OK"
