"""On each cloud, midline and the vendor's SDK send one loopback stub the same URL, headers and body."""

import re

import pytest

import midline
from midline import Request, Target, User

from cloud_stub import cloud_stub
from meaning import meaning
from support import outcome_of

anthropic = pytest.importorskip("anthropic")
genai = pytest.importorskip("google.genai")
openai = pytest.importorskip("openai")
from botocore.auth import SigV4Auth  # noqa: E402
from botocore.awsrequest import AWSRequest  # noqa: E402
from botocore.credentials import Credentials as AwsCredentials  # noqa: E402
from google.oauth2.credentials import Credentials as GoogleCredentials  # noqa: E402
from openai.providers import bedrock  # noqa: E402

AWS = AwsCredentials("AKIDEXAMPLE", "dummy-secret", "dummy-session")
SIGNED = {"api_key": midline.AwsAuth(AWS), "region": "eu-west-1"}
KEYED = {"api_key": "dummy-key", "region": "eu-west-1"}
ANTHROPIC_SIGNED = {
    "aws_access_key": AWS.access_key,
    "aws_secret_key": AWS.secret_key,
    "aws_session_token": AWS.token,
    "aws_region": "eu-west-1",
}
ANTHROPIC_KEYED = {"api_key": "dummy-key", "aws_region": "eu-west-1"}
OPENAI_SIGNED = {
    "access_key_id": AWS.access_key,
    "secret_access_key": AWS.secret_key,
    "session_token": AWS.token,
    "region": "eu-west-1",
}
GOOGLE = GoogleCredentials("dummy-token")
BILLED_ELSEWHERE = GoogleCredentials("dummy-token", quota_project_id="billing")
BETA = "context-management-2025-06-27"
ARN = "arn:aws:bedrock:eu-west-1:123456789012:inference-profile/eu.anthropic.claude-sonnet-5-6"


def token():
    return "dummy-token"


def claude(kind, betas=(), **options):
    def send(http, model, stream):
        client = kind(http_client=http, **options)
        messages, extra = (client.beta.messages, {"betas": betas}) if betas else (client.messages, {})
        said = [{"role": "user", "content": "Hi"}]
        reply = messages.create(model=model, max_tokens=99, messages=said, stream=stream, **extra)
        assert list(reply)

    return send


def gpt(api="responses", kind=openai.OpenAI, **options):
    def send(http, model, stream):
        client, said = kind(http_client=http, **options), [{"role": "user", "content": "Hi"}]
        if api == "chat":
            usage = {"stream_options": {"include_usage": True}} if stream else {}
            create, limit = client.chat.completions.create, {"max_completion_tokens": 99}
            assert list(create(model=model, messages=said, stream=stream, **limit, **usage))
        else:
            stateless = {"store": False, "include": ["reasoning.encrypted_content"]}
            create = client.responses.create
            assert list(create(model=model, input=said, max_output_tokens=99, stream=stream, **stateless))

    return send


def gemini(**options):
    def send(http, model, stream):
        client = genai.Client(http_options={"httpx_client": http, "timeout": 1_200_000}, **options)
        generate = client.models.generate_content_stream if stream else client.models.generate_content
        assert list(generate(model=model, contents="Hi", config={"max_output_tokens": 99}))

    return send


def on_vertex(region, credentials=GOOGLE):
    return {"api_key": midline.GoogleAuth(credentials), "project": "acme", "region": region}


AZURE_V1 = "https://acme.openai.azure.com/openai/v1"
CASES = {
    "invoke-signed": (
        Target("bedrock/eu.anthropic.claude-sonnet-5-6", **SIGNED),
        claude(anthropic.AnthropicBedrock, **ANTHROPIC_SIGNED),
    ),
    "invoke-arn": (
        Target(f"bedrock/{ARN}", **SIGNED),
        claude(anthropic.AnthropicBedrock, **ANTHROPIC_SIGNED),
    ),
    "invoke-key-beta": (
        Target("bedrock/global.anthropic.claude-opus-5-5", **KEYED, headers={"anthropic-beta": BETA}),
        claude(anthropic.AnthropicBedrock, [BETA], **ANTHROPIC_KEYED),
    ),
    "mantle-signed": (
        Target("bedrock/anthropic.claude-sonnet-5-6", **SIGNED),
        claude(anthropic.AnthropicBedrockMantle, **ANTHROPIC_SIGNED),
    ),
    "mantle-key": (
        Target("bedrock/anthropic.claude-sonnet-5-6", **KEYED),
        claude(anthropic.AnthropicBedrockMantle, **ANTHROPIC_KEYED),
    ),
    **{
        f"vertex-claude-{region}": (
            Target("vertex_ai/claude-sonnet-5-6", **on_vertex(region)),
            claude(anthropic.AnthropicVertex, region=region, project_id="acme", credentials=GOOGLE),
        )
        for region in ("global", "eu", "us-east5")
    },
    "foundry-key": (
        Target("foundry/claude-sonnet-5-6", resource="acme", api_key="dummy-key"),
        claude(anthropic.AnthropicFoundry, resource="acme", api_key="dummy-key"),
    ),
    "foundry-entra": (
        Target("foundry/claude-sonnet-5-6", resource="acme", api_key=token),
        claude(anthropic.AnthropicFoundry, resource="acme", azure_ad_token_provider=token),
    ),
    **{
        f"vertex-gemini-{region}": (
            Target("vertex_ai/gemini-3.5-flash", **on_vertex(region, BILLED_ELSEWHERE)),
            gemini(vertexai=True, project="acme", location=region, credentials=BILLED_ELSEWHERE),
        )
        for region in ("global", "us", "europe-west4")
    },
    "vertex-gemini-key": (
        Target("vertex_ai/gemini-3.5-flash", api_key="dummy-key"),
        gemini(vertexai=True, api_key="dummy-key"),
    ),
    **{
        f"azure-entra-{api}": (
            Target("azure/gpt-5.4", api=api, resource="acme", api_key=token, profile="gpt-5.4"),
            gpt(api, base_url=AZURE_V1, api_key=token),
        )
        for api in ("responses", "chat")
    },
    "azure-key": (
        Target(
            "azure/gpt-5.4",
            base_url=f"{AZURE_V1}?api-version=preview",
            api_key="dummy-key",
            profile="gpt-5.4",
        ),
        gpt(kind=openai.AzureOpenAI, base_url=AZURE_V1, api_version="preview", api_key="dummy-key"),
    ),
    "bedrock-gpt-signed": (
        Target("bedrock/openai.gpt-5.4", **SIGNED),
        gpt(provider=bedrock(**OPENAI_SIGNED)),
    ),
    "bedrock-gpt-key-chat": (
        Target("bedrock/openai.gpt-5.4", api="chat", **KEYED),
        gpt("chat", provider=bedrock(**KEYED)),
    ),
    "bedrock-gpt-runtime": (
        Target("bedrock/us.openai.gpt-5.4", **SIGNED),
        gpt(provider=bedrock(endpoint="runtime", **OPENAI_SIGNED)),
    ),
}
# What tells the client and its connection apart, and says nothing about the call.
CLIENTS_OWN = "x-stainless-.*|user-agent|x-goog-api-client|accept(-encoding)?|connection|content-length"


def compared(seen):
    headers = {name: value for name, value in seen.headers.items() if not re.fullmatch(CLIENTS_OWN, name)}
    # A signature covers the time and the client's own headers, so only its key and scope can be equal.
    if headers.pop("x-amz-date", None):
        headers.pop("x-amz-content-sha256", None)  # optional, and only OpenAI's SDK sends it
        headers["authorization"] = headers["authorization"].partition(",")[0]
    return headers


@pytest.mark.parametrize("way", ["call", "stream"])
@pytest.mark.parametrize("case", CASES)
def test_the_sdk_sends_the_same(case, way):
    target, send = CASES[case]
    with cloud_stub() as stub:
        send(stub.client(), target.model, way == "stream")
        pipeline = midline.Pipeline(client=stub.client())
        assert outcome_of(way, pipeline, Request(target, [User("Hi")], max_tokens=99)).text == "OK"
    theirs, ours = stub.seen
    assert ours.url == theirs.url
    assert compared(ours) == compared(theirs)
    assert meaning(target.api, ours.body) == meaning(target.api, theirs.body)
    assert bool(ours.body.get("stream")) == bool(theirs.body.get("stream"))


@pytest.mark.parametrize(
    "case", [case for case, (target, _) in CASES.items() if target.api_key is SIGNED["api_key"]]
)
def test_a_signature_holds_for_what_arrives(case):
    with cloud_stub() as stub:
        midline.Pipeline(client=stub.client()).call(Request(CASES[case][0], [User("Grüße")]))
    (seen,), (exchange,) = stub.seen, stub.fake.exchanges
    region, service, names, signature = re.fullmatch(
        r".*/\d{8}/(.+)/(.+)/aws4_request, SignedHeaders=(.+), Signature=(.+)", seen.headers["authorization"]
    ).groups()
    arrived = AWSRequest(
        "POST", seen.url, {name: seen.headers[name] for name in names.split(";")}, exchange.content
    )
    arrived.context["timestamp"] = seen.headers["x-amz-date"]
    signer = SigV4Auth(AWS, service, region)
    assert (
        signer.signature(signer.string_to_sign(arrived, signer.canonical_request(arrived)), arrived)
        == signature
    )
