"""Real request bodies are read and written back. `meaning` says what the comparison ignores."""

import copy
import json
import re

import pytest

import midline
from midline import User
from midline.testing import FakeProvider

from meaning import meaning
from recordings import exchanges, needs_recordings, recordings, target_of
from support import CLAUDE, DEEPSEEK, GEMINI, GPT, blobs, codes, wire_messages

pytestmark = needs_recordings


def holds_its_history(exchange):
    stored = {"previous_response_id", "conversation", "cachedContent"}
    return exchange["request"] and not any(map(exchange["request"].get, stored))


def accepted(exchange):
    return holds_its_history(exchange) and exchange["status"] == 200


def read(exchange):
    return midline.read_request(exchange["request"], api=exchange["api"], target=target_of(exchange))


def written_back(exchange):
    """By way of the archive. Also gives whether it means the same."""
    request = read(exchange)
    wire = midline.Pipeline().render(request.replace(messages=midline.loads(midline.dumps(request.messages))))
    return wire, meaning(exchange["api"], wire.body) == meaning(exchange["api"], exchange["request"])


def test_nearly_all_bodies_come_back_equal_and_the_rest_say_so():
    results = [written_back(e) for recording in recordings().values() for e in recording if accepted(e)]
    different = [wire for wire, same in results if not same]
    assert len(different) <= len(results) / 100
    assert all(set(codes(wire)) - {"state.imported"} for wire in different)


@pytest.mark.parametrize("exchange", exchanges(holds_its_history))
def test_a_body_reads_into_the_ir(exchange):
    body, api = copy.deepcopy(exchange["request"]), exchange["api"]
    request = read(exchange)
    assert exchange["request"] == body
    assert midline.loads(midline.dumps(request.messages)) == list(request.messages)
    detected = midline.read_request(body)
    assert [m.text for m in detected.messages] == [m.text for m in request.messages]

    # Calls, counted without midline: the only objects with a name beside arguments or input.
    raw = json.dumps(wire_messages(body))
    calls = len(re.findall(r'"type": "(?:tool_use|function_call)"|"function(?:Call|_call)?": \{"', raw))
    made = [call for message in request.messages for call in getattr(message, "tool_calls", ())]
    assert sum(call.kind == "function" for call in made) == calls

    if exchange["status"] == 200 and any(type(m) is User and m.text for m in request.messages):
        wire = midline.standard().render(request)
        assert FakeProvider().judge(api, wire.content, model=exchange["model"], signatures=False) is None


@pytest.mark.parametrize(
    "exchange", exchanges(lambda e: accepted(e) and len(wire_messages(e["request"])) > 1)
)
def test_a_body_can_be_handed_to_any_other_format_without_its_ciphertext(exchange):
    request = read(exchange)
    if not any(type(m) is User and m.text for m in request.messages):
        pytest.skip("it has nothing but instructions")
    for name in CLAUDE, GPT, GEMINI, DEEPSEEK:
        target = midline.Target(name)
        if target.api == exchange["api"]:
            continue
        moved = midline.read_request(exchange["request"], api=exchange["api"], target=target)
        moved = moved.replace(messages=[*moved.messages, User("Go on.")], tool_choice=None, output=None)
        if any(type(part) is midline.Summary and not part.text for m in moved.messages for part in m.parts):
            with pytest.raises(midline.InvalidRequest, match="encrypted summary"):
                midline.standard().render(moved)
            continue
        wire = midline.standard().render(moved)
        assert FakeProvider().judge(target.api, wire.content, model=target.model) is None
        assert not [blob for blob in blobs(exchange["request"]) if blob.encode() in wire.content]


@pytest.mark.parametrize("exchange", exchanges(lambda e: e["request"] and not holds_its_history(e)))
def test_a_body_without_its_past_is_refused(exchange):
    with pytest.raises(midline.ArchiveError, match="the provider keeps"):
        read(exchange)
