"""Putting values back."""

import json
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import midline
from midline import Request, TextDelta, ToolCallDelta, ToolResult, User
from midline.middlewares import Redact
from midline.testing import Call, Say, connect

from credential_files import FILES, WRAPPINGS
from support import (
    CLAUDE,
    CREDENTIAL,
    DEEPSEEK,
    GPT,
    LONG_OPENING,
    ONE_PER_FORMAT,
    SAMPLES,
    STEP,
    answered,
    ask,
    canned,
    codes,
    faked,
    keyed,
    sse,
    streamed,
    walk,
)

KEY_LINE = "MIIEvQ/BADANBgkqhkiG9w0BAQEFAASCBKcwggSjAgEAAoIBAQC7"
PEM = f"-----BEGIN PRIVATE KEY-----\n{KEY_LINE}\n{KEY_LINE[::-1]}\n-----END PRIVATE KEY-----"
AWKWARD = 'a"b\\c/é'
KEY_FILES = {
    "pem": PEM + "\n",
    "service account": json.dumps({"type": "service_account", "private_key": PEM + "\n"}, indent=2),
    "pem in yaml": "tls:\n  key: |\n" + "".join(f"    {line}\n" for line in PEM.splitlines()),
    "pem in an env file": f'KEY="{PEM}"\nSAME={json.dumps(PEM)}\n',
    "two spellings": json.dumps({"password": AWKWARD}) + json.dumps({"pwd": AWKWARD}, ensure_ascii=False),
    "a number": '{"user": "app", "password": 48213907, "token": "48213907"}',
}
VALUES = st.text("ab1Z\"'\\/é😀 $<&\t", min_size=1, max_size=12).map("Zq7{}x9Kd".format)
TEXTS = st.one_of(
    st.builds(
        lambda template, value: template.replace("§", value), st.sampled_from(list(FILES.values())), VALUES
    ),
    st.sampled_from(list(KEY_FILES.values())),
)


def shown(body):
    """The last text with a placeholder in a request."""
    strings = (value for node in walk(body) for value in node.values() if isinstance(value, str))
    return [text for text in strings if "REDACTED_" in text][-1]


def written(text, write, **options):
    """The reply of a model that was shown `text`, and passes what `write` makes of it to a tool."""
    pipeline, _ = faked(
        Redact(**options), script=lambda body: Say(calls=[Call("write_file", write(shown(body)))])
    )
    return pipeline.call(ask(GPT, [User(text)]))


def arguments(reply):
    return json.loads(reply.tool_calls[0].arguments)


@given(
    texts=st.lists(TEXTS, min_size=1, max_size=2),
    wrappings=st.lists(st.sampled_from(list(WRAPPINGS)), min_size=1, max_size=2),
    target=st.sampled_from(ONE_PER_FORMAT),
    stream=st.booleans(),
)
@settings(max_examples=250, deadline=None, derandomize=True, database=None)
def test_a_copied_file_comes_back_exactly_and_reasoning_and_cache_survive_a_reload(
    texts, wrappings, target, stream
):
    text = "\n".join([*texts, f"{CREDENTIAL}\n"])
    for name in wrappings:
        text = WRAPPINGS[name](text)

    def model(body):
        if len(fake.exchanges) != 1:
            return STEP
        return Say(shown(body), reasoning="Copy it.", calls=[Call("write_file", {"content": shown(body)})])

    pipeline, fake = faked(Redact(restore=lambda destination: True), script=model)
    history = [*LONG_OPENING, *answered(pipeline.call(ask(target, LONG_OPENING)), text)]
    events, reply = (
        streamed(pipeline, ask(target, history)) if stream else ([], pipeline.call(ask(target, history)))
    )
    assert (arguments(reply), reply.text) == ({"content": text}, text)
    assert codes(reply) == ["secret.redacted"]
    for kind, whole in [(TextDelta, reply.text), (ToolCallDelta, reply.tool_calls[0].arguments)] * stream:
        assert "".join(event.text for event in events if type(event) is kind) == whole

    history = midline.loads(midline.dumps([*history, *answered(reply)]))
    assert set(codes(connect(midline.standard(), fake).call(ask(target, history)))) == {"secret.redacted"}
    _, second, third = fake.exchanges
    assert third.reasoning_kept == 2 or target == DEEPSEEK
    assert third.bill.read >= second.bill.read + second.bill.written > 0
    assert CREDENTIAL.encode() not in third.content


@pytest.mark.parametrize("name", KEY_FILES)
def test_a_stream_restores_the_same_wherever_it_is_split(name):
    request = Request(keyed(DEEPSEEK), [User(KEY_FILES[name])])
    copy = json.dumps({"content": shown(midline.standard().render(request).body)})
    for size in 1, 2, 3, 7, 29:
        pieces = [copy[start : start + size] for start in range(0, len(copy), size)]
        deltas = [delta for piece in pieces for delta in ({"content": piece}, {"reasoning_content": "."})]
        pipeline, _ = canned(sse(*({"choices": [{"delta": delta}]} for delta in deltas), "[DONE]"))
        events, reply = streamed(pipeline, request)
        assert "".join(event.text for event in events if type(event) is TextDelta) == reply.text
        assert json.loads(reply.text) == {"content": KEY_FILES[name]}


@pytest.mark.parametrize("name", ["pem", "service account", "pem in yaml", "two spellings"])
@pytest.mark.parametrize(
    ("wrapping", "unwrap"),
    [
        ("json", lambda text: json.loads(text)["content"]),
        ("nested json", lambda text: json.loads(json.loads(json.loads(text)["body"])["inner"])[0]),
        ("line numbers", lambda text: re.sub(r"(?m)^ *\d+\t", "", text)),
        ("diff", lambda text: re.sub(r"(?m)^\+", "", text)),
    ],
)
def test_a_file_that_the_model_takes_out_of_its_wrapping_is_the_original(name, wrapping, unwrap):
    reply = written(WRAPPINGS[wrapping](KEY_FILES[name]), lambda text: {"content": unwrap(text)})
    assert arguments(reply) == {"content": KEY_FILES[name]}


@pytest.mark.parametrize("text", [PEM, json.dumps({"key": PEM}), json.dumps([json.dumps({"key": PEM})])])
def test_a_value_that_moves_is_escaped_for_its_new_place(text):
    def write(text):
        name = re.search(r"REDACTED_\w+", text)[0]
        return {"plain": name, "file": json.dumps({"other": name}), "deep": json.dumps([json.dumps([name])])}

    moved = arguments(written(text, write))
    assert (
        moved["plain"]
        == json.loads(moved["file"])["other"]
        == json.loads(json.loads(moved["deep"])[0])[0]
        == PEM
    )


def test_an_answer_in_json_stays_json_without_a_schema():
    pipeline, _ = faked(script=lambda body: json.dumps({"key": shown(body)}))
    assert json.loads(pipeline.call(ask(GPT, [User(PEM)])).text) == {"key": PEM}


def test_a_number_that_is_masked_in_json_leaves_it_valid_and_is_a_string_as_an_argument():
    reply = written('{"password": 48213907}', json.loads)
    assert arguments(reply) == {"password": "48213907"}


@pytest.mark.parametrize(
    "alter",
    [
        lambda name: name[:-1] + "01"[name[-1] == "0"],
        lambda name: name[:-2],
        lambda name: name + "a",
        lambda name: name.replace("_", "-"),
        lambda name: name.replace("_", "\\_"),
        lambda name: name.removeprefix("REDACTED_"),
        str.upper,
        str.lower,
    ],
)
def test_a_miscopied_placeholder_has_a_note(alter):
    assert codes(written(CREDENTIAL, lambda name: {"key": alter(name)})) == [
        "secret.redacted",
        "secret.miscopied",
    ]


def test_text_about_redaction_is_no_miscopy():
    text = f"{CREDENTIAL} REDACTED_JWT_0123456789ab REDACTED_BY_US"
    reply = written(text, lambda text: {"content": text, "code": "redacted_text = redact_all(REDACTED)"})
    assert codes(reply) == ["secret.redacted", "secret.unresolved"]


def test_a_call_says_which_kinds_were_put_back_also_after_a_reload():
    reply = written(f"{CREDENTIAL}\npassword=letmein", lambda text: {"env": text})
    (loaded,) = midline.loads(midline.dumps([reply]))
    assert reply.tool_calls[0].restored == loaded.tool_calls[0].restored == ("api_key", "password")
    assert written(CREDENTIAL, lambda text: {}).tool_calls[0].restored == ()


@pytest.mark.parametrize("target", ONE_PER_FORMAT)
def test_only_the_named_tools_get_real_values(target):
    def model(body):
        return Say(reasoning="Hm.", calls=[Call(name, {"key": shown(body)}) for name in ("deploy", "fetch")])

    pipeline, _ = faked(Redact(restore_to=["deploy"]), script=model)
    request = Request(target, [User(CREDENTIAL)], tools=[midline.Tool("deploy"), midline.Tool("fetch")])
    events, reply = streamed(pipeline, request)
    deploy, fetch = reply.tool_calls
    assert (CREDENTIAL in deploy.arguments, CREDENTIAL in fetch.arguments, fetch.restored) == (
        True,
        False,
        (),
    )
    assert "".join(event.text for event in events if type(event) is ToolCallDelta).count(CREDENTIAL) == 1
    assert codes(reply) == ["secret.redacted", "secret.not_restored"]
    history = [*request.messages, reply, *(ToolResult(call.id, "done") for call in reply.tool_calls)]
    assert set(codes(pipeline.render(request.replace(messages=history)))) == {"secret.redacted"}


def test_an_edit_inside_a_restored_password_is_an_edit():
    pipeline, _ = faked(script=lambda body: Say(shown(body), reasoning="Hm."))
    opening = User("password=hunter2")
    edited = pipeline.call(ask(GPT, [opening])).map_text(lambda text: text.replace("2", "3"))
    wire = pipeline.render(ask(GPT, [opening, edited, User("Go on.")]))
    assert "state.edited" in codes(wire)
    assert b"hunter" not in wire.content


def test_a_turn_that_the_first_release_restored_values_into_still_replays():
    history = midline.loads((SAMPLES / "archive-v1-restored.json").read_text())
    pipeline, fake = faked()
    assert set(codes(pipeline.call(Request(CLAUDE, history)))) == {"secret.redacted"}
    assert (fake.exchanges[0].reasoning_kept, history[1].tool_calls[0].restored) == (
        1,
        ("secret", "private_key"),
    )


def test_a_turn_with_a_quoted_value_in_an_archive_of_version_2_replays():
    history = midline.loads((SAMPLES / "archive-v2-restored.json").read_text())
    pipeline, fake = faked()
    assert set(codes(pipeline.call(Request(CLAUDE, history)))) == {"secret.redacted"}
    assert (fake.exchanges[0].reasoning_kept, b"Kq7x" in fake.exchanges[0].content) == (1, False)
    assert arguments(history[1]) == {"command": "login 'Kq7x$9 Zr4'"}
