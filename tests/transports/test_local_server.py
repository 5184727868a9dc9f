"""A real model server. `.ci/run` starts llama.cpp and sets LLAMA_URL."""

import itertools
import os
import re

import pytest

import midline
from midline import Request, System, TextDelta, User
from midline.cli import main
from midline.middlewares import AmbientContext, Summarize

from serving import needs_serve, served
from support import at, streamed

SMALL_WINDOW = 2048

pytestmark = pytest.mark.skipif("LLAMA_URL" not in os.environ, reason="no local model server")


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("api", ["chat", "responses", "anthropic"])
def test_earlier_turns_are_read_from_the_servers_cache(api, stream):
    ticks = itertools.count()
    pipeline = midline.standard(AmbientContext(tick=lambda: next(ticks)))
    target = at(os.environ["LLAMA_URL"], "llamacpp/smol", api=api)
    history, usages = [System(f"{api} {stream}: answer briefly.")], []
    for question in "Name a colour.", "Name a fruit.", "Name a river.":
        history = [*midline.loads(midline.dumps(history)), User(question)]
        request = Request(target, history, max_tokens=6, temperature=0)
        events, reply = streamed(pipeline, request) if stream else ([], pipeline.call(request))
        assert reply.text
        assert "".join(event.text for event in events if type(event) is TextDelta) == reply.text * stream
        assert reply.notes == ()
        history.append(reply)
        usages.append(reply.usage)

    # All is read up to where the previous request's ambient text stood, which is some 25 tokens long.
    for earlier, later in itertools.pairwise(usages):
        assert earlier.input_tokens - 30 <= later.cache_read_tokens < earlier.input_tokens
    assert usages[2].cache_read_tokens > usages[1].cache_read_tokens + 10


@pytest.mark.parametrize("api", ["chat", "responses", "anthropic"])
def test_the_check_finds_no_difference_from_the_profile(api, capsys):
    status = main(["check", "llamacpp/smol", "--api", api, "--base-url", os.environ["LLAMA_URL"]])
    out = capsys.readouterr().out
    assert status == 0, out
    assert re.search(r"Cache read +agrees", out)


@pytest.mark.skipif("LLAMA_SMALL_URL" not in os.environ, reason=f"needs a server with -c {SMALL_WINDOW}")
def test_a_conversation_several_times_the_window_runs_to_the_end_with_summaries():
    """midline is not told the window. Its first overflow teaches it."""
    pipeline, target = midline.standard(Summarize()), at(os.environ["LLAMA_SMALL_URL"], "llamacpp/smol")
    history, said, made = [System("Answer briefly.")], 0, []
    brief = {"grammar": 'root ::= [A-Za-z ]{20,40} "."'}  # the tiny model does not stop by itself
    for day in range(19):
        diary = " ".join(f"At {hour} o'clock on day {day} it was {hour + day} degrees." for hour in range(24))
        history = [*midline.loads(midline.dumps(history)), User(f"{diary} Was it warm?")]
        reply = pipeline.call(Request(target, history, extra_body=brief, temperature=0))
        history.append(reply)
        said += len(diary) // 3
        made += (note.code for note in reply.notes if note.is_new)
    assert said > 3 * SMALL_WINDOW
    assert (made.count("history.overflowed"), made.count("history.summarized") >= 3) == (1, True), made


@needs_serve
def test_an_app_on_openais_sdk_reaches_it_through_the_gateway():
    openai = pytest.importorskip("openai")
    with served(
        "--pipeline", "deployment:pipeline", "--upstream", f"llamacpp={os.environ['LLAMA_URL']}/v1"
    ) as worker:
        history, options = [], {"model": "smol", "max_tokens": 8, "temperature": 0}
        with openai.OpenAI(base_url=f"{worker.url}/llamacpp/v1", api_key="none") as client:
            for question in "Remember DB_PASSWORD=Tr0ub4dor-horse-9.", "What is a cat?":
                history.append({"role": "user", "content": question})
                chunks = client.chat.completions.create(messages=history, stream=True, **options)
                history.append(
                    {
                        "role": "assistant",
                        "content": "".join(c.choices[0].delta.content or "" for c in chunks),
                    }
                )
            history.append({"role": "user", "content": "And a dog?"})
            last = client.chat.completions.with_raw_response.create(messages=history, **options)
        assert all(message["content"] for message in history)
        assert last.headers["midline-notes"] == "secret.redacted"
        assert last.parse().usage.prompt_tokens_details.cached_tokens > 30
        assert "masked=password" in worker.log
