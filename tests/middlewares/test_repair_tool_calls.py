"""RepairToolCalls."""

import pytest

from midline import Assistant, ToolCall, ToolResult, User
from midline.middlewares import AmbientContext

from support import (
    CLAUDE,
    ONE_PER_FORMAT,
    OPENING,
    STEP,
    ask,
    faked,
    tool_loop,
)

TWO_CALLS = Assistant([ToolCall("a", "read"), ToolCall("b", "read")])


@pytest.mark.parametrize("target", ONE_PER_FORMAT)
@pytest.mark.parametrize(
    ("tail", "expected", "notes"),
    [
        ([ToolResult("a"), User("Stop.")], ["a", "b!", "user"], [("call.interrupted", 1)]),
        ([], ["a!", "b!"], [("call.interrupted", 1)] * 2),
        ([ToolResult(id) for id in "bxab"], ["b", "a"], [("result.orphaned", 3), ("result.orphaned", 5)]),
        ([ToolResult("a"), User("Hurry."), ToolResult("b")], ["a", "b", "user"], [("result.moved", 4)]),
    ],
)
def test_calls_and_results_are_paired_up(target, tail, expected, notes):
    history = [OPENING[1], TWO_CALLS, *tail]
    pipeline, fake = faked()
    pipeline.call(ask(target, history))
    wire = pipeline.render(ask(target, history))
    assert [
        m.call_id + "!" * m.is_error if type(m) is ToolResult else "user" for m in wire.request.messages[2:]
    ] == expected
    assert [(note.code, note.position) for note in wire.notes] == notes
    assert wire.content == fake.exchanges[0].content
    assert history == [OPENING[1], TWO_CALLS, *tail]


def test_reasoning_made_after_a_repair_keeps_replaying():
    pipeline, fake = faked(AmbientContext(status="clean"), script=[STEP] * 3)
    tool_loop(pipeline, CLAUDE, 3, [ToolResult("lost"), OPENING[1], TWO_CALLS])
    assert [exchange.reasoning_kept for exchange in fake.exchanges] == [0, 1, 2]
