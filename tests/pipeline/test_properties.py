"""Seeded properties over generated histories, edits and byte splits."""

import json

import httpx2
from hypothesis import HealthCheck, assume, given, settings
from hypothesis import strategies as st

import midline
from midline import Assistant, Reasoning, System, Text, ToolCall, User
from midline.middlewares import AmbientContext, Redact
from midline.testing import Call, FakeProvider, Say

from support import (
    CLAUDE,
    CREDENTIAL,
    DEEPSEEK,
    GEMINI,
    GPT,
    OLDER_CLAUDE,
    OPENING,
    answered,
    ask,
    blobs,
    canned,
    faked,
    keyed,
    streamed,
    unmarked,
    wire_messages,
)

seeded = settings(
    derandomize=True, database=None, deadline=None, max_examples=60, suppress_health_check=list(HealthCheck)
)

SIGNED = [CLAUDE, OLDER_CLAUDE, GPT, "openai/gpt-6.2-sol", "openai/gpt-5", GEMINI]
TARGETS = [
    *SIGNED,
    DEEPSEEK,
    "mistral/mistral-large-latest",
    "openrouter/anthropic/claude-sonnet-5-6",
    "anthropic/claude-opus-4-8",
]
SECRETS = [CREDENTIAL, "sam@example.com", "4111 1111 1111 1111"]

fragments = st.text(max_size=8) | st.sampled_from(
    [*SECRETS, "<ambient_context>", "\\", '"', "\u2028", "\0", "\n"]
)
texts = st.lists(fragments, max_size=4).map(" ".join)
words = texts.map("said {}".format)
values = st.recursive(
    texts | st.integers() | st.none(), lambda inner: st.lists(inner, max_size=2), max_leaves=3
)
calls = st.builds(Call, st.just("read"), st.dictionaries(st.sampled_from("zam"), texts, max_size=2))
says = st.builds(Say, words, reasoning=texts, calls=st.lists(calls, max_size=3))
inputs = texts | texts.map("{}\ud83d".format)

# What an agent does between two requests: answer every call, answer none, or speak up as well.
moves = st.tuples(st.sampled_from(["answer", "answer", "cancel", "interject", "instruct", "mark"]), inputs)


def converse(steps, *middlewares):
    pipeline, fake = faked(*middlewares, script=[say for _, say, _ in steps])
    history = list(OPENING)
    for target, _, (move, text) in steps:
        reply = pipeline.call(ask(target, history))
        history += [reply] if move == "cancel" else answered(reply, text)
        history += [User(f"Next: {text}")] if move in ("cancel", "interject") or not reply.tool_calls else []
        history += [System("Be brief.")] if move == "instruct" else []
        history[-1] = history[-1].cached("1h") if move == "mark" else history[-1]
    return pipeline, fake, history


def conversations(targets):
    return st.lists(st.tuples(targets, says, moves), min_size=1, max_size=5)


one_model = st.sampled_from(SIGNED).flatmap(lambda target: conversations(st.just(target)))
ambients = st.lists(st.tuples(st.booleans(), st.booleans()), max_size=3).map(
    lambda modes: [
        AmbientContext(**{f"tick{n}": iter(range(99)).__next__}, pinned=pinned, trusted=trusted)
        for n, (pinned, trusted) in enumerate(modes)
    ]
)


@seeded
@given(conversations(st.sampled_from(TARGETS)), ambients)
def test_every_rendered_request_passes_the_strict_fake(steps, ambient):
    _, fake, _ = converse(steps, *ambient, Redact(key="k"))
    assert [exchange.error for exchange in fake.exchanges] == [None] * len(steps)


@seeded
@given(one_model, ambients)
def test_an_unedited_turn_always_carries_its_state(steps, ambient):
    _, fake, _ = converse(steps, *ambient, Redact(key="k"))
    assert [len(blobs(exchange.body)) for exchange in fake.exchanges] == list(range(len(steps)))
    if steps[0][0] != "openai/gpt-5":  # which forgets a loop's reasoning when the user interjects
        assert not any(exchange.reasoning_dropped for exchange in fake.exchanges)


@seeded
@given(one_model, st.data())
def test_an_edited_turn_never_carries_its_state(steps, data):
    pipeline, _, history = converse(steps)
    target = steps[0][0]
    turns = [position for position, message in enumerate(history) if type(message) is Assistant]
    position = data.draw(st.sampled_from(turns))
    state = blobs(pipeline.render(ask(target, history)).body)[turns.index(position)]

    parts = history[position].parts
    strangers = st.builds(Text, texts) | st.builds(Reasoning, texts) | st.just(ToolCall("new", "read"))
    edited = tuple(data.draw(st.lists(st.sampled_from(parts) | strangers, max_size=5)))
    assume(edited != parts)
    history[position] = history[position].replace(parts=edited)
    assert state not in blobs(pipeline.render(ask(target, history)).body)


@seeded
@given(conversations(st.sampled_from(TARGETS)), ambients, st.sampled_from(TARGETS))
def test_saving_and_loading_change_no_byte(steps, ambient, target):
    history = converse(steps, *ambient)[2]
    text = midline.dumps(history)
    loaded = midline.loads(json.dumps(json.loads(text), sort_keys=True))
    assert midline.dumps(loaded) == text
    assert midline.standard().render(ask(target, loaded)) == midline.standard().render(ask(target, history))


@seeded
@given(conversations(st.sampled_from(TARGETS)), st.sampled_from(TARGETS))
def test_encoding_only_appends(steps, target):
    history = converse(steps)[2]
    whole = unmarked(wire_messages(midline.standard().render(ask(target, history)).body))
    for end in (position for position, message in enumerate(history) if type(message) is Assistant):
        start = unmarked(wire_messages(midline.standard().render(ask(target, history[:end])).body))
        assert whole[: len(start)] == start


@seeded
@given(st.sampled_from(TARGETS), says, st.integers(1, 40))
def test_a_stream_split_at_any_byte_gives_the_turn_that_a_plain_call_does(target, say, size):
    def in_pieces(request):
        with httpx2.Client(transport=FakeProvider([say]).transport) as client:
            whole = client.send(request)
        pieces = (whole.content[start : start + size] for start in range(0, len(whole.content), size))
        return httpx2.Response(200, headers={"content-type": whole.headers["content-type"]}, content=pieces)

    pipeline, _ = canned(in_pieces)
    split, plain = streamed(pipeline, ask(keyed(target)))[1], pipeline.call(ask(keyed(target)))
    assert (split.parts, split.usage, split.stop_reason) == (plain.parts, plain.usage, plain.stop_reason)
    bodies = [pipeline.render(ask(target, [*OPENING, turn])).body for turn in (split, plain)]
    assert blobs(bodies[0]) == blobs(bodies[1])
    # Gemini's streams sign an empty last part, and no stream has a delta for empty reasoning.
    assert bodies[0] == bodies[1] or target == GEMINI or not say.reasoning


@seeded
@given(words, values, st.booleans())
def test_redaction_round_trips(text, value, stream):
    assume("<ambient" not in text + str(value))

    def parrot(body):
        _, turn, _, question = body["messages"]
        return Say(question["content"], calls=[Call("read", turn["tool_calls"][0]["function"]["arguments"])])

    pipeline, fake = faked(Redact(key="k", restore=lambda destination: True), script=parrot)
    history = [User("Hi."), *answered(Assistant(ToolCall("a", "read", {"value": value}))), User(text)]
    request = ask(DEEPSEEK, history)
    reply = streamed(pipeline, request)[1] if stream else pipeline.call(request)
    assert (reply.text, json.loads(reply.tool_calls[0].arguments)) == (text, {"value": value})
    assert not any(secret.encode() in fake.exchanges[0].content for secret in SECRETS)
