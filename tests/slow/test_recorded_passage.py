"""Real exchanges pass through midline's client, and real replies are written in every other format."""

import json
import re
from contextlib import suppress

import httpx2
import pytest

import midline
from midline import Pipeline, Reasoning, Text

from meaning import meaning
from recordings import exchanges, needs_recordings, recordings, response_of, streams, target_of
from sdks import MODELS, client_on, reply_by_sdk, said
from support import ask, blobs, streamed

pytestmark = needs_recordings

PATHS = {"anthropic": "/v1/messages", "chat": "/v1/chat/completions", "responses": "/v1/responses"}
STORED = ("previous_response_id", "conversation", "cachedContent")


class Watching(midline.Middleware):
    """It changes nothing, but might, so each event has to be written anew."""

    sees_progress = True

    def on_event(self, event, request):
        return event

    def on_reply(self, reply, request):
        return reply


class Shouting(midline.Middleware):
    def on_reply(self, reply, request):
        return reply.replace(
            parts=[p.replace(text=p.text.upper()) if type(p) is Text else p for p in reply.parts]
        )


def response_to(exchange):
    if "sse" in exchange:
        return response_of(streams(exchange)[0])
    return httpx2.Response(exchange["status"], json=exchange["reply"])


def events_of(text):
    return [line[5:].strip() for line in text.splitlines() if line.startswith("data:")]


def state_in(body):
    """Signatures, ciphertext and the ids of reasoning, in order."""
    return [*blobs(body), *re.findall(r'"rs_\w+"', json.dumps(body))]


def passage_of(exchange):
    """Whether the request and the reply arrive as they were, and the codes that the client is told."""
    api, body, sent = exchange["api"], exchange["request"], []
    method = "streamGenerateContent?alt=sse" if "sse" in exchange else "generateContent"
    url = f"https://{exchange['host']}" + PATHS.get(api, f"/v1beta/models/{exchange['model']}:{method}")
    with client_on(lambda request: sent.append(request) or response_to(exchange), Pipeline()) as client:
        got, given = client.post(url, json=body), response_to(exchange)
    if not sent:
        return False, got.json()["error"]["message"]
    posted = json.loads(sent[0].content)
    is_same = meaning(api, posted) == meaning(api, body) and sorted(state_in(posted)) == sorted(
        state_in(body)
    )
    if "sse" in exchange:
        theirs, ours = ([e for e in events_of(response.text) if e != "[DONE]"] for response in (given, got))
        if not (body.get("stream_options") or {}).get("include_usage") and len(ours) < len(theirs):
            theirs = theirs[:-1]  # a chunk of usage that the client did not ask for
        is_same &= theirs == ours
    else:
        is_same &= (got.status_code, got.content) == (given.status_code, given.content)
    return is_same and str(sent[0].url) == url, got.headers.get("midline-notes")


def test_nearly_all_exchanges_pass_unchanged_and_the_rest_say_so():
    whole = [
        (name, exchange)
        for name, recording in recordings().items()
        for exchange in recording
        if exchange["request"] and not any(map(exchange["request"].get, STORED))
    ]
    results = [(name, *passage_of(exchange)) for name, exchange in whole]
    different = [(name, told) for name, is_same, told in results if not is_same]
    assert len(different) <= len(results) / 100
    assert all(told for _, told in different)


def read_by_midline(exchange):
    pipeline = Pipeline(client=httpx2.Client(transport=httpx2.MockTransport(lambda _: response_to(exchange))))
    return streamed(pipeline, ask(target_of(exchange), tools=[]))


def turn_of(exchange):
    return read_by_midline(exchange)[1]


def sound_turn_of(exchange):
    try:
        events, turn = read_by_midline(exchange)
    except midline.CallError:
        pytest.skip("it is a failure")
    if "".join(event.text for event in events if type(event) is midline.TextDelta) != turn.text:
        pytest.skip("it is a fixture whose deltas were shortened")
    return turn


def direct_reply(exchange):
    """`None` if the SDK cannot read what the provider itself sent."""
    client = httpx2.Client(transport=httpx2.MockTransport(lambda _: response_to(exchange)))
    with suppress(RuntimeError, AssertionError, LookupError):
        return reply_by_sdk(exchange["api"], client, stream=is_stream(exchange))


def in_essence(turn):
    reasoning = "".join(part.text for part in turn.parts if type(part) is Reasoning)
    calls = [(call.name, json.loads(call.arguments)) for call in turn.parts if type(call) is midline.ToolCall]
    return turn.text, "".join(reasoning.split()), calls


def routed_to(exchange):
    return lambda request: request.replace(target=target_of(exchange))


def is_stream(exchange):
    return "sse" in exchange


@pytest.mark.parametrize("exchange", exchanges(is_stream))
def test_a_stream_that_is_written_anew_is_the_same_to_midline_and_to_the_sdk(exchange):
    api, before, direct, written = exchange["api"], sound_turn_of(exchange), direct_reply(exchange), []
    if direct is None:
        pytest.skip("the SDK cannot read the provider's own stream")
    with client_on(lambda _: response_to(exchange), Pipeline([Watching(), routed_to(exchange)])) as client:
        client.event_hooks["response"] = [lambda response: written.append(response.read().decode())]
        ours = reply_by_sdk(api, client, stream=True)
    after = turn_of(exchange | {"sse": written[0]})
    assert (after.parts, after.usage) == (before.parts, before.usage)
    assert after.stop_reason == (before.stop_reason or "stop")
    assert blobs(json.loads(after.state.reveal())) == blobs(json.loads(before.state.reveal()))
    if api == "anthropic":
        assert ours == direct
    elif api == "gemini" and "partialArgs" not in exchange["sse"]:
        assert said(api, ours) == said(api, direct)


@pytest.mark.parametrize("exchange", exchanges(lambda exchange: exchange["status"] == 200))
def test_a_reply_reaches_a_client_of_any_format_and_an_edit_does_too(exchange):
    turn = sound_turn_of(exchange)
    text, reasoning, calls = in_essence(turn)
    for api in MODELS:
        if (is_own := api == exchange["api"]) and direct_reply(exchange) is None:
            continue
        pipeline = Pipeline([*[Shouting()] * is_own, routed_to(exchange)])
        with client_on(lambda _: response_to(exchange), pipeline) as client:
            if not is_own:
                assert said(api, reply_by_sdk(api, client, stream=is_stream(exchange))) == (
                    text,
                    reasoning,
                    calls,
                )
                continue
            written = []
            client.event_hooks["response"] = [lambda response, kept=written: kept.append(response.read())]
            reply_by_sdk(api, client, stream=is_stream(exchange))
        again = {"sse": written[0].decode()} if is_stream(exchange) else {"reply": json.loads(written[0])}
        edited = turn_of(exchange | again)
        assert in_essence(edited) == (text.upper(), reasoning, calls)
        assert blobs(json.loads(edited.state.reveal())) == blobs(json.loads(turn.state.reveal()))
