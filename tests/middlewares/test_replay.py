"""Reasoning state: replayed exactly when it may be, withheld whole when it may not, and always noted."""

import copy
import json
import pickle
from itertools import permutations

import attrs
import orjson
import pytest

import midline
from midline import Assistant, Pipeline, Reasoning, Request, System, Target, Text, ToolCall, User
from midline.middlewares import AmbientContext, RestoreReplay, ValidateCarriers
from midline.testing import Call, Say

from support import (
    CLAUDE,
    DEEPSEEK,
    GEMINI,
    GPT,
    OLDER_CLAUDE,
    ONE_PER_FORMAT,
    OPENING,
    STEP,
    TOOLS,
    answered,
    ask,
    blobs,
    canned,
    codes,
    faked,
    history_from,
    keyed,
    streamed,
    unmarked,
    wire_messages,
)

SIGNED = [CLAUDE, GPT, GEMINI, "openrouter/anthropic/claude-sonnet-4.6"]
standard = midline.standard()


def replayed(target, body):
    pipeline, _ = canned(body)
    history = [*OPENING, *answered(pipeline.call(ask(keyed(target))))]
    return standard.render(ask(target, midline.loads(midline.dumps(history))))


def test_claudes_interleaved_blocks_replay_in_order():
    content = [
        {"type": "thinking", "thinking": "first", "signature": "s1"},
        {"type": "tool_use", "id": "a", "name": "read", "input": {"z": 1, "a": 2}},
        {"type": "thinking", "thinking": "", "signature": "s2"},
        {"type": "redacted_thinking", "data": "d"},
        {"type": "block_from_the_future", "anything": [1]},
        {"type": "tool_use", "id": "b", "name": "read", "input": {}},
    ]
    wire = replayed(CLAUDE, {"content": content, "stop_reason": "tool_use"})
    assert json.dumps(wire.body["messages"][1]["content"]) == json.dumps(content)
    assert wire.notes == ()


def message(text, **fields):
    content = [{"type": "output_text", "text": text, "annotations": []}]
    return {
        "type": "message",
        "id": "msg_1",
        "role": "assistant",
        "status": "completed",
        "content": content,
        **fields,
    }


REASONING = {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "e1"}
CALL = {"type": "function_call", "id": "fc_1", "call_id": "a", "name": "read", "arguments": '{"z":1, "a":2}'}


def test_responses_items_replay_with_their_ids_and_phase():
    output = [REASONING, message("Looking.", phase="commentary"), CALL]
    assert replayed(GPT, {"output": output}).body["input"][2:5] == output


def test_reasoning_without_ciphertext_is_not_replayed_but_the_phase_is():
    wire = replayed(
        GPT, {"output": [REASONING | {"encrypted_content": None}, message("Hm.", phase="commentary"), CALL]}
    )
    assert wire.body["input"][2:4] == [
        {"type": "message", "role": "assistant", "content": "Hm.", "phase": "commentary"},
        {key: value for key, value in CALL.items() if key != "id"},
    ]
    assert codes(wire) == ["state.unreplayable"]


def test_reasoning_with_nothing_after_it_is_not_replayed():
    output = [REASONING, message("Hm."), REASONING | {"id": "rs_2", "encrypted_content": "e2"}]
    assert blobs(replayed(GPT, {"output": output, "status": "incomplete"}).body) == ["e1"]


def test_thinking_without_its_signature_is_not_replayed():
    content = [{"type": "thinking", "thinking": "cut", "signature": ""}, {"type": "text", "text": "Hi."}]
    assert unmarked(replayed(CLAUDE, {"content": content}).body["messages"][1]["content"]) == content[1:]


def test_deepseek_gets_its_reasoning_content_back():
    assert (
        wire_messages(standard.render(ask(DEEPSEEK, history_from(DEEPSEEK))).body)[2]["reasoning_content"]
        == STEP.reasoning
    )


def test_only_the_first_of_geminis_parallel_calls_is_signed():
    parts = [
        {"functionCall": {"name": "read", "args": {}}, "thoughtSignature": "c2ln"},
        {"functionCall": {"name": "read"}},
    ]
    wire = replayed(GEMINI, {"candidates": [{"content": {"parts": parts}, "finishReason": "STOP"}]})
    assert wire.body["contents"][1]["parts"] == parts
    assert all("id" not in part["functionResponse"] for part in wire.body["contents"][2]["parts"])
    assert wire.notes == ()


def with_call(turn, change):
    *others, call = turn.parts
    return [*others, *change(call)]


EDITS = {
    "text": lambda turn: [p.replace(text="Edited.") if type(p) is Text else p for p in turn.parts],
    "arguments": lambda turn: with_call(turn, lambda call: [call.replace(arguments='{"path": "build.log"}')]),
    "reordered": lambda turn: turn.parts[::-1],
    "duplicated": lambda turn: with_call(turn, lambda call: [call, call]),
    "added": lambda turn: with_call(turn, lambda call: [call, ToolCall("extra", "read")]),
    "removed": lambda turn: with_call(turn, lambda call: []),
    "text added": lambda turn: [*turn.parts, Text("And more.")],
}


@pytest.mark.parametrize("edit", EDITS)
@pytest.mark.parametrize("target", SIGNED)
def test_state_never_follows_an_edit(target, edit):
    history = [*history_from(target), User("Go on.")]
    assert blobs(standard.render(ask(target, history)).body)
    history[2] = history[2].replace(parts=EDITS[edit](history[2]))
    pipeline, fake = faked()
    assert "state.edited" in codes(pipeline.call(ask(target, history)))
    assert not blobs(fake.exchanges[0].body)
    assert (b"Edited." in fake.exchanges[0].content) == (edit == "text")


@pytest.mark.parametrize(
    "other", ["anthropic/claude-opus-5-6", "openrouter/anthropic/claude-sonnet-5-6", GPT]
)
def test_state_never_leaves_its_scope_even_when_a_middleware_picks_the_target(other):
    wire = midline.standard(lambda request: request.replace(target=other)).render(
        ask(CLAUDE, history_from(CLAUDE))
    )
    assert not blobs(wire.body)
    assert [(n.code, n.position, n.middleware) for n in wire.notes] == [
        ("state.out_of_scope", 2, "RestoreReplay")
    ]


def test_the_same_model_on_another_api_is_another_scope():
    assert codes(standard.render(Request(Target(GPT, api="chat"), history_from(GPT)))) == [
        "state.out_of_scope"
    ]


def test_a_profile_can_name_models_whose_state_it_reads():
    newer = Target("anthropic/claude-opus-5-6", profile={"reads_state_of": ["claude-sonnet-5-6"]})
    assert blobs(standard.render(ask(newer, history_from(CLAUDE))).body)


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("first", "second"), list(permutations([*ONE_PER_FORMAT, "mistral/mistral-large-latest"], 2))
)
def test_a_tool_loop_hands_over_and_back(first, second, stream):
    ticks = iter(range(9))
    pipeline, fake = faked(AmbientContext(tick=lambda: next(ticks)), script=[STEP] * 5)
    history = list(OPENING)
    for target in first, first, second, first, first:
        request = ask(target, midline.loads(midline.dumps(history)))
        history += answered(streamed(pipeline, request)[1] if stream else pipeline.call(request))

    _, before, away, back, last = fake.exchanges
    assert [exchange.error for exchange in fake.exchanges] == [None] * 5
    assert not blobs(away.body)
    assert blobs(back.body)[:1] == blobs(before.body)
    if first in SIGNED:
        assert (back.reasoning_kept, last.reasoning_kept, last.reasoning_dropped) == (2, 3, 0)


@pytest.mark.parametrize(
    "damage",
    [
        lambda state: [123],
        lambda state: "text",
        lambda state: state | {"version": 2},
        lambda state: state | {"payload": "[123]"},
        lambda state: state | {"payload": state["payload"].replace("[0,0,", "[7,9,")},
        lambda state: state | {"payload": state["payload"][:-30]},
        lambda state: {key: value for key, value in state.items() if key != "carrier"},
    ],
)
@pytest.mark.parametrize("target", SIGNED)
def test_malformed_state_is_never_sent_and_is_saved_again_as_it_came(target, damage):
    archive = json.loads(midline.dumps(history_from(target)))
    archive["messages"][2]["state"] = damage(archive["messages"][2]["state"])
    history = midline.loads(json.dumps(archive))
    wire = standard.render(ask(target, history))
    assert codes(wire) == ["state.malformed"]
    assert not blobs(wire.body)
    assert b"Let me look." in wire.content
    assert json.loads(midline.dumps(history)) == archive


@pytest.mark.parametrize(
    ("target", "as_text"), [(CLAUDE, False), (GEMINI, True), (DEEPSEEK, True), ("openai/gpt-4o", True)]
)
def test_withheld_reasoning_becomes_text_except_for_claude(target, as_text):
    assert (STEP.reasoning.encode() in standard.render(ask(target, history_from(GPT))).content) == as_text


def test_the_adapter_supplies_what_the_target_demands_in_place_of_state():
    history = history_from(CLAUDE)
    assert standard.render(ask(DEEPSEEK, history)).body["messages"][2]["reasoning_content"] == ""
    call = standard.render(ask(GEMINI, history)).body["contents"][1]["parts"][-1]
    assert call["thoughtSignature"] == "skip_thought_signature_validator"


@pytest.mark.parametrize("target", ONE_PER_FORMAT)
def test_a_turn_with_nothing_public_is_left_out(target):
    wire = standard.render(ask(target, [*OPENING, Assistant([Reasoning(""), " "]), User("Well?")]))
    assert not [m for m in wire_messages(wire.body) if m["role"] in ("assistant", "model")]
    assert [(note.code, note.position) for note in wire.notes] == [("message.empty", 2)]


@pytest.mark.parametrize("target", SIGNED)
def test_a_marker_on_a_turn_loses_nothing(target):
    history = history_from(target)
    marked = [*history[:2], history[2].cached(), history[3]]
    assert unmarked(standard.render(ask(target, marked)).body) == unmarked(
        standard.render(ask(target, history)).body
    )


@pytest.mark.parametrize("middlewares", [[], [ValidateCarriers()], [RestoreReplay()]])
def test_a_pipeline_without_both_halves_of_the_gate_sends_no_state(middlewares):
    wire = Pipeline(middlewares).render(ask(CLAUDE, history_from(CLAUDE)).with_context(withheld=frozenset()))
    assert not blobs(wire.body)
    assert codes(wire) == ["state.not_released"]


@pytest.mark.parametrize(
    "field",
    [
        "model",
        "messages",
        "input",
        "contents",
        "system",
        "systemInstruction",
        "system_instruction",
        "instructions",
        "tools",
        "stream",
        "previous_response_id",
        "api_base",
        "conversation",
        "cachedContent",
        "thread",
        "previous_interaction_id",
        "continuationToken",
        "Messages",
    ],
)
def test_extra_fields_cannot_go_round_the_gate(field):
    for build in (
        lambda: ask(GPT, extra_body={field: "x"}),
        lambda: ask(GPT).replace(extra_body={"extra_body": {field: "x"}}),
        lambda: Target(GPT, profile={"body": {field: "x"}}),
    ):
        with pytest.raises(midline.ConfigurationError, match=field):
            build()


def test_a_turn_cannot_be_resumed_from_what_the_server_holds():
    ask(GPT, extra_body={"resumption": {"type": "enabled"}})
    with pytest.raises(midline.ConfigurationError, match="resumption"):
        ask(GPT, extra_body={"resumption": {"type": "enabled", "token": "t"}})


CHANGES = {
    "the tools": lambda request: request.replace(tools=[TOOLS[0].replace(description="Reads.")]),
    r"messages\[0\] \(System\)": lambda request: request.replace(
        messages=[System("New."), *request.messages[1:]]
    ),
    r"messages\[1\] \(User\)": lambda request: request.map_text(lambda text: text.replace("build", "job")),
}


@pytest.mark.parametrize("changed", CHANGES)
def test_a_changed_prefix_withholds_state_on_a_bound_model_and_strict_names_it(changed):
    request = CHANGES[changed](ask(CLAUDE, history_from(CLAUDE, 2)))
    wire = standard.render(request)
    assert not blobs(wire.body)
    assert codes(wire) == ["state.prefix_mismatch"] * 2
    with pytest.raises(midline.StrictError, match=changed):
        midline.standard(strict=True).render(request)


@pytest.mark.parametrize("target", [OLDER_CLAUDE, GPT, GEMINI])
def test_a_changed_prefix_is_only_noted_where_the_provider_takes_it(target):
    wire = standard.render(CHANGES["the tools"](ask(target, history_from(target))))
    assert blobs(wire.body)
    assert codes(wire) == ["state.prefix_changed"]


def test_thinking_made_after_a_summary_replays_again():
    pipeline, fake = faked()
    history = list(OPENING)
    for question in "Two?", "Three?":
        history += [pipeline.call(ask(CLAUDE, history)), User(question)]
    history[1:3] = [User("Summary: the build failed.")]
    history += [pipeline.call(ask(CLAUDE, history)), User("Four?")]
    pipeline.call(ask(CLAUDE, history))
    assert [(e.error, len(blobs(e.body))) for e in fake.exchanges] == [
        (None, 0),
        (None, 1),
        (None, 0),
        (None, 1),
    ]


@pytest.mark.parametrize(
    ("target", "body"),
    [
        (
            GPT,
            {
                "output": [message("Hi.")],
                "input_transformations": [{"reason": "prefix_mismatch"}, {"reason": "turn_boundary"}],
            },
        ),
        (
            CLAUDE,
            {
                "content": [],
                "input_transformations": [{"type": "thinking_dropped", "reason": "prefix_mismatch"}],
            },
        ),
    ],
)
def test_reasoning_that_the_provider_dropped_is_noted(target, body):
    assert codes(canned(body)[0].call(ask(keyed(target)))) == ["state.dropped_by_provider"]


@pytest.mark.parametrize("target", SIGNED)
def test_state_is_stored_once(target):
    arguments = json.dumps({"path": "x" * 100_000})
    reply = faked(script=[Say(reasoning="Hm.", calls=[Call("read", arguments)])])[0].call(ask(target))
    reply = reply.replace(records=None)  # the first turn records the tools, whatever its own size
    (blob,) = blobs(standard.render(ask(target, [*OPENING, reply])).body)
    assert len(midline.dumps([reply])) - len(midline.dumps([Assistant(reply.parts)])) - len(blob) < 1024


@pytest.mark.parametrize("target", SIGNED)
def test_generic_serialisers_cannot_see_state_but_pickle_keeps_it(target):
    history = history_from(target)
    wire = standard.render(ask(target, history))
    shown = repr((history, wire, wire.steps, wire.request)) + json.dumps(
        attrs.asdict(wire.request), default=str
    )
    assert not any(blob in shown for blob in blobs(wire.body))
    with pytest.raises(TypeError):
        orjson.dumps(history[2])
    for clone in pickle.loads(pickle.dumps(history)), copy.deepcopy(history):
        assert standard.render(ask(target, clone)) == wire


@pytest.mark.parametrize("reasoning", ["Hm.", None])
def test_a_turn_that_is_repeated_sends_its_state_once(reasoning):
    pipeline, _ = faked(script=[Say("Hello.", reasoning=reasoning)])
    exchange = [OPENING[1], pipeline.call(ask(GPT, OPENING[1:]))]
    assert codes(pipeline.call(ask(GPT, [*exchange, *exchange, User("Go on.")]))) == ["state.repeated"]


def test_making_a_tool_strict_changes_the_prefix():
    history = history_from(CLAUDE)
    pipeline = Pipeline([ValidateCarriers(), RestoreReplay()])
    wire = pipeline.render(ask(CLAUDE, history, tools=[TOOLS[0].replace(strict=True)]))
    assert ("state.prefix_mismatch" in codes(wire), blobs(wire.body)) == (True, [])


def test_reasoning_that_was_made_without_an_earlier_turns_state_does_not_follow_that_state():
    @midline.stage("call")
    def withholding(request):
        return request.with_context(refused_scopes=frozenset([request.target.scope]))

    pipeline, fake = faked(script=[STEP] * 3)
    history = [*OPENING, *answered(pipeline.call(ask(CLAUDE)))]
    history += answered(
        midline.testing.connect(midline.standard(withholding), fake).call(ask(CLAUDE, history))
    )
    reply = pipeline.call(ask(CLAUDE, history))
    assert ([exchange.error for exchange in fake.exchanges], codes(reply)) == (
        [None] * 3,
        ["state.prefix_mismatch"],
    )
