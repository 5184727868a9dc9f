"""Each kind of call that the client answers completes a tool loop, on its own API and after a hand-over."""

import base64
import json

import httpx2
import pytest

import midline
from midline import Extras, Image, Native, Target, ToolCall, ToolCallDelta, ToolResult, User
from midline.middlewares import AmbientContext, Budget, Cassette
from midline.testing import FakeProvider, Interception

from replies import REASONING, THINKING, as_stream, claude, gpt, reply_to
from sdk_types import sdk_problem
from support import (
    CLAUDE,
    CREDENTIAL,
    DEEPSEEK,
    GEMINI,
    GPT,
    OPENING,
    PNG,
    ask,
    canned,
    chat_reply,
    codes,
    keyed,
    streamed,
    unmarked,
    walk,
)

SHOT = Image(b"\x89PNG", "image/png")
EXIT = [{"stdout": "a", "stderr": "b", "outcome": {"type": "exit", "exit_code": 2}}]
FOUND = [{"type": "function", "name": "deploy", "parameters": {"type": "object"}, "strict": False}]
CHECK = {"id": "sc_1", "code": "malicious_instructions"}


def item(kind, prefix, **fields):
    return {"type": kind, "id": f"{prefix}_1", "call_id": "c1", "status": "completed", **fields}


# By kind: the model's item, the arguments that the caller sees, the result, and the item that it becomes.
LOOPS = {
    "custom": (
        {
            "type": "custom_tool_call",
            "id": "ctc_1",
            "call_id": "c1",
            "name": "patch",
            "input": '*** "Begin"\né',
        },
        {"input": '*** "Begin"\né'},
        "done",
        {
            "type": "custom_tool_call_output",
            "call_id": "c1",
            "output": [{"type": "input_text", "text": "done"}],
        },
    ),
    "apply_patch": (
        item("apply_patch_call", "apc", operation={"type": "delete_file", "path": "a"}),
        {"operation": {"type": "delete_file", "path": "a"}},
        "done",
        {"type": "apply_patch_call_output", "call_id": "c1", "status": "completed", "output": "done"},
    ),
    "shell": (
        item("shell_call", "sh", action={"commands": ["ls"], "max_output_length": 99}),
        {"action": {"commands": ["ls"], "max_output_length": 99}},
        json.dumps(EXIT),
        {"type": "shell_call_output", "call_id": "c1", "output": EXIT, "max_output_length": 99},
    ),
    "local_shell": (
        item("local_shell_call", "lsh", action={"type": "exec", "command": ["ls"], "env": {}}),
        {"action": {"type": "exec", "command": ["ls"], "env": {}}},
        "done",
        {"type": "local_shell_call_output", "id": "c1", "output": "done"},
    ),
    "computer": (
        item("computer_call", "cu", actions=[{"type": "screenshot"}], pending_safety_checks=[CHECK]),
        {"actions": [{"type": "screenshot"}], "pending_safety_checks": [CHECK]},
        SHOT,
        {
            "type": "computer_call_output",
            "call_id": "c1",
            "output": {"type": "computer_screenshot", "image_url": "data:image/png;base64,iVBORw=="},
        },
    ),
    "tool_search": (
        item("tool_search_call", "tsc", execution="client", arguments={"goal": "deploy"}),
        {"goal": "deploy"},
        json.dumps(FOUND),
        {"type": "tool_search_output", "call_id": "c1", "execution": "client", "tools": FOUND},
    ),
    "mcp_approval": (
        {
            "type": "mcp_approval_request",
            "id": "c1",
            "server_label": "wiki",
            "name": "edit",
            "arguments": "{}",
        },
        {"server_label": "wiki", "name": "edit", "arguments": "{}"},
        "approve",
        {"type": "mcp_approval_response", "approval_request_id": "c1", "approve": True},
    ),
}


def looped(kind, *results, stream=False):
    reply = reply_to(ask(keyed(GPT)), gpt(REASONING, LOOPS[kind][0]), stream)
    return midline.loads(midline.dumps([*OPENING, reply, *(results or [ToolResult("c1", LOOPS[kind][2])])]))


def sent(history, target=GPT, *middlewares):
    wire = midline.standard(*middlewares).render(ask(target, history))
    target = wire.request.target
    assert FakeProvider().judge(target.api, wire.content, model=target.model, signatures=False) is None
    assert target.provider == "deepseek" or sdk_problem(target.api, wire.body) is None
    return wire


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("kind", LOOPS)
def test_a_call_is_offered_replayed_and_answered_in_its_own_terms(kind, stream):
    made, arguments, _, answer = LOOPS[kind]
    history = looped(kind, stream=stream)
    (call,) = history[2].tool_calls
    assert (history[2].stop_reason, call.kind, json.loads(call.arguments)) == ("tool_calls", kind, arguments)
    wire = midline.standard(strict=True).render(ask(GPT, history))
    assert unmarked(wire.body["input"][2:]) == [REASONING, made, answer]
    assert sdk_problem("responses", wire.body) is None


@pytest.mark.parametrize("kind", LOOPS)
def test_a_stream_gives_the_same_arguments(kind):
    events, reply = streamed(canned(as_stream(gpt(LOOPS[kind][0])))[0], ask(keyed(GPT)))
    assert "".join(e.text for e in events if type(e) is ToolCallDelta) == reply.tool_calls[0].arguments


@pytest.mark.parametrize("kind", LOOPS)
def test_another_model_of_the_provider_gets_the_native_items_without_the_reasonings_ids(kind):
    made, _, _, answer = LOOPS[kind]
    call, result = unmarked(sent(looped(kind), "openai/gpt-6.2").body["input"][2:])
    ignored = {"id": None, "status": None}
    assert (call | ignored, result) == (made | ignored, answer)
    assert call.get("id") != made["id"] or kind == "mcp_approval"


@pytest.mark.parametrize(
    "target", [CLAUDE, GEMINI, DEEPSEEK, Target(GPT, api="chat"), Target(DEEPSEEK, api="responses")], ids=str
)
@pytest.mark.parametrize("kind", LOOPS)
def test_any_other_target_gets_an_ordinary_call_and_the_way_back_is_exact(kind, target):
    history = looped(kind)
    wire = sent(history, target)
    (call,) = [
        node
        for node in walk(wire.body)
        if {"input", "args", "arguments"} & node.keys() and node.get("name") == history[2].tool_calls[0].name
    ]
    arguments = call.get("input") or call.get("args") or json.loads(call["arguments"])
    assert (arguments, call.get("type", "tool_use") in ("tool_use", "function_call")) == (
        LOOPS[kind][1],
        True,
    )
    history += [FAKE_TURN, User("Go on.")]
    assert unmarked(sent(history).body["input"][2:5]) == [REASONING, LOOPS[kind][0], LOOPS[kind][3]]


FAKE_TURN = midline.Assistant("Done.", model=CLAUDE)


@pytest.mark.parametrize("kind", LOOPS)
def test_a_body_with_any_kind_is_read_and_written_back(kind):
    body = midline.Pipeline().render(ask(GPT, [*OPENING, *looped(kind)[2:]])).body
    request = midline.read_request(body)
    assert request.messages[2].tool_calls[0].kind == kind
    assert midline.Pipeline(strict=True).render(request).body == body


@pytest.mark.parametrize("kind", LOOPS)
def test_an_interrupted_call_still_gets_a_legal_answer_that_says_so(kind):
    wire = sent(looped(kind, User("Stop that.")))
    assert "call.interrupted" in codes(wire)
    assert (wire.body["input"][4]["type"], b"was interrupted" in wire.content) == (
        LOOPS[kind][3]["type"],
        True,
    )
    assert wire.body["input"][4].get("approve") is not True


@pytest.mark.parametrize("kind", LOOPS)
def test_what_has_no_place_in_an_answer_follows_it(kind):
    history = looped(kind, ToolResult("c1", [LOOPS[kind][2], "Mind the gap.", PNG]))
    content = sent(history, "openai/gpt-5.4", AmbientContext(day="Monday")).content
    assert all(words in content for words in (b"Mind the gap.", base64.b64encode(PNG.data), b"Monday"))


@pytest.mark.parametrize(("text", "approved"), [(" Approve\n", True), ("do not approve", False), ("", False)])
def test_only_the_word_approve_lets_an_mcp_call_go_ahead(text, approved):
    assert sent(looped("mcp_approval", ToolResult("c1", text))).body["input"][-1]["approve"] is approved


def test_plain_text_answers_a_shell_call():
    output = sent(looped("shell", ToolResult("c1", "no such file", is_error=True))).body["input"][-1][
        "output"
    ]
    assert output == [{"stdout": "", "stderr": "no such file", "outcome": {"type": "exit", "exit_code": 1}}]


def test_a_safety_check_is_acknowledged_only_when_the_caller_says_so():
    extras = Extras("responses", {"acknowledged_safety_checks": [CHECK]})
    answer = sent(looped("computer", ToolResult("c1", SHOT, extras=extras))).body["input"][-1]
    assert answer["acknowledged_safety_checks"] == [CHECK]


def test_a_result_that_takes_no_marker_is_left_to_the_providers_own():
    assert "prompt_cache_options" not in sent(looped("shell")).body
    assert sent(looped("custom")).body["prompt_cache_options"] == {"mode": "explicit"}


def test_a_secret_is_masked_in_an_answer_and_put_back_into_a_call():
    history = looped("shell", ToolResult("c1", json.dumps([EXIT[0] | {"stdout": f"KEY={CREDENTIAL}\n"}])))
    masked = sent(history).body["input"][-1]["output"][0]["stdout"]
    made = LOOPS["custom"][0] | {"call_id": "c2", "id": "ctc_2", "input": masked}
    reply = reply_to(ask(keyed(GPT), history), gpt(made), stream=True)
    assert (CREDENTIAL in masked, json.loads(reply.tool_calls[0].arguments)) == (
        False,
        {"input": f"KEY={CREDENTIAL}\n"},
    )
    assert sent([*history, reply, ToolResult("c2", "ok")]).body["input"][-2] == made


def test_an_edit_that_breaks_a_calls_fields_makes_it_a_functions():
    *opening, turn, result = looped("shell")
    wire = sent([*opening, turn.replace(parts=turn.tool_calls[0].replace(arguments="{")), result])
    assert [entry["type"] for entry in wire.body["input"][2:]] == ["function_call", "function_call_output"]
    assert "call.invalid_arguments" in codes(wire)


@pytest.mark.parametrize("stream", [False, True])
def test_a_shell_that_the_provider_runs_is_no_call_to_answer(stream):
    output = {"type": "shell_call_output", "id": "sho_1", "call_id": "c1", "output": EXIT}
    reply = reply_to(ask(keyed(GPT)), gpt(LOOPS["shell"][0], output), stream)
    assert [type(part) for part in reply.parts] == [Native, Native]


def test_a_call_of_a_kind_that_is_not_known_is_noted_and_can_be_answered():
    reply = reply_to(ask(keyed(GPT)), gpt(item("printer_call", "pr", page=1)))
    answer = {"type": "printer_call_output", "call_id": "c1", "output": "ok"}
    wire = midline.standard().render(ask(GPT, [*OPENING, reply, User(Native("responses", answer))]))
    assert (codes(reply), wire.body["input"][-1]) == (["call.unknown_kind"], answer)


@pytest.mark.parametrize("stream", [False, True])
def test_chats_custom_call(stream):
    made = {"id": "c1", "type": "custom", "custom": {"name": "patch", "input": 'a "b"\n'}}
    target = keyed("openai/gpt-5", api="chat")
    reply = reply_to(ask(target), chat_reply(None, "tool_calls", tool_calls=[made]), stream)
    assert (reply.tool_calls[0].kind, json.loads(reply.tool_calls[0].arguments)) == (
        "custom",
        {"input": 'a "b"\n'},
    )
    history = [*OPENING, reply, ToolResult("c1", "ok")]
    for same_api in target, Target("openai/gpt-5.2", api="chat"):
        assert midline.standard().render(ask(same_api, history)).body["messages"][2]["tool_calls"] == [made]
    for other in CLAUDE, GPT, GEMINI, DEEPSEEK:
        assert b"custom" not in sent(history, other).content


@pytest.mark.parametrize("stream", [False, True])
def test_a_toolset_is_named_on_the_call_and_its_result_for_any_claude(stream):
    made = {"type": "tool_use", "id": "t1", "name": "screenshot", "input": {}, "toolset_name": "computer"}
    reply = reply_to(ask(keyed(CLAUDE)), claude(THINKING, made, stop="tool_use"), stream)
    history = [*OPENING, reply, ToolResult("t1", SHOT)]
    assert reply.tool_calls[0].namespace == "computer"
    for target in CLAUDE, "anthropic/claude-opus-5-6":
        assert sent(history, target).content.count(b'"toolset_name":"computer"') == 2
    for target in GPT, GEMINI, DEEPSEEK:
        wire = sent(history, target)
        assert (b'"computer"' in wire.content, "field.dropped" in codes(wire)) == (False, True)


def test_a_namespace_outlives_a_change_of_model():
    made = item("function_call", "fc", name="search", namespace="github", arguments="{}")
    reply = reply_to(ask(keyed(GPT)), gpt(REASONING, made))
    assert reply.tool_calls[0].namespace == "github"
    assert (
        sent([*OPENING, reply, ToolResult("c1")], "openai/gpt-6.2").body["input"][2]["namespace"] == "github"
    )


def test_a_call_that_a_program_made_is_answered_to_it_and_stands_alone_elsewhere():
    program = {
        "type": "program",
        "id": "cm_1",
        "call_id": "p1",
        "code": "run()",
        "fingerprint": "gAAAAAprint",
    }
    caller = {"type": "program", "caller_id": "p1"}
    reply = reply_to(
        ask(keyed(GPT)), gpt(program, item("function_call", "fc", name="read", arguments="{}", caller=caller))
    )
    history = [*OPENING, reply, ToolResult("c1", "ok")]
    assert sent(history).body["input"][-1]["caller"] == caller
    content = sent(history, "openai/gpt-6.2").content
    assert (b"run()" in content, b"caller" in content, b"gAAAAAprint" in content) == (True, False, False)


def test_a_call_built_by_hand_is_native_where_it_can_be():
    call = ToolCall(
        "c1", "apply_patch", {"operation": {"type": "delete_file", "path": "a"}}, kind="apply_patch"
    )
    history = [*OPENING, midline.Assistant(call), ToolResult("c1", "gone", is_error=True)]
    assert sent(history).body["input"][-1]["status"] == "failed"
    assert sent(history, CLAUDE).body["messages"][1]["content"][0]["type"] == "tool_use"


def test_a_budget_counts_a_compaction_and_refuses_one():
    budget, fake = Budget(dollars=50, requests=1), FakeProvider()
    client = Interception(midline.standard(budget), fake).client
    body, url = {"model": "gpt-5.6", "input": "Hi " * 500}, "https://api.openai.com/v1/responses"
    paths = "/input_tokens", "/compact", "/compact"
    assert [client.post(url + path, json=body).status_code for path in paths] == [200, 200, 429]
    assert (budget.spent().requests, budget.spent().dollars > 0) == (1, True)


@pytest.mark.parametrize("path", ["/input_tokens", "/compact"])
def test_a_cassette_replays_a_count_and_a_compaction(path, tmp_path):
    answers, asked = [], []
    fake = httpx2.Client(transport=FakeProvider().transport)
    provider = httpx2.Client(
        transport=httpx2.MockTransport(lambda sent: asked.append(sent) or fake.send(sent))
    )
    for mode in "record", "replay":
        pipeline = midline.standard(Cassette(tmp_path / "tape.jsonl", mode=mode), client=provider)
        client = midline.http_client(pipeline)
        sent = client.post(
            f"https://api.openai.com/v1/responses{path}", json={"model": "gpt-5.6", "input": "Hi"}
        )
        answers.append(sent.raise_for_status().json())
    assert (answers[0], len(asked)) == (answers[1], 1)
