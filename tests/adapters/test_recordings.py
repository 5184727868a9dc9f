"""Real replies decode, survive the archive and replay exactly. The expected items come from the raw bytes."""

import json
import re
from unittest.mock import ANY

import httpx2
import pytest

import midline
from midline import (
    PartEnd,
    PartStart,
    ReasoningDelta,
    Request,
    TextDelta,
    ToolCallDelta,
    ToolCallStart,
    UsageUpdate,
    User,
)

from recordings import (
    TERMINAL,
    events_in,
    exchanges,
    frames,
    needs_recordings,
    response_of,
    streams,
    target_of,
)
from sdk_types import sdk_problem
from support import OPENING, answered, canned, streamed, unmarked, walk, wire_messages

pytestmark = needs_recordings


def failure_of(exchange):
    """The error that an HTTP 200 exchange has to end in, or `None`."""
    bodies = events_in(frames(exchange)) if exchange.get("sse") else [exchange["reply"]]
    kinds = [body.get("type") for body in bodies]
    finishes = {
        c["finishReason"] for body in bodies for c in body.get("candidates", ()) if "finishReason" in c
    }
    if any(body.get("error") or body.get("type") == "error" for body in bodies):
        return midline.ProviderError
    if finishes - {"STOP", "MAX_TOKENS"} or "blockReason" in bodies[0].get("promptFeedback", ()):
        return midline.GenerationFailed
    if bodies[0].get("status") == "queued":  # a background job, which has no result yet
        return midline.GenerationFailed
    spliced = kinds.count("message_start") > kinds.count("message_stop")
    if spliced or (exchange["api"] == "chat" and not any("choices" in body for body in bodies)):
        return midline.MalformedReply
    return None


def succeeded(exchange):
    return exchange["status"] == 200 and not failure_of(exchange)


def anthropic_blocks(events):
    blocks = list(events[0]["message"].get("content") or [])
    for event in events:
        delta = event.get("delta", {})
        if event["type"] == "content_block_start":
            blocks.append(event["content_block"])
            partial = ""
        elif delta.get("type") == "input_json_delta":
            partial += delta["partial_json"]
        elif delta.get("type") == "citations_delta":
            blocks[-1].setdefault("citations", []).append(delta["citation"])
        elif event["type"] == "content_block_delta":
            blocks[-1] |= {
                k: (blocks[-1].get(k) or "") + v for k, v in delta.items() if k != "type" and v is not None
            }
        elif event["type"] == "content_block_stop" and partial:
            blocks[-1]["input"] = json.loads(partial)
    return blocks


def check_anthropic(source, sent):
    blocks = source["content"] if isinstance(source, dict) else anthropic_blocks(source)
    replayed = [block for message in sent if message["role"] == "assistant" for block in message["content"]]
    assert unmarked(replayed) == [block for block in blocks if block.get("text") != ""]


def check_responses(source, sent, clear_reasoning):
    if isinstance(source, dict):
        items = source["output"]
    else:
        done = {e["output_index"]: e["item"] for e in source if e["type"] == "response.output_item.done"}
        items = [done.get(index, item) for index, item in enumerate(source[-1]["response"]["output"])]
    while items and items[-1]["type"] == "reasoning":
        items = items[:-1]
    ours = ("user", "developer", "system")
    expected, orphaned = [], False
    for item in items:
        if item["type"] == "reasoning":
            orphaned = not (item.get("encrypted_content") or (clear_reasoning and item.get("content")))
            expected += [] if orphaned else [item]
        elif orphaned and item["type"] == "message" and not item["content"][0].get("annotations"):
            text = "".join(part["text"] for part in item["content"])
            phase = {"phase": item["phase"]} if item.get("phase") else {}
            expected += [{"type": "message", "role": "assistant", "content": text, **phase}] if text else []
        elif orphaned and item["type"] != "mcp_approval_request":
            assert all(other.get("id") != item["id"] for other in sent)  # it is refused without its reasoning
            expected.append(item | {"id": ANY})
        else:
            expected.append(item)
    replayed = [item for item in sent if item.get("role") not in ours]
    assert [{"id": None} | item for item in replayed[: len(expected)]] == [
        {"id": None} | item for item in expected
    ]
    assert all(item["type"].endswith(("_output", "_response")) for item in replayed[len(expected) :])


def check_chat(source, sent):
    if isinstance(source, dict):
        pieces = [source["choices"][0]["message"]]
    else:
        pieces = [choice.get("delta") or {} for chunk in source for choice in chunk.get("choices") or ()]
    replayed = next((message for message in sent if message["role"] == "assistant"), {})

    def joined(objects, key):
        return "".join(entry[key] for entry in objects if isinstance(entry.get(key), str))

    details = [entry for piece in pieces for entry in piece.get("reasoning_details") or ()]
    for key in "text", "summary", "signature", "data":
        assert joined(replayed.get("reasoning_details", ()), key) == joined(details, key)
    for key in "content", "reasoning_content", *(() if details else ["reasoning"]):
        assert joined([replayed], key) == joined(pieces, key)
    if isinstance(source, dict):
        for key in "reasoning_details", "extra_content", "content":
            assert (replayed.get(key) or None) == (pieces[0].get(key) or None)
    calls = [call for piece in pieces for call in piece.get("tool_calls") or ()]
    functions = [call["function"] for call in replayed.get("tool_calls", ())]
    for key in "name", "arguments":
        assert joined(functions, key).replace("{}", "") == joined(
            [c["function"] for c in calls], key
        ).replace("{}", "")
    assert all(call["id"] in joined(replayed["tool_calls"], "id") for call in calls if call.get("id"))


def check_gemini(source, sent):
    chunks = [source] if isinstance(source, dict) else source
    parts = [part for chunk in chunks for part in chunk["candidates"][0].get("content", {}).get("parts", ())]
    replayed = [part for content in sent if content["role"] == "model" for part in content["parts"]]
    if isinstance(source, dict):
        assert replayed == [part for part in parts if part != {"text": ""}]
        return
    for thought in None, True:
        texts = [
            "".join(p.get("text", "") for p in side if p.get("thought") == thought)
            for side in (replayed, parts)
        ]
        assert texts[0] == texts[1]

    def whole(side):
        """Every part but unsigned text and the pieces of streamed arguments."""
        named = [
            part | {"functionCall": part["functionCall"].get("name")} if "functionCall" in part else part
            for part in side
        ]
        return [
            part
            for part in named
            if any(value for key, value in part.items() if key not in ("text", "thought"))
        ]

    assert whole(replayed) == whole(parts)


@pytest.mark.parametrize("exchange", exchanges(succeeded))
def test_a_reply_decodes_survives_the_archive_and_replays(exchange):
    target, api = target_of(exchange), exchange["api"]
    for source in streams(exchange) if exchange.get("sse") else [exchange["reply"]]:
        pipeline, _ = canned(source if isinstance(source, dict) else response_of(source))
        if isinstance(source, dict):
            reply = pipeline.call(Request(target, OPENING))
        else:
            events, reply = streamed(pipeline, Request(target, OPENING), progress=True)
            check_progress(events, reply)
            source = events_in(source)
            check_events(events, reply, source)
        about = (
            [source]
            if isinstance(source, dict)
            else [e.get("message") or e.get("response") or e for e in source]
        )
        for found, keys in (
            (reply.details.id, ("id", "responseId")),
            (reply.details.model, ("model", "modelVersion")),
        ):
            assert found in ([said[key] for said in about for key in keys if said.get(key)] or [None])

        # A user's message would abandon a provider's running tool, and a search needs its tools.
        is_running = api == "anthropic" and reply.tool_calls
        history = [*OPENING, *answered(reply), *([] if is_running else [User("Go on.")])]
        tools = [midline.Tool(name) for name in {node.get("tool_name") for node in walk(source)} - {None}]
        restored = midline.loads(midline.dumps(history))
        wire = midline.standard().render(Request(target, restored, tools=tools))
        assert restored == history
        assert wire.content == midline.standard().render(Request(target, history, tools=tools)).content

        sent = wire_messages(wire.body)
        if api == "responses":
            check_responses(source, sent, clear_reasoning=not target.profile.signs_reasoning)
        else:
            {"anthropic": check_anthropic, "chat": check_chat, "gemini": check_gemini}[api](source, sent)
        if target.provider in ("openai", "anthropic") or api == "gemini":
            # A provider's own tool items go back verbatim, and can be newer than its SDK.
            own = [item for item in sent if not item.get("type", "").endswith("search_call")]
            assert (
                sdk_problem(api, wire.body | ({"input": own} if api == "responses" else {}), extras=True)
                is None
            )


def check_progress(events, reply):
    """Each part's events lie between its one start and its one end, and the last word is the usage."""
    by_part = {}
    for event in events:
        if type(event) is not UsageUpdate:
            by_part.setdefault(event.index, []).append(event)
    for start, *middle, end in by_part.values():
        assert (type(start), type(end)) == (PartStart, PartEnd)
        assert not {PartStart, PartEnd} & set(map(type, middle))
    started = [own[0].kind for own in by_part.values()]
    for kind in midline.ToolCall, midline.Summary, midline.Image, midline.Native:
        assert started.count(kind) == sum(type(part) is kind for part in reply.parts)
    usages = [event.usage for event in events if type(event) is UsageUpdate]
    assert [midline.Usage(), *usages][-1] == reply.usage


def check_events(events, reply, source):
    def text_of(kind):
        return "".join(event.text for event in events if type(event) is kind)

    # A shortened fixture's deltas do not add up to its final text.
    deltas = "".join(event["delta"] for event in source if event.get("type") == "response.output_text.delta")
    assert text_of(TextDelta) == (deltas or reply.text)
    assert text_of(ReasoningDelta) == "".join(
        part.text for part in reply.parts if type(part) is midline.Reasoning
    )
    assert text_of(ToolCallDelta) == "".join(call.arguments for call in reply.tool_calls)
    starts = [(event.id, event.name) for event in events if type(event) is ToolCallStart]
    assert starts == [(call.id, call.name) for call in reply.tool_calls]


@pytest.mark.parametrize("exchange", exchanges(lambda e: e["status"] == 200 and failure_of(e)))
def test_a_failure_inside_a_200_is_a_typed_error(exchange):
    pipeline, _ = canned(response_of(frames(exchange)) if exchange.get("sse") else exchange["reply"])
    with pytest.raises(failure_of(exchange)):
        streamed(pipeline, Request(target_of(exchange), OPENING))


@pytest.mark.parametrize("exchange", exchanges(lambda exchange: exchange["status"] != 200))
def test_a_recorded_error_is_typed(exchange):
    pipeline, _ = canned(httpx2.Response(exchange["status"], json=exchange["reply"]))
    with pytest.raises((midline.BadRequest, midline.NotFound)) as caught:
        pipeline.call(Request(target_of(exchange), OPENING))
    assert caught.value.status == exchange["status"]
    assert caught.value.message[:100] == exchange["reply"]["error"]["message"][:100]
    assert caught.value.request_id == exchange["reply"].get("request_id")


@pytest.mark.parametrize("exchange", exchanges(lambda exchange: exchange.get("sse") and succeeded(exchange)))
def test_a_stream_cut_at_any_event_is_an_error(exchange):
    stream = streams(exchange)[0]
    ending = TERMINAL + r'|"finish_reason": ?"\w'  # a Chat stream is whole from there on
    terminal = next(index for index, frame in enumerate(stream) if re.search(ending, frame, re.M))
    request = Request(target_of(exchange), OPENING)
    pipeline, _ = canned(lambda _: response_of(stream[:length]))
    for length in range(terminal + 1):  # noqa: B007 (the response above reads it)
        with pytest.raises(midline.IncompleteStream):
            streamed(pipeline, request)
