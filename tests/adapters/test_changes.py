"""Changing tools and effort in the middle of a tool loop, on the fake provider."""

from itertools import pairwise

import pytest

import midline
from midline import ProviderTool, Target, Tool, User
from midline.middlewares import AmbientContext, Trim
from midline.testing import Call, Say

from long_task import Agent, new_codes
from recordings import needs_recordings, recordings
from sdk_types import sdk_problem
from support import CLAUDE, CREDENTIAL, GEMINI, GPT, OLDER_CLAUDE, TOOLS, codes, unmarked, walk

SOL = "openai/gpt-6.2-sol"
READ, WRITE, TEST = TOOLS[0], Tool("write", "Write a file."), Tool("test", "Run the tests.")


def with_changes(agent, *changes):
    """Two steps after each change, with a reload between them."""
    for change in changes:
        agent.settings |= change
        agent.step()
        agent.reload()
        agent.step()
    return agent.fake.exchanges[::2]


def assert_nothing_was_lost(agent):
    for earlier, later in pairwise(agent.fake.exchanges):
        assert later.reasoning_kept == earlier.reasoning_kept + 1
        assert later.bill.read >= earlier.bill.read + earlier.bill.written


@pytest.mark.parametrize(
    "ambient",
    [(), (AmbientContext(day="Monday"), AmbientContext(hour="9", trusted=True))],
    ids=["plain", "ambient"],
)
@pytest.mark.parametrize("target", [CLAUDE, "anthropic/claude-opus-5", "vertex_ai/claude-opus-5-6", SOL])
def test_changes_cost_no_cache_and_no_reasoning(target, ambient):
    agent = Agent(target, *ambient)
    exchanges = with_changes(
        agent,
        {"tools": [READ, TEST], "reasoning": "low"},
        {"tools": [READ, TEST, WRITE]},
        {"tools": [READ, WRITE]},
        {"reasoning": "high"},
        {"tools": [READ, TEST], "reasoning": "low"},
    )
    assert [(sorted(exchange.tools), exchange.effort) for exchange in exchanges] == [
        (["read", "test"], "low"),
        (["read", "test", "write"], "low"),
        (["read", "write"], "low"),
        (["read", "write"], "high"),
        (["read", "test"], "low"),
    ]
    assert_nothing_was_lost(agent)
    assert sdk_problem(exchanges[-1].api, exchanges[-1].body | {"model": "m"}) is None or "vertex" in target
    wires = [agent.pipeline.render(agent.request.replace(tools=[READ, WRITE, TEST], reasoning="max"))]
    agent.settings |= {"tools": [READ, WRITE, TEST], "reasoning": "max"}
    agent.step()
    assert midline.explain(wires[0], agent.pipeline.render(agent.request)).cause is None


@pytest.mark.parametrize(("target", "removes"), [(GPT, True), ("openai/gpt-5.4", False)])
def test_older_models_take_what_they_can_as_an_addition(target, removes):
    agent = Agent(target)
    _, added, removed, _ = with_changes(
        agent, {}, {"tools": [READ, WRITE]}, {"tools": [WRITE]}, {"reasoning": "high"}
    )
    assert (added.tools, added.bill.read > 1000, removed.tools) == ({"read", "write"}, True, {"write"})
    assert (removed.bill.read > 1000, agent.steps[-1].effort) == (removes, "high")


@pytest.mark.parametrize("target", [OLDER_CLAUDE, GEMINI])
def test_elsewhere_the_plain_change_is_sent_and_nothing_is_recorded(target):
    agent = Agent(target)
    assert with_changes(agent, {}, {"tools": [WRITE]})[-1].tools == {"write"}
    assert not any(getattr(message, "records", None) for message in agent.history)


@pytest.mark.parametrize(
    "change",
    [
        {"tools": [READ.replace(description="Read all of it.")]},
        {"tools": [READ, ProviderTool("anthropic", {"type": "web_search_20250305", "name": "web_search"})]},
        {"tools": []},
        {"tools": [READ.replace(deferred=True), WRITE]},
    ],
    ids=["definition", "providers", "none", "deferred"],
)
def test_a_change_that_cannot_be_appended_is_sent_plainly_and_later_ones_build_on_it(change):
    agent = Agent(CLAUDE)
    _, plain, later = with_changes(agent, {}, change, {"tools": [*change["tools"], TEST]})
    assert plain.tools == {tool.name for tool in change["tools"] if not tool.deferred}
    assert (later.tools, later.reasoning_kept) == (plain.tools | {"test"}, 2 * bool(change["tools"]))


def test_after_a_refusal_the_plain_change_is_sent_from_then_on():
    agent = Agent(Target("anthropic/claude-sonnet-5", profile={"tool_changes": "all"}))
    agent.step()
    agent.settings["tools"] = [READ, WRITE]
    assert "changes.refused" in codes(agent.step())
    agent.reload()
    agent.settings["tools"] = [READ, TEST]
    agent.step()
    assert [(exchange.status, sorted(exchange.tools)) for exchange in agent.fake.exchanges] == [
        (200, ["read"]),
        (400, []),
        (200, ["read", "write"]),
        (200, ["read", "test"]),
    ]


@pytest.mark.parametrize("target", [CLAUDE, SOL])
def test_an_added_tool_is_fitted_redacted_and_called_like_any_other(target):
    agent = Agent(target)
    schema = {"anyOf": [{"type": "object", "properties": {"q": {"type": "string"}}}]}
    agent.step()
    agent.settings["tools"] = [READ, Tool("github/search", f"Uses {CREDENTIAL}.", schema)]
    agent.step()
    (sent_name,) = agent.steps[-1].tools - {"read"}
    agent.next = Say(reasoning="Hm.", calls=[Call(sent_name)])
    assert [call.name for call in agent.step().tool_calls] == ["github/search"]
    agent.step()
    assert_nothing_was_lost(agent)
    assert not any(CREDENTIAL.encode() in e.content or b'"anyOf"' in e.content for e in agent.steps)


def test_a_choice_can_name_an_added_tool_and_not_a_removed_one():
    agent = Agent(SOL)
    with_changes(agent, {}, {"tools": [WRITE]})
    assert (
        agent.pipeline.render(agent.request.replace(tool_choice="write")).body["tool_choice"]["name"]
        == "write"
    )
    with pytest.raises(midline.InvalidRequest, match="does not have"):
        agent.pipeline.render(agent.request.replace(tool_choice="read"))


@pytest.mark.parametrize("target", [CLAUDE, SOL])
def test_changes_outlive_the_cut_that_takes_their_step(target):
    agent = Agent(target, Trim(8000))
    with_changes(
        agent, {"tools": [READ, TEST], "reasoning": "low"}, {"tools": [READ, WRITE], "reasoning": "high"}
    )
    replies = agent.run(30)
    assert {(exchange.tools, exchange.effort) for exchange in agent.steps[2:]} == {
        (frozenset({"read", "write"}), "high")
    }
    for reply, (earlier, later) in zip(replies, pairwise(agent.steps[3:]), strict=True):
        assert "history.trimmed" in new_codes(reply) or later.reasoning_kept == earlier.reasoning_kept + 1


def test_changes_made_on_another_model_are_appended_on_the_way_back():
    agent = Agent(CLAUDE)
    agent.run(2)
    agent.target, agent.settings["tools"] = GEMINI, [READ, WRITE]
    agent.step()
    agent.target = CLAUDE
    agent.history.append(User("Go on."))
    agent.step()
    assert (agent.steps[-1].tools, agent.steps[-1].reasoning_kept) == ({"read", "write"}, 2)


@pytest.mark.parametrize("target", [CLAUDE, SOL])
def test_deferred_tools_come_and_go_beside_changes_and_carry_no_marker(target):
    search = (
        {"type": "tool_search"}
        if target == SOL
        else {"type": "tool_search_tool_bm25_20251119", "name": "tool_search_tool_bm25"}
    )
    tools, hidden = [READ, ProviderTool(Target(target).api, search)], Tool("zip", deferred=True)
    agent = Agent(target)
    with_changes(
        agent,
        {"tools": [*tools, hidden]},
        {"tools": [*tools, hidden, TEST.replace(deferred=True), WRITE]},
        {"tools": [*tools, hidden, WRITE]},
    )
    assert_nothing_was_lost(agent)
    deferred = [tool for e in agent.steps for tool in e.body["tools"] if tool.get("defer_loading")]
    assert deferred == unmarked(deferred) != []


@needs_recordings
@pytest.mark.parametrize(("target", "kind"), [(CLAUDE, "tool_addition"), (GPT, "additional_tools")])
def test_the_shapes_are_those_of_the_recordings(target, kind):
    def shapes(body):
        found = (node for node in walk(unmarked(body)) if node.get("type") == kind)
        return {(*sorted(node), *sorted(node.get("tool") or node["tools"][0])) for node in found}

    agent = Agent(target)
    with_changes(
        agent,
        {"tools": [READ, TEST]},
        {"tools": [READ]},
        {"tools": [READ, TEST]} if kind == "tool_addition" else {"tools": [READ, WRITE]},
    )
    recorded = shapes([e["request"] for recording in recordings().values() for e in recording])
    assert set() < shapes(agent.steps[-1].body) <= recorded
