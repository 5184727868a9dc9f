import threading
from itertools import count

import anyio
import pytest

import midline
from midline import ConfigurationError, MidlineError, ReasoningDelta, TextDelta
from midline.middlewares import FilterOutput
from midline.testing import FakeProvider, Say

from sdks import client_on, reply_by_sdk, said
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


def chat_says(*chunks):
    return sse(*({"choices": [{"delta": {"content": chunk}}]} for chunk in chunks), "[DONE]")


async def rename_later(piece):
    await anyio.sleep(0)
    return rename(piece)


@pytest.mark.parametrize(
    "rewrite", [rename_later, lambda piece: rename_later(piece) if "P" in piece else piece]
)
def test_an_async_function_filters_a_blocking_call_and_its_stream(rewrite):
    pipeline, _ = faked(FilterOutput(rewrite), script=[Say("Project Heron\nslips", reasoning="Hm.")] * 2)
    events, reply = streamed(pipeline, ask(CLAUDE))
    assert shown(events) == (reply.reasoning, reply.text) == ("Hm.", "it\nslips")
    assert pipeline.call(ask(CLAUDE)).text == "it\nslips"


@pytest.mark.anyio
async def test_an_async_function_gets_each_sentence_of_a_stream_once_with_the_request():
    asked = []

    async def moderate(piece, request):
        asked.append(piece)
        await anyio.sleep(0)
        return piece.replace(request.metadata["banned"], "***")

    pipeline, _ = faked(
        FilterOutput(moderate, by="sentence"), script=[Say("No tea. No tea. Milk", reasoning=None)]
    )
    async with pipeline.astream(ask(CLAUDE, metadata={"banned": "tea"})) as stream:
        events = [event async for event in stream]
    assert shown(events)[1] == stream.reply.text == "No ***. No ***. Milk"
    assert events[0].text == "No ***. "
    assert asked == ["No tea.", "No tea.", "Milk"]


@pytest.mark.anyio
async def test_the_pieces_of_a_whole_reply_are_asked_together_and_keep_their_order():
    last_is_asked = anyio.Event()

    async def shout(line):
        if line == "c":
            last_is_asked.set()
        await last_is_asked.wait()
        return line.upper()

    pipeline, _ = faked(FilterOutput(shout), script=[Say("a\nb\nc", reasoning=None)])
    with anyio.fail_after(30):
        assert (await pipeline.acall(ask(CLAUDE))).text == "A\nB\nC"


class Flagged(MidlineError):
    pass


@pytest.mark.parametrize("is_async", [False, True])
def test_an_error_stops_the_reply_and_nothing_unchecked_gets_out(is_async):
    asked = []

    def moderate(piece):
        asked.append(piece)
        if "poison" in piece:
            raise Flagged("Flagged.")
        return piece

    async def moderate_later(piece):
        return moderate(piece)

    guard = FilterOutput(moderate_later if is_async else moderate, by="sentence")
    pipeline, _ = canned(chat_says("Hello. ", "Use poison. ", "Bye."), middlewares=[guard])
    seen = []
    with pipeline.stream(ask(keyed(DEEPSEEK))) as stream, pytest.raises(Flagged):
        seen.extend(event.text for event in stream)
    assert "".join(seen).strip() == stream.partial.text.strip() == "Hello."
    assert asked == ["Hello.", "Use poison."]
    with pytest.raises(Flagged):
        faked(guard, script=["Use poison. " * 20])[0].call(ask(CLAUDE))


@pytest.mark.parametrize(
    "marked",
    [
        "[It is 3.14 or 1,000.50.] [Really?!]  [Yes…]\n\n[Fine]",
        "[See https://a.example/x.y?q=1!2 or ann.lee@a.example.] [Use REDACTED_SECRET_0123456789ab.]",
        '[He said "Stop."] [Dr. J. Lee left, e.g. by bus.]\n[1. First.] [It was 2020.] [**Done.**] ',
        "[你好。][「真的吗？！」][价格是3.5元。][好]",  # noqa: RUF001
        "[https://a.example/娘。の歴史 を見て。][はい😀。]",
        "[यह ठीक है।] [هل أنت بخير؟] [Да.]",
    ],
)
def test_sentences_are_cut_the_same_however_the_text_comes(marked):
    text, mark = marked.replace("[", "").replace("]", ""), FilterOutput("[{}]".format, by="sentence")
    for size in 1, 2, 3, 7, len(text):
        chunks = [text[start : start + size] for start in range(0, len(text), size)]
        events, reply = streamed(canned(chat_says(*chunks), middlewares=[mark])[0], ask(keyed(DEEPSEEK)))
        assert shown(events)[1] == reply.text == marked
    assert faked(mark, script=[text])[0].call(ask(CLAUDE)).text == marked


def test_a_sync_function_runs_on_the_callers_thread_and_keeps_its_defaults():
    threads = set()

    def sign(line, mark="!"):
        threads.add(threading.current_thread())
        return line + mark

    assert streamed(faked(FilterOutput(sign), script=["a\nb"])[0], ask(CLAUDE))[1].text == "a!\nb!"
    assert threads == {threading.current_thread()}


def test_a_function_or_a_size_that_cannot_work_is_refused_at_once():
    with pytest.raises(ConfigurationError, match="requires 3 arguments"):
        FilterOutput(lambda piece, request, other: piece)
    with pytest.raises(ConfigurationError, match="'line' or by 'sentence'"):
        FilterOutput(rename, by="word")


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("api", ["anthropic", "chat", "responses", "gemini"])
def test_an_async_function_filters_sentences_under_an_sdk(api, stream):
    pipeline = midline.standard(FilterOutput(rename_later, by="sentence"))
    client = client_on(FakeProvider(["Project Heron slips. So does Project Heron."]), pipeline)
    assert "it slips. So does it." in said(api, reply_by_sdk(api, client, stream=stream))
