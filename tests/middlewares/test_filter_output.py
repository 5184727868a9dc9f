from itertools import count

import pytest

from midline import ReasoningDelta, TextDelta
from midline.middlewares import FilterOutput
from midline.testing import Say

from support import CLAUDE, DEEPSEEK, ONE_PER_FORMAT, STEP, ask, canned, faked, keyed, sse, streamed


def rename(line):
    return line.replace("Project Heron", "it")


def shown(events):
    return tuple("".join(e.text for e in events if type(e) is kind) for kind in (ReasoningDelta, TextDelta))


def claude_says(*texts):
    """A streamed reply with one block for each text, as Claude makes at citations."""
    events = [{"type": "message_start", "message": {"usage": {"input_tokens": 1, "output_tokens": 1}}}]
    for index, text in enumerate(texts):
        events += [
            {"type": "content_block_start", "index": index, "content_block": {"type": "text", "text": text}},
            {"type": "content_block_stop", "index": index},
        ]
    return sse(
        *events, {"type": "message_delta", "delta": {"stop_reason": "end_turn"}}, {"type": "message_stop"}
    )


@pytest.mark.parametrize("target", ONE_PER_FORMAT)
def test_it_sees_whole_lines_and_covers_the_stream_and_the_reply(target):
    say = Say("It is Project Heron.\n\nProject Heron is late", reasoning="Project Heron?", calls=STEP.calls)
    pipeline, _ = faked(FilterOutput(rename), script=[say] * 2)
    events, reply = streamed(pipeline, ask(target))
    assert [event.text for event in events if type(event) is TextDelta][-1] == "it is late"
    assert shown(events) == (reply.reasoning, reply.text) == ("it?", "It is it.\n\nit is late")
    assert pipeline.call(ask(target)).parts == reply.parts


def test_deltas_of_other_parts_do_not_end_a_line():
    deltas = [
        {"reasoning_content": "Is Proj"},
        {"content": "Project H"},
        {"tool_calls": [{"index": 0, "id": "a", "function": {"name": "read", "arguments": "{}"}}]},
        {"reasoning_content": "ect Heron done?\n"},
        {"content": "eron slips."},
    ]
    response = sse(*({"choices": [{"delta": delta}]} for delta in deltas), "[DONE]")
    events, reply = streamed(canned(response, middlewares=[FilterOutput(rename)])[0], ask(keyed(DEEPSEEK)))
    assert shown(events) == (reply.reasoning, reply.text) == ("Is it done?\n", "it slips.")


@pytest.mark.parametrize(
    ("texts", "expected"),
    [
        (["So Project ", "Heron", " slips.\nBy ", "a week."], ["So it", "", " slips.\nBy ", "a week."]),
        (["Project He", "r", "on"], ["it", "", ""]),
        (["On Project Heron:", '{"a":"Project Heron"}'], ["On it:", '{"a":"it"}']),
    ],
)
def test_a_line_runs_on_through_text_parts_and_what_is_kept_stays_in_its_part(texts, expected):
    pipeline, _ = canned(claude_says(*texts), middlewares=[FilterOutput(rename)])
    events, reply = streamed(pipeline, ask(keyed(CLAUDE)))
    assert [part.text for part in reply.parts] == expected
    assert shown(events)[1] == reply.text


def test_a_turn_that_is_not_changed_stays_identical():
    plain, filtered = (
        streamed(canned(claude_says("A ", "b\n", "\nc", "d"), middlewares=added)[0], ask(keyed(CLAUDE)))[1]
        for added in ([], [FilterOutput(rename)])
    )
    assert plain == filtered


def test_each_line_is_rewritten_once():
    numbers = count(1)
    pipeline, _ = faked(FilterOutput(lambda line: f"{next(numbers)}. {line}"), script=[Say("a\na\nb")])
    events, reply = streamed(pipeline, ask(DEEPSEEK))
    assert shown(events)[1] == reply.text == "1. a\n2. a\n3. b"
