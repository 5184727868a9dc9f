"""Placeholders, and where a value is masked once it is known."""

import json
import re

import pytest

import midline
from midline import Assistant, Image, ProviderTool, Request, System, Tool, ToolCall, ToolResult, User
from midline.middlewares import AmbientContext, Redact, Trim
from midline.testing import Call, Say

from support import CLAUDE, CREDENTIAL, GPT, ONE_PER_FORMAT, STEP, answered, ask, codes, faked

PASSWORD = "Tr0ub4dor!x"


def placeholders(wire):
    return re.findall(r"REDACTED_[A-Z_]+_[0-9a-f]{12}", wire.content.decode())


def render(*messages, middlewares=(), **settings):
    return midline.standard(*middlewares).render(Request(GPT, messages, **settings))


@pytest.mark.parametrize("template", ["password={}", "API_TOKEN={}", "Authorization: Bearer {}"])
@pytest.mark.parametrize(
    "value",
    [
        "hunter2",
        "c0rr3ct-h0rs3-b4tt3ry-st4pl3",
        "Summer2026Winter2027Spring2028",
        "YWRtaW46aHVudGVyMmh1bnRlcjI=",
    ],
)
def test_the_placeholder_of_a_guessable_value_tells_nothing_about_it(template, value):
    assert render(User(template.format(value))).content == render(User(template.format("other1"))).content


def test_a_generated_token_has_the_same_placeholder_wherever_it_first_appears():
    token = "q7Zr4Kd9Xw2Lm8Bv5Tn3Hs6Jp1Fy0Gc4"
    first, second = render(User(f"token={token}")), render(System(f"API_KEY: {token}"), User("Hi"))
    assert placeholders(first) == placeholders(second) != []


def test_each_value_has_one_placeholder_and_keeps_it_as_the_history_grows():
    history, seen = [], []
    for value in "first1", "second2", "first1", "third3":
        history += User(f"password={value}"), Assistant("Noted.")
        now = placeholders(render(*midline.loads(midline.dumps(history))))
        assert now[:-1] == seen
        seen = now
    assert (len(set(seen)), seen[0]) == (3, seen[2])


def test_a_placeholder_that_is_in_the_text_already_is_not_given_to_a_value():
    (taken,) = placeholders(render(User("password=first1")))
    assert len(set(placeholders(render(User(f"An old log has {taken}.\npassword=second2"))))) == 2


def test_another_conversations_placeholder_comes_back_as_the_text_that_it_is():
    (theirs,) = placeholders(render(User("password=first1")))
    pipeline, _ = faked(script=lambda body: body["input"][-1]["content"][0]["text"])
    history = [User("password=second2")]
    history += pipeline.call(Request(GPT, history)), User(f"Their notes say {theirs}.")
    history += pipeline.call(Request(GPT, history)), User("Thanks.")
    assert history[3].text == history[2].text
    assert set(codes(render(*history))) == {"secret.redacted"}


def test_values_that_ambient_text_had_keep_their_placeholders_and_stay_masked():
    texts = iter(["password=first1x", "password=second2x", "password=first1x", None])
    pipeline, fake = faked(AmbientContext(env=texts.__next__))
    history = []
    for question in "One.", "Two.", "Three.", "Were they first1x and second2x?":
        history = midline.loads(midline.dumps([*history, User(question)]))
        history.append(pipeline.call(Request(GPT, history)))
    (first,), (second,), (third,), fourth = map(placeholders, fake.exchanges)
    assert first == third != second
    assert fourth == [first, second]


@pytest.mark.parametrize("target", ONE_PER_FORMAT)
def test_a_placeholder_in_an_old_turn_never_comes_to_stand_for_another_value(target):
    def echo(body):
        return Say(re.search(r"REDACTED_\w+", json.dumps(body))[0], reasoning="Hm.")

    pipeline, _ = faked(script=echo)
    reply = pipeline.call(ask(target, [System("password=first1"), User("Hi")]))
    wire = pipeline.render(ask(target, [System("password=second2"), User("Hi"), reply, User("And?")]))
    assert reply.text == "first1"
    assert len(set(placeholders(wire))) == 2


def test_a_short_value_is_masked_in_a_script_without_spaces():
    assert len(placeholders(render(User("password=Zq7xK9-b4\n密码Zq7xK9-b4无效")))) == 2


def test_a_common_word_is_masked_only_where_it_is_labelled():
    wire = render(User("POSTGRES_PASSWORD=postgres\nimage: postgres\nuser: app\npassword: user"))
    assert len(placeholders(wire)) == 2
    assert wire.scrubbed() == wire.body


def test_a_known_value_is_masked_in_all_that_is_first_sent_with_it():
    wire = render(
        System(f"Never print {PASSWORD}."),
        User(f"Try {PASSWORD}"),
        Assistant(ToolCall("a", "read", {"text": f"a\n{PASSWORD}"})),
        ToolResult("a", f"password: {PASSWORD}\nlink: /login?p=Tr0ub4dor%21x"),
        tools=[Tool("read", f"Logs in with {PASSWORD}.", {"properties": {"p": {"default": PASSWORD}}})],
        extra_body={"prediction": {"type": "content", "content": PASSWORD}, "metadata": {"pwd": "letmein"}},
    )
    assert (b"Tr0ub4dor" in wire.content, b"letmein" in wire.content) == (False, False)
    assert len(placeholders(wire)) == 9


def test_what_was_sent_before_a_value_became_known_stays_as_it_was_for_that_model_only():
    pipeline, fake = faked(script=[STEP, STEP])
    history = [User(f"Is {PASSWORD} a good name?")]
    history += answered(pipeline.call(ask(CLAUDE, history)), f"password={PASSWORD}")
    reply = pipeline.call(ask(CLAUDE, history))
    assert fake.exchanges[1].content.count(PASSWORD.encode()) == 1
    assert (fake.exchanges[1].reasoning_kept, codes(reply)) == (1, ["secret.redacted"])
    assert PASSWORD.encode() not in pipeline.render(ask(GPT, history)).content


def keep_last(request):
    return request.replace(messages=request.messages[-1:])


def blank_first(request):
    return request.replace(messages=[User("(cleared)"), *request.messages[1:]])


@pytest.mark.parametrize("middleware", [Trim(60), keep_last, blank_first])
def test_a_value_stays_masked_after_any_middleware_has_dropped_its_label(middleware):
    pipeline, _ = faked()
    history = [User(f"password={PASSWORD} " + "= " * 200)]
    history += pipeline.call(Request(GPT, history)), User(f"Does {PASSWORD} work?")
    assert placeholders(render(*history, middlewares=[middleware])) == placeholders(render(*history))[:1]


def test_a_value_stays_masked_after_the_ambient_text_that_labelled_it_has_gone():
    pipeline, fake = faked(AmbientContext(env=iter([f"password={PASSWORD}", None]).__next__))
    history = [User(f"Does {PASSWORD} work?")]
    history += pipeline.call(Request(GPT, history)), User(f"Try {PASSWORD} again.")
    pipeline.call(Request(GPT, midline.loads(midline.dumps(history))))
    first, second = (exchange.body["input"][0]["content"][0]["text"] for exchange in fake.exchanges)
    assert first == second
    assert PASSWORD.encode() not in fake.exchanges[1].content


def test_any_number_of_values_stay_known():
    values = [f"word{number}x" for number in range(700)]
    wire = render(
        User("".join(f"password={value}\n" for value in values)), Assistant("OK"), User(" ".join(values))
    )
    assert placeholders(wire)[:700] == placeholders(wire)[700:]
    assert len(set(placeholders(wire))) == 700


def test_what_the_provider_must_have_passes():
    link = "https://media.example/a.png?sig=q7Zr4Kd9Xw2Lm8Bv5Tn3"
    server = {"type": "mcp", "authorization": CREDENTIAL, "headers": {"x-token": "letmein"}}
    wire = render(
        User([Image(url=link), CREDENTIAL]),
        tools=[ProviderTool("responses", server | {"server_description": f"Takes {CREDENTIAL}"})],
        extra_body={"mcp_servers": [{"authorization_token": CREDENTIAL}]},
    )
    assert wire.body["tools"][0].items() >= server.items()
    assert (link.encode() in wire.content, wire.content.count(CREDENTIAL.encode())) == (True, 2)


def test_a_kind_that_is_refused_is_refused_in_tools_too():
    with pytest.raises(midline.SensitiveData, match="the tools.*'api_key'"):
        render(User("Hi"), tools=[Tool("a", CREDENTIAL)], middlewares=[Redact(actions={"api_key": "refuse"})])


def test_a_value_that_is_removed_is_never_put_back():
    pipeline, fake = faked(Redact(actions={"password": "remove"}), script=[Say(calls=[Call("read")])])
    pipeline.call(ask(GPT, [User(f"password={PASSWORD}, so use {PASSWORD}")]))
    assert fake.exchanges[0].content.count(b"[password removed]") == 2
