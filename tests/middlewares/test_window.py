"""Trim and ClearResults, and what all three middlewares for the window share. All of it is simulated."""

import re
from itertools import pairwise

import httpx2
import pytest

import midline
from midline import Assistant, ContextOverflow, System, Target, Text, Tool, ToolCall, ToolResult, User
from midline.middlewares import AmbientContext, ClearResults, Fallback, Redact, Summarize, Trim
from midline.testing import FakeProvider, Say, connect

from long_task import STEERING, TASK, Agent, new_codes
from support import (
    CLAUDE,
    CREDENTIAL,
    DEEPSEEK,
    GEMINI,
    GPT,
    OLDER_CLAUDE,
    OPENING,
    STEP,
    answered,
    ask,
    canned,
    codes,
    keyed,
    sse,
    streamed,
)

KINDS = pytest.mark.parametrize("kind", [Trim, ClearResults, Summarize])
CUTS = {"history.trimmed", "history.cleared", "history.summarized"}


def loop(steps, text="x" * 2000, name="read"):
    return [
        m
        for n in range(steps)
        for m in (Assistant(ToolCall(f"{name}{n}", name)), ToolResult(f"{name}{n}", text))
    ]


def texts(wire):
    return [message.text for message in wire.request.messages]


@KINDS
@pytest.mark.parametrize("target", [CLAUDE, "openai/gpt-6.2-sol", GEMINI])
def test_a_long_task_stays_in_its_budget_with_its_cache_and_reasoning(target, kind):
    """benchmarks/long_task.py does the same for 1,000 steps."""
    agent, replies = Agent(target, kind(24_000), AmbientContext(step=lambda: str(len(replies)))), []
    for step in range(150):
        if step % 25 == 0:
            agent.reload()
        if step == 70:
            agent.history.append(User(STEERING))
        replies.append(agent.step())

    exchanges = agent.fake.exchanges
    assert all(e.error is None and e.bill.total <= 24_000 and TASK.encode() in e.content for e in exchanges)
    assert all(STEERING.encode() in exchange.content for exchange in agent.steps[70:])
    assert sum(e.bill.read for e in exchanges) >= 0.9 * sum(e.bill.total for e in exchanges)
    cuts = [bool(CUTS & set(new_codes(reply))) for reply in replies]
    assert 2 <= sum(cuts) <= 10
    for cut, (earlier, later) in zip(cuts[1:], pairwise(agent.steps), strict=True):
        assert cut or later.reasoning_kept == earlier.reasoning_kept + 1
    assert len(agent.asked_summaries) == sum(cuts) * (kind is Summarize)


@KINDS
def test_render_gives_what_is_sent_after_a_reload(kind):
    agent = Agent(CLAUDE, kind(8000))
    agent.run(20)
    while "history.summary_due" in codes(wire := agent.pipeline.render(agent.request)):
        agent.step()
    agent.reload()
    agent.step()
    assert agent.fake.exchanges[-1].content == wire.content
    assert CUTS & set(codes(wire))


def test_a_chat_is_cut_at_its_questions():
    fake, history = FakeProvider([STEP, STEP, Say("Done.", reasoning="So.")] * 20), [OPENING[0]]
    pipeline = connect(midline.standard(Trim(3000)), fake)
    for question in range(20):
        history.append(User(f"Question {question}?"))
        while type(history[-1]) is not Assistant:
            history += answered(pipeline.call(ask(CLAUDE, history)), "word " * 160)
    assert all(exchange.error is None and exchange.bill.total <= 3000 for exchange in fake.exchanges)
    assert b"Question 0?" not in fake.exchanges[-1].content
    assert b"Question 19?" in fake.exchanges[-1].content


@pytest.mark.parametrize("reason", ["length", "interrupted"])
def test_a_chat_whose_answers_are_all_cut_short_is_not_one_task(reason):
    pipeline, cut = midline.standard(Trim(5000)), Assistant("Well", stop_reason=reason)
    chat = [message for number in range(30) for message in (cut, User(f"{number} word" * 200))]
    assert pipeline.render(ask(GPT, [User("Hi"), *chat])).tokens <= 5000
    task = "A long task. " * 300
    assert texts(pipeline.render(ask(GPT, [User(task), cut, User("Go on."), *loop(60)])))[0] == task


@pytest.mark.parametrize("kind", [Trim, ClearResults])
def test_cuts_stay_put_in_a_history_that_has_no_records(kind):
    pipeline, history = midline.standard(kind(20_000)), [*OPENING, *loop(120)]
    wires = [pipeline.render(ask(GPT, history[:end])) for end in range(4, len(history) + 1, 2)]
    assert max(wire.tokens for wire in wires) <= 20_000
    assert 2 <= sum(texts(b)[: len(texts(a))] != texts(a) for a, b in pairwise(wires)) <= 7


def test_a_long_task_outlives_a_word_to_go_on_and_a_short_one_does_not():
    history = [
        OPENING[0],
        User("What time is it?"),
        *loop(1, name="clock"),
        Assistant("Noon."),
        User(TASK),
        *loop(30),
        Assistant("Shall I?"),
    ]
    wire = midline.standard(Trim(5000)).render(ask(GPT, [*history, User("Yes."), *loop(30, name="edit")]))
    assert texts(wire)[1:3] == [TASK, "Yes."]
    assert "left out" in texts(wire)[3]


@pytest.mark.parametrize("task", [TASK, "Mind each of these rules. " * 200])
def test_a_task_outlives_a_question_about_it(task):
    history = [User(task), Assistant("With pytest 8?"), User("Yes."), *loop(60)]
    assert texts(midline.standard(Trim(5000)).render(ask(GPT, history)))[:2] == [task, "Yes."]


def test_a_late_system_message_stays_and_leaves_the_system_prompt_alone():
    history = [OPENING[0], User("Hi."), Assistant("Hello."), System("Be brief."), User(TASK), *loop(40)]
    wire = midline.standard(Trim(3000)).render(ask(CLAUDE, history))
    assert [block["text"] for block in wire.body["system"]] == [OPENING[0].text]
    assert (b"Be brief." in wire.content, codes(wire)) == (True, ["history.trimmed"])
    assert FakeProvider().judge("anthropic", wire.content) is None


def test_a_record_holds_when_messages_are_put_before_it_or_taken_away():
    agent = Agent(GPT, Trim(8000))
    agent.run(25)
    steps = texts(agent.pipeline.render(agent.request))[2:]
    agent.history[:6] = [System("New rules."), System("More."), User(TASK)]
    assert texts(agent.pipeline.render(agent.request))[3:] == steps


@pytest.mark.parametrize(
    "record", [7, {"kept": {}}, {"kept": {"turns": "x"}}, {"limits": []}, {"whole": {"results": 1}}]
)
def test_a_damaged_record_is_passed_over(record):
    history = [*OPENING, *loop(2), Assistant("So.").with_record("window", record), User("On.")]
    assert len(midline.standard(Trim(9000)).render(ask(GPT, history)).request.messages) == len(history)


@KINDS
def test_a_result_that_is_too_large_by_itself_is_cut_in_the_middle_for_good(kind):
    agent = Agent(CLAUDE, kind(10_000))
    agent.step("".join(f"line {number}\n" for number in range(30_000)))
    first, second = agent.step("Short."), agent.step()
    assert (new_codes(first), codes(second), new_codes(second)) == (
        ["result.clipped"],
        ["result.clipped"],
        [],
    )
    sent = agent.steps[-1]
    assert all(words in sent.content for words in (b"line 0\\n", b"line 29999", b"characters are left out"))
    assert (sent.bill.total < 10_000, sent.reasoning_kept) == (True, 2)


def test_a_cut_just_after_a_clipped_result_keeps_the_newest_message():
    agent = Agent(CLAUDE, Trim(4000), rules=1)
    agent.step("word " * 9000)
    agent.history.append(User(STEERING))
    for number, size in enumerate([9000, 20, 20, 20]):
        agent.step(f"Result {number}. " + "word " * size)
        assert f"Result {number}.".encode() in agent.pipeline.render(agent.request).content


def test_a_result_of_many_small_blocks_is_cut_as_one_text():
    history = [*OPENING, *loop(1, [f"Hit {number}: " + "word " * 40 for number in range(900)])]
    assert midline.standard(Trim(4000)).render(ask(GPT, history)).tokens <= 4000


@pytest.mark.parametrize("offset", range(0, 30, 5))
def test_a_cut_in_the_middle_splits_none_of_the_pipelines_own_literals(offset):
    pipeline = midline.standard(Trim(3000), Redact(key="k" * 32, literals=["correct horse battery staple"]))
    history = [*OPENING, *loop(1, "x" * offset + " a correct horse battery staple" * 900)]
    assert not re.search(b"correct|staple", pipeline.render(ask(GPT, history)).content)


def test_small_results_leave_their_room_to_a_large_one():
    turn = Assistant([ToolCall(name, "read") for name in "abc"])
    results = [
        ToolResult("a", "small " * 100),
        ToolResult("b", "big " * 90_000),
        ToolResult("c", "big " * 90_000),
    ]
    wire = midline.standard(Trim(8000)).render(ask(GPT, [*OPENING, turn, *results]))
    small, *large = texts(wire)[-3:]
    assert (small, wire.tokens < 8000, min(map(len, large)) > 6000) == (results[0].text, True, True)


@pytest.mark.parametrize("lines_before", range(690, 850, 8))
def test_a_cut_in_the_middle_leaves_no_half_of_a_private_key(lines_before):
    body = "\n".join(f"MIIEvQIBADANBgkqhkiG9w0BAQEFAASCBKcwggSjAgEAAoIBAQC7canary{n:06}" for n in range(24))
    key = f"-----BEGIN PRIVATE KEY-----\n{body}\n-----END PRIVATE KEY-----\n"
    text = "line\n" * 40_000 + key + "line\n" * (lines_before - 200)
    assert b"canary" not in midline.standard(Trim(4000)).render(ask(GPT, [*OPENING, *loop(1, text)])).content


def test_what_must_stay_is_sent_over_the_budget_with_a_note():
    wire = midline.standard(Trim(100)).render(ask(GPT, [User("word " * 500)]))
    assert (codes(wire), len(texts(wire)[0])) == (["history.over_budget"], 2500)


def test_citations_go_with_the_document_that_a_cut_takes():
    cited = midline.Citation(
        native=midline.Native("anthropic", {"type": "char_location", "document_index": 0})
    )
    document = midline.File(b"%PDF", "application/pdf")
    history = [
        User(["Read.", document]),
        Assistant("word " * 3000),
        User("So?"),
        Assistant(Text("So.", citations=[cited])),
        User("On."),
    ]
    assert [
        b"document_index" in midline.standard(Trim(n)).render(ask(CLAUDE, history)).content
        for n in (9000, 3000)
    ] == [True, False]


def test_clearing_keeps_the_latest_results_and_those_of_excluded_tools():
    history = [*OPENING, *loop(2, "remember " * 200, "notes"), *loop(16)]
    wire = midline.standard(ClearResults(9000, keep_last=2, exclude=["notes"])).render(ask(GPT, history))
    results = [m.text[:8] for m in wire.request.messages if type(m) is ToolResult]
    assert results == ["remember"] * 2 + ["[This re"] * 13 + ["xxxxxxxx"] * 3  # cleared one step ago


@pytest.mark.parametrize(("target", "by_provider"), [(CLAUDE, True), (OLDER_CLAUDE, False)])
def test_the_provider_clears_where_an_edit_would_cost_reasoning(target, by_provider):
    agent = Agent(target, ClearResults(12_000))
    replies = agent.run(45)
    last = agent.steps[-1]
    assert ("context_management" in last.body, b"was cleared" in last.content) == (
        by_provider,
        not by_provider,
    )
    assert 2 <= sum("history.cleared" in new_codes(reply) for reply in replies) <= 3
    assert (last.reasoning_kept, last.bill.total < 12_000) == (44, True)
    assert ("context_management" in replies[-1].details.reports) == by_provider


def test_with_both_results_are_cleared_first_and_a_summary_comes_when_that_is_not_enough():
    agent = Agent(GPT, Summarize(10_000), ClearResults(10_000))
    made = [code for reply in agent.run(110) for code in new_codes(reply) if code in CUTS]
    assert (made[:2], "history.summarized" in made, "history.trimmed" in made) == (
        ["history.cleared"] * 2,
        True,
        False,
    )
    assert max(exchange.bill.total for exchange in agent.fake.exchanges) <= 10_000


@KINDS
def test_the_budget_comes_from_the_window(kind):
    agent = Agent(Target(GPT, profile={"context_window": 10_000}), kind(), window=10_000)
    agent.run(30)
    assert 6500 < max(exchange.bill.total for exchange in agent.fake.exchanges) <= 8000


@KINDS
@pytest.mark.parametrize("target", [CLAUDE, GPT, GEMINI, DEEPSEEK])
def test_an_overflow_shrinks_the_request_and_is_remembered(target, kind):
    agent, replies = Agent(target, Fallback("openai/gpt-5"), kind(), window=9000), []
    for _ in range(60):
        replies.append(agent.step())
        agent.reload()
    assert sum(exchange.error is not None for exchange in agent.fake.exchanges) == 1
    assert sum("history.overflowed" in codes(reply) for reply in replies) == 1
    assert {reply.model for reply in replies} == {target}


def test_an_overflow_is_tried_again_only_once():
    agent = Agent(CLAUDE, Trim(), window=500)
    with pytest.raises(ContextOverflow) as caught:
        agent.step()
    assert (len(agent.fake.exchanges), caught.value.limit, caught.value.tokens > 1200) == (2, 500, True)


@pytest.mark.parametrize(
    ("error", "numbers"),
    [
        (
            {"message": "input length and `max_tokens` exceed context limit: 188240 + 21333 > 200000"},
            (188_240, 200_000),
        ),
        (
            {"message": "This model's maximum context length is 8192 tokens. You requested 9000 tokens"},
            (9000, 8192),
        ),
        (
            {"message": "Input tokens exceed the limit of 272,000. Your messages resulted in 300,001."},
            (300_001, 272_000),
        ),
        ({"message": "Your request exceeded model token limit: 8000 (requested: 9000)"}, (9000, 8000)),
        (
            {"message": "Prompt contains 300 tokens, too large for model with 200 maximum context length"},
            (300, 200),
        ),
        ({"type": "exceed_context_size_error", "n_prompt_tokens": 9000, "n_ctx": 8192}, (9000, 8192)),
        ({"message": "Input is too long for requested model."}, (None, None)),
    ],
)
def test_an_overflow_has_the_providers_numbers(error, numbers):
    with pytest.raises(ContextOverflow) as caught:
        canned(httpx2.Response(400, json={"error": error}))[0].call(ask(keyed(GPT)))
    assert (caught.value.tokens, caught.value.limit) == numbers


def test_the_estimate_is_corrected_by_the_reported_usage():
    history = [*OPENING, *loop(20)]
    plain = midline.standard().render(ask(GPT, history)).tokens
    counted = Assistant("So.", model=GPT, usage=midline.Usage(plain * 2))
    assert midline.standard().render(ask(GPT, [*history, counted, User("On.")])).tokens == pytest.approx(
        plain * 2, abs=100
    )
    assert codes(
        midline.standard(Trim(plain * 3 // 2)).render(ask(GPT, [*history, counted, User("On.")]))
    ) == ["history.trimmed"]


@pytest.mark.parametrize("target", [CLAUDE, GPT, GEMINI, "vertex_ai/gemini-3.5-flash"])
def test_the_providers_count_and_the_estimate_are_near_the_bill(target):
    agent = Agent(target, Trim(8000))
    agent.run(21)
    estimate, counted = agent.pipeline.render(agent.request).tokens, agent.pipeline.count(agent.request)
    assert counted == agent.step().usage.input_tokens
    assert estimate == pytest.approx(counted, rel=0.05)


def test_a_format_that_cannot_count_names_the_estimate():
    with pytest.raises(midline.ConfigurationError, match=r"\.tokens"):
        midline.standard().count(ask(DEEPSEEK))


def test_a_secret_stays_masked_when_the_step_that_labelled_it_is_cut():
    agent = Agent(CLAUDE, Trim(6000))
    agent.step(f"DB_PASSWORD=tr0ub4dor-x\n{CREDENTIAL}")
    agent.run(20)
    agent.step("Logged in with tr0ub4dor-x.")
    agent.step()
    assert not any(b"tr0ub4dor" in exchange.content for exchange in agent.fake.exchanges)


def test_strict_can_stop_at_a_new_loss_alone():
    agent = Agent(CLAUDE, Trim(8000))
    agent.settings["temperature"] = 0.3
    while "history.trimmed" not in codes(agent.step()):
        pass
    agent.reload()
    agent.pipeline = agent.pipeline.replace(strict=lambda note: note.is_new)
    assert {"history.trimmed", "state.prefix_mismatch", "setting.changed"} <= set(codes(agent.step()))
    with pytest.raises(midline.StrictError, match="top_p"):
        agent.pipeline.render(agent.request.replace(top_p=0.5))
    with pytest.raises(midline.StrictError, match="state.prefix_mismatch"):
        agent.pipeline.render(agent.request.replace(tools=[Tool("read", "Changed.")]))
    with pytest.raises(midline.StrictError, match="history.trimmed"):
        agent.run(10)


@pytest.mark.parametrize(
    "make",
    [
        lambda: Trim(0),
        lambda: Trim("9"),
        lambda: ClearResults(keep_last=-1),
        lambda: ClearResults(exclude=[Tool("a")]),
        lambda: Summarize(target=7),
    ],
)
def test_wrong_arguments_are_refused(make):
    with pytest.raises(midline.ConfigurationError):
        make()


def test_no_cut_parts_a_turn_whose_tool_is_waiting_from_the_turn_that_has_its_result():
    steps = loop(12)
    steps[::4] = [turn.awaiting_results() for turn in steps[::4]]
    for budget in range(2000, 5000, 250):
        wire = midline.standard(Trim(budget)).render(ask(GPT, [*OPENING, *steps]))
        first = next(message for message in wire.request.messages if type(message) is Assistant)
        assert ("history.trimmed" in codes(wire), first.awaits_results) == (True, True)


def test_results_that_the_model_has_not_seen_are_never_cleared():
    calls = [ToolCall(f"last{n}", "read") for n in range(4)]
    last_step = [Assistant(calls), *(ToolResult(call.id, "new " * 300) for call in calls)]
    wire = midline.standard(ClearResults(3000, keep_last=1)).render(
        ask(GPT, [*OPENING, *loop(8), *last_step])
    )
    assert ("history.cleared" in codes(wire), texts(wire)[-4:]) == (True, ["new " * 300] * 4)


def test_an_overflow_after_a_delta_is_raised_as_it_is():
    error = {
        "code": "context_length_exceeded",
        "message": "This model's maximum context length is 4000 tokens.",
    }
    stream = sse({"choices": [{"delta": {"content": "So"}}]}, {"error": error})
    pipeline, posted = canned(stream, middlewares=[Trim()])
    with pytest.raises(ContextOverflow):
        streamed(pipeline, ask(keyed(DEEPSEEK), [*OPENING, *loop(8)]))
    assert len(posted) == 1
