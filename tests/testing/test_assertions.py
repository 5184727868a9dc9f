"""Deliberately bad middlewares, and the assertions that catch them by name."""

import datetime
import logging
import random
import socket
import uuid

import httpx2
import pytest

import midline
from midline import Assistant, Middleware, Reasoning, System, Text, Tool, ToolResult, User, stage
from midline.middlewares import AmbientContext, Redact
from midline.testing import (
    assert_cache_reusable,
    assert_nothing_leaks,
    assert_prefix_stable,
    assert_reasoning_survives,
)
from midline.testing.network import NetworkBlocked, loopback_only

from support import GPT, OLDER_CLAUDE, ONE_PER_FORMAT, ask, keyed

ASSERTIONS = [assert_prefix_stable, assert_cache_reusable, assert_reasoning_survives, assert_nothing_leaks]


def each_message(request, change):
    return request.replace(messages=[change(message) for message in request.messages])


def date_in_the_system_prompt(request):
    return request.replace(messages=[System(f"Today is {datetime.date.today()}."), *request.messages])


def shuffled_tools(request):
    return request.replace(
        tools=random.Random(len(request.messages)).sample(request.tools, len(request.tools))
    )


def sliding_window(request):
    return request.replace(messages=[request.messages[0], *request.messages[1:][-20:]])


def shortens_old_results(request):
    old = request.messages[:-6]
    return each_message(
        request, lambda m: m.replace(parts="(elided)") if type(m) is ToolResult and m in old else m
    )


def request_id_in_a_tool(request):
    return request.replace(tools=[*request.tools, Tool("report", f"Report on run {uuid.uuid4()}.")])


def choice_by_length(request):
    return request.replace(parallel_tool_calls=len(request.messages) > 10)


def keeps_ten_results_of_a_task(request):
    task = max(p for p, m in enumerate(request.messages) if type(m) is User)
    old = [m for m in request.messages[task:] if type(m) is midline.ToolResult][:-10]
    return each_message(request, lambda m: m.replace(parts="[cleared]") if m in old else m)


def declares_a_sliding_window(request):
    return keeps_ten_results_of_a_task(request).with_note(
        "history.cleared", "Gone.", len(request.messages) - 1
    )


def undeclared_reminder(request):
    return request.replace(messages=[*request.messages, User("Remember the style guide.")])


def volatile_reminder(request):
    return request.replace(
        messages=[*request.messages, User(Text("Remember the style guide.", volatile=True))]
    )


def tidies_assistant_text(request):
    return request.map_text(lambda text: text.rstrip("."), assistant=True)


def strips_reasoning(request):
    return each_message(request, lambda m: m.replace(parts=[p for p in m.parts if type(p) is not Reasoning]))


def rebuilds_turns(request):
    return each_message(request, lambda m: Assistant(m.parts) if type(m) is Assistant else m)


class SignsReplies(Middleware):
    def on_reply(self, reply, request):
        return reply.map_text(lambda text: f"{text} (checked)")


@stage("cache")
def spends_every_marker(request):
    return request.replace(messages=[m.cached() if n < 4 else m for n, m in enumerate(request.messages)])


def logs_the_prompt(request):
    logging.getLogger("app").debug("asking: %s", request.messages[-1].text)
    return request


def prints_the_key(request):
    print(request.target.api_key.reveal())
    return request


class LogsTheBody(Middleware):
    stage, needs_loop = "call", False

    async def around(self, request, call_next):
        reply = await call_next(request)
        logging.getLogger("app").info("sent", extra={"body": call_next.wire.body})
        return reply


@midline.stage("cache")
def copies_the_prompt_to_metadata(request):
    return request.replace(extra_body={"metadata": {"user_id": request.original_messages[-1].text[-99:]}})


@pytest.mark.parametrize(
    ("middleware", "assertion"),
    [
        (date_in_the_system_prompt, assert_prefix_stable),
        (date_in_the_system_prompt, assert_reasoning_survives),
        (shuffled_tools, assert_prefix_stable),
        (sliding_window, assert_cache_reusable),
        (shortens_old_results, assert_prefix_stable),
        (request_id_in_a_tool, assert_cache_reusable),
        (choice_by_length, assert_cache_reusable),
        (keeps_ten_results_of_a_task, assert_prefix_stable),
        (keeps_ten_results_of_a_task, assert_cache_reusable),
        (keeps_ten_results_of_a_task, assert_reasoning_survives),
        (declares_a_sliding_window, assert_cache_reusable),
        (undeclared_reminder, assert_prefix_stable),
        (undeclared_reminder, assert_cache_reusable),
        (volatile_reminder, assert_reasoning_survives),
        (tidies_assistant_text, assert_reasoning_survives),
        (strips_reasoning, assert_reasoning_survives),
        (rebuilds_turns, assert_reasoning_survives),
        (SignsReplies(), assert_reasoning_survives),
        (spends_every_marker, assert_cache_reusable),
        (logs_the_prompt, assert_nothing_leaks),
        (prints_the_key, assert_nothing_leaks),
        (LogsTheBody(), assert_nothing_leaks),
        (copies_the_prompt_to_metadata, assert_nothing_leaks),
    ],
)
def test_a_bad_middleware_is_caught_by_name(middleware, assertion):
    name = getattr(middleware, "__name__", type(middleware).__name__)
    with pytest.raises(AssertionError, match=f"By: +{name}"):
        assertion(midline.standard(middleware))


@pytest.mark.parametrize("assertion", ASSERTIONS)
@pytest.mark.parametrize("target", [*ONE_PER_FORMAT, OLDER_CLAUDE, "openai/gpt-6.2-sol", "openai/gpt-5"])
def test_a_good_pipeline_passes(assertion, target):
    def policy(request):
        return request.replace(messages=[System("Be brief."), *request.messages])

    clock = AmbientContext(now=datetime.datetime.now), AmbientContext(day=datetime.date.today, pinned=True)
    assert assertion(midline.standard(policy, *clock), target, requests=9) is None


def test_your_own_secrets_are_checked():
    with pytest.raises(AssertionError, match=r"secrets\[0\] was sent"):
        assert_nothing_leaks(midline.standard(), secrets=["sam@example.com"])
    assert_nothing_leaks(midline.standard(Redact(key="k")), ask(GPT), secrets=["sam@example.com"])


def test_the_network_guard_stops_a_call_before_the_layer_below(monkeypatch):
    reached = []
    monkeypatch.setattr(socket, "getaddrinfo", lambda *arguments: reached.append("lookup"))
    monkeypatch.setattr(socket.socket, "connect", lambda *arguments: reached.append("connect"))
    monkeypatch.setattr(httpx2.HTTPTransport, "handle_request", lambda *arguments: reached.append("request"))
    with loopback_only(), socket.socket() as unconnected:
        for attempt in (
            lambda: midline.standard().call(ask(keyed(GPT, base_url="https://provider.invalid"))),
            lambda: socket.getaddrinfo("provider.invalid", 443),
            lambda: unconnected.connect(("provider.invalid", 443)),
        ):
            with pytest.raises(NetworkBlocked):
                attempt()
        socket.getaddrinfo("127.0.0.1", 443)
    assert reached == ["lookup"]


def test_the_plugin_loads_by_itself_and_shows_a_readable_diff(pytester):
    source = """
import midline
def test_it(wire_snapshot, fake_provider):
    request = midline.Request(midline.Target("openai/gpt-5.6", api_key="canary-key"), [midline.User("{}")])
    assert midline.standard().render(request) == wire_snapshot
"""
    pytester.makepyfile(test_user=source.format("before"))
    pytester.runpytest_subprocess("--snapshot-update").assert_outcomes(passed=1)
    (snapshot,) = pytester.path.glob("__snapshots__/test_user/*.wire")
    assert snapshot.read_text().startswith('POST https://api.openai.com/v1/responses\n\n{\n  "model"')
    assert "canary" not in snapshot.read_text()
    pytester.makepyfile(test_user=source.format("after"))
    pytester.runpytest_subprocess("--snapshot-no-colors").stdout.re_match_lines(
        [r'E +- +"text": "before"', r'E +\+ +"text": "after"']
    )


@pytest.mark.parametrize("assertion", ASSERTIONS)
@pytest.mark.parametrize(
    "target", ["anthropic/claude-sonnet-5-6", "openai/gpt-6.2-sol", "gemini/gemini-3.5-flash"]
)
@pytest.mark.parametrize("kind", ["Trim", "ClearResults", "Summarize"])
def test_a_rare_and_declared_cut_is_allowed(kind, target, assertion):
    pipeline = midline.standard(getattr(midline.middlewares, kind)(16_000))
    assertion(pipeline, target)
    wires = midline.testing.play(pipeline, target, requests=40, steps_per_question=99).wires
    assert any(note.code.startswith("history.") for note in wires[-1].notes)
