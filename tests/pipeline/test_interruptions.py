"""A stream that is interrupted or breaks gives its partial turn."""

import os
import re
from contextlib import suppress

import anyio
import httpx2
import pytest

import midline
from midline import Middleware, TextDelta, User
from midline.middlewares import AmbientContext, FilterOutput, Retry
from midline.testing import Call, FakeProvider, Fault, Say

from recordings import exchanges, response_of, streams, target_of
from support import (
    CLAUDE,
    CREDENTIAL,
    GPT,
    ONE_PER_FORMAT,
    OPENING,
    NeedsLoop,
    answered,
    ask,
    canned,
    faked,
    keyed,
    tool_loop,
)

WORDS = "This is a long answer that the user will not wait for."
LONG = Say(WORDS, reasoning="Think first.", calls=[Call("read", {"path": "a.py"})])


def read_two_deltas(stream):
    deltas = (event.text for event in stream if type(event) is TextDelta)
    return next(deltas) + next(deltas)


@pytest.mark.parametrize("target", ONE_PER_FORMAT)
def test_an_interrupted_turn_is_saved_and_continued_with_its_reasoning(target):
    pipeline, fake = faked(AmbientContext(day="Monday"), script=[LONG, LONG])
    history = tool_loop(pipeline, target)
    with pytest.raises(KeyboardInterrupt):  # noqa: PT012
        with pipeline.stream(ask(target, history)) as stream:
            seen = read_two_deltas(stream)
            raise KeyboardInterrupt
    turn = stream.partial
    assert (turn.text, turn.stop_reason, turn.tool_calls, turn.reasoning) == (
        seen,
        "interrupted",
        (),
        "Think first.",
    )
    history = midline.loads(midline.dumps([*history, turn]))
    for more in [], [User("Stop. Do this.")]:
        assert not [
            note
            for note in pipeline.call(ask(target, history + more)).notes
            if note.code.startswith("state.")
        ]
        assert fake.exchanges[-1].reasoning_kept == 2 or target not in (CLAUDE, GPT)
    for other in ONE_PER_FORMAT:
        assert pipeline.call(ask(other, history)).text == "OK"
    assert all(exchange.error is None for exchange in fake.exchanges)


def test_a_broken_stream_has_its_turn_and_the_usage_that_was_reported():
    pipeline, fake = faked(script=[Fault.cut()])
    with pytest.raises(midline.IncompleteStream), pipeline.stream(ask(CLAUDE)) as stream:
        list(stream)
    assert (stream.partial.text[:11], stream.partial.usage.input_tokens) == (
        "This answer",
        fake.exchanges[0].bill.total,
    )


def test_a_whole_stream_gives_its_reply_and_one_that_never_began_nothing():
    with faked()[0].stream(ask(CLAUDE)) as stream:
        assert stream.reply is stream.partial
    stream = faked(script=[Fault.quota()])[0].stream(ask(CLAUDE))
    with pytest.raises(midline.QuotaExceeded), stream:
        list(stream)
    assert stream.partial is None


@pytest.mark.parametrize("middlewares", [(), (NeedsLoop(),)], ids=["by-hand", "on-a-loop"])
def test_the_reply_hooks_have_seen_it(middlewares):
    history = [OPENING[0], User(f"Use {CREDENTIAL}.")]
    placeholder = midline.standard().render(ask(CLAUDE, history)).request.messages[1].text[4:-1]
    pipeline, _ = faked(
        FilterOutput(lambda line: line.replace("damn", "****")),
        *middlewares,
        script=[Say(f"damn {placeholder}\n{WORDS}\nEnd")],
    )
    with pipeline.stream(ask(CLAUDE, history)) as stream:
        next(event for event in stream if "\n" in event.text)
        assert stream.partial.text.startswith(f"**** {CREDENTIAL}\n")


def test_a_filter_gets_no_half_of_a_line_through():
    pipeline, _ = faked(
        FilterOutput(lambda line: line.replace("stop in the middle, well before it has reached the end", "")),
        Retry(1),
        script=[Fault.cut()],
    )
    stream = pipeline.stream(ask(CLAUDE))
    with pytest.raises(midline.IncompleteStream), stream:
        list(stream)
    assert stream.partial.text == ""


@pytest.mark.anyio
async def test_a_cancelled_async_stream_has_it_too():
    class Marks(Middleware):
        filters = False

        async def on_reply(self, reply, request):
            await anyio.sleep(0)
            return reply.with_record("seen", True)

    async def slowly(request):
        answer = await httpx2.AsyncClient(transport=FakeProvider([LONG]).transport).send(request)

        class Chunks(httpx2.AsyncByteStream):
            async def __aiter__(self):
                yield answer.content.partition(b'"tool_use"')[0].rpartition(b"event:")[0]
                await anyio.sleep_forever()

        return httpx2.Response(200, headers={"content-type": "text/event-stream"}, stream=Chunks())

    pipeline = midline.standard(Marks(), client=httpx2.AsyncClient(transport=httpx2.MockTransport(slowly)))
    with anyio.CancelScope() as scope:
        async with pipeline.astream(ask(keyed(CLAUDE))) as stream:
            async for event in stream:
                if type(event) is TextDelta:
                    scope.cancel()
    turn = await stream.apartial()
    assert (turn.stop_reason, turn.records["seen"], WORDS.startswith(turn.text[:20])) == (
        "interrupted",
        True,
        True,
    )


def cuts_in(frames):
    """All of them with EVERY_CUT set. Otherwise a run of like deltas is cut at its ends and at every 50th."""
    kinds = [re.sub(r'"(?!type)(\w+)": ?("(\\.|[^"\\])*"|[\d.]+)', r"\1", frame) for frame in frames]
    alike = {end for end in range(2, len(frames) - 1) if len(set(kinds[end - 2 : end + 2])) == 1 and end % 50}
    return [end for end in range(1, len(frames)) if end not in alike or "EVERY_CUT" in os.environ]


@pytest.mark.parametrize(
    "exchange", exchanges(lambda exchange: exchange["status"] == 200 and exchange.get("sse"))
)
def test_a_recorded_stream_cut_at_any_event_goes_on_legally(exchange):
    target, frames, judge = target_of(exchange), streams(exchange)[0], FakeProvider().judge
    for end in cuts_in(frames):
        stream, said = canned(response_of(frames[:end]))[0].stream(ask(target)), []
        with suppress(midline.CallError), stream:
            said += (event.text for event in stream if type(event) is TextDelta)
        if (turn := stream.partial) is None:
            assert not said, end
            continue
        assert len(turn.text) >= len("".join(said)), end  # some fixtures leave deltas out
        history = midline.loads(midline.dumps([*OPENING, *answered(turn)]))
        for goes_to, more in (target, []), (target, [User("Go on.")]), (keyed(ONE_PER_FORMAT[end % 4]), []):
            wire = midline.standard().render(ask(goes_to, history + more))
            assert judge(goes_to.api, wire.content, model=goes_to.model, signatures=False) is None, end
