"""Assembling streams, and what is left when one is abandoned."""

import gc
import select
import threading

import anyio
import httpx2
import pytest

import midline
from midline import Reasoning, ToolCall, User
from midline.testing import FakeProvider, Fault

from support import (
    CLAUDE,
    DEEPSEEK,
    GEMINI,
    GPT,
    ONE_PER_FORMAT,
    OPENING,
    NeedsLoop,
    answered,
    ask,
    at,
    canned,
    chat_reply,
    codes,
    faked,
    keyed,
    server,
    sse,
    streamed,
)


def block(kind, **fields):
    return {"type": f"content_block_{kind}", "index": 0, **fields}


def claude_stream(*events, stop_reason="end_turn"):
    end = {"type": "message_delta", "delta": {"stop_reason": stop_reason}, "usage": {"output_tokens": 7}}
    start = {
        "type": "message_start",
        "message": {"content": [], "usage": {"input_tokens": 3, "output_tokens": 1}},
    }
    return sse(start, *events, end, {"type": "message_stop"})


def turn_from(target, response):
    return streamed(canned(response)[0], ask(keyed(target)))[1]


def test_thinking_deltas_and_a_late_signature_make_one_block():
    reply = turn_from(
        CLAUDE,
        claude_stream(
            block("start", content_block={"type": "thinking", "thinking": ""}),
            *(block("delta", delta={"type": "thinking_delta", "thinking": text}) for text in ("ab", "cd")),
            {"type": "ping"},
            block("delta", delta={"type": "signature_delta", "signature": "s1"}),
            block("stop"),
        ),
    )
    wire = midline.standard().render(ask(CLAUDE, [*OPENING, reply, User("Go on.")]))
    assert wire.body["messages"][1]["content"][0] == {
        "type": "thinking",
        "thinking": "abcd",
        "signature": "s1",
    }
    assert (reply.usage.input_tokens, reply.usage.output_tokens) == (3, 7)


@pytest.mark.parametrize("incomplete", [False, True])
def test_broken_arguments_are_kept_and_flagged_unless_the_provider_withdraws_the_call(incomplete):
    reply = turn_from(
        CLAUDE,
        claude_stream(
            block("start", content_block={"type": "tool_use", "id": "a", "name": "read", "input": {}}),
            block("delta", delta={"type": "input_json_delta", "partial_json": '{"path": "bu'}),
            block("stop", incomplete=incomplete),
            stop_reason="max_tokens",
        ),
    )
    assert reply.parts == (() if incomplete else (ToolCall("a", "read", '{"path": "bu'),))
    assert codes(reply) == (
        ["reply.unfinished_item"] if incomplete else ["call.invalid_arguments", "call.unfinished"]
    )
    assert reply.stop_reason == "length"
    assert faked()[0].call(ask(CLAUDE, [*OPENING, reply, User("Go on.")])).text == "OK"


def call(index=None, id=None, name=None, arguments=None):
    return {"index": index, "id": id, "function": {"name": name, "arguments": arguments}}


@pytest.mark.parametrize(
    "pieces",
    [
        [
            call(0, "a", "read", ""),
            call(0, arguments='{"x":'),
            call(0, arguments="1}"),
            call(1, "b", "list", "{}"),
        ],
        [
            call(0, "a", "read"),
            call(1, "b", "list"),
            call(0, arguments='{"x":'),
            call(1, arguments="{}"),
            call(0, arguments="1}"),
        ],
        [call(0, "a", "read", '{"x":1}'), call(0, "b", "list", "{}")],
        [call(None, "a", "read", '{"x":'), call(arguments="1}"), call(None, "b", "list")],
        [call(1, "a", "read", '{"x":'), call(1, "a", "read", "1}"), call(2, "b", "list", "{}")],
        [call(0, "a", "re"), call(0, name="ad"), call(0, "", "", '{"x":1}'), call(1, "b", "list", {})],
        [call(0, "a", "read", '{"x":'), call(1, arguments="1}"), call(2, "b", "list", "{}")],
        [call(0, "a", "read", '{"x":'), call(0, "other", arguments="1}"), call(0, "b", "list", "{}")],
    ],
)
def test_each_servers_way_of_splitting_calls_gives_the_same_turn(pieces):
    chunks = [{"choices": [{"delta": {"tool_calls": [piece]}}]} for piece in pieces]
    reply = turn_from(DEEPSEEK, sse(*chunks, "[DONE]"))
    assert reply.parts == (ToolCall("a", "read", '{"x":1}'), ToolCall("b", "list", "{}"))
    assert reply.stop_reason == "tool_calls"


def test_calls_without_ids_get_distinct_ones():
    chunks = [{"choices": [{"delta": {"tool_calls": [call(0, "", "read", "{}")]}}]}] * 2
    assert len({call.id for call in turn_from(DEEPSEEK, sse(*chunks, "[DONE]")).tool_calls}) == 2


def test_each_reasoning_item_keeps_its_own_final_blob_and_unfinished_ones_are_not_replayed():
    def item(stage, index, **fields):
        return {"type": f"response.output_item.{stage}", "output_index": index, "item": fields}

    reasoning = [{"type": "reasoning", "id": f"rs_{n}", "summary": []} for n in range(4)]
    text = {
        "type": "message",
        "id": "msg_1",
        "role": "assistant",
        "content": [{"type": "output_text", "text": "So"}],
    }
    events = [
        item(stage, n, **reasoning[n], encrypted_content=f"{stage}{n}")
        for stage in ("added", "done")
        for n in (0, 1)
    ]
    events += [item("done", 2, **text), item("added", 3, **reasoning[3], encrypted_content="partial")]
    with pytest.raises(midline.IncompleteStream):
        turn_from(GPT, sse(*events))

    output = [*reasoning[:2], text, reasoning[3] | {"encrypted_content": "partial"}]
    reply = turn_from(GPT, sse(*events, {"type": "response.incomplete", "response": {"output": output}}))
    sent = midline.standard().render(ask(GPT, [*OPENING, reply, User("Go on.")])).body["input"]
    assert [(i["id"], i["encrypted_content"]) for i in sent if i["type"] == "reasoning"] == [
        ("rs_0", "done0"),
        ("rs_1", "done1"),
    ]


def test_geminis_signed_parts_are_not_merged_and_streamed_arguments_are_built():
    def chunk(part, **candidate):
        return {"candidates": [{"content": {"parts": [part]}, **candidate}]}

    pieces = [{"jsonPath": "$.files[0].name", "stringValue": text} for text in ("a.", "py")]
    reply = turn_from(
        GEMINI,
        sse(
            *(chunk({"text": text, "thought": True}) for text in ("H", "m")),
            chunk({"functionCall": {"id": "a", "name": "read", "willContinue": True}}),
            chunk({"functionCall": {"partialArgs": [*pieces, {"jsonPath": "$.all", "boolValue": True}]}}),
            chunk({"text": "", "thoughtSignature": "c2ln"}, finishReason="STOP"),
        ),
    )
    assert reply.parts == (Reasoning("Hm"), ToolCall("a", "read", '{"files":[{"name":"a.py"}],"all":true}'))
    sent = midline.standard().render(ask(GEMINI, [*OPENING, *answered(reply)])).body["contents"][1]["parts"]
    assert sent[-1] == {"text": "", "thoughtSignature": "c2ln"}


@pytest.mark.parametrize(
    ("target", "event", "error"),
    [
        (
            CLAUDE,
            {"type": "error", "error": {"type": "overloaded_error", "message": "Busy"}},
            midline.ServerError,
        ),
        (GPT, {"type": "error", "code": "insufficient_quota", "message": "Pay"}, midline.QuotaExceeded),
        (
            GPT,
            {"type": "error", "error": {"code": "rate_limit_exceeded", "message": "Slow"}},
            midline.RateLimited,
        ),
        (
            GPT,
            {"type": "response.failed", "response": {"error": {"code": "server_error"}}},
            midline.ServerError,
        ),
        (DEEPSEEK, {"error": {"code": 400, "message": "No"}}, midline.BadRequest),
        (GEMINI, {"error": {"code": 503, "status": "UNAVAILABLE"}}, midline.ServerError),
        (GEMINI, {"candidates": [{"finishReason": "MALFORMED_FUNCTION_CALL"}]}, midline.GenerationFailed),
        (GEMINI, {"promptFeedback": {"blockReason": "SAFETY"}}, midline.GenerationFailed),
        (CLAUDE, "not JSON", midline.MalformedReply),
        (CLAUDE, block("delta", delta={"type": "text_delta", "text": "orphan"}), midline.MalformedReply),
    ],
)
def test_a_failure_after_http_200_is_typed(target, event, error):
    with pytest.raises(error):
        turn_from(target, sse(event))


@pytest.mark.parametrize("target", ONE_PER_FORMAT)
def test_a_cut_stream_is_an_error_and_is_not_retried_once_a_delta_was_seen(target):
    pipeline, fake = faked(midline.middlewares.Fallback("openai/gpt-4o"), script=[Fault.cut()])
    with pipeline.stream(ask(target)) as stream:
        with pytest.raises(midline.IncompleteStream) as caught:
            list(stream)
        with pytest.raises(midline.IncompleteStream):
            _ = stream.reply
    assert (caught.value.delivered, len(fake.exchanges)) == (True, 1)


def test_a_stream_must_be_opened_and_read_to_have_a_reply():
    pipeline, _ = faked()
    with pytest.raises(midline.ConfigurationError, match="with pipeline.stream"):
        list(pipeline.stream(ask(GPT)))
    with pipeline.stream(ask(GPT)) as stream:
        assert stream.reply.text == "OK"
    with pipeline.stream(ask(GPT)) as stream:
        next(stream)
    with pytest.raises(midline.IncompleteStream, match="not read to its end"):
        _ = stream.reply


def test_a_server_that_ignores_the_stream_flag_still_gives_events():
    events, reply = streamed(canned(chat_reply())[0], ask(keyed(DEEPSEEK)))
    assert [event.text for event in events] == [reply.text] == ["Hello."]


@pytest.fixture(params=[1, 1000], ids=["stalled", "flooding"])
def endless(request):
    """A target whose stream never ends, and an event that is set when the client hangs up."""
    hung_up = threading.Event()

    def handle(handler, body):
        handler.send_response(200)
        handler.send_header("content-type", "text/event-stream")
        handler.end_headers()
        handler.wfile.write(b'data: {"choices":[{"delta":{"content":"on"}}]}\n\n' * request.param)
        if select.select([handler.connection], [], [], 10)[0]:
            hung_up.set()
        handler.close_connection = True

    with server(handle) as url:
        yield at(url, DEEPSEEK), hung_up


@pytest.mark.parametrize("middlewares", [[], [NeedsLoop()]])
def test_an_abandoned_blocking_stream_closes_its_connection(endless, middlewares):
    target, hung_up = endless
    threads = {thread.name for thread in threading.enumerate()}
    with midline.standard(*middlewares).stream(ask(target)) as stream:
        assert next(iter(stream)).text == "on"
    assert hung_up.wait(5)
    started = {t.name for t in threading.enumerate() if "process_request" not in t.name} - threads
    assert started <= ({"midline-loop"} if middlewares else set())


@pytest.mark.parametrize("kind", [httpx2.Client, httpx2.AsyncClient])
@pytest.mark.parametrize("middlewares", [[], [NeedsLoop()]])
def test_an_abandoned_stream_closes_its_connection_in_your_own_client(endless, middlewares, kind):
    target, hung_up = endless
    client = kind()
    with midline.standard(*middlewares, client=client).stream(ask(target)) as stream:
        next(stream)
    assert hung_up.wait(5)
    if kind is httpx2.Client:
        client.close()


@pytest.mark.parametrize("ending", ["break", "raise", "cancel"])
@pytest.mark.anyio
async def test_an_abandoned_async_stream_leaves_no_task_or_connection(endless, ending):
    target, hung_up = endless
    tasks = {task.id for task in anyio.get_running_tasks()}

    async def read():
        with anyio.CancelScope() as scope:
            async with midline.standard().astream(ask(target)) as stream:
                async for _ in stream:
                    if ending == "break":
                        break
                    if ending == "raise":
                        raise ZeroDivisionError
                    scope.cancel()

    if ending == "raise":
        with pytest.raises(ZeroDivisionError):
            await read()
    else:
        await read()
    gc.collect()
    assert {task.id for task in anyio.get_running_tasks()} == tasks
    assert hung_up.wait(5)


@pytest.mark.anyio
async def test_either_kind_of_client_serves_either_kind_of_call():
    fake = FakeProvider()
    for client in httpx2.Client(transport=fake.transport), httpx2.AsyncClient(transport=fake.transport):
        pipeline = midline.standard(client=client)
        async with pipeline.astream(ask(keyed(GPT))) as stream:
            assert [event async for event in stream] == streamed(pipeline, ask(keyed(GPT)))[0]
        assert (await pipeline.acall(ask(keyed(GPT)))).text == pipeline.call(ask(keyed(GPT))).text == "OK"
