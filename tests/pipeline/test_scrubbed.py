"""Showing a request: what is hidden, and that each message is scrubbed once."""

import json

import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

import midline
from midline import (
    Assistant,
    File,
    Image,
    ProviderTool,
    Scrubber,
    System,
    Target,
    Tool,
    ToolCall,
    ToolResult,
    User,
)
from midline.adapters import HISTORY, Adapter
from midline.middlewares import Journal, Trace
from midline.sensitive.secret import Secret
from midline.testing import effect
from midline.testing.snapshots import describe

from support import CLAUDE, DEEPSEEK, GEMINI, GPT, ask, canned, chat_reply, keyed


@pytest.fixture(params=["journal", "trace"])
def record(request, tmp_path):
    """A function that makes a call with the given secrets, and returns what was recorded of it."""
    exporter, provider = InMemorySpanExporter(), TracerProvider(shutdown_on_exit=False)
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    recorders = {"journal": Journal(tmp_path / "j"), "trace": Trace(content=True, tracer_provider=provider)}
    pipeline, _ = canned(chat_reply(), middlewares=[recorders[request.param]])

    def record(history, *secrets):
        pipeline.call(ask(keyed(DEEPSEEK), history).with_context(secrets=tuple(map(Secret, secrets))))
        if request.param == "journal":
            return json.dumps(json.loads((tmp_path / "j").read_text().splitlines()[-1])["body"])
        return exporter.get_finished_spans()[-1].attributes["gen_ai.input.messages"]

    return record


def test_old_messages_are_scrubbed_again_only_for_a_secret_that_is_in_them(record, monkeypatch):
    history = [
        System("Old rules."),
        *(kind(f"Old text {n}.") for n in range(9) for kind in (User, Assistant)),
    ]
    history += User("So?"), Assistant("Yes."), User("And?")
    record(history)
    scrubbed, scrub = [], Scrubber.__call__
    monkeypatch.setattr(Scrubber, "__call__", lambda self, data: scrubbed.append(data) or scrub(self, data))
    record(history := [*history, Assistant("No."), User("Why?")])
    record(history, "found nowhere")
    assert "Old" not in str(scrubbed)
    assert "text 4" not in record(history, "found nowhere", "text 4")
    assert "text 4" in str(scrubbed)
    assert "text 7" not in str(scrubbed)


@pytest.mark.parametrize(
    ("secret", "written"),
    [
        ("canary", '"canary"'),
        ("canary", r'"\u0063anary"'),
        ('canary/"é\n😀', json.dumps(json.dumps({"inner": 'canary/"é\n😀'})).replace("/", r"\/")),
    ],
)
def test_what_is_remembered_follows_the_secrets_however_they_are_written(record, secret, written):
    history = [User("Go."), Assistant([ToolCall("a", "read", f'{{"path":{written}}}')]), ToolResult("a", "1")]
    before = record(history)
    assert "anary" in before
    assert "anary" not in record(history, secret)
    assert record(history) == before


class Lines(Adapter):
    api = "lines"

    def path(self, draft):
        return "/talk"

    def encode_round(self, round):
        return [{"said": part.text} for entry in round.inputs for part in entry.parts]

    def encode_body(self, draft):
        return {"input": {"lines": [HISTORY]}, "password": "canary"}

    def decode(self, body, turn):
        raise NotImplementedError


class Shouted(Lines):
    def encode(self, request, *, stream):
        encoded = super().encode(request, stream=stream)
        return encoded._replace(content=encoded.content.replace(b"Hi", b"HELLO"))


@pytest.mark.parametrize(("adapter", "said"), [(Lines(), "Hi"), (Shouted(), "HELLO")])
def test_an_adapter_of_your_own_is_shown_as_it_is_sent(adapter, said):
    target = Target("acme/m", api="lines", base_url="http://localhost")
    wire = midline.standard(adapters=[adapter]).render(ask(target, [User("Hi")]))
    assert wire.scrubbed() == {"input": {"lines": [{"said": said}]}, "password": "[hidden]"}
    assert list(wire.scrubbed(content=False)["input"]) == ["hidden"]


SERVERS = [
    {"server_url": "https://example.com/s/canary-in-a-path/mcp", "authorization": "canary-token"},
    {"url": "https://example.com/?k=canary-in-a-query", "authorization_token": "canary"},
    {"transport": {"headers": {"X-Tenant": "canary-in-a-header", "X-Pin": "canary"}}},
    {"authConfig": {"apiKeyConfig": {"apiKeyString": "canary-key"}}},
]


@pytest.mark.parametrize("target", [CLAUDE, GPT, GEMINI, "kimi/kimi-k2.6"])
def test_what_a_provider_needs_to_reach_a_server_is_sent_but_not_shown(target):
    signed = "https://example.com/chart.png?expires=1&sig=canary%2B"

    def connect(request):
        return request.replace(
            messages=[User([Image(url=signed), File(url=signed + "2", media_type="application/pdf")])],
            tools=[ProviderTool(request.target.api, {"type": "mcp"} | server) for server in SERVERS],
            extra_body={"mcp_servers": json.loads(json.dumps(SERVERS).replace("canary", "canary2"))},
        )

    wire = midline.standard(connect).render(ask(target))
    assert wire.content.count(b"canary") >= 15
    shown = describe(wire) + effect(connect, ask(target)) + "".join(map(str, wire.steps))
    assert "canary" not in shown
    assert "https://example.com/chart.png?[hidden]" in shown


def test_a_schema_that_describes_credentials_is_shown_whole():
    schema = {"type": "object", "properties": {"headers": {"type": "object", "description": "What to send."}}}
    request = ask(DEEPSEEK, tools=[Tool("get", "", schema)], extra_body={"guided_json": schema})
    wire = midline.standard().render(request)
    assert wire.scrubbed() == wire.body
