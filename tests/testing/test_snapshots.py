"""Snapshots fail on any change to what is sent, and hold nothing that must stay private."""

import dataclasses
import json

import pytest
from syrupy.extensions.amber import AmberSnapshotExtension
from syrupy.extensions.json import JSONSnapshotExtension
from syrupy.extensions.single_file import (
    SingleFileAmberSnapshotExtension,
    SingleFileSnapshotExtension,
    WriteMode,
)
from syrupy.filters import props
from syrupy.matchers import path_type

import midline
from midline import Assistant, CacheMarker, Request, System, Text, Tool, ToolCall, ToolResult, User
from midline.ir import Image, ProviderTool, TextDelta
from midline.sensitive.placeholders import PLACEHOLDER
from midline.testing import Call, Interception, MemoryStore, Say
from midline.testing.extension import WireSnapshotExtension

from support import CLAUDE, CREDENTIAL, GPT, ask, faked, history_from, keyed, streamed


class TextFile(SingleFileSnapshotExtension):
    _write_mode = WriteMode.TEXT


NESTING = [AmberSnapshotExtension, JSONSnapshotExtension, SingleFileAmberSnapshotExtension]
EXTENSIONS = [*NESTING, TextFile, WireSnapshotExtension]
PASSWORD = "tulip4Garden9x"
RULES = "Answer questions about orders, and be polite to everyone. " * 3


def schema(*names, kind="string"):
    return {"type": "object", "properties": {name: {"type": kind} for name in names}}


READ, EDIT = Tool("read", "Read a file.", schema("a", "b")), Tool("edit", "Edit a file.")
BASE = Request(CLAUDE, [System(f"{RULES}Refund nothing.\n"), User("Hi")], tools=[READ, EDIT], max_tokens=100)
CHANGES = {
    "equal length": {"messages": [System(f"{RULES}Refund anybody.\n"), User("Hi")]},
    "line end": {"messages": [System(f"{RULES}Refund nothing.\r\n"), User("Hi")]},
    "marker": {"messages": [BASE.messages[0].cached("1h"), User("Hi")]},
    "tool order": {"tools": [EDIT, READ]},
    "description": {"tools": [READ.replace(description="Drop a file."), EDIT]},
    "schema": {"tools": [READ.replace(parameters=schema("a", "b", kind="number")), EDIT]},
    "schema order": {"tools": [READ.replace(parameters=schema("b", "a")), EDIT]},
    "tool marker": {"tools": [READ, EDIT.replace(cache=CacheMarker("1h"))]},
    "setting": {"max_tokens": 200},
    "stop": {"stop": ["END"]},
    "extra body": {"extra_body": {"service_tier": "auto"}},
    "model": {"target": "anthropic/claude-sonnet-4-6"},
    "beta": {"target": midline.Target(CLAUDE, headers={"anthropic-beta": "one"})},
}


def views(request):
    pipeline = midline.Pipeline([lambda _: request])
    return request, pipeline.render(ask(GPT)), pipeline.render(ask(GPT)).steps[0]


@pytest.mark.parametrize("extension", EXTENSIONS)
def test_any_change_to_what_is_sent_changes_the_snapshot(snapshot, extension):
    write = extension().serialize
    before = [*map(write, views(BASE))]
    assert before == [*map(write, views(BASE))]
    for name, change in CHANGES.items():
        after = map(write, views(BASE.replace(**change)))
        assert [old == new for old, new in zip(before, after, strict=True)] == [False] * 3, name


@pytest.mark.parametrize("extension", EXTENSIONS)
def test_messages_parts_and_events_show_their_content(snapshot, extension):
    def call(word):
        return ToolCall("a", "read", {"path": word})

    makers = [
        User,
        Assistant,
        Text,
        call,
        lambda word: ToolResult("a", word),
        lambda word: TextDelta(0, word),
    ]
    makers += [lambda word: Tool("a", word), lambda word: Image(word.encode(), "image/png")]
    write = extension().serialize
    for make in makers:
        assert write(make("yes")) != write(make("nah"))
        if extension is not TextFile:
            assert write({"all": [make("yes")]}) != write({"all": [make("nah")]})


@pytest.mark.parametrize("extension", EXTENSIONS)
def test_no_state_key_or_restored_secret_is_shown(snapshot, extension):
    def model(body):
        name = PLACEHOLDER.search(json.dumps(body))[0]
        return Say(f"It is {name} now.", reasoning="Hm.", calls=[Call("read", {"path": f"x {name}"})])

    pipeline, _ = faked(script=model)
    server = {"type": "mcp", "server_label": "a", "server_url": "https://a.example", "authorization": "abc"}
    request = ask(keyed(CLAUDE), [User(f"DB_PASSWORD={PASSWORD}"), User(CREDENTIAL)])
    events, reply = streamed(pipeline, request)
    assert PASSWORD in reply.text
    later = request.replace(messages=[*request.messages, reply, ToolResult(reply.tool_calls[0].id, PASSWORD)])
    wire, signed = pipeline.render(later), Image(url="https://a.example/a.png?x=s1gnedByTheStore")
    values = [later, wire, *wire.steps, *later.messages, *reply.parts, *events, signed]
    values += [Request(GPT, [User("Hi")], tools=[ProviderTool("responses", server)])]
    text = "".join(map(extension().serialize, values))
    signature = wire.body["messages"][1]["content"][0]["signature"]
    hidden = PASSWORD, CREDENTIAL, "test-key", signature, "s1gned", "abc'", 'abc"'
    assert [value for value in hidden if value in text] == []
    assert "It is REDACTED_" in text


def test_a_tests_own_matcher_and_filter_apply_to_the_content(snapshot):
    options = {"matcher": path_type({"max_tokens": (int,)}), "exclude": props("tools")}
    text = AmberSnapshotExtension().serialize(BASE, **options)
    assert "Refund nothing" in text
    assert "'max_tokens': int" in text
    assert "Read a file" not in text


def test_content_that_syrupy_cannot_reach_is_refused(snapshot):
    held = dataclasses.make_dataclass("Held", ["message"])(User("Hi"))
    assert "'Hi'" in AmberSnapshotExtension().serialize(held)
    assert "<2 chars>" in JSONSnapshotExtension().serialize(repr(held))
    for extension, value in (JSONSnapshotExtension, held), (TextFile, history_from(CLAUDE)):
        with pytest.raises(midline.InvalidRequest, match="only the size"):
            extension().serialize(value)


USERS_TESTS = """
import os, sys, midline, pytest

def test_without_midline(snapshot):
    assert {"a": [1]} == snapshot
    assert "midline.testing.snapshots" not in sys.modules

def test_plain(snapshot):
    assert [midline.System(os.environ["POLICY"])] == snapshot

IDS = ["a/b", "ab", "a%2Fb", "a:b", "a::b", 'a?*|"<>', "x" * 300 + "1", "x" * 300 + "2"]

@pytest.mark.parametrize("name", IDS)
def test_wire(name, wire_snapshot):
    if name == os.environ.get("SKIP"):
        pytest.skip()
    assert name == wire_snapshot
    assert name + "!" == wire_snapshot
    assert name + "?" == wire_snapshot(name="c/d")
"""


def test_a_users_run_with_any_test_ids_has_no_warning_collision_or_unused_snapshot(pytester, monkeypatch):
    def run(*options):
        return pytester.runpytest_subprocess(
            "-W", "error", "-p", "syrupy", "-p", "midline.testing.plugin", *options
        )

    pytester.makepyfile(test_user=USERS_TESTS)
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    monkeypatch.setenv("POLICY", "Refund nothing.")
    assert run("--snapshot-update").ret == 0
    names = {path.name for path in pytester.path.glob("__snapshots__/test_user/*")}
    assert len(names) == 24
    assert {"test_wire[a%2Fb].wire", "test_wire[ab].wire", "test_wire[ab].1.wire"} <= names
    monkeypatch.setenv("POLICY", "Refund anybody.")
    monkeypatch.setenv("SKIP", "a/b")
    result = run()
    result.assert_outcomes(passed=8, skipped=1, failed=1)
    assert " unused" not in result.stdout.str()


def test_interception_takes_the_options_of_http_client():
    tenants, store = [], MemoryStore()

    def spy(request):
        tenants.append(request.metadata["tenant"])
        return request

    seen = Interception(midline.standard(spy), tenant="acme", store=store)
    seen.client.post("https://api.openai.com/v1/responses", json={"model": "gpt-5.6", "input": "Hi"})
    assert tenants == ["acme"]
    assert store._entries
