import pytest

import midline
from midline import ProviderTool, Tool, ToolResult

from replies import THINKING, claude, reply_to
from support import CLAUDE, DEEPSEEK, GEMINI, GPT, OPENING, TOOLS, ask, codes, keyed

CLAUDES_SEARCH = ProviderTool(
    "anthropic", {"type": "tool_search_tool_bm25_20251119", "name": "tool_search_tool_bm25"}
)
GPTS_SEARCH = ProviderTool("responses", {"type": "tool_search"})
DEFERRED = Tool("write", deferred=True)


@pytest.mark.parametrize(
    ("target", "others", "deferred"),
    [
        (CLAUDE, [CLAUDES_SEARCH], True),
        (CLAUDE, TOOLS, True),
        (CLAUDE, [], False),
        (CLAUDE, [*TOOLS, GPTS_SEARCH], False),
        (GPT, [GPTS_SEARCH], True),
        (GPT, TOOLS, False),
        ("openai/gpt-5", [GPTS_SEARCH], False),
        (GEMINI, TOOLS, False),
        (DEEPSEEK, TOOLS, False),
    ],
)
def test_a_tool_is_deferred_only_where_it_can_be_found(target, others, deferred):
    wire = midline.standard().render(ask(target, tools=[*others, DEFERRED]))
    assert (b'"write"' in wire.content, b"defer_loading" in wire.content) == (True, deferred)
    assert ("tool.not_deferred" in codes(wire)) is not deferred


def test_no_marker_lands_on_a_deferred_tool():
    tools = [TOOLS[0].replace(cache=midline.CacheMarker()), DEFERRED]
    sent = midline.standard().render(ask(CLAUDE, tools=tools)).body["tools"]
    assert ["cache_control" in tool for tool in sent] == [True, False]


@pytest.mark.parametrize(
    "added", [Tool("zip", deferred=True), ProviderTool("anthropic", {"name": "zip", "defer_loading": True})]
)
def test_adding_one_costs_no_thinking(added):
    request = ask(keyed(CLAUDE), tools=[*TOOLS, CLAUDES_SEARCH, DEFERRED])
    reply = reply_to(request, claude(THINKING, {"type": "tool_use", "id": "t1", "name": "read", "input": {}}))
    later = request.replace(messages=[*OPENING, reply, ToolResult("t1", "ok")], tools=[*request.tools, added])
    assert midline.standard(strict=True).render(later).body["messages"][1]["content"][0] == THINKING
