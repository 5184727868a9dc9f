"""Summarize, and the providers' own compaction. All of it is simulated."""

import json

import pytest

import midline
from midline import Assistant, Summary, ToolCall, ToolResult, User
from midline.middlewares import Journal, Retry, Summarize, Trim
from midline.testing import Call, Fault, Say
from midline.toolkit import PLACEHOLDER

from long_task import NEXT, SUMMARY, TASK, Agent, new_codes
from support import CLAUDE, DEEPSEEK, GEMINI, GPT, WAYS, codes, outcome_of, streamed


def nearly_due(target=CLAUDE, *middlewares, summarize=None, **options):
    """An agent whose next call needs a summary."""
    agent = Agent(target, summarize or Summarize(8000), *middlewares, **options)
    while "history.summary_due" not in codes(agent.pipeline.render(agent.request)):
        agent.step()
    assert not agent.asked_summaries
    return agent


@pytest.mark.parametrize("way", WAYS)
def test_a_summary_is_read_from_the_cache_journaled_and_billed(way, tmp_path):
    agent = nearly_due(CLAUDE, Journal(tmp_path / "journal"))
    reply = outcome_of(way, agent.pipeline, agent.request)
    asking, going_on = agent.fake.exchanges[-2:]
    assert asking.bill.read > 0.95 * asking.bill.total
    assert SUMMARY.strip().encode() in going_on.content
    assert (reply.usage.input_tokens, reply.usage.context_tokens) == (
        asking.bill.total + going_on.bill.total,
        going_on.bill.total,
    )
    lines = [json.loads(line) for line in (tmp_path / "journal").read_text().splitlines()]
    assert len(lines) == len(agent.fake.exchanges)
    assert reply.cost.total == pytest.approx(sum(line["cost"]["total"] for line in lines[-2:]))


def test_a_model_that_always_runs_on_is_cut_off_once_the_steps_no_longer_fit():
    class RunsOn(midline.Middleware):
        def on_reply(self, reply, request):
            return reply.replace(stop_reason="length") if request.context.is_aside else reply

    agent = Agent(CLAUDE, Summarize(8000), RunsOn(), window=10_000)
    notes = [note for reply in agent.run(22) for note in reply.notes if note.is_new]
    made = [note.code for note in notes]
    assert made.index("history.summary_failed") < made.index("history.summarized")
    assert "cut off" in notes[made.index("history.summarized")].message
    assert "history.trimmed" not in made


def test_the_caller_gets_no_delta_of_a_summary():
    agent = nearly_due()
    events, reply = streamed(agent.pipeline, agent.request)
    assert (
        "".join(event.text for event in events if type(event) is midline.TextDelta) == reply.text == NEXT.text
    )


def test_another_model_can_write_it_and_is_billed_at_its_own_price():
    agent = nearly_due(summarize=Summarize(8000, GPT, "List the files."))
    reply = agent.step()
    (asking,) = agent.asked_summaries
    assert (asking.model, b"List the files." in asking.content) == ("gpt-5.6", True)
    prices = midline.Prices(
        {GPT: midline.Price(1, 0, cache_write=1), CLAUDE: midline.Price(0, 0, cache_read=0, cache_write=0)}
    )
    assert prices.cost(reply).total == pytest.approx(asking.bill.total / 1e6)


@pytest.mark.parametrize("failure", [[Fault.quota()], [" "], [NEXT, NEXT]], ids=["error", "empty", "calls"])
def test_a_failed_summary_loses_nothing(failure):
    agent = nearly_due(summary=failure)
    kept = agent.steps[-1].reasoning_kept
    assert codes(agent.step()) == ["history.summary_failed"]
    assert agent.steps[-1].reasoning_kept == kept + 1
    assert "history.summarized" in new_codes(agent.step())


def test_a_model_that_calls_a_tool_is_asked_again_without_the_choice():
    agent = nearly_due(summary=[NEXT])
    assert "history.summarized" in codes(agent.step())
    assert [e.body.get("tool_choice") for e in agent.asked_summaries] == [None, {"type": "none"}]


def test_with_no_summary_and_no_room_one_request_is_trimmed_and_the_next_is_summarised():
    agent = nearly_due(summary=[Fault.quota()] * 4, window=8700)
    replies = agent.run(5)
    trimmed = [bool({"history.trimmed", "history.summary_failed"} <= set(codes(reply))) for reply in replies]
    assert any(trimmed)
    assert "history.summarized" in codes(replies[-1])
    assert b"2 line of text" in next(e for e in agent.asked_summaries if e.bill).content


def test_a_summary_is_not_paid_for_again_after_a_failed_call():
    agent = nearly_due(CLAUDE, Retry(1))
    agent.next = Fault.overload()
    with pytest.raises(midline.ServerError):
        agent.step()
    agent.next = NEXT
    reply = agent.step()
    agent.reload()
    agent.run(3)
    assert (len(agent.asked_summaries), len(reply.usage.iterations) > 1) == (1, True)


def test_a_history_many_times_the_budget_is_summarised_in_pieces_that_fit():
    agent = Agent(GPT, Summarize(8000))
    for n in range(60):
        agent.history += Assistant(ToolCall(f"c{n}", "read")), ToolResult(f"c{n}", f"file {n} " * 250)
    agent.step()
    asked = b"".join(exchange.content for exchange in agent.asked_summaries) + agent.steps[-1].content
    assert all(f"file {n} ".encode() in asked for n in range(60))
    assert max(exchange.bill.total for exchange in agent.fake.exchanges) <= 8000
    assert all(b"Many files were read" in exchange.content for exchange in agent.fake.exchanges[1:])


def test_a_secret_in_a_summary_is_masked_and_still_comes_back():
    agent = Agent(CLAUDE, Summarize(6000))
    agent.step("DB_PASSWORD=tr0ub4dor-x")
    agent.step()
    placeholder = PLACEHOLDER.search(agent.steps[-1].content.decode())[0]
    agent.summaries = iter([f"We logged in with {placeholder}."])
    while not agent.asked_summaries:
        agent.step()
    agent.reload()
    agent.next = Say(calls=[Call("read", {"with": placeholder})])
    assert "tr0ub4dor-x" in agent.step().tool_calls[0].arguments
    assert f"logged in with {placeholder}".encode() in agent.steps[-1].content
    assert not any(b"tr0ub4dor" in exchange.content for exchange in agent.fake.exchanges)


def test_a_summary_serves_the_next_model_too():
    agent = nearly_due()
    agent.step()
    agent.target = GEMINI
    agent.step()
    assert (len(agent.asked_summaries), b"Many files were read" in agent.steps[-1].content) == (1, True)


ON_CLAUDE = {
    "context_management": {
        "edits": [{"type": "compact_20260112", "trigger": {"type": "input_tokens", "value": 6000}}]
    }
}
ON_GPT = {"context_management": [{"type": "compaction", "compact_threshold": 6000}]}


def compacting(target, extra_body, *middlewares):
    agent = Agent(target, *middlewares, window=7000)
    agent.settings["extra_body"] = extra_body
    replies = []
    for _ in range(30):
        replies.append(agent.step())
        agent.reload()
    return agent, [type(reply.parts[0]) is Summary for reply in replies]


@pytest.mark.parametrize("middlewares", [(), (Trim(20_000),)], ids=["alone", "trim"])
@pytest.mark.parametrize(("target", "extra_body"), [(CLAUDE, ON_CLAUDE), ("openai/gpt-6.2-sol", ON_GPT)])
def test_a_providers_compaction_survives_reloads_with_the_reasoning_after_it(target, extra_body, middlewares):
    agent, compacted = compacting(target, extra_body, *middlewares)
    assert 2 <= sum(compacted) <= 4
    for fresh, (earlier, later) in zip(
        compacted, zip(agent.steps, agent.steps[1:], strict=False), strict=False
    ):
        assert later.reasoning_kept == (1 if fresh else earlier.reasoning_kept + 1)
    assert not codes(agent.pipeline.render(agent.request))


@pytest.mark.parametrize("target", [GPT, GEMINI, DEEPSEEK])
def test_another_model_gets_claudes_summary_in_place_of_what_it_covers(target):
    agent, _ = compacting(CLAUDE, ON_CLAUDE)
    agent.target, agent.settings["extra_body"] = target, None
    assert "history.summarized" in codes(agent.step())
    assert b"A summary of a conversation" in agent.steps[-1].content


def test_another_model_gets_what_openais_summary_covers_and_the_budget_holds():
    agent, _ = compacting(GPT, ON_GPT, Summarize(6800))
    agent.target, agent.settings["extra_body"] = CLAUDE, None
    assert "history.summarized" in codes(agent.step())
    assert TASK.encode() in agent.steps[-1].content


def test_the_messages_before_a_providers_summary_can_be_dropped_at_no_cost():
    agent, _ = compacting(CLAUDE, ON_CLAUDE)
    whole = agent.pipeline.count(agent.request)
    last = max(p for p, m in enumerate(agent.history) if type(m.parts[0]) is Summary)
    del agent.history[1:last]
    assert agent.pipeline.count(agent.request) == pytest.approx(whole, abs=60)
    assert {note.position for note in agent.step().notes} <= {1}


def test_a_cut_after_a_providers_summary_keeps_it():
    agent = Agent(CLAUDE, Trim(6000))
    agent.run(3)
    agent.history.append(
        agent.pipeline.call(agent.request.replace(extra_body={"compaction": {"type": "summarize"}}))
    )
    agent.history.append(User("Go on."))
    assert "history.trimmed" in codes(agent.run(20)[-1])
    assert agent.steps[-1].body["messages"][0]["content"][0]["type"] == "compaction"


@pytest.mark.parametrize(
    ("target", "extra_body"),
    [
        (CLAUDE, {"context_management": {"edits": [{"type": "clear_thinking_20251015"}]}}),
        (GPT, {"truncation": "auto"}),
        (DEEPSEEK, {"n": 2}),
    ],
)
def test_the_fake_refuses_what_it_does_not_model(target, extra_body):
    agent = Agent(target)
    agent.settings["extra_body"] = extra_body
    with pytest.raises(midline.BadRequest, match="does not model"):
        agent.step()


@pytest.mark.parametrize("choice", ["required", "read"])
def test_a_tool_that_must_be_called_is_not_forced_on_the_summary(choice):
    agent = nearly_due(GPT)
    agent.settings["tool_choice"] = choice
    agent.step()
    assert [exchange.body["tool_choice"] for exchange in agent.asked_summaries] == ["none"]
    assert agent.steps[-1].body["tool_choice"] != "none"
