"""The scrubber, the journal and traces, and canaries on every diagnostic path."""

import io
import json
import logging
import re
import sys
import traceback
from types import SimpleNamespace

import httpx2
import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

import midline
from midline import Scrubber, Target, User, scrub
from midline.cli import main
from midline.middlewares import AmbientContext, Journal, Redact, Retry, Trace
from midline.testing import Call, FakeProvider, Fault, Say, without_content
from midline.testing.snapshots import describe

from support import (
    CREDENTIAL,
    GEMINI,
    GPT,
    ONE_PER_FORMAT,
    OPENING,
    STEP,
    answered,
    ask,
    blobs,
    canned,
    faked,
    history_from,
    keyed,
    needs_litellm,
    server,
    streamed,
)

BLOB = "gAAAAABq" + "Z9x1" * 10


@pytest.mark.parametrize(
    "data",
    [
        {"signature": "canary"},
        {"thoughtSignature": b"canary"},
        [{"type": "redacted_thinking", "data": "canary"}],
        {"headers": {"Authorization": "canary", "X-Api-Key": "canary"}},
        {"arguments": json.dumps({"nested": json.dumps({"encrypted_content": "canary"})})},
        "body={'thinking': 'Hm.', 'signature': 'canary'}",
        '{"cut": "short", "encrypted_content": "canary',
        'said: "{\\"signature\\": \\"canary\\"}"',
        "headers=[(b'x-api-key', b'canary')]",
        "Authorization: Bearer canary",
        "https://user:canary@localhost/?api_key=canary-123",
        "id=call_1__thought__canary",
        f"key {CREDENTIAL}canary, blob {BLOB}canary",
    ],
)
def test_state_and_credentials_are_hidden_by_key_and_by_shape(data):
    clean = scrub(data)
    assert "canary" not in repr(clean)
    assert scrub(clean) == clean


@pytest.mark.parametrize(
    "data",
    [
        '{ "naïve" : "日本語",\n  "n": 1.10 }',
        "[INFO] the signature of f() is wrong; max_tokens=5",
        {"input_tokens": 5, "properties": {"password": {"type": "string"}}, "data": "rows"},
        "/usr/lib/" + "python3/site-packages/" * 9,
    ],
)
def test_clean_data_comes_back_as_the_same_object(data):
    assert scrub(data) is data


def test_scrubbed_json_keeps_its_other_text_and_tells_blobs_apart():
    first, again, other = json.loads(scrub(json.dumps([{"é": "日本", "signature": s} for s in "aab"])))
    assert first == again != other
    assert "日本" in scrub(json.dumps(first | {"signature": "a"}))


def test_the_scrubber_is_a_logging_filter():
    handler, logger = logging.StreamHandler(io.StringIO()), logging.Logger("other.library")
    handler.addFilter(Scrubber("our-own-secret"))
    handler.setFormatter(logging.Formatter("%(message)s %(body)s"))
    logger.addHandler(handler)
    logger.error(
        "sent %r and %s",
        {"signature": "canary"},
        "our-own-secret",
        exc_info=ValueError(CREDENTIAL),
        extra={"body": {"api_key": "canary"}},
    )
    text = handler.stream.getvalue()
    assert not any(secret in text for secret in ("canary", "our-own-secret", CREDENTIAL))
    assert "ValueError: [hidden]" in text


@pytest.fixture
def tracing():
    exporter, provider = InMemorySpanExporter(), TracerProvider(shutdown_on_exit=False)
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    return provider, exporter


@pytest.mark.parametrize("content", [False, True])
def test_spans_follow_the_conventions(tracing, content):
    provider, exporter = tracing
    pipeline, _ = faked(
        Trace(content=content, tracer_provider=provider), Retry(backoff=0), script=[Fault.overload(), STEP]
    )
    with provider.get_tracer("app").start_as_current_span("task") as parent:
        reply = streamed(pipeline, ask(GEMINI, max_tokens=99))[1]
    failed, span, _ = exporter.get_finished_spans()
    assert (failed.attributes["error.type"], failed.status.is_ok) == ("ServerError", False)
    assert (span.name, span.kind.name, span.parent) == (
        "chat gemini-3.5-flash",
        "CLIENT",
        parent.get_span_context(),
    )
    assert (
        dict(span.attributes).items()
        >= {
            "gen_ai.operation.name": "chat",
            "gen_ai.provider.name": "gcp.gemini",
            "gen_ai.request.max_tokens": 99,
            "gen_ai.usage.output_tokens": reply.usage.output_tokens,
            "gen_ai.response.finish_reasons": ("tool_calls",),
        }.items()
    )
    assert (STEP.reasoning in span.to_json()) == (OPENING[1].text in span.to_json()) == content


def test_a_span_hides_a_restored_password_that_is_an_ordinary_word(tracing):
    def model(body):
        return "Try " + re.search(r"REDACTED_\w+", str(body))[0]

    pipeline, _ = faked(Trace(content=True, tracer_provider=tracing[0]), script=model)
    assert pipeline.call(ask(GPT, [User("password: letmein")])).text == "Try letmein"
    assert "letmein" not in tracing[1].get_finished_spans()[0].to_json()


KEY, HEADER, LITERAL = "canary-in-the-api-key", "canary-in-a-header", "Canary Wharf"
THOUGHT, ARGUMENT = "canary in the reasoning text", "canary in the arguments"


@pytest.mark.filterwarnings("ignore")  # LiteLLM's own
@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("content", [False, True])
@pytest.mark.parametrize(
    "name",
    [
        *ONE_PER_FORMAT,
        "openrouter/anthropic/claude-sonnet-4.6",
        pytest.param("litellm/anthropic/claude-sonnet-4-6", marks=needs_litellm),
    ],
)
def test_canaries_reach_the_provider_and_nothing_else(
    name, content, stream, tracing, tmp_path, caplog, capfd, monkeypatch
):
    caplog.set_level(logging.DEBUG)
    pipeline = midline.standard(
        Retry(1),
        Journal(tmp_path / "journal", content=content),
        Trace(content=content, tracer_provider=tracing[0]),
        AmbientContext(place=LITERAL),
        Redact(key="k", literals=[LITERAL]),
    )

    def request_to(url, history):
        base_url = url + "/v1" * (Target(name).api in ("chat", "responses"))
        return ask(Target(name, base_url=base_url, api_key=KEY, headers={"x-tenant": HEADER}), history)

    def echo(handler, body):
        message = f"Refused {body.decode()} with {dict(handler.headers)}"
        handler.reply(400, {"error": {"type": "invalid_request_error", "message": message}})

    shown, history = [], [OPENING[0], User(f"Go to {LITERAL} with {CREDENTIAL}")]
    fake = FakeProvider([Say(reasoning=THOUGHT, calls=[Call("read", {"path": ARGUMENT})])] * 2)
    with fake.serve() as url:
        for _ in range(2):
            request = request_to(url, history)
            events, reply = streamed(pipeline, request) if stream else ([], pipeline.call(request))
            history += answered(reply)
            shown.append(repr((events, reply, request, pipeline, pipeline.middlewares)))
    with server(echo) as url, pytest.raises(midline.BadRequest) as caught:
        streamed(pipeline, request_to(url, history[:4])) if stream else pipeline.call(
            request_to(url, history[:4])
        )

    wire = pipeline.render(request)
    (tmp_path / "saved").write_text(midline.dumps(history))
    monkeypatch.setitem(sys.modules, "app", SimpleNamespace(pipeline=pipeline))
    render = ["render", str(tmp_path / "saved"), "--to", name, "--steps", "--pipeline", "app:pipeline"]
    assert main(render if content else ["audit", str(tmp_path / "journal")]) == 0
    shown += [
        "".join(traceback.format_exception(caught.value)) + repr(vars(caught.value)),
        repr((wire, wire.steps, wire.request, dict(wire.headers))) + "".join(map(str, wire.steps)),
        describe(wire) if content else without_content(wire),
        (tmp_path / "journal").read_text(),
        "".join(span.to_json() for span in tracing[1].get_finished_spans()),
        caplog.text,
        "".join(capfd.readouterr()),
    ]
    sent = fake.exchanges[1]
    assert all(canary in f"{sent.content}{dict(sent.headers)}" for canary in (KEY, HEADER, THOUGHT, ARGUMENT))
    hidden = [KEY, HEADER, LITERAL, CREDENTIAL, *blobs(sent.body), *([] if content else [THOUGHT, ARGUMENT])]
    assert [(index, canary) for index, text in enumerate(shown) for canary in hidden if canary in text] == []


def test_a_piece_of_a_blob_quoted_in_an_error_is_hidden():
    history = history_from(GPT)
    (blob,) = blobs(midline.standard().render(ask(GPT, history)).body)
    pipeline, _ = canned(httpx2.Response(400, json={"error": {"message": f"Bad item near {blob[5:45]}..."}}))
    with pytest.raises(midline.BadRequest, match=r"Bad item near \[hidden\]"):
        pipeline.call(ask(keyed(GPT), history))
