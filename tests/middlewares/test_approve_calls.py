"""ApproveCalls, in a program of midline's own and under another client."""

import json

import pytest

import midline
from midline import TextDelta, ToolCall, ToolCallDelta, ToolCallStart
from midline.middlewares import ApproveCalls, FilterOutput
from midline.testing import Call, FakeProvider, Say

from sdks import MODELS, client_on, reply_by_sdk, said
from support import CLAUDE, ONE_PER_FORMAT, WAYS, answered, ask, codes, faked, outcome_of, streamed

THREE = Say("Let me see.", reasoning="So.", calls=[Call("read", {"path": path}) for path in ("a", "b", "c")])
NOTICE = "Let me see.\n\n[The call of read was blocked. Not that one.]"


def decide(call, request):
    path = json.loads(call.arguments)["path"]
    return {"a": "Not that one.", "b": call.replace(arguments={"path": "safe/b"}), "c": True}[path]


async def decide_later(call, request):
    return decide(call, request)


@pytest.mark.parametrize("function", [decide, decide_later])
@pytest.mark.parametrize("way", WAYS)
def test_a_call_is_blocked_changed_or_approved(way, function):
    reply = outcome_of(way, faked(ApproveCalls(function), script=[THREE])[0], ask(CLAUDE))
    assert [json.loads(call.arguments)["path"] for call in reply.tool_calls] == ["safe/b", "c"]
    assert (reply.text, codes(reply)) == (NOTICE, ["call.blocked", "call.changed"])


@pytest.mark.parametrize("target", ONE_PER_FORMAT)
def test_a_stream_holds_back_only_the_calls(target):
    seen = []
    pipeline, _ = faked(
        ApproveCalls(lambda call, request: seen.append(call) or decide(call, request)), script=[THREE]
    )
    with pipeline.stream(ask(target)) as stream:
        events = [(event, len(seen)) for event in stream]
    early = [event for event, decided in events if not decided]
    assert "".join(event.text for event in early if type(event) is TextDelta) == "Let me see."
    assert not [event for event in early if isinstance(event, ToolCallStart | ToolCallDelta)]
    assert [event.text for event, _ in events if type(event) is ToolCallDelta] == [
        call.arguments for call in stream.reply.tool_calls
    ]
    assert "".join(event.text for event, _ in events if type(event) is TextDelta) == NOTICE


@pytest.mark.parametrize("target", ONE_PER_FORMAT)
@pytest.mark.parametrize(("function", "kept"), [(lambda call, request: call, 1), (decide, 0)])
def test_the_conversation_goes_on_and_only_an_edit_costs_reasoning(target, function, kept):
    pipeline, fake = faked(ApproveCalls(function), script=[THREE])
    request = ask(target)
    pipeline.call(ask(target, [*request.messages, *answered(pipeline.call(request))]))
    assert (fake.exchanges[-1].error, min(1, fake.exchanges[-1].reasoning_kept)) == (None, kept)


@pytest.mark.parametrize("decision", [None, False, ""])
def test_anything_but_a_yes_blocks(decision):
    _, reply = streamed(faked(ApproveCalls(lambda call, request: decision), script=[THREE])[0], ask(CLAUDE))
    assert (ToolCall in map(type, reply.parts), reply.stop_reason) == (False, "stop")


def test_a_decision_of_another_type_is_an_error():
    with pytest.raises(midline.MiddlewareError, match="got dict"):
        faked(ApproveCalls(lambda call, request: {}), script=[THREE])[0].call(ask(CLAUDE))


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("api", MODELS)
def test_another_client_gets_the_decisions(api, stream):
    pipeline = midline.standard(ApproveCalls(decide), FilterOutput(lambda line: line.replace("see", "look")))
    text, _, calls = said(api, reply_by_sdk(api, client_on(FakeProvider([THREE]), pipeline), stream=stream))
    assert (text, calls) == (
        NOTICE.replace("see", "look"),
        [("read", {"path": "safe/b"}), ("read", {"path": "c"})],
    )
