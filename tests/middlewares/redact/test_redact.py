import json
import re

import pytest

import midline
from midline import Assistant, File, Request, System, TextDelta, ToolCall, ToolCallDelta, ToolResult, User
from midline.middlewares import AmbientContext, Redact, Trim
from midline.testing import Call, Say, connect

from support import (
    CLAUDE,
    CREDENTIAL,
    DEEPSEEK,
    GPT,
    ONE_PER_FORMAT,
    OPENING,
    answered,
    ask,
    blobs,
    canned,
    codes,
    faked,
    keyed,
    sse,
    streamed,
)

KEY = "a key for placeholders"
EMAIL = "sam@example.com"
PEM_BODY = "MIIEvQIBADANBgkqhkiG9w0BAQEFAASCBKcwggSjAgEAAoIBAQC7"
PRIVATE_KEY = f"-----BEGIN PRIVATE KEY-----\n{PEM_BODY}\n{PEM_BODY[::-1]}\n-----END PRIVATE KEY-----"
RANDOM = "q7Zr4Kd9Xw2Lm8Bv5Tn3Hs6Jp1Fy0Gc4Ue7Ra2Wi"
PLACEHOLDER = r"REDACTED_[A-Z_]+_[0-9a-f]{12}"


def sent(text, redact=None):
    body = midline.standard(redact or Redact()).render(Request(DEEPSEEK, [User(text)])).body
    return body["messages"][0]["content"]


def echoing(make):
    """A model that repeats the first placeholder that it sees."""
    return lambda body: make(re.search(PLACEHOLDER, json.dumps(body))[0])


@pytest.mark.parametrize(
    ("kind", "value"),
    [
        ("api_key", CREDENTIAL),
        ("api_key", "sk-ant-api03-" + RANDOM),
        ("api_key", "hf_" + RANDOM),
        ("aws_key", "AKIA" + RANDOM[:16].upper()),
        ("google_key", "AIza" + RANDOM[:35]),
        ("github_token", "ghp_" + RANDOM[:36]),
        ("gitlab_token", "glpat-" + RANDOM[:20]),
        ("slack_token", "xoxb-1234-" + RANDOM),
        ("stripe_key", "sk_live_" + RANDOM),
        ("registry_token", "npm_" + RANDOM[:36]),
        ("jwt", f"eyJ{RANDOM}.eyJ{RANDOM}.{RANDOM}"),
        ("private_key", PRIVATE_KEY),
        ("private_key", PRIVATE_KEY[:70]),
    ],
)
def test_credentials_are_masked_by_default(kind, value):
    assert re.fullmatch(rf"\(REDACTED_{kind.upper()}_[0-9a-f]{{12}}\)", sent(f"({value})"))


@pytest.mark.parametrize(
    "label", ["Authorization: Bearer ", "AWS_SECRET_ACCESS_KEY=", "api_key = '", '"token": "']
)
def test_a_random_value_is_known_by_its_label_and_then_masked_everywhere(label):
    history = [User(label + RANDOM), Assistant(f"It is {RANDOM}."), User(RANDOM)]
    content = midline.standard().render(Request(GPT, history)).content.decode()
    assert RANDOM not in content
    assert len(set(re.findall(PLACEHOLDER, content))) == 1


@pytest.mark.parametrize(
    ("kind", "value"),
    [
        ("email", EMAIL),
        ("email", "zoë.o+x@mail.example.org"),
        ("phone", "+44 20 7946 0958"),
        ("phone", "(415) 555-0132"),
        ("card", "4111 1111 1111 1111"),
        ("card", "378282246310005"),
        ("iban", "DE89 3704 0044 0532 0130 00"),
        ("iban", "GB82WEST12345698765432"),
    ],
)
def test_guessable_kinds_are_masked_only_with_a_key(kind, value):
    text = f"Use {value}, please."
    assert sent(text) == text
    assert re.fullmatch(rf"Use REDACTED_{kind.upper()}_\w{{12}}, please\.", sent(text, Redact(key=KEY)))
    assert sent(text, Redact(key=KEY)) != sent(text, Redact(key="another key"))


def test_only_the_password_of_a_url_is_masked():
    masked = sent("postgres://app:hunter2@db.example.com/main", Redact(key=KEY))
    assert re.fullmatch(f"postgres://app:{PLACEHOLDER}@db.example.com/main", masked)


@pytest.mark.parametrize(
    "text",
    [
        "task-management-and-scheduling-for-everyone, sk-xxxxxxxxxxxxxxxxxxxxxxxx",
        "commit 9fceb02d0ae598e95dc970b74767f19372d61af8, id 123e4567-e89b-12d3-a456-426614174000",
        "token = self.get_access_token_from_the_environment()",
        "4111 1111 1111 1112 on 2026-12-31 at 192.168.100.200, logo@2x.png, git@github.com:org/repo",
    ],
)
def test_ordinary_text_is_left_alone(text):
    assert sent(text, Redact(key=KEY)) == text


@pytest.mark.parametrize("target", ONE_PER_FORMAT)
def test_a_value_gets_one_placeholder_everywhere_and_arguments_stay_json(target):
    arguments = json.dumps({"to": EMAIL, "note": f"cc\n{EMAIL}", "card": 4111111111111111}).replace(
        "@", "\\u0040", 1
    )
    history = [
        System(EMAIL),
        User([EMAIL, File(EMAIL.encode(), "text/csv")]),
        Assistant([EMAIL, ToolCall("a", "read", arguments)]),
        ToolResult("a", json.dumps({"lines": f"\n{EMAIL}"})),
    ]
    wire = midline.standard(AmbientContext(user=EMAIL), Redact(key=KEY)).render(ask(target, history))
    assert re.findall(r"REDACTED_EMAIL_\w{12}", wire.content.decode()) == [sent(EMAIL, Redact(key=KEY))] * 8
    assert b"example.com" not in wire.content
    assert re.fullmatch(PLACEHOLDER, json.loads(wire.request.messages[2].tool_calls[0].arguments)["card"])
    assert json.loads(wire.request.messages[3].text)
    assert [note.position for note in wire.notes] == [0, 1, 2, 3]


def test_a_private_key_spread_over_json_strings_is_masked():
    masked = sent(json.dumps({"source": PRIVATE_KEY.splitlines(keepends=True)}))
    assert PEM_BODY not in masked
    assert len(json.loads(masked)["source"]) == 4


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("target", ONE_PER_FORMAT)
def test_replies_get_the_real_value_and_still_replay(target, stream):
    say = echoing(
        lambda seen: Say(f"Using {seen}.", reasoning=f"{seen}?", calls=[Call("read", {"path": seen})])
    )
    pipeline, fake = faked(script=say)
    request = ask(target, [User(f"Deploy with {PRIVATE_KEY}")])
    events, reply = streamed(pipeline, request) if stream else ([], pipeline.call(request))
    assert (reply.text, reply.reasoning) == (f"Using {PRIVATE_KEY}.", f"{PRIVATE_KEY}?")
    assert json.loads(reply.tool_calls[0].arguments) == {"path": PRIVATE_KEY}
    for kind, whole in [(TextDelta, reply.text), (ToolCallDelta, reply.tool_calls[0].arguments)] * stream:
        assert "".join(event.text for event in events if type(event) is kind) == whole

    history = midline.loads(midline.dumps([*request.messages, *answered(reply)]))
    assert set(codes(connect(midline.standard(), fake).call(ask(target, history)))) == {"secret.redacted"}
    assert PEM_BODY.encode() not in fake.exchanges[1].content
    assert fake.exchanges[1].reasoning_kept or target == DEEPSEEK
    assert PEM_BODY.encode() not in pipeline.render(ask("openai/gpt-4o", history)).content


def test_a_placeholder_split_at_any_point_is_restored():
    answer = f"R {sent(CREDENTIAL)}{sent(CREDENTIAL)} REDACTED_UNKNOWN_0123456789ab RED"
    for cut in range(len(answer)):
        chunks = [{"choices": [{"delta": {"content": piece}}]} for piece in (answer[:cut], *answer[cut:])]
        events, reply = streamed(
            canned(sse(*chunks, "[DONE]"))[0], Request(keyed(DEEPSEEK), [User(CREDENTIAL)])
        )
        assert (
            "".join(event.text for event in events)
            == reply.text
            == answer.replace(sent(CREDENTIAL), CREDENTIAL)
        )


def test_what_a_model_wrote_returns_to_it_unchanged_and_is_scanned_anywhere_else():
    pipeline, _ = faked(script=[Say(f"Try {CREDENTIAL}", reasoning=f"Maybe {CREDENTIAL}")])
    history = [*OPENING, pipeline.call(ask(CLAUDE)), User("Go on.")]
    home = pipeline.render(ask(CLAUDE, history))
    assert (home.content.count(CREDENTIAL.encode()), home.notes) == (2, ())
    assert CREDENTIAL.encode() not in pipeline.render(ask(GPT, history)).content


def test_an_edit_inside_a_restored_value_is_an_edit():
    pipeline, _ = faked(script=echoing(lambda seen: Say(seen, reasoning="Hm.")))
    reply = pipeline.call(ask(CLAUDE, [User(CREDENTIAL)]))
    edited = reply.map_text(lambda text: text[:-1] + "Q")
    wire = pipeline.render(ask(CLAUDE, [User(CREDENTIAL), edited, User("Go on.")]))
    assert "state.edited" in codes(wire)
    assert CREDENTIAL[:-1].encode() not in wire.content


def test_state_that_looks_like_a_credential_is_untouched():
    content = [{"type": "thinking", "thinking": "", "signature": CREDENTIAL}, {"type": "text", "text": "Hi."}]
    pipeline, _ = canned({"content": content})
    history = [*OPENING, pipeline.call(ask(keyed(CLAUDE))), User("Go on.")]
    assert blobs(pipeline.render(ask(CLAUDE, history)).body) == [CREDENTIAL]


def test_your_own_literals_patterns_and_detectors():
    redact = Redact(
        key=KEY,
        literals=["Project Heron"],
        patterns={"ticket": r"ticket (?P<value>\d+)"},
        detectors={"shout": lambda text: [match.span() for match in re.finditer("LOUD", text)]},
    )
    assert re.sub("_[0-9a-f]{12}", "", sent("Project Heron, ticket 42, LOUD", redact)) == (
        "REDACTED_LITERAL, ticket REDACTED_TICKET, REDACTED_SHOUT"
    )


def test_each_kind_can_be_removed_kept_or_refused():
    assert (
        sent(f"{EMAIL} {CREDENTIAL}", Redact(actions={"email": "remove", "api_key": "keep"}))
        == f"[email removed] {CREDENTIAL}"
    )
    pipeline, fake = faked(Redact(actions={"card": "refuse"}))
    with pytest.raises(midline.SensitiveData, match=r"messages\[1\].*'card'") as caught:
        pipeline.call(ask(GPT, [OPENING[0], User("4111 1111 1111 1111")]))
    assert "4111" not in str(caught.value)
    assert fake.exchanges == []


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"actions": {"email": "mask"}}, "needs Redact.key"),
        ({"literals": ["Heron"]}, "needs Redact.key"),
        ({"key": ""}, "not empty"),
        ({"actions": {"emial": "remove"}}, "no kind 'emial'"),
        ({"actions": {"email": "hide"}}, "no action"),
        ({"key": KEY, "patterns": {"id": "("}}, "not a regular expression"),
    ],
)
def test_a_policy_that_cannot_work_is_refused(options, message):
    with pytest.raises(midline.ConfigurationError, match=message):
        Redact(**options)


@pytest.mark.parametrize(
    ("arguments", "value"),
    [
        ('{"pin": "482913"}', "482913"),
        ('{"pin": 482913}', "482913"),
        (json.dumps({"inner": json.dumps({"pin": "482913"})}), "482913"),
        (f'{{"secret_key": "{RANDOM[:13]}\\/{RANDOM[13:26]}\\/{RANDOM[26:]}"}}', RANDOM[13:26]),
        (json.dumps([{"token": f"{RANDOM}{n}x", "note": "a\nb"} for n in range(300)]), RANDOM),
    ],
)
def test_a_value_that_only_its_json_key_gives_away_is_masked(arguments, value):
    redact = Redact(key=KEY, patterns={"pin": r'"pin":\s*"?(?P<value>\d{4,6})'})
    wire = midline.standard(redact).render(
        ask(GPT, [OPENING[1], Assistant(ToolCall("a", "read", arguments))])
    )
    assert value.encode() not in wire.content
    assert json.loads(wire.request.messages[1].tool_calls[0].arguments)


def test_a_masked_value_stays_masked_once_its_label_has_gone():
    pipeline, fake = faked(
        AmbientContext(env=iter([f"api_key={RANDOM}", "gone"]).__next__),
        script=[Say(calls=[Call("read", {"path": sent(f"api_key={RANDOM}")[8:]})])],
    )
    pipeline.call(ask(GPT, [*OPENING, *answered(pipeline.call(ask(GPT)), f"no such file: {RANDOM}")]))
    trimmed = [User(f"api_key={RANDOM} " + "pad " * 250), Assistant("ok"), User(f"Is {RANDOM} valid?")]
    wire = midline.standard(Trim(200)).render(ask(GPT, trimmed))
    assert "history.trimmed" in codes(wire)
    assert RANDOM not in f"{fake.exchanges[1].body}{wire.body}{sent([f'use {RANDOM}', f'api_key={RANDOM}'])}"


@pytest.mark.parametrize(
    ("encoding", "media_type"), [("utf-16", "text/plain"), ("utf-8-sig", "application/x-pem-file")]
)
def test_a_file_that_holds_text_is_scanned_whatever_it_is_called(encoding, media_type):
    assert re.fullmatch(f"é {PLACEHOLDER}", sent(File(f"é {PRIVATE_KEY}".encode(encoding), media_type)))
    with pytest.raises(midline.InvalidRequest, match="Save it as UTF-8"):
        File("é".encode("latin-1"), "text/plain")


def test_many_redacted_values_are_all_hidden_from_diagnostics():
    scrub = midline.Scrubber(*(f"user{n}@example.com" for n in range(500)))
    assert (
        scrub("to user7@example.com, user499@example.com, user500@example.com")
        == "to [hidden], [hidden], user500@example.com"
    )


@pytest.mark.parametrize("outer", [r"ticket \d+ of \w+", r"\d+ of"])
def test_where_findings_overlap_the_strictest_action_holds(outer):
    def with_action(action):
        return Redact(key=KEY, patterns={"outer": outer, "inner": r"ticket \d+"}, actions={"inner": action})

    assert "[inner removed]" in sent("See ticket 42 of May", with_action("remove"))
    with pytest.raises(midline.SensitiveData, match="'inner'"):
        sent("See ticket 42 of May", with_action("refuse"))
