"""Redact's key, literals and hosts as functions of the request."""

import json
import re
import traceback

import httpx2
import pytest

import midline
from midline import Assistant, ConfigurationError, MiddlewareError, ToolCall, ToolResult, User
from midline.middlewares import Redact, Retry, Trim
from midline.testing import Call, Fault, Say

from sdks import client_on
from support import CLAUDE, CREDENTIAL, GPT, ask, faked

KEYS = {"red": "the key of the red team", "blue": "the key of the blue team"}
LITERALS = {"red": ["Heron-7Qx2-kP9z-Lm4v", "Shared Name"], "blue": ["Shared Name"], "green": []}
PLACEHOLDER = re.compile(r"REDACTED_\w+")


def by_team(**options):
    return Redact(
        **{
            "key": lambda request: KEYS.get(request.metadata["team"], "another key"),
            "literals": lambda request: iter(LITERALS[request.metadata["team"]]),
        }
        | options
    )


def sent_for(team, pipeline, messages):
    return pipeline.render(ask(GPT, messages, metadata={"team": team})).content.decode()


def test_the_same_messages_are_masked_by_each_requests_own_options():
    pipeline, text = midline.standard(by_team()), "Heron-7Qx2-kP9z-Lm4v and Shared Name"
    messages = [User(text), Assistant("Yes."), User("And?")]
    for team in "red", "blue", "green", "red", "blue":
        alone = midline.standard(Redact(key=KEYS.get(team, "another key"), literals=LITERALS[team]))
        assert sent_for(team, pipeline, messages) == sent_for(team, alone, [User(text), *messages[1:]])
    red, blue = (set(PLACEHOLDER.findall(sent_for(team, pipeline, messages))) for team in KEYS)
    assert (len(red), len(blue), red & blue) == (2, 1, set())


def test_a_function_runs_once_for_a_call_and_a_retry_is_masked_alike():
    asked = []

    def literals(request):
        asked.append(request.metadata["team"])
        yield "Shared Name"

    pipeline, fake = faked(by_team(literals=literals), Retry(backoff=0), script=[Fault.overload()])
    pipeline.call(ask(CLAUDE, [User("Shared Name")], metadata={"team": "red"}))
    assert asked == ["red"]
    assert [b"Shared Name" in exchange.content for exchange in fake.exchanges] == [False, False]


def test_a_warm_history_is_not_searched_again_while_tenants_take_turns():
    searched = []
    pipeline = midline.standard(by_team(detectors={"own": lambda text: searched.append(text) or []}))
    histories = {team: [User(f"I am {team}."), Assistant("Yes."), User("And?")] for team in KEYS}
    for team in [*KEYS] * 3:
        sent_for(team, pipeline, histories[team])
    assert (searched.count("I am red."), searched.count("I am blue.")) == (1, 1)


def failing(request):
    raise ValueError(KEYS["red"])


@pytest.mark.parametrize(
    "options",
    [
        {"key": lambda request: None},
        {"key": lambda request: ""},
        {"key": failing},
        {"literals": lambda request: None},
        {"literals": lambda request: [*LITERALS["red"], 7]},
        {"hosts": lambda request: None},
    ],
)
def test_a_function_that_gives_nothing_usable_stops_the_call_and_shows_no_value(options):
    pipeline, fake = faked(by_team(**options))
    with pytest.raises(MiddlewareError, match="Nothing was sent") as caught:
        pipeline.call(ask(CLAUDE, metadata={"team": "red"}))
    shown = "".join(traceback.TracebackException.from_exception(caught.value, capture_locals=True).format())
    assert not fake.exchanges
    assert not re.search("key of the red|Heron", shown)


def test_options_that_cannot_work_are_refused_at_once():
    async def key(request):
        return "key"

    with pytest.raises(ConfigurationError, match="async"):
        Redact(key=key)
    with pytest.raises(ConfigurationError, match="needs Redact"):
        Redact(literals=lambda request: [])
    with pytest.raises(ConfigurationError, match="depend on the request"):
        by_team().find("Shared Name")


def test_a_credential_goes_only_to_the_hosts_of_its_own_request():
    def fetch(body):
        url = f"https://red.example.io/?key={PLACEHOLDER.search(json.dumps(body))[0]}"
        return Say(calls=[Call("read", json.dumps({"url": url}))])

    pipeline, _ = faked(
        Redact(hosts=lambda request: [f"{request.metadata['team']}.example.io"]), script=fetch
    )
    messages = [User(f"Use {CREDENTIAL}")]
    replies = [pipeline.call(ask(CLAUDE, messages, metadata={"team": team})) for team in KEYS]
    assert [CREDENTIAL in reply.tool_calls[0].arguments for reply in replies] == [True, False]


def test_a_clipped_result_keeps_no_half_of_a_tenants_literal():
    pipeline = midline.standard(Trim(1000), by_team())
    for shift in range(0, 20, 5):
        result = ToolResult("a", "x" * shift + LITERALS["red"][0] * 2000)
        messages = [User("Read."), Assistant([ToolCall("a", "read", "{}")]), result]
        assert "left out here" in sent_for("green", pipeline, messages)
        assert not re.search("Heron|Lm4v", sent_for("red", pipeline, messages))


def test_two_keys_under_one_api_key_share_no_remembered_value():
    sent = []

    def echo(request):
        sent.append(text := json.loads(request.content)["messages"][-1]["content"])
        call = {
            "id": "a",
            "type": "function",
            "function": {"name": "look_up", "arguments": json.dumps({"name": text})},
        }
        choice = {
            "index": 0,
            "finish_reason": "tool_calls",
            "message": {"role": "assistant", "tool_calls": [call]},
        }
        return httpx2.Response(200, json={"id": "c", "model": "m", "choices": [choice]})

    client = client_on(echo, midline.standard(by_team()), metadata_headers=["team"])

    def say(team, text):
        body = {"model": "gpt-4o", "messages": [{"role": "user", "content": text}]}
        return client.post(
            "https://api.openai.com/v1/chat/completions", json=body, headers={"team": team}
        ).text

    literal = LITERALS["red"][0]
    assert literal in say("red", literal)
    placeholder = PLACEHOLDER.search(sent[0])[0]
    assert literal in say("red", placeholder)
    assert literal not in say("blue", placeholder)
    say("blue", f"Is it {literal}?")
    assert sent[-1] == f"Is it {literal}?"
