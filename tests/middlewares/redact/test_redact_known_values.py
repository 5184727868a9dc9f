"""Placeholders, and where a value is masked once it is known."""

import base64
import json
import re
import shlex
import textwrap

import pytest

import midline
from midline import Assistant, Image, ProviderTool, Request, System, Tool, ToolCall, ToolResult, User
from midline.middlewares import AmbientContext, Redact, Trim
from midline.testing import Call, Say

from placing import PLACEHOLDER, answer, arguments, read, used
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
    reply = pipeline.call(ask(target, [User("password=first1")]))
    wire = pipeline.render(ask(target, [User("password=second2"), reply, User("And?")]))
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


ODD = "Kq7$x'9&w/Zr4"
ENV = f'A=1\nB={"b" * 40}\nDB_PASSWORD="{ODD}"\nC={"c" * 90}\n'.encode()


def dumped(data, line):
    rows = (data[start : start + 16] for start in range(0, len(data), 16))
    return "\n".join(
        line(16 * number, row, row.decode().replace("\n", ".")) for number, row in enumerate(rows)
    )


VIEWS = {
    "base64": base64.b64encode(ODD.encode()).decode(),
    "base64, after a name": base64.b64encode(f"app:{ODD}".encode()).decode(),
    "base64 for URLs": base64.urlsafe_b64encode(f"ab>>{ODD}?".encode()).decode(),
    **{
        f"base64 in lines of {width}": textwrap.fill(base64.b64encode(ENV).decode(), width)
        for width in (60, 64, 76)
    },
    "hex": ODD.encode().hex(),
    "upper-case hex": ENV.hex().upper(),
    "xxd -p": textwrap.fill(ENV.hex(), 60),
    "od": textwrap.fill(ENV.hex(" "), 48),
    "xxd": dumped(ENV, lambda at, row, text: f"{at:08x}: {row.hex(' ', -2):39}  {text}"),
    "hexdump -C": dumped(ENV, lambda at, row, text: f"{at:08x}  {row.hex(' '):48}  |{text}|"),
    "hex with colons": ODD.encode().hex(":"),
    "xxd -i": ", ".join(map(hex, ODD.encode())),
    "set -x": f"+ login {shlex.quote(ODD)}",
    "printf %q": "Kq7\\$x\\'9\\&w/Zr4",
    "sql": "VALUES ('Kq7$x''9&w/Zr4')",
}


@pytest.mark.parametrize("name", VIEWS)
@pytest.mark.parametrize("wrap", [str, lambda text: json.dumps({"stdout": f"Output:\n{text}\nDone now."})])
def test_a_known_value_is_masked_however_a_command_shows_it(name, wrap):
    history = [User("Look."), *read(".env", ENV.decode()), *used("bash", {}, wrap(VIEWS[name]), "second")]
    shown = render(*history).request.messages[-1].text
    packed = re.sub(r"\s|\\n", "", shown).lower()
    pieces = "Kq7", "Zr4", b"Kq7$".hex(), b"/Zr4".hex()
    assert ("REDACTED_" in shown, [piece for piece in pieces if piece.lower() in packed]) == (True, [])
    assert not re.search(r"[A-Za-z0-9+/]{16}", shown) or not name.startswith("base64")
    assert ("Done now." in shown) == ("Done now." in wrap(""))


def test_an_encoded_value_comes_back_encoded_and_its_placeholder_tells_nothing():
    def history(value):
        return [User(f"password={value}"), *used("bash", {}, value.encode().hex())]

    first, second = "Summer2026Winter2027", "Autumn2028Spring2029"
    assert render(*history(first)).content == render(*history(second)).content
    pipeline, _ = faked(
        script=lambda body: Say(calls=[Call("use", {"a": PLACEHOLDER.findall(str(body))[-1]})])
    )
    assert arguments(pipeline.call(Request(GPT, history(first)))) == {"a": first.encode().hex()}


def test_a_token_is_masked_in_base64_too():
    encoded = base64.b64encode(f"x:{CREDENTIAL}".encode()).decode()
    assert len(placeholders(render(User(f"{CREDENTIAL} gives {encoded}")))) == 2


@pytest.mark.parametrize("value", ["7abc", "postgres", "kadomilu-renavo"])
def test_a_short_or_ordinary_value_is_masked_in_the_result_of_the_call_that_it_was_put_into(value):
    history = [User(f"password={value}")]
    history += answered(answer(history, {"command": "sh -x backup.sh §"}, "bash"), f"+ backup.sh {value}")
    shown = render(*midline.loads(midline.dumps(history))).request.messages
    assert (
        value in str([message.strings() for message in shown]),
        value in history[1].parts[0].arguments,
    ) == (False, True)
    if value != "kadomilu-renavo":
        assert value in render(*history, User(f"Is {value} running?")).request.messages[-1].text


def test_a_result_is_masked_whose_label_is_in_its_call_and_stays_so_once_that_is_gone():
    history = [
        User("Look."),
        *used("bash", {"command": "echo $DB_PASSWORD"}, PASSWORD),
        User(f"Try {PASSWORD}"),
    ]
    assert len(placeholders(render(*history))) == 2
    assert len(placeholders(render(*history, middlewares=[keep_last]))) == 1


def test_a_doubtful_value_does_not_spread_by_being_put_back():
    history = [User('password = "Welcome"')]
    history += answer(history, 'Write password = "§"'), User("Welcome to the team.")
    assert render(*history[1:]).request.messages[-1].text == "Welcome to the team."


def test_values_that_the_caller_lists_are_left_alone():
    text = f"password={PASSWORD}\npassword=other-0ne\n{CREDENTIAL}"
    wire = render(User(text), middlewares=[Redact(ignore=[PASSWORD, CREDENTIAL])])
    assert PLACEHOLDER.sub("§", wire.request.messages[0].text) == text.replace("other-0ne", "§")
    assert not Redact(ignore=["p@ss-W0rd"]).find("postgres://app:p%40ss-W0rd@localhost/app")
