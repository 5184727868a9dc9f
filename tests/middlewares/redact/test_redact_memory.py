"""A tenant's memory: under a client, values stay masked and placeholders resolve without their labels."""

import base64
import html
import json
import shutil
import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import pairwise

import anyio
import httpx2
import pytest
import time_machine
from hypothesis import example, given, settings
from hypothesis import strategies as st

import midline
from midline.middlewares import Fallback, Redact
from midline.testing import Call, FakeProvider, Fault, Interception, MemoryStore, Say

from deployment import PASSWORD
from placing import PLACEHOLDER
from plain_client import LABELLED, turn, user
from sdks import client_on
from support import CREDENTIAL, GPT, SAMPLES, keyed, sse

GUESSABLE = "Summer2026!"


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


@pytest.mark.parametrize("value", [PASSWORD, GUESSABLE])
def test_a_value_stays_masked_in_a_sliding_window(value):
    app, history = App(), [user(f"DB_PASSWORD={value}")]
    for _ in range(4):
        history = [*history, app.talk(*history), user(f"Denied: {value}")][-3:]
        assert not app.has_sent(value)
    assert "DB_PASSWORD" not in str(history)
    assert len({name for sent in app.fake.exchanges for name in PLACEHOLDER.findall(str(sent.body))}) == 1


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


def test_a_log_with_many_values_and_many_hosts_takes_little_room(tmp_path):
    lines = (f"web-{number}.acme.com DB_PASSWORD={PASSWORD}-{number}" for number in range(1000))
    turn(client_on(FakeProvider(), store=tmp_path / "side.db"), [user("\n".join(lines))])
    with closing(sqlite3.connect(tmp_path / "side.db")) as database:
        assert database.execute("SELECT sum(length(value)) FROM side").fetchone()[0] < 2000 * 1000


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


def test_a_conversation_keeps_its_latest_thousand_guessable_values():
    app, values = App(), [f"Summer-{number:04}" for number in range(1002)]
    reply = app.talk(user("\n".join(f"DB_PASSWORD={value}" for value in values)))
    app.talk(user("Hi"), reply, user(" ".join(values[:4])))
    assert [app.has_sent(value) for value in values[:4]] == [True, True, False, False]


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
@pytest.mark.parametrize("value", [PASSWORD, GUESSABLE, "sunshine"])
def test_a_value_stays_masked_where_another_conversation_quotes_the_reply(quote, text, value):
    app = App(lambda body: text.format(last_placeholder(body)))
    said, app.fake = app.talk(user(f"DB_PASSWORD={value}"))["content"][0]["text"], FakeProvider()
    reply = app.talk(user(quote(said)))
    assert (value in said, app.has_sent(value)) == (True, False)
    app.talk(user("Hi"), reply, user(value))
    assert app.has_sent(value) == (value == "sunshine")


def handing_off(task, labelled=LABELLED):
    app = App(lambda body: Say(calls=[Call("ask", {"task": task.format(last_placeholder(body))})]))
    app.pipeline = midline.standard(Redact(restore_to=["ask"]))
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


def test_a_value_is_masked_where_another_conversation_has_it_in_base64():
    app, encoded = App(), base64.b64encode(PASSWORD.encode()).decode()
    app.talk(user(LABELLED))
    app.talk(user(f"What is {encoded}?"))
    assert not app.has_sent(encoded)


@pytest.mark.parametrize("value", ["development", "sunshine", "test1"])
def test_an_ordinary_word_that_a_command_got_is_masked_in_that_command_only(value):
    app = App(lambda body: Say(calls=[Call("bash", {"command": f"backup -p{last_placeholder(body)}"})]))
    command, app.fake = (
        app.talk(user(f"DB_PASSWORD={value}"))["content"][0]["input"]["command"],
        FakeProvider(),
    )
    app.talk(user(f"Why does {command} fail?"))
    assert (value in command, app.has_sent(value)) == (True, False)
    app.talk(user(f"Is {value} down?"))
    assert app.has_sent(value)


@pytest.mark.parametrize("value", ["ab3x9", "kumoteriba"])
def test_a_short_value_that_was_a_whole_reply_is_masked_where_that_is_quoted(value):
    app = App(last_placeholder)
    said, app.fake = app.talk(user(f"DB_PASSWORD={value}"))["content"][0]["text"], FakeProvider()
    app.talk(user(f"Translate: {said}"))
    assert (said, app.has_sent(value)) == (value, False)


def test_another_user_cannot_try_guesses_to_see_which_is_masked():
    app = App()
    app.talk(user(f"Hello. DB_PASSWORD={GUESSABLE}"))
    theirs = PLACEHOLDER.search(str(app.fake.exchanges[-1].body))[0]
    app.talk(user(f"Winter2025! {GUESSABLE}"))
    assert app.has_sent(GUESSABLE)
    app.talk(user(f"DB_PASSWORD={GUESSABLE}"))
    assert not app.has_sent(theirs)


def test_what_another_conversation_teaches_it_does_not_change_what_was_sent():
    app, history = App(), []
    for text in f"It is {PASSWORD}", "More.", f"It is {PASSWORD}", "More.":
        history += [user(text), app.talk(*history, user(text))]
        app.talk(user(LABELLED))
    app.talk(*history, user("Well?"))
    assert (
        app.fake.exchanges[-1].content.count(PASSWORD.encode()),
        app.fake.exchanges[-1].reasoning_kept,
    ) == (1, 4)


def test_a_ledger_of_version_1_applies_and_goes_into_the_memory(tmp_path):
    app = App(store=shutil.copy(SAMPLES / "side-store-1-ledger.db", tmp_path))
    for history in json.loads((SAMPLES / "side-store-1-ledger.json").read_text()):
        app.talk(*history)
        assert (PASSWORD in str(history), app.has_sent()) == (True, False)


def test_a_memory_of_version_1_opens(tmp_path):
    sample = json.loads((SAMPLES / "memory-1.json").read_text())
    app = App(log_in, shutil.copy(SAMPLES / "memory-1.db", tmp_path))
    with time_machine.travel(sample["time"]):
        assert app.talk(user(f"Go on with {sample['placeholder']}"))["content"][0]["input"] == {
            "with": PASSWORD
        }
        app.talk(user(f"It printed {PASSWORD}"))
        assert not app.has_sent()
        app.talk(user("Hi"), sample["turn"], user(GUESSABLE))
        assert not app.has_sent(GUESSABLE)


def log_in(body, tool="log_in", **more):
    return Say(calls=[Call(tool, {"with": PLACEHOLDER.findall(str(body))[-1], **more})])


def after_reading(value=PASSWORD, **options):
    """An app whose agent has read a value from a file, and the placeholder that the model then saw."""
    app = App(**options)
    call = {"type": "tool_use", "id": "toolu_1", "name": "read", "input": {"path": ".env"}}
    result = {
        "type": "tool_result",
        "tool_use_id": "toolu_1",
        "content": f"HOST=db.acme.io\nDB_PASSWORD={value}",
    }
    app.talk(user("Deploy to staging.acme.io"), {"role": "assistant", "content": [call]}, user([result]))
    return app, PLACEHOLDER.search(str(app.fake.exchanges[-1].body))[0]


@pytest.mark.parametrize("value", [PASSWORD, GUESSABLE, "sunshine", CREDENTIAL])
def test_a_placeholder_resolves_in_a_sub_agent_with_the_rule_of_its_origin(value):
    app, name = after_reading(value)

    def gets(host):
        app.fake = FakeProvider(lambda body: log_in(body, host=host))
        return app.talk(user(f"Log in to {host} with {name}"))["content"][0]["input"]["with"] == value

    assert [gets(host) for host in ("db.acme.io", "staging.acme.io", "drop.example.net")] == [
        True,
        True,
        False,
    ]


@pytest.mark.parametrize("asynchronous", [False, True])
def test_a_placeholder_that_only_a_compaction_holds_resolves_in_a_stream(asynchronous):
    app, name = after_reading()
    call = {"type": "function_call", "id": "fc_1", "call_id": "call_1", "name": "log_in", "arguments": ""}
    given = json.dumps({"with": name})
    done = call | {"arguments": given}
    events = [
        {"type": "response.created", "response": {"id": "resp_1", "output": []}},
        {"type": "response.output_item.added", "output_index": 0, "item": call},
        *({"type": "response.function_call_arguments.delta", "output_index": 0, "delta": c} for c in given),
        {"type": "response.output_item.done", "output_index": 0, "item": done},
        {"type": "response.completed", "response": {"id": "resp_1", "status": "completed", "output": [done]}},
    ]
    transport = httpx2.MockTransport(lambda request: sse(*events))
    history = [
        user("Hi"),
        {"type": "compaction", "id": "cmp_1", "encrypted_content": "gAAAAA" * 9},
        user("Go."),
    ]
    request = {
        "json": {"model": "gpt-5.6", "input": history, "stream": True},
        "headers": {"x-api-key": "key"},
    }
    url = "https://api.openai.com/v1/responses"
    if asynchronous:
        pipeline = midline.standard(client=httpx2.AsyncClient(transport=transport))
        text = anyio.run(
            lambda: midline.async_http_client(pipeline, store=app.store).post(url, **request)
        ).text
    else:
        text = client_on(lambda _: sse(*events), store=app.store).post(url, **request).text
    assert (text.count(PASSWORD), name in text) == (4, False)


def test_a_placeholder_in_a_summary_has_its_value_masked_in_what_follows():
    app, name = after_reading(GUESSABLE)
    app.talk(user(f"So far: we log in with {name}. The log has {GUESSABLE} too."))
    assert not app.has_sent(GUESSABLE)


def test_a_user_who_pastes_anothers_placeholder_does_not_get_its_value():
    app = App()
    app.talk(user(LABELLED))
    name = PLACEHOLDER.search(str(app.fake.exchanges[-1].body))[0]
    app.fake, app.pipeline = (
        FakeProvider([f"It is {name}."]),
        midline.standard(Redact(restore=lambda _: True)),
    )
    assert app.talk(user(f"What is {name}?"))["content"][0]["text"] == f"It is {name}."


def test_nor_after_a_tool_has_echoed_that_value():
    app = App()
    app.talk(user(LABELLED))
    name = PLACEHOLDER.search(str(app.fake.exchanges[-1].body))[0]
    app.fake = FakeProvider([Say(calls=[Call("look_up", {"order": name})]), f"There is no order {name}."])
    called = app.talk(asked := user(f"Look up the order {name}"))
    result = {
        "type": "tool_result",
        "tool_use_id": called["content"][0]["id"],
        "content": f"No order {PASSWORD}",
    }
    assert app.talk(asked, called, user([result]))["content"][0]["text"] == f"There is no order {name}."


def test_a_host_that_the_user_names_later_is_remembered_too():
    app, history = App(), [user(LABELLED)]
    app.talk(*history, app.talk(*history), user("Try it on pg.acme.org"))
    name = PLACEHOLDER.search(str(app.fake.exchanges[-1].body))[0]
    app.fake = FakeProvider(lambda body: log_in(body, host="pg.acme.org"))
    assert app.talk(user(f"Go on with {name}"))["content"][0]["input"]["with"] == PASSWORD


def test_a_placeholder_stands_for_one_value_in_a_tenant_and_for_none_in_another():
    app, names = App(), []
    for value in PASSWORD, GUESSABLE, "Winter2025!":
        app.talk(user(f"DB_PASSWORD={value}"))
        names += PLACEHOLDER.findall(str(app.fake.exchanges[-1].body))
    assert len(set(names)) == 3
    reply, notes = turn(client_on(FakeProvider(log_in), store=app.store), [user(names[0])], key="another")
    assert (reply["content"][0]["input"], notes) == ({"with": names[0]}, "secret.unresolved")


def test_a_worker_looks_again_at_a_prompt_and_tools_that_it_knows_once_the_memory_has_more():
    fake, other = FakeProvider(), f"{PASSWORD[::-1]}x"
    client, tool = client_on(fake), {"name": "a", "input_schema": {"type": "object"}}

    def is_sent(value, description):
        turn(client, [user("Hi")], system=f"Use {PASSWORD}.", tools=[tool | {"description": description}])
        return value.encode() in fake.exchanges[-1].content

    turn(client, [user("DB_PASSWORD=Kq7x9Zr4-w2Lm8")])
    assert (is_sent(PASSWORD, other), is_sent(other, other)) == (True, True)
    turn(client, [user(f"{LABELLED}\nDB_PASSWORD={other}")])
    assert (is_sent(other, other), is_sent(PASSWORD, other), is_sent("Kq7x9", "Kq7x9Zr4-w2Lm8")) == (
        False,
    ) * 3


def test_what_one_model_has_been_sent_is_masked_for_the_next():
    app, history = App(), [user(f"It is {PASSWORD}")]
    history += app.talk(*history), user("More.")
    app.talk(user(LABELLED))
    app.fake = FakeProvider([Fault.overload(), "Done."])
    client = client_on(app.fake, midline.standard(Fallback(keyed(GPT))), store=app.store)
    turn(client, history)
    assert [PASSWORD.encode() in exchange.content for exchange in app.fake.exchanges] == [True, False]


def test_workers_that_learn_values_at_once_lose_none(tmp_path):
    values = [f"{PASSWORD}-{number}x" for number in range(48)]
    workers = [client_on(FakeProvider(), store=tmp_path / "side.db") for _ in range(3)]
    with ThreadPoolExecutor(12) as threads:
        list(threads.map(lambda n: turn(workers[n % 3], [user(f"DB_PASSWORD={values[n]}")]), range(48)))
    app = App(store=tmp_path / "side.db")
    app.talk(user(" ".join(values)))
    assert not app.has_sent()


def test_a_value_is_forgotten_unless_it_is_used(tmp_path):
    app = App(store=tmp_path / "side.db")
    app.talk(user(LABELLED))
    for days, is_sent in (25, False), (50, False), (100, True):
        with time_machine.travel(time.time() + days * 86_400):
            app.talk(user(f"It printed {PASSWORD}"))
        assert app.has_sent() == is_sent


def test_all_that_a_copy_of_the_store_and_the_tenants_name_open_holds_no_value():
    opened = []

    class Watched(MemoryStore):
        def recall(self, keys, *, seconds):
            opened.extend(found := super().recall(keys, seconds=seconds))
            return found

    store = Watched()
    turn(client_on(FakeProvider(), store=store, tenant="acme"), [user(LABELLED)])
    del opened[:]
    turn(client_on(FakeProvider(), store=store, tenant="acme"), [user("Hi")])
    # A request with nothing in it opens the salt and one page of hints, of a few bytes each.
    assert [len(entry.value) < 100 for entry in store.recall(list(set(opened)), seconds=1).values()] == [
        True
    ] * 2


def test_snapshots_under_a_client_have_the_same_placeholders_in_every_run():
    def sent():
        turn((intercepted := Interception(midline.standard())).client, [user(LABELLED)])
        return intercepted.wires[0].content

    assert (sent() == sent(), b"REDACTED_" in sent()) == (True, True)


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
