"""Trim."""

from itertools import pairwise

import midline
from midline import Assistant, System, ToolCall, User
from midline.middlewares import Trim
from midline.testing import FakeProvider, Say, connect

from support import (
    CLAUDE,
    GPT,
    OPENING,
    STEP,
    answered,
    ask,
    codes,
    history_from,
)


def test_trim_cuts_seldom_at_questions_and_keeps_reasoning_between_cuts():
    fake, history, wires = FakeProvider([STEP, STEP, Say("Done.", reasoning="So.")] * 20), [OPENING[0]], []
    for question in range(20):
        history = [*midline.loads(midline.dumps(history)), User(f"Question {question}?")]
        pipeline = connect(midline.standard(Trim(3000)), fake)
        while type(history[-1]) is not Assistant:
            wires.append(pipeline.render(ask(CLAUDE, history)))
            history += answered(pipeline.call(ask(CLAUDE, history)), "word " * 160)

    assert all(tuple(map(type, wire.request.messages[:2])) == (System, User) for wire in wires)
    assert max(exchange.bill.total for exchange in fake.exchanges) <= 3000 * 1.05  # both are estimates
    cuts = [earlier.request.messages[1] != later.request.messages[1] for earlier, later in pairwise(wires)]
    assert 3 <= sum(cuts) <= 6
    for cut, (earlier, later) in zip(cuts, pairwise(fake.exchanges), strict=True):
        assert later.error is None
        assert cut or later.reasoning_kept == earlier.reasoning_kept + 1
    assert "history.trimmed" in codes(wires[-1])


def test_trim_never_cuts_inside_a_tool_loop():
    loop = history_from(GPT, 6)[1:]
    wire = midline.standard(Trim(50)).render(ask(GPT, [User("Hi."), Assistant("Hello."), *loop]))
    assert wire.request.messages[0].text == loop[0].text
    assert len(wire.request.messages) == len(loop)
    assert codes(wire)[:2] == ["history.trimmed", "history.over_budget"]


def test_trim_cuts_where_a_question_follows_a_result_and_leaves_the_system_prompt_alone():
    history = [OPENING[0], User("Hi."), Assistant("Hello."), System("Be brief.")]
    for n in range(50):
        history += [User("word " * 99), *answered(Assistant(ToolCall(f"call_{n}", "read")))]
    wire = midline.standard(Trim(1000)).render(ask(CLAUDE, history))
    assert codes(wire) == ["history.trimmed"]
    assert [block["text"] for block in wire.body["system"]] == [OPENING[0].text]
    assert b"Be brief." in wire.content
