"""Replies and streams as real servers send them."""

import itertools

import httpx2
import pytest
from hypothesis import given
from hypothesis import strategies as st

import midline
from midline import ReasoningDelta, TextDelta, ToolCallDelta, ToolCallStart, User
from midline.middlewares import Retry

from replies import claude, gemini, gpt, gpt_message
from support import CLAUDE, GEMINI, GPT, OPENING, ask, canned, chat_reply, keyed, sse, streamed

VLLM = keyed("vllm/qwen3")


def chunk(finish=None, **delta):
    return {"choices": [{"index": 0, "delta": delta, "finish_reason": finish}]}


def piece(index=0, id=None, **function):
    return chunk(tool_calls=[{"index": index, "id": id, "function": function}])


def read(*events):
    return streamed(canned(sse(*events))[0], ask(VLLM))


def calls_of(*pieces):
    """The calls, which the events must tell in full as well."""
    events, reply = read(*pieces, chunk("tool_calls"), "[DONE]")
    told = {event.index: [event.id, event.name, ""] for event in events if type(event) is ToolCallStart}
    for event in events:
        if type(event) is ToolCallDelta:
            told[event.index][2] += event.text
    calls = [[call.id, call.name, call.arguments] for call in reply.tool_calls]
    assert sorted(told.values()) == sorted(calls)
    return calls


@pytest.mark.parametrize("order", list(itertools.permutations(range(4))))
def test_a_calls_fields_join_in_any_order(order):
    arguments = iter(['{"path":', '"a"}'])
    fields = [{"id": "c1"}, {"name": "read"}, None, None]
    pieces = [piece(**fields[number] or {"arguments": next(arguments)}) for number in order]
    assert calls_of(*pieces) == [["c1", "read", '{"path":"a"}']]


@pytest.mark.parametrize(
    "pieces",
    [
        [
            piece(0, "a", name="read"),
            piece(arguments="{"),
            piece(0, "", name="null", arguments="}"),
            piece(1, "b", name="ls"),
        ],
        [piece(0, "a", name="read", arguments="{}"), piece(0, "b"), piece(name="ls", arguments="{}")],
        [piece(0, "a", name="read", arguments="{}"), piece(1, arguments="{}"), piece(1, "b", name="ls")],
        [piece(0, "a", name="re"), piece(name="ad"), piece(1, "b", name="ls"), piece(0, arguments="{}")],
    ],
)
def test_two_calls_stay_two(pieces):
    assert calls_of(*pieces) == [["a", "read", "{}"], ["b", "ls", "{}"]]


def test_a_stream_that_ends_cleanly_after_its_finish_reason_is_whole():
    usage = {"choices": [], "usage": {"prompt_tokens": 9}}
    _, reply = read(chunk(content="Hi"), piece(0, "a", name="ls"), chunk("stop"), usage)
    assert (reply.text, reply.usage.input_tokens, reply.tool_calls[0].arguments) == ("Hi", 9, "{}")
    with pytest.raises(midline.IncompleteStream):
        read(chunk(content="Hi"))


def test_a_connection_that_breaks_after_the_finish_reason_is_still_an_error():
    def broken():
        yield sse(chunk("stop", content="Hi")).content
        raise httpx2.ReadError("reset")

    response = httpx2.Response(200, headers={"content-type": "text/event-stream"}, content=broken())
    with pytest.raises(midline.TransportError):
        streamed(canned(response)[0], ask(VLLM))


def test_usage_inside_the_choice_counts():
    last = chunk("stop")
    last["choices"][0]["usage"] = {"prompt_tokens": 40, "completion_tokens": 2}
    assert read(chunk(content="Hi"), last, "[DONE]")[1].usage.input_tokens == 40


def ending(word):
    return [
        (VLLM, chat_reply("So", word)),
        (keyed(CLAUDE), claude({"type": "text", "text": "So"}, stop=word)),
        (keyed(GPT), gpt(gpt_message("So"), status="incomplete", incomplete_details={"reason": word})),
        (keyed(GEMINI), gemini({"text": "So"}, finishReason=word)),
    ]


@pytest.mark.parametrize(
    ("word", "reason"),
    [
        ("model_context_window_exceeded", "length"),
        ("MAX_TOKENS", "length"),
        ("sensitive", "refusal"),
        ("eos", "stop"),
    ],
)
def test_a_finish_word_means_the_same_on_every_format(word, reason):
    assert [canned(body)[0].call(ask(target)).stop_reason for target, body in ending(word)] == [reason] * 4


@pytest.mark.parametrize(
    "word", ["network_error", "error", "SAFETY", "function_call_filter: MALFORMED_FUNCTION_CALL"]
)
def test_one_that_means_failure_raises_on_every_format(word):
    for target, body in ending(word):
        with pytest.raises(midline.ProviderError, match=word.split()[-1]):
            canned(body, middlewares=[Retry(1)])[0].call(ask(target))


def test_a_gateways_stop_does_not_hide_the_upstream_failure():
    body = chat_reply("")
    body["choices"][0]["native_finish_reason"] = "MALFORMED_FUNCTION_CALL"
    with pytest.raises(midline.ProviderError, match="MALFORMED_FUNCTION_CALL"):
        canned(body)[0].call(ask(VLLM))


@pytest.mark.parametrize(
    ("content", "reasoning", "answer"),
    [
        ("<think>Add them.</think>\n\nFour.", "Add them.", "Four."),
        ("\n<think>\nAdd a < b", "\nAdd a < b", ""),
        ("<think></think>Four.", "", "Four."),
        ("Use <think>tags</think>.", "", "Use <think>tags</think>."),
        ("<thin", "", "<thin"),
    ],
)
def test_a_leading_think_block_is_reasoning_and_goes_back_as_it_came(content, reasoning, answer):
    reply = canned(chat_reply(content))[0].call(ask(VLLM))
    assert (reply.reasoning, reply.text) == (reasoning, answer)
    history = midline.loads(midline.dumps([*OPENING, reply, User("Go on.")]))
    assert midline.standard(strict=True).render(ask(VLLM, history)).body["messages"][2]["content"] == content


@given(
    st.lists(
        st.sampled_from(["<think>", "</think>", "<", "think>", "</th", "ink>", " ", "\n", "a"]), min_size=1
    )
)
def test_a_stream_splits_a_think_block_as_the_whole_reply_does(pieces):
    events, reply = read(*(chunk(content=text) for text in pieces), chunk("stop"), "[DONE]")
    told = [
        "".join(event.text for event in events if type(event) is kind) for kind in (ReasoningDelta, TextDelta)
    ]
    assert told == [reply.reasoning, reply.text]
    assert reply.parts == canned(chat_reply("".join(pieces)))[0].call(ask(VLLM)).parts


@pytest.mark.parametrize(
    ("pieces", "arguments"),
    [
        (['{"pa', '{"path":', '{"path":"a"}'], '{"path":"a"}'),
        (['{"path":', '"a"}', '{"path":"a"}'], '{"path":"a"}'),
        (['{"path":', '{"path":"a"}', "}"], '{"path":{"path":"a"}}'),
    ],
)
def test_arguments_that_a_stream_repeats_count_once(pieces, arguments):
    calls = [{"index": 0, "id": "a", "function": {"name": "read", "arguments": piece}} for piece in pieces]
    chunks = [{"choices": [{"delta": {"tool_calls": [call]}}]} for call in calls]
    pipeline, _ = canned(sse(*chunks, {"choices": [{"finish_reason": "tool_calls"}]}))
    events, reply = streamed(pipeline, ask(keyed("vllm/qwen3")))
    assert [call.arguments for call in reply.tool_calls] == [arguments]
    assert "".join(event.text for event in events if type(event) is midline.ToolCallDelta) == arguments
