"""What a reply and a stream tell besides their content, and the caller's own values on a request."""

import json

import anyio
import httpx2
import pytest

import midline
from midline import (
    Native,
    PartEnd,
    PartStart,
    Reasoning,
    StreamEnd,
    Text,
    TextDelta,
    ToolActivity,
    ToolResult,
    UsageUpdate,
    User,
)
from midline.middlewares import FilterOutput, Journal, Retry, Trace

from replies import REASONING, THINKING, as_stream, claude, gemini, gpt, gpt_message, reply_to
from support import (
    CLAUDE,
    CREDENTIAL,
    GEMINI,
    GPT,
    ONE_PER_FORMAT,
    OPENING,
    STEP,
    ask,
    canned,
    faked,
    keyed,
    sse,
    streamed,
)

SEARCH = {"type": "server_tool_use", "id": "srv_1", "name": "web_search", "input": {"query": "sky"}}
FAILED = {"type": "web_search_tool_result", "tool_use_id": "srv_1", "content": {"error_code": "unavailable"}}
CALL = {"type": "tool_use", "id": "t1", "name": "read", "input": {}}


def text(words):
    return {"type": "text", "text": words}


def outline(body, target=CLAUDE, *middlewares, messages=OPENING):
    pipeline, _ = canned(as_stream(body), middlewares=middlewares)
    events, _ = streamed(pipeline, ask(keyed(target), messages), progress=True)
    return [event for event in events if type(event) is not UsageUpdate]


def test_a_stream_tells_each_parts_start_and_end_and_what_the_providers_tool_does():
    assert outline(claude(THINKING | {"thinking": ""}, SEARCH, FAILED, text("No"))) == [
        *(PartStart(0, Reasoning), PartEnd(0)),
        *(PartStart(1, Native), ToolActivity(1, "web_search", "in_progress"), PartEnd(1)),
        *(PartStart(2, Native), ToolActivity(2, "web_search", "failed"), PartEnd(2)),
        *(PartStart(3, Text), TextDelta(3, "N"), TextDelta(3, "o"), PartEnd(3)),
    ]


@pytest.mark.parametrize(
    ("target", "body", "steps"),
    [
        (
            GPT,
            gpt(
                REASONING,
                {"type": "web_search_call", "id": "ws_1", "status": "completed"},
                gpt_message("So."),
            ),
            [("web_search", "in_progress"), ("web_search", "searching"), ("web_search", "completed")],
        ),
        (
            GEMINI,
            gemini(
                {"executableCode": {"code": "1"}},
                {"codeExecutionResult": {"outcome": "OUTCOME_OK"}},
                {"text": "So."},
            ),
            [("code_execution", "in_progress"), ("code_execution", "completed")],
        ),
    ],
)
def test_the_other_formats_tell_of_their_tools_before_the_answer_begins(target, body, steps):
    *before, start, delta, end = outline(body, target)
    assert [(event.name, event.status) for event in before if type(event) is ToolActivity] == steps
    assert (start, delta, end, before[-1]) == (
        PartStart(2, Text),
        TextDelta(2, "So."),
        PartEnd(2),
        PartEnd(1),
    )


@pytest.mark.parametrize("target", ONE_PER_FORMAT)
def test_progress_only_adds_events_and_ends_with_the_usage(target):
    plain, _ = streamed(faked(script=[STEP])[0], ask(target))

    async def read():
        async with faked(script=[STEP])[0].astream(ask(target), progress=True) as stream:
            return [event async for event in stream], stream.reply

    events, reply = anyio.run(read)
    assert [event for event in events if not isinstance(event, midline.ProgressEvent)] == plain
    assert [event.kind for event in events if type(event) is PartStart] == list(map(type, reply.parts))
    assert [event.usage for event in events if type(event) is UsageUpdate][-1] == reply.usage


def test_usage_alone_does_not_stand_in_the_way_of_a_retry():
    start = {"type": "message_start", "message": {"usage": {"input_tokens": 9}}}
    broken = sse(start, {"type": "error", "error": {"type": "overloaded_error"}})
    pipeline, _ = canned(broken, as_stream(claude(text("Hi"))), middlewares=[Retry(2, backoff=0)])
    assert streamed(pipeline, ask(keyed(CLAUDE)), progress=True)[1].text == "Hi"


class Hoard(midline.Middleware):
    """Knows only deltas, and holds them all back."""

    def on_request(self, request):
        return request.keep(self, [])

    def on_event(self, event, request):
        if isinstance(event, StreamEnd):
            return request.kept(self)
        request.kept(self).append(event.replace(text=event.text))
        return None


class WholeReplies(midline.Middleware):
    def on_reply(self, reply, request):
        return reply


@pytest.mark.parametrize("middlewares", [[], [FilterOutput(str)], [Hoard()], [WholeReplies()]], ids=str)
def test_text_that_is_held_back_still_comes_before_its_parts_end(middlewares):
    events = outline(
        claude(text("One REDACT"), text("two\nthree")), CLAUDE, *middlewares, messages=[User(CREDENTIAL)]
    )
    for index, words in enumerate(["One REDACT", "two\nthree"]):
        start, *deltas, end = [event for event in events if event.index == index]
        assert (start, "".join(delta.text for delta in deltas), end) == (
            PartStart(index, Text),
            words,
            PartEnd(index),
        )


@pytest.mark.parametrize("stream", [False, True])
def test_a_reply_has_its_details_and_keeps_all_but_the_headers(stream):
    stop = {"type": "refusal", "category": "cyber"}
    body = claude(text("No"), stop="refusal", model="claude-x", stop_details=stop)
    response = as_stream(body) if stream else httpx2.Response(200, json=body)
    response.headers.update(
        {"Request-Id": "req_1", "Anthropic-RateLimit-Tokens-Remaining": "7", "Set-Cookie": "a"}
    )
    pipeline, _ = canned(response)
    reply = streamed(pipeline, ask(keyed(CLAUDE)))[1] if stream else pipeline.call(ask(keyed(CLAUDE)))
    details, saved = reply.details, midline.loads(midline.dumps([reply]))[0].details
    assert (details.request_id, details.rate_limits) == (
        "req_1",
        {"anthropic-ratelimit-tokens-remaining": "7"},
    )
    assert (saved.id, saved.model, saved.stop, saved.request_id) == ("msg_1", "claude-x", stop, None)


@pytest.mark.parametrize("stream", [False, True])
def test_a_container_is_sent_back_while_its_code_waits(stream):
    reply = reply_to(ask(keyed(CLAUDE)), claude(CALL, stop="tool_use", container={"id": "box_1"}), stream)
    waiting = midline.loads(midline.dumps([*OPENING, reply, ToolResult("t1", "ok")]))

    def container(messages, **settings):
        return midline.standard().render(ask(CLAUDE, messages, **settings)).body.get("container")

    assert container(waiting) == "box_1"
    assert container(waiting, extra_body={"container": {"skills": []}}) == {"id": "box_1", "skills": []}
    assert container([*waiting, User("Never mind.")]) is None


def test_metadata_reaches_middlewares_the_journal_and_spans_but_no_provider(tmp_path):
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import SimpleSpanProcessor
    from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

    provider, exporter, seen = TracerProvider(), InMemorySpanExporter(), []
    provider.add_span_processor(SimpleSpanProcessor(exporter))

    def rebuild(request):
        return midline.Request(request.target, request.messages)

    def look(request):
        seen.append(request.metadata["tenant"])
        return request

    middlewares = [rebuild, look, Journal(tmp_path / "journal"), Trace(tracer_provider=provider)]
    pipeline, posted = canned(claude(text("Hi")), middlewares=middlewares)
    pipeline.call(
        ask(keyed(CLAUDE), metadata={"tenant": "acme", "roles": ["admin"], "password": "hunter-two"})
    )
    line, attributes = (
        json.loads((tmp_path / "journal").read_text()),
        exporter.get_finished_spans()[0].attributes,
    )
    assert (seen, b"acme" in posted[0].content, "acme" in str(posted[0].headers)) == (["acme"], False, False)
    assert (line["metadata"], line["id"]) == (
        {"tenant": "acme", "roles": ["admin"], "password": "[hidden]"},
        "msg_1",
    )
    assert [attributes[f"midline.metadata.{key}"] for key in line["metadata"]] == [
        "acme",
        '["admin"]',
        "[hidden]",
    ]
