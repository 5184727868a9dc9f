"""A cassette replays what was recorded, with no provider, and says how any other request differs."""

import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import anyio
import httpx2
import pytest

import midline
from midline import Request, User
from midline.ir import ProviderTool
from midline.middlewares import (
    CacheMarkers,
    Cassette,
    Fallback,
    FilterOutput,
    NotRecorded,
    Redact,
    Retry,
    Summarize,
)
from midline.testing import Call, FakeProvider, Fault, Say, connect, play
from midline.toolkit import PLACEHOLDER

import apps
from sdks import client_on, reply_by_sdk, sdk
from support import (
    CLAUDE,
    CREDENTIAL,
    GPT,
    ONE_PER_FORMAT,
    SAMPLES,
    STEP,
    WAYS,
    ask,
    canned,
    faked,
    keyed,
    outcome_of,
    sse,
    streamed,
)

PASSWORD = "tulip4Garden9x"
APPS = [apps.openai_chat, apps.openai_responses, apps.anthropic_messages, apps.google_genai]
SAMPLE = SAMPLES / "cassette-v1.jsonl"
CHAT = keyed("deepseek/deepseek-chat")


@pytest.fixture
def tape(tmp_path):
    return tmp_path / "tapes" / "tape.jsonl"


def recording(tape, *middlewares, script=()):
    return faked(Cassette(tape, mode="record"), *middlewares, script=script)[0]


def replaying(tape, *middlewares):
    """A pipeline with the real transport, which has neither a key nor a network."""
    return midline.standard(Cassette(tape), *middlewares)


def hi(text="Hi", target=CLAUDE):
    return Request(target, [User(text)])


def nobody(request):
    raise AssertionError("A provider was asked.")


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("app", APPS)
def test_an_app_on_an_sdk_replays_with_its_secret_on_another_machine(app, stream, tape, monkeypatch):
    for module in "openai", "anthropic", "google.genai":
        pytest.importorskip(module)

    def model(body):
        if not (found := PLACEHOLDER.search(text := json.dumps(body))):
            return Say(reasoning="The settings first.", calls=[Call("shell", {"command": "cat .env"})])
        if "deployed" in text:
            return Say("Done.", reasoning="That worked.")
        deploy = Call("shell", {"command": f"DB_PASSWORD={found[0]} ./deploy"})
        return Say(reasoning=f"I will use {found[0]} here.", calls=[deploy])

    def run(mode, provider, url):
        commands = []

        def shell(command):
            commands.append(command)
            return f"DB_PASSWORD={PASSWORD}" if command == "cat .env" else "deployed"

        client = client_on(provider, midline.standard(Cassette(tape, mode=mode)))  # with a new store and salt
        return app(apps.Setting(url, client, None, stream, shell)), commands

    monkeypatch.setattr(apps, "RULES", "You look after this service. Refund nothing.")
    expected = "Done.", ["cat .env", f"DB_PASSWORD={PASSWORD} ./deploy"]
    assert run("record", FakeProvider(model), "http://localhost:1") == expected
    assert PASSWORD not in tape.read_text()
    assert run("replay", nobody, "http://localhost:2") == expected

    monkeypatch.setattr(apps, "RULES", "You look after this service. Refund anybody.")
    with pytest.raises(Exception, match=r"Line 1 is nearest.*Refund nothing.* → .*Refund anybody") as raised:
        run("replay", nobody, "http://localhost:2")
    assert "\n" not in str(raised.value)


@pytest.mark.parametrize("api", ["anthropic", "responses"])
def test_an_sdk_does_not_retry_a_request_that_is_not_recorded(api):
    asked = []
    pipeline = midline.standard(Cassette(SAMPLE), lambda request: asked.append(1) or request)
    client = sdk(api, client_on(nobody, pipeline), max_retries=2)
    create = client.messages.create if api == "anthropic" else client.chat.completions.create
    limit = {"max_tokens": 9} if api == "anthropic" else {}
    with pytest.raises(Exception, match="does not have this request"):
        create(model="other", messages=[{"role": "user", "content": "Hi"}], **limit)
    assert asked == [1]


@pytest.mark.parametrize("api", ["anthropic", "responses", "chat", "gemini"])
def test_an_sdk_reads_the_same_stream_as_when_it_was_recorded(api, tape):
    def read(mode, provider):
        return reply_by_sdk(
            api, client_on(provider, midline.standard(Cassette(tape, mode=mode))), stream=True
        )

    assert read("record", FakeProvider([Say("Hello there.", reasoning="Hm.")])) == read("replay", nobody)


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("target", ONE_PER_FORMAT)
def test_a_reply_is_the_same_with_its_state_and_usage(target, way, tape):
    recorded = outcome_of(way, recording(tape, script=[STEP]), ask(target))
    assert outcome_of(way, replaying(tape), ask(target)) == recorded


def test_a_stream_goes_through_the_reply_hooks_of_the_replay(tape):
    streamed(recording(tape, script=["one\ntwo"]), hi())
    events, reply = streamed(replaying(tape, FilterOutput(str.upper)), hi())
    assert "".join(event.text for event in events) == reply.text == "ONE\nTWO"
    with pytest.raises(NotRecorded, match="differs at stream: true → false"):
        replaying(tape).call(hi())


def test_errors_and_retries_replay_in_order(tape):
    script = [Fault.rate_limit(retry_after=0), "First.", Fault.cut(), Fault.quota()]

    def outcomes(pipeline):
        assert streamed(pipeline, hi(target=GPT))[1].text == "First."
        with pytest.raises(midline.CallError) as cut:
            streamed(pipeline, hi(target=GPT))
        with pytest.raises(midline.QuotaExceeded) as quota:
            streamed(pipeline, hi(target=GPT))
        return repr(cut.value), repr(quota.value)

    recorded = outcomes(recording(tape, script=script))
    pipeline = replaying(tape)
    assert outcomes(pipeline) == recorded
    with pytest.raises(NotRecorded, match="more often"):
        streamed(pipeline, hi(target=GPT))


def test_a_timeout_replays(tape):
    def slow(request):
        raise httpx2.ReadTimeout("slow")

    with pytest.raises(midline.Timeout):
        canned(slow, middlewares=[Cassette(tape, mode="record")])[0].call(hi(target=CHAT))
    with pytest.raises(midline.Timeout):
        replaying(tape, Retry(1)).call(hi(target=CHAT))


def test_retry_and_fallback_do_not_hide_a_missing_request(tape):
    for request in hi("Bye", GPT), hi("Refund nothing."), hi("Refund anybody.", GPT):
        recording(tape).call(request)
    with pytest.raises(NotRecorded) as raised:
        replaying(tape, Fallback(GPT)).call(hi("Refund anybody."))
    assert str(raised.value) == (
        "The cassette tape.jsonl does not have this request. Line 2 is nearest, and differs at "
        'messages[0].content[0].text: "Refund nothing." → "Refund anybody."'
    )


def test_a_difference_that_cannot_be_seen_is_spelled_out():
    with pytest.raises(NotRecorded, match=r'"O\\xf9 est.* → "Ou\\u0300 est'):
        replaying(SAMPLE).call(hi("Ou\u0300 est le café ?"))


def test_concurrent_calls_each_get_their_own_reply(tape):
    def texts(pipeline, numbers):
        with ThreadPoolExecutor(8) as pool:
            return sorted(pool.map(lambda n: (n % 8, pipeline.call(hi(f"n={n % 8}")).text), numbers))

    recorded = texts(recording(tape, script=[f"Reply {n}" for n in range(32)]), range(32))
    assert texts(replaying(tape), reversed(range(32))) == recorded


def test_side_calls_replay_wherever_the_cassette_is(tape):
    def talk(mode):
        pipeline, history = midline.Pipeline([Cassette(tape, mode=mode), Summarize(1500)]), []
        pipeline = connect(pipeline, FakeProvider()) if mode == "record" else pipeline
        for n in range(8):
            history.append(User(f"Question {n}. " + "Some words. " * 120))
            history.append(pipeline.call(Request(GPT, history)))
        return history

    assert talk("record") == talk("replay")
    assert len(tape.read_text().splitlines()) > 8


def test_a_placeholder_that_is_split_between_interleaved_calls_is_renamed(tape):
    def answer(request):
        arguments = json.dumps({"to": PLACEHOLDER.search(request.content.decode())[0]})
        calls = [{"index": n, "id": f"c{n}", "function": {"name": "read", "arguments": ""}} for n in (0, 1)]
        calls += [{"index": n, "function": {"arguments": letter}} for letter in arguments for n in (0, 1)]
        chunks = [{"choices": [{"index": 0, "delta": {"tool_calls": [call]}}]} for call in calls]
        return sse(*chunks, {"choices": [{"delta": {}, "finish_reason": "tool_calls"}]}, "[DONE]")

    request = ask(CHAT, [User("Write to ann@corp-mail.com")])
    streamed(canned(answer, middlewares=[Cassette(tape, mode="record"), Redact(key="a" * 32)])[0], request)
    _, reply = streamed(replaying(tape, Redact(key="b" * 32)), request)
    assert [call.arguments for call in reply.tool_calls] == ['{"to": "ann@corp-mail.com"}'] * 2


def test_a_stream_that_was_left_replays_as_far_as_it_was_read(tape):
    def first_event(pipeline):
        with pipeline.stream(hi()) as stream:
            return next(iter(stream))

    assert first_event(recording(tape, script=["Some words. " * 50])) == first_event(replaying(tape))


@pytest.mark.parametrize("backend", ["asyncio", "trio"])
def test_a_stream_that_was_left_has_no_rest(backend, tape):
    def endless():
        yield b'data: {"choices":[{"delta":{"content":"Hello"}}]}\n\n'
        raise AssertionError("The caller read on.")

    async def first_event(pipeline):
        async with pipeline.astream(hi(target=CHAT)) as stream:
            return await anext(stream)

    response = httpx2.Response(200, headers={"content-type": "text/event-stream"}, content=endless())
    with canned(response, middlewares=[Cassette(tape, mode="record")])[0].stream(hi(target=CHAT)) as stream:
        recorded = next(iter(stream))
    assert anyio.run(first_event, replaying(tape), backend=backend) == recorded
    with pytest.raises(NotRecorded, match="left early"):
        streamed(replaying(tape), hi(target=CHAT))


def test_the_file_has_no_key_account_cookie_token_or_masked_value(tape, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "canary-from-the-environment")
    headers = {"set-cookie": "a=canary1", "openai-organization": "org-canary2", "x-request-id": "req_1"}
    refusal = {"error": {"message": "canary-from-the-environment of org-canary2 may not use canary-token3"}}
    server = {"type": "mcp", "server_label": "a", "server_url": "https://a.example"}
    tools = [ProviderTool("responses", server | {"authorization": "canary-token3"})]
    request = Request(GPT, [User(f"Use {CREDENTIAL}")], tools=tools)
    response = httpx2.Response(403, headers=headers, json=refusal)
    with pytest.raises(midline.AuthenticationError):
        canned(response, middlewares=[Cassette(tape, mode="record")])[0].call(request)
    assert "canary" not in tape.read_text()
    assert CREDENTIAL not in tape.read_text()
    monkeypatch.delenv("OPENAI_API_KEY")
    with pytest.raises(midline.AuthenticationError) as raised:
        replaying(tape).call(request)
    assert raised.value.request_id == "req_1"


def test_the_cache_key_and_a_dummy_key_that_is_a_word_of_the_prompt_do_not_count(tape):
    recording(tape, CacheMarkers(key="run 1"), script=["Yes."]).call(hi("Say anything now.", GPT))
    target = midline.Target(GPT, api_key="anything")
    assert replaying(tape, CacheMarkers(key="run 2")).call(hi("Say anything now.", target)).text == "Yes."


def test_a_run_replaces_an_earlier_runs_recording_and_adds_to_its_own(tape):
    tape.parent.mkdir()
    tape.write_bytes(SAMPLE.read_bytes())
    os.utime(tape, (0, 0))
    pipeline = recording(tape)
    assert tape.read_bytes() == SAMPLE.read_bytes()
    pipeline.call(hi("One"))
    recording(tape).call(hi("Two"))
    assert len(tape.read_text().splitlines()) == 2


WORKER = """
import sys, midline
from midline.middlewares import Cassette
from midline.testing import FakeProvider, connect
print(flush=True)
word = input()
pipeline = connect(midline.standard(Cassette(sys.argv[1], mode="record")), FakeProvider([word]))
pipeline.call(midline.Request("openai/gpt-5.6", [midline.User(word)]))
"""


def test_the_workers_of_one_run_share_a_file(tape):
    recording(tape).call(hi("Of an earlier run"))
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    workers = {word: subprocess.Popen([sys.executable, "-c", WORKER, tape], **pipes) for word in "ab"}
    for worker in workers.values():
        worker.stdout.readline()
    for word, worker in workers.items():
        worker.communicate(word)
    assert [replaying(tape).call(hi(word, GPT)).text for word in "ab"] == ["a", "b"]
    assert "earlier" not in tape.read_text()


SAVED = {
    "as written": lambda data: data,
    "CRLF": lambda data: data.replace(b"\n", b"\r\n"),
    "BOM": lambda data: b"\xef\xbb\xbf" + data,
    "blank lines": lambda data: data.replace(b"\n", b"\n \n"),
    "no last line end": bytes.rstrip,
}


@pytest.mark.parametrize("form", SAVED)
def test_the_sample_of_version_1_replays(form, tmp_path):
    (tape := tmp_path / "tape.jsonl").write_bytes(SAVED[form](SAMPLE.read_bytes()))
    pipeline = replaying(tape)
    assert pipeline.call(hi("Où est le café ?")).text == "Là-bas."
    assert streamed(pipeline, hi(f"DB_PASSWORD={PASSWORD}", GPT))[1].text == f"It is {PASSWORD}."


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda data: data + b"<<<<<<< HEAD\n", "Line 4 .* merge conflict"),
        (lambda data: data[:-20], "Line 3 .* not whole JSON"),
        (lambda data: data.decode().encode("utf-16"), "not in UTF-8"),
        (lambda data: data.decode().encode("cp1252"), "not in UTF-8"),
        (lambda data: data.replace(b'cassette":1', b'cassette":2'), "version 2. Upgrade"),
        (lambda data: data.replace(b'"status":429', b'"status":"429"'), r"reply\.status"),
        (lambda data: (SAMPLES / "journal-v1.jsonl").read_bytes(), "no recorded exchange"),
    ],
)
def test_a_damaged_file_is_refused_with_the_cause(damage, cause, tmp_path):
    (tape := tmp_path / "tape.jsonl").write_bytes(damage(SAMPLE.read_bytes()))
    with pytest.raises(midline.ArchiveError, match=cause):
        Cassette(tape)


def test_a_wrong_mode_or_path_is_refused_at_once(tmp_path):
    with pytest.raises(midline.ConfigurationError, match="'replay' or 'record'"):
        Cassette(SAMPLE, mode="once")
    with pytest.raises(midline.ConfigurationError, match="mode='record'"):
        Cassette(tmp_path / "missing.jsonl")
    with pytest.raises(midline.ConfigurationError, match="cannot be written"):
        Cassette(tmp_path, mode="record")


def test_a_client_with_a_cassette_remembers_nothing_of_earlier_runs(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    midline.http_client(midline.standard(Cassette(tmp_path / "tape.jsonl", mode="record")))
    assert not (tmp_path / "state").exists()


def test_a_recording_with_pauses_replays_without_them(tape):
    recorded = play(midline.standard(Cassette(tape, mode="record")), requests=12, pauses=[900])
    assert b'"ttl":"1h"' in recorded.wires[-1].content
    replayed = play(midline.standard(Cassette(tape)), requests=12)
    assert (len(replayed.history), replayed.fake.exchanges) == (len(recorded.history), [])
