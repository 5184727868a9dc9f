"""One bad item does not end a conversation: what the target would refuse is mended on the way out."""

import json
import re

import pytest

import midline
from midline import (
    Assistant,
    Native,
    ProviderTool,
    Target,
    Tool,
    ToolCall,
    ToolCallStart,
    ToolResult,
    User,
)
from midline.testing import Call, FakeProvider, Say

from replies import THINKING, claude, gemini, gpt, reply_to
from support import (
    CLAUDE,
    DEEPSEEK,
    GEMINI,
    GPT,
    ONE_PER_FORMAT,
    OPENING,
    PNG,
    TOOLS,
    answered,
    ask,
    chat_reply,
    codes,
    faked,
    keyed,
    streamed,
    unmarked,
    walk,
)

OLD_CLAUDE, OPUS, VLLM = "anthropic/claude-sonnet-4-5", "anthropic/claude-opus-5-6", "vllm/qwen3"
SEARCH = {"type": "server_tool_use", "id": "srv_1", "name": "web_search", "input": {"query": "tides"}}
FOUND = {"type": "web_search_tool_result", "tool_use_id": "srv_1", "content": []}
USE = {"type": "tool_use", "id": "t1", "name": "read", "input": {}}
BY_CODE = USE | {"caller": {"type": "code_execution_20260120", "tool_id": "srv_1"}}
streams = pytest.mark.parametrize("stream", [False, True])


def text(words):
    return {"type": "text", "text": words}


def played(target, *steps, stream=False):
    """A history in which each dict is the target's reply to what came before."""
    history = list(OPENING)
    for step in steps:
        history.append(
            reply_to(ask(keyed(target), history), step, stream) if isinstance(step, dict) else step
        )
    return history


def sent(target, history, pipeline=None, **settings):
    """The legal request for a history, which is the same after a reload and leaves the history alone."""
    pipeline, saved = pipeline or midline.standard(), midline.dumps(history)
    wire = pipeline.render(ask(target, history, **settings))
    route = wire.request.target
    assert FakeProvider().judge(route.api, wire.content, model=route.model, signatures=False) is None
    assert midline.dumps(history) == saved
    assert pipeline.render(ask(target, midline.loads(saved), **settings)).content == wire.content
    return wire


def types_in(wire):
    return [
        node["type"] for node in walk(wire.body["messages"]) if node.get("type") not in (None, "ephemeral")
    ]


def chat_call(name="read", arguments="{}", finish="tool_calls"):
    call = {"id": "c1", "type": "function", "function": {"name": name, "arguments": arguments}}
    return chat_reply(None, finish, tool_calls=[call], reasoning_content="Hm.")


@pytest.mark.parametrize("broken", ['{"path": "no', "[1]", "null"])
def test_broken_arguments_are_wrapped_for_a_server_that_parses_them(broken):
    wire = sent(VLLM, played(VLLM, chat_call(arguments=broken), ToolResult("c1", "No.")))
    turn = wire.body["messages"][2]
    assert json.loads(turn["tool_calls"][0]["function"]["arguments"]) == {"invalid_json": broken}
    assert (turn["reasoning_content"], codes(wire)) == ("Hm.", ["call.invalid_arguments"])


def test_openai_gets_its_own_broken_arguments_back():
    call = {"type": "function_call", "call_id": "c1", "name": "read", "arguments": '{"a'}
    assert sent(GPT, played(GPT, gpt(call), ToolResult("c1"))).body["input"][2] == call


@pytest.mark.parametrize(
    "name", ["multi_tool_use.parallel", "read<|channel|>commentary", "x" * 300, "", "3d"]
)
@pytest.mark.parametrize("target", [*ONE_PER_FORMAT, "kimi/kimi-k2.6"])
def test_a_name_that_a_model_made_up_is_sent_as_a_legal_one(target, name):
    wire = sent(target, played(DEEPSEEK, chat_call(name), ToolResult("c1", "No such tool.")))
    names = {node["name"] for node in walk(wire.body) if "name" in node} - {"read"}
    (only,) = names
    assert re.fullmatch(Target(target).profile.tool_names, only)
    assert ("call.renamed" in codes(wire)) == (only != name)


@streams
@pytest.mark.parametrize("target", [*ONE_PER_FORMAT, "kimi/kimi-k2.6"])
def test_any_tool_name_is_mapped_out_and_back(target, stream):
    tools = [Tool(name) for name in ("9 files/read.é", "9 files/read,é", "s" * 200)]

    def model(body):
        offered = [node["name"] for node in walk(body["tools"]) if "name" in node]
        return Say(reasoning="Hm.", calls=[Call(name, "{}") for name in offered])

    pipeline, fake = faked(script=model)
    request = ask(target, tools=tools, tool_choice=tools[0])
    events, reply = streamed(pipeline, request) if stream else ([], pipeline.call(request))
    names = [call.name for call in reply.tool_calls]
    assert sorted(names) == sorted(tool.name for tool in tools)
    assert [event.name for event in events if type(event) is ToolCallStart] == (names if stream else [])
    later = pipeline.call(request.replace(messages=[*OPENING, *answered(reply)]))
    assert set(codes(later)) - {"setting.changed"} == {"tool.renamed"}
    assert fake.exchanges[1].reasoning_dropped == 0


@pytest.mark.parametrize("content", [[THINKING], [text("So."), THINKING], [THINKING, text("\n\n")]])
def test_a_turn_that_ends_in_thinking_keeps_it_and_gets_a_last_word(content):
    wire = sent(CLAUDE, played(CLAUDE, claude(*content, stop="max_tokens"), User("Go on.")))
    assert unmarked(wire.body["messages"][1]["content"])[-2:] == [THINKING, text("(no answer)")]
    assert codes(wire) == ["message.inserted"]


def test_a_prefill_loses_its_trailing_space():
    wire = sent(OLD_CLAUDE, [*OPENING, Assistant(["Summary:\n", " "])])
    assert (unmarked(wire.body["messages"][-1]["content"]), codes(wire)) == (
        [text("Summary:")],
        ["text.mended"],
    )


@pytest.mark.parametrize("target", [CLAUDE, "gemini/gemini-3.8-flash"])
def test_a_model_that_takes_no_prefill_is_asked_to_go_on_and_stays_asked(target):
    pipeline, fake = faked(script=[Say("One,", reasoning="Hm."), Say("two.", reasoning="So.")])
    history = [*OPENING, pipeline.call(ask(target))]
    history += pipeline.call(ask(target, history)), User("Thanks.")
    assert codes(pipeline.call(ask(target, history))) == ["message.inserted"]
    assert [(e.status, e.content.count(b"Continue."), e.reasoning_dropped) for e in fake.exchanges[1:]] == [
        (200, 1, 0)
    ] * 2


PAUSED = claude(THINKING, SEARCH, stop="pause_turn")


def test_a_paused_call_is_resumed_as_it_is_and_kept_once_it_has_its_result():
    assert types_in(sent(CLAUDE, played(CLAUDE, PAUSED)))[-1] == "server_tool_use"
    wire = sent(CLAUDE, played(CLAUDE, PAUSED, claude(FOUND, text("Low.")), User("Thanks.")))
    assert ("server_tool_use" in types_in(wire), codes(wire)) == (True, [])


@pytest.mark.parametrize(
    "steps",
    [
        [PAUSED, User("Stop.")],
        [PAUSED, Assistant("Low.", model=GPT), User("Thanks.")],
        [claude(SEARCH, BY_CODE, stop="tool_use"), User("Stop.")],
        [
            claude(SEARCH, BY_CODE),
            ToolResult("t1"),
            claude(BY_CODE | {"id": "t2"}),
            ToolResult("t2"),
            User("Stop."),
        ],
    ],
)
def test_a_call_that_the_provider_never_finished_is_left_out(steps):
    wire = sent(CLAUDE, played(CLAUDE, *steps))
    assert (b"srv_1" in wire.content, "call.abandoned" in codes(wire)) == (False, True)


def test_only_the_call_that_was_abandoned_goes():
    again = claude(FOUND, SEARCH | {"id": "srv_2"}, stop="pause_turn")
    content = sent(CLAUDE, played(CLAUDE, PAUSED, again, User("Stop."))).content
    assert (content.count(b"srv_1"), content.count(b"srv_2")) == (2, 0)


def test_another_model_is_asked_to_go_on_from_a_pause():
    assert sent(OPUS, played(CLAUDE, PAUSED)).body["messages"][-1]["role"] == "user"


def test_a_reference_to_a_tool_that_is_gone_is_left_out():
    references = [{"type": "tool_reference", "tool_name": name} for name in ("read", "deploy")]
    found = {
        "type": "tool_search_tool_result",
        "tool_use_id": "srv_1",
        "content": {"tool_references": references},
    }
    history = played(CLAUDE, claude(SEARCH, found, USE), ToolResult("t1", Native("anthropic", references[1])))
    wire = sent(CLAUDE, history)
    assert (b"deploy" in wire.content, types_in(wire).count("tool_reference"), codes(wire)) == (
        False,
        1,
        ["part.dropped"] * 2,
    )
    for tool in Tool("deploy", deferred=True), ProviderTool("anthropic", {"type": "mcp_toolset"}):
        assert types_in(sent(CLAUDE, history, tools=[*TOOLS, tool])).count("tool_reference") == 3


@pytest.mark.parametrize("parts", ["", [], PNG, ["It broke.", PNG]])
def test_an_error_result_has_text_and_nothing_else(parts):
    history = [*OPENING, Assistant(ToolCall("c1", "read")), ToolResult("c1", parts, is_error=True)]
    wire = sent(CLAUDE, history)
    result, *following = wire.body["messages"][-1]["content"]
    assert [bool(block.get("text")) for block in result["content"]] == [True]
    assert [block["type"] for block in following] == (["text", "image"] if parts else [])
    assert codes(wire) == ["result.mended"]


@pytest.mark.parametrize("pipeline", [midline.standard(), midline.Pipeline()], ids=["standard", "empty"])
@pytest.mark.parametrize(
    ("target", "body", "offered"),
    [
        (CLAUDE, claude(USE | {"id": "t0"}, USE, stop="max_tokens"), 1),
        (CLAUDE, claude(USE, text("And"), stop="max_tokens"), 1),
        (CLAUDE, claude(USE | {"id": "t0"}, USE, stop="refusal"), 0),
        (VLLM, chat_call(arguments='{"path": "no', finish="length"), 0),
        (VLLM, chat_call(finish="content_filter"), 0),
        (
            GPT,
            gpt(
                {"type": "function_call", "call_id": "c", "name": "read", "arguments": "{"},
                status="incomplete",
            ),
            0,
        ),
        (GEMINI, gemini({"functionCall": {"name": "read"}}, finishReason="MAX_TOKENS"), 0),
    ],
)
def test_a_call_that_was_cut_off_or_refused_is_not_offered_and_is_answered_for_you(
    target, body, offered, pipeline
):
    *opening, turn = played(target, body)
    made = sum(type(part) is ToolCall for part in turn.parts)
    assert (len(turn.tool_calls), "call.unfinished" in codes(turn)) == (offered, offered < made)
    wire = sent(target, [*opening, *answered(turn), User("Go on.")], pipeline)
    assert wire.content.count(b"not run") == codes(wire).count("call.unfinished") == made - offered


@streams
def test_what_a_model_did_before_another_took_over_is_neither_run_nor_sent_back(stream):
    fallback = {"type": "fallback", "from": {"model": "claude-opus-5-5"}, "to": {"model": "claude-opus-5"}}
    body = claude(THINKING, text("I"), USE | {"id": "t0"}, SEARCH, fallback, USE, stop="tool_use")
    *opening, turn = played(CLAUDE, body, stream=stream)
    assert ([call.id for call in turn.tool_calls], codes(turn)) == (["t1"], ["reply.unfinished_item"])
    wire = sent(CLAUDE, [*opening, *answered(turn)])
    assert unmarked(wire.body["messages"][1]["content"]) == [text("I"), fallback, USE]


def test_a_reference_key_in_an_imported_gemini_result_goes_as_text():
    call, response = {"name": "read", "args": {}}, {"name": "read", "response": {"$ref": "#/$defs/Row"}}
    contents = [
        {"parts": [{"text": "Hi"}]},
        {"role": "model", "parts": [{"functionCall": call}]},
        {"parts": [{"functionResponse": response}]},
    ]
    body = midline.standard().render(midline.read_request({"contents": contents}, target=GEMINI)).body
    assert not any("$ref" in node for node in walk(body))
