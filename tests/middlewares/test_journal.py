import asyncio
import json
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import midline
from midline import Middleware, Usage, User
from midline.cli import main
from midline.middlewares import Journal, Redact, Retry
from midline.testing import Fault

from support import (
    CREDENTIAL,
    GPT,
    LONG_OPENING,
    OLDER_CLAUDE,
    SAMPLES,
    STEP,
    ask,
    blobs,
    codes,
    faked,
    needs_litellm,
    tool_loop,
)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "journal.jsonl"


def lines_of(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


@needs_litellm
def test_the_journal_has_a_private_line_for_each_attempt(tmp_path):
    path = tmp_path / "journal.jsonl"
    path.touch(0o644)
    pipeline, fake = faked(Journal(path), Retry(backoff=0), script=[Fault.overload(), STEP, STEP, STEP])
    history = tool_loop(pipeline, OLDER_CLAUDE, 3, [LONG_OPENING[0], User(CREDENTIAL)])
    failed, _, second, third = map(json.loads, path.read_text().splitlines())
    assert path.stat().st_mode & 0o777 == 0o600
    assert (failed["error"]["type"], failed["error"]["status"]) == ("ServerError", 529)
    assert third["usage"]["cache_read_tokens"] == fake.exchanges[-1].bill.read
    assert third["cost"]["total"] == history[-2].cost.total
    assert (third["notes"][0]["code"], third["seconds"] > 0) == ("secret.redacted", True)
    assert blobs(second["body"]) == blobs(third["body"])[:1] != blobs(third["body"])[1:]


def test_a_journal_that_cannot_be_written_does_not_cost_the_reply(tmp_path):
    with pytest.raises(midline.ConfigurationError, match="cannot be written"):
        Journal(tmp_path / "missing" / "journal")
    pipeline, _ = faked(Journal(tmp_path / "journal"))
    (tmp_path / "journal").unlink()
    (tmp_path / "journal").mkdir()
    assert codes(pipeline.call(ask(GPT))) == ["journal.failed"]


def test_a_failure_to_write_is_noted_on_the_error_or_outlives_the_retry(path):
    class Mend(Middleware):
        stage = "call"

        async def around(self, request, call_next):
            with pytest.raises(midline.ServerError, match="journal could not be written"):
                await call_next(request)
            path.rmdir()
            return await call_next(request)

    pipeline, _ = faked(Retry(1), Mend(), Journal(path), script=[Fault.overload(), STEP])
    path.unlink()
    path.mkdir()
    assert codes(pipeline.call(ask(GPT))) == ["journal.failed"]
    assert len(lines_of(path)) == 1


@pytest.mark.parametrize("change", [Path.unlink, lambda path: path.chmod(0o666)], ids=["rotated", "loosened"])
def test_the_file_behind_a_link_is_private_at_each_write(path, change):
    path.with_name("link").symlink_to(path)
    pipeline, _ = faked(Journal(path.with_name("link")))
    change(path)
    pipeline.call(ask(GPT))
    assert path.stat().st_mode & 0o777 == 0o600


def test_nothing_is_written_where_a_change_of_mode_has_no_effect(path, monkeypatch):
    pipeline, _ = faked(Journal(path))
    path.chmod(0o644)
    for name in "chmod", "fchmod":
        monkeypatch.setattr(os, name, lambda *_: None)
    assert (codes(pipeline.call(ask(GPT))), path.read_text()) == (["journal.failed"], "")


def test_a_pipe_gets_its_lines_and_keeps_its_mode(path):
    os.mkfifo(path)
    path.chmod(0o644)
    with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        faked(Journal(path))[0].call(ask(GPT))
        assert json.loads(reader.read())["target"] == GPT
    assert path.stat().st_mode & 0o777 == 0o644


def test_writers_after_a_line_that_was_cut_short_start_one_new_line(path):
    path.write_text('{"midline_journal":1,"tar')
    request = ask(GPT, LONG_OPENING)
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda _: faked(Journal(path))[0].call(request), range(40)))
    fragment, *whole = path.read_text().splitlines()
    assert fragment == '{"midline_journal":1,"tar'
    assert [json.loads(line)["target"] for line in whole] == [GPT] * 40


def test_arguments_with_line_breaks_stay_on_one_line(path):
    turn = midline.Assistant([midline.ToolCall("a", "read", '{\n"path": "x"\n}')])
    faked(Journal(path))[0].call(ask(OLDER_CLAUDE, [User("Go."), turn, midline.ToolResult("a", "Done.")]))
    assert len(lines_of(path)) == 1


def test_a_refused_request_has_a_line_without_a_body_that_an_audit_passes_over(path, capsys):
    pipeline, _ = faked(Journal(path), Redact(actions={"api_key": "refuse"}))
    with pytest.raises(midline.SensitiveData):
        pipeline.call(ask(GPT, [User(CREDENTIAL)]))
    pipeline.call(ask(GPT))
    refused, _ = lines_of(path)
    assert (refused["target"], refused["error"], "body" in refused) == (GPT, {"type": "SensitiveData"}, False)
    assert main(["audit", str(path)]) == 0
    assert capsys.readouterr().err.strip() == ""


def test_an_attempt_that_is_cancelled_before_it_is_sent_has_a_line(path):
    async def cancel(request):
        asyncio.current_task().cancel()
        await asyncio.sleep(60)

    with pytest.raises(asyncio.CancelledError):
        asyncio.run(faked(Journal(path), cancel)[0].acall(ask(GPT)))
    assert [line["error"] for line in lines_of(path)] == [{"type": "Cancelled"}]


@needs_litellm
def test_an_attempt_that_fails_after_it_was_billed_has_its_usage_and_cost(path):
    class Guard(midline.Middleware):
        def on_reply(self, reply, request):
            refused.append(reply)
            raise midline.MidlineError

    refused = []
    with pytest.raises(midline.MidlineError):
        faked(Journal(path), Guard())[0].call(ask(OLDER_CLAUDE))
    (line,) = lines_of(path)
    assert (Usage(**line["usage"]), line["cost"]["total"]) == (refused[0].usage, refused[0].cost.total)


def test_a_journal_of_version_1_can_be_audited(capsys):
    assert main(["audit", str(SAMPLES / "journal-v1.jsonl"), "--json"]) == 0
    totals = json.loads(capsys.readouterr().out)["totals"]
    assert totals.items() >= {"requests": 4, "failed": 1, "unreadable": 0, "read": 2681}.items()
