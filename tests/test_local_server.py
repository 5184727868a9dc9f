"""A real model server. `.ci/run` starts llama.cpp and sets LLAMA_URL."""

import itertools
import os
import re

import pytest

import midline
from midline import Request, System, TextDelta, User
from midline.cli import main
from midline.middlewares import AmbientContext

from support import at, streamed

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
