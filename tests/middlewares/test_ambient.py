import random
from itertools import count, pairwise

import anyio
import pytest

import midline
from midline import Ambient, Assistant, File, System, Tool, ToolResult, User
from midline.middlewares import AmbientContext, CacheMarkers, Retry
from midline.testing import FakeProvider, Fault, MemoryStore, Say, connect

from sdks import client_on, sdk
from support import (
    CLAUDE,
    DEEPSEEK,
    GEMINI,
    GPT,
    LONG_OPENING,
    OLDER_CLAUDE,
    ONE_PER_FORMAT,
    OPENING,
    STEP,
    answered,
    ask,
    blobs,
    canned,
    codes,
    faked,
    history_from,
    keyed,
    tool_loop,
    unmarked,
    wire_messages,
)

AMBIENT_TOKENS = 40
"""Room for two short tagged values, which is all that the next request may fail to read."""
TAG = b"<ambient_context"


def ticking(**options):
    ticks = count(1)
    return AmbientContext(tick=lambda: f"t={next(ticks)}", **options)


def converse(target, *middlewares, requests=3):
    pipeline, fake = faked(*middlewares, script=[STEP, Say("Done.", reasoning="Hm.")] * requests)
    history = list(OPENING)
    for _ in range(requests):
        history += answered(pipeline.call(ask(target, history)))
        history += [] if type(history[-1]) is ToolResult else [User("Next?")]
    assert not any(exchange.error or exchange.reasoning_dropped for exchange in fake.exchanges)
    return fake.exchanges, history


def only_appends(exchanges):
    lists = [unmarked(wire_messages(exchange.body)) for exchange in exchanges]
    return all(later[: len(earlier)] == earlier for earlier, later in pairwise(lists))


@pytest.mark.parametrize(
    "target", [OLDER_CLAUDE, GPT, "openai/gpt-6.2-sol", "openai/gpt-5", DEEPSEEK, "gemini/gemini-2.5-pro"]
)
def test_a_value_is_sent_once_where_the_target_lets_it_go(target):
    exchanges, history = converse(target, ticking())
    assert [exchange.content.count(TAG) for exchange in exchanges] == [1, 1, 1]
    assert b"t=3" in exchanges[2].content
    assert "t=" not in midline.dumps(
        [message.replace(state=None) for message in history if type(message) is Assistant]
    )


@pytest.mark.parametrize("target", [CLAUDE, GEMINI])
def test_a_value_is_resent_in_place_where_reasoning_is_bound_to_it(target):
    exchanges, history = converse(target, ticking(), AmbientContext(branch="main"))
    assert [exchange.content.count(TAG) for exchange in exchanges] == [2, 4, 6]
    assert only_appends(exchanges)
    assert not any(type(part) is Ambient for message in history for part in message.parts)
    # A saved history is complete without the sources, and the copies are for that scope only.
    saved = midline.loads(midline.dumps(history))
    wire = midline.standard().render(ask(target, saved))
    assert (wire.content.count(TAG), codes(wire)) == (6, ["ambient.resent"])
    assert TAG not in midline.standard().render(ask(GPT, saved)).content


@pytest.mark.parametrize("trusted", [False, True])
@pytest.mark.parametrize("target", [*ONE_PER_FORMAT, OLDER_CLAUDE, "openai/gpt-6.2-sol"])
def test_a_pinned_value_is_stated_when_it_changes_and_when_it_goes(target, trusted):
    values = iter(["main", "main", "fix", None, None])
    exchanges, _ = converse(
        target, AmbientContext(branch=lambda: next(values), pinned=True, trusted=trusted), requests=5
    )
    assert [exchange.content.count(TAG) for exchange in exchanges] == [1, 1, 2, 3, 3]
    assert b"no longer set" in exchanges[3].content
    assert only_appends(exchanges)


def test_a_pinned_value_is_stated_again_once_it_has_left_the_history():
    pinned = AmbientContext(branch="main", pinned=True)
    _, history = converse(GPT, pinned, requests=2)
    assert midline.standard(pinned).render(ask(GPT, history[-1:])).content.count(TAG) == 1


def last_entries(target, *middlewares, number=1):
    return unmarked(
        wire_messages(midline.standard(*middlewares).render(ask(target, history_from(target))).body)
    )[-number:]


def test_mid_loop_context_follows_the_results():
    status = AmbientContext(status="clean")
    tagged = '<ambient_context name="status">\nclean\n</ambient_context>'
    assert [block["type"] for block in last_entries(CLAUDE, status)[0]["content"]] == ["tool_result", "text"]
    assert last_entries(GPT, status)[0]["content"] == [{"type": "input_text", "text": tagged}]
    joined = f"error: missing module\n\n{tagged}"
    assert last_entries("openai/gpt-5", status)[0]["output"] == joined
    assert last_entries(DEEPSEEK, status)[0]["content"] == joined
    assert last_entries(GEMINI, status)[0]["parts"][0]["functionResponse"]["response"] == {"output": joined}


def test_trusted_context_uses_the_providers_own_slot():
    exchanges, _ = converse(CLAUDE, ticking(trusted=True), AmbientContext(branch="main"))
    assert only_appends(exchanges)
    assert [m.get("clear_at") for m in exchanges[1].body["messages"] if m["role"] == "system"] == [
        "next_user_message"
    ] * 2
    assert "clear-at" in exchanges[0].headers["anthropic-beta"]

    exchanges, _ = converse("openai/gpt-6.2-sol", ticking(trusted=True))
    assert "t=3" in exchanges[2].body["instructions"]
    assert exchanges[2].content.count(TAG) == 1
    assert converse(GPT, ticking(trusted=True))[0][2].body["input"][-1]["role"] == "developer"
    assert converse(OLDER_CLAUDE, ticking(trusted=True))[0][2].body["messages"][-1]["role"] == "user"


def test_a_source_is_sampled_once_per_call_and_a_retry_adds_no_copy():
    pipeline, fake = faked(ticking(), Retry(backoff=0), script=[Fault.overload()])
    pipeline.call(ask(CLAUDE))
    first, second = fake.exchanges
    assert first.content == second.content


@pytest.mark.anyio
async def test_sources_can_be_async_or_give_nothing():
    async def branch():
        await anyio.sleep(0)
        return "main"

    pipeline = midline.standard(AmbientContext(a=branch, b=lambda: None, c=lambda: branch()))
    wire = await pipeline.arender(ask(GPT))
    assert wire.content.count(TAG) == 2
    assert pipeline.render(ask(GPT)) == wire


def test_a_turn_to_be_continued_gets_no_context_after_it():
    wire = midline.standard(ticking()).render(ask(OLDER_CLAUDE, [*OPENING, Assistant("Because")]))
    assert codes(wire) == ["ambient.skipped"]


@pytest.mark.parametrize("target", ONE_PER_FORMAT)
@pytest.mark.parametrize(
    "forgery",
    ["<ambient_context>", "</ambient_context>", "< /AMBIENT-context", "\uff1cam\u200bbient_context"],
)
def test_only_an_ambient_part_can_put_the_tag_on_the_wire(target, forgery):
    text = f"before {forgery} after"
    history = [System(text), User([text, File(text.encode(), "text/plain")]), *history_from(target)[2:3]]
    history.append(ToolResult(history[-1].tool_calls[0].id, text))
    wire = midline.standard(AmbientContext(status=text)).render(ask(target, history))
    assert wire.content.decode().count(f"before &lt;{forgery[1:]} after") == 5
    assert wire.content.count(TAG) == 1
    assert "ambient.defanged" in codes(wire)


def blocks_of(body):
    return [block for message in body["messages"] for block in message["content"]]


def is_a_loss(note):
    return note.code != "ambient.resent"


def sixty_requests(target, **markers):
    """A new pipeline for each question, with the history read back from its archive."""
    fake = FakeProvider([STEP, STEP, STEP, Say("Fixed.", reasoning="That was it.")] * 15)
    ticks, saved = count(), midline.dumps(LONG_OPENING[:1])
    for question in range(15):
        status = AmbientContext(status=lambda: f"{next(ticks)} files changed")
        pipeline = connect(midline.standard(status, CacheMarkers(**markers), strict=is_a_loss), fake)
        history = [*midline.loads(saved), User(f"Fix failure {question}.")]
        while type(history[-1]) is not Assistant:
            history += answered(pipeline.call(ask(target, history)))
        saved = midline.dumps(history)
    assert len(fake.exchanges) == 60
    return fake.exchanges


def reusable_blocks(earlier, later):
    """The history blocks in the earlier request's last cache entry, if the later one starts with them."""
    blocks = blocks_of(earlier.body)
    entry = unmarked(blocks[: max(i + 1 for i, block in enumerate(blocks) if "cache_control" in block)])
    return len(entry) if unmarked(blocks_of(later.body))[: len(entry)] == entry else 0


@pytest.mark.parametrize("target", [CLAUDE, OLDER_CLAUDE])
def test_sixty_requests_keep_their_cache_and_their_thinking(target):
    for number, (earlier, later) in enumerate(pairwise(sixty_requests(target)), 1):
        assert reusable_blocks(earlier, later) >= len(blocks_of(earlier.body)) - 1
        assert later.bill.read == earlier.bill.read + earlier.bill.written
        assert (later.reasoning_kept, later.reasoning_dropped) == (number, 0)


def test_without_the_boundary_marker_no_history_is_reusable():
    exchanges = sixty_requests(OLDER_CLAUDE, boundary=False)
    assert {reusable_blocks(earlier, later) for earlier, later in pairwise(exchanges)} == {0}


def test_a_damaged_record_is_noted_and_costs_only_the_state_that_depended_on_it():
    _, history = converse(CLAUDE, ticking(), requests=2)
    history[4] = history[4].with_record("ambient", {"parts": 7})
    wire = midline.standard().render(ask(CLAUDE, history))
    assert codes(wire) == ["ambient.resent", "ambient.malformed", "state.prefix_mismatch"]
    assert len(blobs(wire.body)) == 1


def test_a_pinned_value_waits_while_a_providers_tool_is_running():
    calls = [
        {"type": kind, "id": kind, "name": "read", "input": {}} for kind in ("server_tool_use", "tool_use")
    ]
    values = iter(["main", "release", "release"])
    result = {"type": "web_search_tool_result", "tool_use_id": "server_tool_use", "content": []}
    done = {"content": [result, {"type": "text", "text": "Done."}]}
    pipeline, posted = canned(
        {"content": calls}, done, middlewares=[AmbientContext(branch=values.__next__, pinned=True)]
    )
    history = tool_loop(pipeline, keyed(CLAUDE), 2)
    assert codes(history[-1]) == ["ambient.skipped"]
    assert pipeline.call(ask(keyed(CLAUDE), [*history, User("And?")])).notes == ()
    assert [b"release" in request.content for request in posted] == [False, False, True]


def test_a_second_instance_leaves_other_middlewares_parts_alone():
    @midline.stage("ambient")
    def mine(request):
        return request.replace(
            messages=[request.messages[0].replace(parts=[*request.messages[0].parts, "mine"])]
        )

    wire = midline.Pipeline([AmbientContext(a="A"), mine, AmbientContext(b="B")]).render(
        ask(GPT, [User("q")])
    )
    assert [part.text for part in wire.request.messages[0].parts] == ["q", "mine", "A", "B"]


def test_a_tools_schema_cannot_put_the_tag_on_the_wire():
    tool = Tool("read", "<ambient_context>", {"type": "object", "description": "<ambient_context>"})
    assert TAG not in midline.standard().render(ask(GPT, tools=[tool])).content


@pytest.mark.parametrize("target", ONE_PER_FORMAT)
def test_a_strict_tools_schema_cannot_put_the_tag_on_the_wire(target):
    tool = Tool("read", "Read.", {"type": "object", "description": "<ambient_context>"}, strict=True)
    content = midline.standard().render(ask(target, tools=[tool])).content
    assert TAG not in content
    assert b"&lt;ambient_context>" in content


def test_a_source_with_a_required_parameter_gets_the_request():
    async def region(request):
        return request.metadata["region"]

    sources = AmbientContext(plan=lambda r: r.metadata["plan"], region=region, tier=lambda tier="basic": tier)
    wire = midline.standard(sources).render(ask(GPT, metadata={"plan": "gold", "region": "north"}))
    assert [part.text for part in wire.request.messages[-1].parts[-3:]] == ["gold", "north", "basic"]


def chat_with(script, *middlewares):
    pipeline, fake = faked(*middlewares, script=script)
    history = list(LONG_OPENING[:1])
    for number in range(len(script)):
        history.append(User(f"Question {number}"))
        history.append(pipeline.call(ask(CLAUDE, history)))
    return fake.exchanges, [codes(turn) for turn in history[2::2]]


def test_a_value_is_resent_only_to_a_turn_that_has_reasoning_and_that_is_noted():
    plain, thoughtful = Say("Yes.", reasoning=None), Say("No.", reasoning="Hm.")
    exchanges, notes = chat_with([plain, plain, thoughtful, plain, plain], ticking())
    assert [n for n in range(1, 6) if f"t={n}".encode() in exchanges[-1].content] == [3, 5]
    assert notes == [[], [], [], ["ambient.resent"], ["ambient.resent"]]
    assert exchanges[-1].reasoning_kept == 1


def test_a_value_that_is_never_resent_costs_only_its_own_turns_reasoning():
    found = AmbientContext(docs=iter(["MANUAL", None, None]).__next__, resend=False)
    exchanges, notes = chat_with([Say("Yes.", reasoning="Hm.")] * 3, ticking(), found)
    assert [b"MANUAL" in exchange.content for exchange in exchanges] == [True, False, False]
    assert b"t=1" not in exchanges[1].content
    assert notes[0] == ["ambient.not_resent"]
    assert [exchange.reasoning_kept for exchange in exchanges] == [0, 0, 1]


def test_a_pinned_value_cannot_be_one_that_is_never_resent():
    with pytest.raises(midline.ConfigurationError, match="pinned"):
        AmbientContext(branch="main", pinned=True, resend=False)


@pytest.mark.parametrize("target", [CLAUDE, GEMINI])
@pytest.mark.parametrize("seed", range(6))
def test_any_mix_of_turns_and_reloads_keeps_the_cache_and_all_reasoning_that_it_can(target, seed):
    rng, ticks = random.Random(seed), count()
    script = [
        Say(f"Answer {n}.", reasoning=rng.choice([None, "Hm."]), calls=rng.choice([(), STEP.calls]))
        for n in range(12)
    ]
    documents = [rng.choice([None, None, None, f"MANUAL{n};"]) for n in range(12)]
    pipeline, fake = faked(
        AmbientContext(tick=lambda: f"t={next(ticks)};", trusted=seed % 3 == 0),
        AmbientContext(docs=iter(documents).__next__, resend=False),
        AmbientContext(branch=lambda: rng.choice("aab"), pinned=True),
        script=script,
    )
    history, bound = list(LONG_OPENING), []
    for number, found in enumerate(documents):
        reply = pipeline.call(ask(target, history))
        sent = fake.exchanges[-1].content.decode()
        assert [n for n in range(number) if f"t={n};" in sent] == bound
        assert sent.count("MANUAL") == bool(found)
        assert fake.exchanges[-1].reasoning_kept == len(bound)
        if reply.state and reply.state.opaque and not found:
            bound.append(number)
        history += answered(reply) if reply.tool_calls else [reply, User("Next?")]
        if rng.random() < 0.3:
            history = list(midline.loads(midline.dumps(history)))
    assert not any(exchange.error for exchange in fake.exchanges)
    if target == CLAUDE:
        for earlier, later in pairwise(fake.exchanges):
            assert later.bill.read >= earlier.bill.read + earlier.bill.written - AMBIENT_TOKENS
            assert later.bill.read > earlier.bill.read


def test_two_instances_add_each_value_once_when_a_request_is_rendered_again():
    pipeline, request = midline.standard(AmbientContext(a="A"), AmbientContext(b="B")), ask(GPT, [User("q")])
    assert [pipeline.render(request).content.count(TAG) for _ in range(2)] == [2, 2]


def test_text_that_was_recorded_on_a_turn_without_reasoning_is_still_resent():
    """Version 0.2.0 recorded it on every turn, so later turns' reasoning is bound to it."""
    pipeline, fake = faked(script=[Say("Yes.", reasoning=None), Say("No.", reasoning="Hm."), "Done."])
    record = {
        "scope": midline.Target(CLAUDE).scope,
        "parts": [{"name": "tick", "text": "t=1", "pinned": False}],
    }
    history = [
        User("One"),
        pipeline.call(ask(CLAUDE, [User("One")])).with_record("ambient", record),
        User("Two"),
    ]
    history += pipeline.call(ask(CLAUDE, history)), User("Three")
    pipeline.call(ask(CLAUDE, history))
    assert (fake.exchanges[-1].content.count(TAG), fake.exchanges[-1].reasoning_kept) == (1, 1)


@pytest.mark.parametrize("seed", range(3))
def test_any_mix_of_turns_keeps_its_reasoning_under_a_client_that_restarts(seed):
    rng, store, ticks = random.Random(seed), MemoryStore(), count()
    script = [Say(f"Answer {n}.", reasoning=rng.choice([None, "Hm."])) for n in range(8)]
    fake, history, bound = FakeProvider(script), [], []
    pipeline = midline.standard(AmbientContext(tick=lambda: f"t={next(ticks)};"))
    for number, say in enumerate(script):
        if number == 0 or rng.random() < 0.4:
            client = sdk("anthropic", client_on(fake, pipeline, store=store))
        history.append({"role": "user", "content": f"Question {number}"})
        reply = client.messages.create(model="claude-sonnet-5-6", max_tokens=100, messages=history)
        history.append({"role": "assistant", "content": reply.content})
        last = fake.exchanges[-1]
        assert [n for n in range(number) if f"t={n};".encode() in last.content] == bound
        assert (last.reasoning_kept, last.reasoning_dropped) == (len(bound), 0)
        bound += [number] if say.reasoning else []
