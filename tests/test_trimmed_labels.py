"""Under a client, a value stays masked after the app has dropped the message that labelled it."""

import html
import json
import shutil
import sqlite3
from contextlib import closing
from itertools import pairwise
from pathlib import Path

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import midline
from midline.middlewares import Redact
from midline.testing import Call, FakeProvider, MemoryStore, Say

from deployment import PASSWORD
from plain_client import LABELLED, turn, user
from sdks import client_on

SAMPLES = Path(__file__).with_name("samples")


def last_placeholder(body):
    return json.dumps(body).rpartition("DB_PASSWORD=")[2].partition('"')[0]


class App:
    """Each request goes to a new worker."""

    def __init__(self, answer=None, store=None):
        self.store, self.pipeline = store or MemoryStore(), None
        self.fake = FakeProvider(answer or self.think)

    def think(self, body):
        return Say(f"Step {len(self.fake.exchanges)}.", reasoning="So.")

    def talk(self, *history, **fields):
        reply, _ = turn(client_on(self.fake, self.pipeline, store=self.store), list(history), **fields)
        return reply

    def has_sent(self, value=PASSWORD):
        return value.encode() in self.fake.exchanges[-1].content


def test_a_value_stays_masked_in_a_sliding_window():
    app, history = App(), [user(LABELLED)]
    for _ in range(4):
        history = [*history, app.talk(*history), user(f"Denied: {PASSWORD}")][-3:]
        assert not app.has_sent()
    assert LABELLED not in str(history)


def test_a_value_stays_masked_in_what_the_app_puts_before_the_turns_that_it_keeps():
    app = App()
    reply = app.talk(user(LABELLED))
    app.talk(user(f"So far: {PASSWORD} works."), reply, user("More."), system=f"Try {PASSWORD}.")
    assert not app.has_sent()


def test_a_value_is_masked_from_the_start_once_the_app_has_changed_that():
    app, history = App(), []
    for text in "Hi", LABELLED:
        history += [user(text), app.talk(*history, user(text))]
    for text in "More.", "And more.":
        history += [user(text), app.talk(*history, user(text), system=f"Try {PASSWORD}.")]
        assert not app.has_sent()


def test_the_store_grows_little_faster_than_the_number_of_values(tmp_path):
    def size_after(turns):
        client, history = client_on(FakeProvider(), store=tmp_path / f"{turns}.db"), []
        for number in range(turns):
            history.append(user("\n".join(f"DB_PASSWORD=Tr0ub4dor-{number}-{n}" for n in range(8))))
            history.append(turn(client, history)[0])
        with closing(sqlite3.connect(tmp_path / f"{turns}.db")) as database:
            return database.execute("SELECT sum(length(value)) FROM side").fetchone()[0]

    assert size_after(64) < 6 * size_after(16)


def test_a_value_stays_masked_in_a_reply_that_the_app_has_edited():
    app = App()
    first = app.talk(user(LABELLED))
    app.talk(
        user("Hi"), first, user("Well?"), {"role": "assistant", "content": f"It is {PASSWORD}"}, user("Go.")
    )
    assert not app.has_sent()


def test_a_tool_gets_the_value_after_its_label_is_gone():
    app = App(lambda body: Say(calls=[Call("log_in", {"with": body["messages"][-1]["content"][0]["text"]})]))
    app.fake, calling = FakeProvider(), app.fake
    reply, app.fake = app.talk(user(LABELLED)), calling
    assert app.talk(user("Hi"), reply, user(PASSWORD))["content"][0]["input"] == {"with": PASSWORD}
    assert not app.has_sent()


def test_a_kind_that_the_policy_now_keeps_is_sent():
    app = App()
    reply, app.pipeline = app.talk(user(LABELLED)), midline.standard(Redact(actions={"password": "keep"}))
    app.talk(user("Hi"), reply, user(PASSWORD))
    assert app.has_sent()


def test_only_the_latest_thousand_values_that_are_not_in_use_are_kept():
    app, values = App(), [f"Tr0ub4dor-{number:04}" for number in range(1003)]
    reply = app.talk(user("\n".join(f"DB_PASSWORD={value}" for value in values)))
    reply = app.talk(user("Hi"), reply, user(values[0]))
    app.talk(user("Hi"), reply, user(" ".join(values[:4])))
    assert [app.has_sent(value) for value in values[:4]] == [False, True, True, False]


QUOTES = {
    "as it is": lambda text: text,
    "after a heading": lambda text: f"Here is a summary of the conversation to date: {text}",
    "in a tag": lambda text: f"Go on from <summary>{text}</summary> please",
    "as JSON": lambda text: json.dumps({"history": json.dumps([{"role": "assistant", "content": text}])}),
    "as Python shows it": lambda text: f"[AIMessage(content={text!r}, id=7)]",
    "as a block quote": lambda text: "> " + text.replace("\n", "\n> "),
    "after a speaker": lambda text: f"[assistant] {text}",
    "after a bold heading": lambda text: f"**Summary:** {text}",
    "in curly quotes": lambda text: f"It said \u201c{text}\u201d and stopped",
    "wrapped": lambda text: text.replace(" with ", "\n  with ").rpartition("Then")[0],
    "cut short": lambda text: text.rpartition("Then")[0],
}


@pytest.mark.parametrize("quote", QUOTES.values(), ids=QUOTES)
@pytest.mark.parametrize(
    "text", ["Log in as ada with {}. Then stop.", "I have it. It is this:\n\n`{}`\n\nThen stop."]
)
def test_a_value_stays_masked_where_another_conversation_quotes_the_reply(quote, text):
    app = App(lambda body: text.format(last_placeholder(body)))
    said, app.fake = app.talk(user(LABELLED))["content"][0]["text"], FakeProvider()
    reply = app.talk(user(quote(said)))
    assert (PASSWORD in said, app.has_sent()) == (True, False)
    app.talk(user("Hi"), reply, user(PASSWORD))
    assert not app.has_sent()


def handing_off(task, labelled=LABELLED):
    app = App(lambda body: Say(calls=[Call("ask", {"task": task.format(last_placeholder(body))})]))
    handed, app.fake = app.talk(user(labelled))["content"][0]["input"]["task"], FakeProvider(app.think)
    return app, handed


def test_a_value_stays_masked_in_the_task_of_a_sub_agent_of_that_tenant_only():
    app, task = handing_off("List the tables, using {} to log in")
    app.talk(user(task))
    assert not app.has_sent()
    app.talk(user(task), key="another tenant's")
    assert app.has_sent()


@pytest.mark.parametrize("value", ['Zq7xK9"b4"tt', "Zq7xK9!'b4#'tt", "Zq7xK9<b>4x", "Zq7xK9\\n4x"])
@pytest.mark.parametrize(
    "task",
    [
        "Log in to the production database with {} and list all of its tables",
        "请使用{}登录数据库并列出所有的表。然后停止。",
    ],
)
def test_a_quote_is_found_whatever_the_value_and_the_script(value, task):
    app, task = handing_off(task, f"DB_PASSWORD={value}")
    app.talk(user(task.removesuffix("然后停止。")))
    assert (value in task, app.has_sent("Zq7xK9")) == (True, False)


def test_a_quote_is_found_where_it_is_escaped_as_xml():
    app, task = handing_off("Log in as ada with {}", "DB_PASSWORD=Zq7xK9&b<4")
    app.talk(user(f'<message type="ai">{html.escape(task)}</message>'))
    assert not app.has_sent("Zq7xK9")


def test_a_quote_is_found_in_a_system_prompt_that_has_changed():
    app, note = handing_off("Remember to log in with {}.")
    app.talk(user("Hi"), app.talk(user("Hi"), system="Notes:"), user("More."), system=f"Notes: {note}")
    assert not app.has_sent()


def test_a_quote_is_still_found_after_a_reply_that_a_middleware_made():
    class Cached(midline.Middleware):
        stage = "call"

        async def around(self, request, call_next):
            return midline.Assistant("From the cache.")

    app, task = handing_off("List the tables, using {} to log in")
    app.pipeline = midline.standard(Cached())
    cached, app.pipeline = app.talk(user(task)), None
    app.talk(user(task), cached, user("More."))
    assert not app.has_sent()


def test_another_user_cannot_try_guesses_to_see_which_is_masked():
    app, _ = handing_off("{}")
    app.talk(user(f"hunter2-hunter2\n{PASSWORD}"))
    assert app.has_sent()


def test_a_quote_does_not_change_what_was_sent_before_it():
    (app, task), history = handing_off("Log in as ada with {}"), []
    for text in f"It is {PASSWORD}", "More.", task, "More.":
        history += [user(text), app.talk(*history, user(text))]
    assert app.fake.exchanges[-1].body["messages"][0]["content"][0]["text"] == f"It is {PASSWORD}"


def test_a_ledger_and_a_passage_of_version_1_open(tmp_path):
    app = App(store=shutil.copy(SAMPLES / "side-store-1-ledger.db", tmp_path))
    for history in json.loads((SAMPLES / "side-store-1-ledger.json").read_text()):
        app.talk(*history)
        assert (PASSWORD in str(history), app.has_sent()) == (True, False)


VALUES = [PASSWORD, "p@ss/w0rd,", "postgres", 'qu"0te-d1d']
SAYINGS = st.builds(
    lambda form, value: form(value),
    st.sampled_from(
        ["DB_PASSWORD={}".format, "It is {} now".format, lambda value: json.dumps({"password": value})]
    ),
    st.sampled_from(VALUES),
)


@settings(max_examples=100, deadline=None, derandomize=True, database=None)
@given(st.lists(SAYINGS, min_size=3, max_size=7))
@example([f"It is {PASSWORD} now", LABELLED, "More."])
@example([f"It is {PASSWORD}, I think", f"{LABELLED},", "More."])
@example([LABELLED, f"Try {PASSWORD}-2", f"{LABELLED}-2", "More."])
def test_what_has_been_sent_stays_as_it_was_in_a_history_that_only_grows(texts):
    app, history = App(), []
    app.pipeline = midline.Pipeline([Redact()])
    for text in texts:
        history += [user(text), app.talk(*history, user(text))]
    for before, after in pairwise(exchange.body["messages"] for exchange in app.fake.exchanges):
        assert after[: len(before)] == before
    assert app.fake.exchanges[-1].reasoning_kept == len(texts) - 1
