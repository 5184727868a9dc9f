"""Content is not state: summaries, the provider's own tools, citations and images outlive the reasoning."""

import json
import pickle

import attrs
import httpx2
import pytest

import midline
from midline import Assistant, Citation, Extras, Image, Native, Summary, System, Text, Tool, ToolResult, User
from midline.middlewares import FilterOutput, Journal, Trim
from midline.testing import FakeProvider

from replies import REASONING, THINKING, claude, gemini, gpt, gpt_message, reply_to
from support import (
    CLAUDE,
    CREDENTIAL,
    DEEPSEEK,
    GEMINI,
    GPT,
    ONE_PER_FORMAT,
    OPENING,
    TOOLS,
    ask,
    canned,
    chat_reply,
    codes,
    faked,
    keyed,
    sse,
    streamed,
    unmarked,
)

OPUS = "anthropic/claude-opus-5-6"
FETCH = {"type": "server_tool_use", "id": "srv_1", "name": "web_fetch", "input": {"url": "https://a.example"}}
SOURCE = {"type": "text", "media_type": "text/plain", "data": "The sky is blue."}
PAGE = {
    "type": "web_fetch_tool_result",
    "tool_use_id": "srv_1",
    "content": {
        "type": "web_fetch_result",
        "url": "https://a.example",
        "content": {"type": "document", "source": SOURCE},
    },
}
SEARCH = {"type": "server_tool_use", "id": "srv_2", "name": "web_search", "input": {"query": "sky"}}
HIT = {
    "type": "web_search_result",
    "url": "https://b.example",
    "title": "Sky facts",
    "encrypted_content": "cGFnZQ-sealed",
}
HITS = {"type": "web_search_tool_result", "tool_use_id": "srv_2", "content": [HIT]}
CITED = {
    "type": "web_search_result_location",
    "url": "https://b.example",
    "title": "Sky facts",
    "cited_text": "It is blue.",
    "encrypted_index": "aW5kZXg-sealed",
}
ANSWER = {"type": "text", "text": "Blue.", "citations": [CITED]}
COMPACTION = {"type": "compaction", "content": "We read 300 files."}
SIGNED = COMPACTION | {"signature": "c3VtbWFyeQ-sealed"}
ENCRYPTED = {"type": "compaction", "id": "cmp_1", "encrypted_content": "gAAAAAsummary-sealed"}

CHANGES = {
    "tools": lambda request: request.replace(tools=[TOOLS[0].replace(description="Read it all.")]),
    "system": lambda request: request.replace(messages=[System("Be brief."), *request.messages[1:]]),
}
streams = pytest.mark.parametrize("stream", [False, True])


def after(target, body, stream=False):
    """A saved and reloaded conversation that has had this reply, and goes on."""
    reply = reply_to(ask(keyed(target)), body, stream)
    return midline.loads(midline.dumps([*OPENING, reply, User("Go on.")]))


def render(request):
    wire = midline.standard().render(request)
    assert (
        FakeProvider().judge(request.target.api, wire.content, model=request.target.model, signatures=False)
        is None
    )
    return wire


@streams
@pytest.mark.parametrize("change", CHANGES)
def test_a_change_of_prefix_withholds_thinking_and_nothing_else(change, stream):
    content = [COMPACTION, FETCH, PAGE, SEARCH, HITS, ANSWER]
    request = ask(CLAUDE, after(CLAUDE, claude(THINKING, *content), stream))
    assert unmarked(render(request).body["messages"][1]["content"]) == [THINKING, *content]
    wire = render(CHANGES[change](request))
    assert (unmarked(wire.body["messages"][1]["content"]), codes(wire)) == (
        content,
        ["state.prefix_mismatch"],
    )
    assert wire.headers["anthropic-beta"] == "compact-2026-01-12"


def test_another_claude_gets_all_that_is_not_ciphertext_as_it_was():
    wire = render(ask(OPUS, after(CLAUDE, claude(THINKING, COMPACTION, FETCH, PAGE))))
    assert unmarked(wire.body["messages"][1]["content"]) == [COMPACTION, FETCH, PAGE]


@pytest.mark.parametrize("target", [OPUS, GPT, GEMINI, DEEPSEEK])
def test_any_other_model_gets_the_text_with_notes_and_no_ciphertext(target):
    wire = render(ask(target, after(CLAUDE, claude(SIGNED, FETCH, PAGE, SEARCH, HITS, ANSWER))))
    for words in b"We read 300 files.", b"The sky is blue.", b"Sky facts", b"https://b.example", b"Blue.":
        assert words in wire.content
    assert b"-sealed" not in wire.content
    assert set(codes(wire)) == {"part.as_text", "citation.dropped", "history.summarized"}


def test_an_edit_elsewhere_in_the_turn_leaves_its_sources():
    *opening, turn, user = after(CLAUDE, claude(THINKING, SEARCH, HITS, ANSWER))
    wire = render(ask(CLAUDE, [*opening, turn.map_text(str.upper), user]))
    assert unmarked(wire.body["messages"][1]["content"]) == [SEARCH, HITS, ANSWER | {"text": "BLUE."}]


def test_ciphertext_does_not_follow_an_edit_of_its_own_part():
    *opening, turn, user = after(CLAUDE, claude(SIGNED, SEARCH, HITS))
    wire = render(ask(CLAUDE, [*opening, turn.map_strings(lambda text: text.replace("f", "F")), user]))
    assert (b"300 Files" in wire.content, b"Sky Facts" in wire.content, b"-sealed" in wire.content) == (
        True,
        True,
        False,
    )


def test_the_halves_of_a_paused_call_become_text_together():
    history = [*OPENING, reply_to(ask(keyed(CLAUDE)), claude(FETCH, stop="pause_turn"))]
    history += [reply_to(ask(keyed(CLAUDE), history), claude(PAGE, SEARCH, HITS)), User("Go on.")]
    assert b'"srv_1"' in render(ask(CLAUDE, history)).content
    assert b'"srv_1"' not in render(ask(OPUS, history)).content


def test_ciphertext_in_a_part_is_on_the_wire_and_in_the_archive_alone(tmp_path):
    history = after(CLAUDE, claude(SIGNED, SEARCH, HITS, ANSWER))
    pipeline, posted = canned(claude(ANSWER), middlewares=[Journal(tmp_path / "journal")])
    pipeline.call(request := ask(keyed(CLAUDE), history))
    wire = pipeline.render(request)
    shown = [
        history,
        attrs.asdict(history[2]),
        history[2].strings(),
        wire.scrubbed(),
        list(map(str, wire.steps)),
    ]
    assert "-sealed" not in repr(shown) + (tmp_path / "journal").read_text()
    assert posted[0].content.count(b"-sealed") == midline.dumps(history).count("-sealed") == 3
    assert pickle.loads(pickle.dumps(history)) == history


def test_ciphertext_that_was_given_by_hand_goes_nowhere_until_its_scope_is_named():
    for part, goes in (
        (Native("anthropic", HITS), False),
        (Native.received("anthropic", HITS, keyed(CLAUDE).scope), True),
    ):
        history = [*OPENING, Assistant([Native("anthropic", SEARCH), part]), User("Go on.")]
        assert (b"-sealed" in render(ask(CLAUDE, history)).content) is goes


@streams
@pytest.mark.parametrize("pruned", [False, True])
@pytest.mark.parametrize("change", CHANGES)
def test_a_signed_summary_goes_first_in_place_of_what_it_covers(change, pruned, stream):
    system, question, turn, user = after(CLAUDE, claude(SIGNED, stop="compaction"), stream)
    assert (turn.stop_reason, turn.parts[0].text) == ("compaction", "We read 300 files.")
    wire = render(
        CHANGES[change](ask(CLAUDE, [system, turn, user] if pruned else [system, question, turn, user]))
    )
    assert [unmarked(message["content"]) for message in wire.body["messages"]] == [
        [SIGNED],
        [{"type": "text", "text": "Go on."}],
    ]
    assert (wire.headers["anthropic-beta"], codes(wire)) == ("compact-2026-09-04", [])


@pytest.mark.parametrize("target", [OPUS, GPT, GEMINI, DEEPSEEK])
def test_a_history_that_opens_with_a_summary_opens_with_the_users_words_elsewhere(target):
    system, _, turn, user = after(CLAUDE, claude(SIGNED, {"type": "text", "text": "Next?"}))
    body = render(ask(target, [system, turn, user])).body
    first = next(
        m
        for m in body.get("messages") or body.get("input") or body["contents"]
        if m["role"] not in ("system", "developer")
    )
    assert (first["role"], "We read 300 files." in json.dumps(first)) == ("user", True)


@streams
def test_an_encrypted_summary_needs_its_model_or_its_past(stream):
    system, question, turn, user = after(GPT, gpt(ENCRYPTED), stream)
    for change in CHANGES.values():
        assert render(change(ask(GPT, [system, turn, user]))).body["input"][1] == ENCRYPTED
    for target in "openai/gpt-6.2", CLAUDE:
        wire = render(ask(target, [system, question, turn, user]))
        assert (codes(wire), b"build fail" in wire.content, b"-sealed" in wire.content) == (
            ["part.dropped"],
            True,
            False,
        )
        with pytest.raises(midline.InvalidRequest, match=r"messages\[1\].*is gone.*openai:responses:gpt-5.6"):
            render(ask(target, [system, turn, user]))


def test_a_refusal_costs_the_reasoning_first_and_a_summary_only_if_it_must():
    history = after(GPT, gpt(ENCRYPTED, REASONING, gpt_message("So.")))
    error = {
        "error": {
            "code": "invalid_encrypted_content",
            "message": "The encrypted content could not be verified.",
        }
    }
    for refused, attempts in (b"gAAAAAreasoning", 2), (b"gAAAAA", 3):
        pipeline, posted = canned(
            lambda post, refused=refused: (
                httpx2.Response(400, json=error) if refused in post.content else gpt(gpt_message("Ok."))
            )
        )
        later = [*history, pipeline.call(ask(keyed(GPT), history)), User("More.")]
        assert len(posted) == attempts
        pipeline.call(ask(keyed(GPT), midline.loads(midline.dumps(later))))
        assert (len(posted), b"summary-sealed" in posted[-1].content) == (attempts + 1, attempts == 2)


def test_a_summary_gets_real_values_and_still_goes_back_signed():
    opening = [OPENING[0], User(f"Use {CREDENTIAL}.")]
    masked = SIGNED | {"content": render(ask(CLAUDE, opening)).body["messages"][0]["content"][0]["text"]}
    turn = reply_to(ask(keyed(CLAUDE), opening), claude(masked, stop="compaction"))
    assert turn.parts[0].text == f"Use {CREDENTIAL}."
    history = [OPENING[0], turn, User("Go on.")]
    assert unmarked(render(ask(CLAUDE, history)).body["messages"][0]["content"]) == [masked]
    assert CREDENTIAL.encode() not in render(ask(GPT, history)).content


ANNOTATION = {
    "type": "url_citation",
    "url": "https://b.example",
    "title": "Sky facts",
    "start_index": 9,
    "end_index": 13,
}
WEB = {"web": {"uri": "https://b.example", "title": "Sky facts"}}
SUPPORT = {"segment": {"startIndex": 11, "endIndex": 15, "text": "blue"}, "groundingChunkIndices": [0]}
GROUNDING = {
    "groundingChunks": [WEB],
    "groundingSupports": [SUPPORT],
    "searchEntryPoint": {"renderedContent": "<p>"},
}


@streams
@pytest.mark.parametrize(
    ("target", "body"),
    [
        (GPT, gpt(gpt_message("Ça, très blue.", annotations=[ANNOTATION]))),
        (
            GEMINI,
            gemini({"text": "Hm.", "thought": True}, {"text": "Ça, très blue."}, groundingMetadata=GROUNDING),
        ),
        (
            DEEPSEEK,
            chat_reply("Ça, très blue.", annotations=[{"type": "url_citation", "url_citation": ANNOTATION}]),
        ),
    ],
    ids=["responses", "gemini", "chat"],
)
def test_a_citation_is_typed_and_points_at_its_words(target, body, stream):
    text = after(target, body, stream)[2].parts[-1]
    (cited,) = text.citations
    assert (cited.url, cited.title, text.text[cited.start : cited.end]) == (
        "https://b.example",
        "Sky facts",
        "blue",
    )


def test_what_else_grounding_says_is_in_the_details():
    reply = after(GEMINI, gemini({"text": "blue"}, groundingMetadata=GROUNDING))[2]
    assert reply.details.reports["groundingMetadata"] == {"searchEntryPoint": {"renderedContent": "<p>"}}


def test_openai_gets_a_search_and_its_citations_back_without_the_reasoning():
    search = {
        "type": "web_search_call",
        "id": "ws_1",
        "status": "completed",
        "action": {"type": "search", "query": "sky"},
    }
    history = after(GPT, gpt(REASONING, search, gpt_message("Ça, très blue.", annotations=[ANNOTATION])))
    call, message = render(ask("openai/gpt-6.2", history)).body["input"][2:4]
    assert (call | {"id": "ws_1"}, message["content"][0]["annotations"]) == (search, [ANNOTATION])
    assert (call["id"][:3], {call["id"], message["id"]} & {"ws_1", "msg_1"}) == ("ws_", set())


def test_a_citation_keeps_to_its_words_when_a_value_is_put_back_and_lets_go_when_they_are_filtered():
    request = ask(keyed(GPT), [User(CREDENTIAL)])
    said = render(request).body["input"][0]["content"][0]["text"] + " is blue."
    cited = ANNOTATION | {"start_index": len(said) - 5, "end_index": len(said) - 1}
    reply = reply_to(request, body := gpt(REASONING, gpt_message(said, annotations=[cited])))
    (citation,) = reply.parts[-1].citations
    assert (reply.text, reply.text[citation.start : citation.end]) == (f"{CREDENTIAL} is blue.", "blue")
    assert render(ask(GPT, [User(CREDENTIAL), reply, User("Go on.")])).body["input"][1:3] == body["output"]
    (citation,) = (
        reply_to(request, body, middlewares=[FilterOutput(lambda line: line[3:])]).parts[-1].citations
    )
    assert (citation.url, citation.start) == ("https://b.example", None)


DRAWN = {
    "type": "image_generation_call",
    "id": "ig_1",
    "status": "completed",
    "output_format": "png",
    "result": "iVBORw==",
}


@streams
@pytest.mark.parametrize(
    ("maker", "body"),
    [
        (GPT, gpt(REASONING, DRAWN)),
        (
            GEMINI,
            gemini({"inlineData": {"mimeType": "image/png", "data": "iVBORw=="}, "thoughtSignature": "c2ln"}),
        ),
        (
            "openrouter/acme/draw",
            chat_reply("So.", images=[{"image_url": {"url": "data:image/png;base64,iVBORw=="}}]),
        ),
    ],
    ids=["responses", "gemini", "chat"],
)
def test_a_generated_image_is_stored_once_and_reaches_every_target(maker, body, stream):
    history = after(maker, body, stream)
    image = history[2].parts[-1]
    assert (type(image), image.data, midline.dumps(history).count("iVBORw==")) == (Image, b"\x89PNG", 1)
    assert codes(render(ask(maker, history))) == []
    for target in maker, CLAUDE, GPT, GEMINI, "kimi/kimi-k2.6", "openai/gpt-6.2":
        wire = render(ask(target, history))
        assert wire.content.count(b"iVBORw==") == 1
        assert ("media.moved" in codes(wire)) == (target.split("/")[0] not in (maker.split("/")[0], "gemini"))


@streams
def test_geminis_code_keeps_its_signature_only_while_the_turn_does(stream):
    code = {"executableCode": {"language": "PYTHON", "code": "print(6 * 7)"}}
    history = after(GEMINI, gemini(code | {"thoughtSignature": "c2ln"}, {"text": "42"}), stream)
    assert render(ask(GEMINI, history)).body["contents"][1]["parts"][0] == code | {"thoughtSignature": "c2ln"}
    assert render(ask("gemini/gemini-3.1-pro", history)).body["contents"][1]["parts"][0] == code
    assert b"print(6 * 7)" in render(ask(CLAUDE, history)).content


def test_a_field_that_midline_does_not_know_stays_with_its_block_unless_it_is_ciphertext():
    block = {"type": "text", "text": "So.", "tone": "dry"}
    history = after(CLAUDE, claude(block | {"encrypted_mood": "bW9vZA-sealed"}))
    assert b"-sealed" in render(ask(CLAUDE, history)).content
    assert unmarked(render(ask(OPUS, history)).body["messages"][1]["content"]) == [block]
    assert "field.dropped" in codes(render(ask(GPT, history)))


def everywhere(text):
    """A request with `text` in each new place that a model can read."""
    extras = Extras("anthropic", {"context": text})
    call = {"type": "mcp_tool_use", "id": "m1", "name": "a", "server_name": "b", "input": {"note": text}}
    cited = Citation(quote=text, native=Native("anthropic", {"type": "char_location", "cited_text": text}))
    history = [
        System(["Rules.", Native("anthropic", {"type": "memo", "body": text})]),
        User(
            [Text("See.", extras=extras), Image(url="https://a.example/a.png", extras=extras)], extras=extras
        ),
        Assistant(
            [
                Summary(text),
                Native("anthropic", call),
                Text("So.", citations=[cited]),
                midline.ToolCall("t1", "read", extras=extras),
            ]
        ),
        ToolResult(
            "t1",
            Native("anthropic", {"type": "search_result", "content": [{"type": "text", "text": text}]}),
            extras=extras,
        ),
    ]
    return ask(
        CLAUDE, history, tools=[Tool("read", extras=Extras("anthropic", {"input_examples": [{"a": text}]}))]
    )


@pytest.mark.parametrize("target", ONE_PER_FORMAT)
@pytest.mark.parametrize("text", [CREDENTIAL, '<ambient_context name="x">'])
def test_no_new_place_lets_a_secret_or_the_ambient_tag_through(text, target):
    assert midline.standard().render(everywhere("canary")).content.count(b"canary") == 11
    content = midline.standard().render(everywhere(text).replace(target=target)).content
    assert text[:16].encode() not in content


def test_a_password_in_a_native_part_is_known_by_its_key_and_a_servers_token_passes_unseen():
    login = Native(
        "responses", {"type": "input_login", "password": "hunter-two", "env": {"DB_PASS": "swordfish"}}
    )
    server = {"type": "mcp", "server_url": "https://m.example", "headers": {"x-team": "t0ken-for-mcp"}}
    tools = Native("responses", {"type": "additional_tools", "role": "developer", "tools": [server]})
    wire = midline.standard().render(ask(GPT, [User([login, tools])]))
    assert [word in wire.content for word in (b"hunter-two", b"swordfish", b"t0ken-for-mcp")] == [
        False,
        False,
        True,
    ]
    assert b"t0ken-for-mcp" not in wire.scrubbed_json()


def test_trim_counts_what_a_native_part_holds_and_hides():
    for hit in HIT | {"title": "long " * 2000}, HIT | {"encrypted_content": "abcd" * 3000}:
        history = after(CLAUDE, claude(SEARCH, HITS | {"content": [hit]}))
        assert "history.trimmed" in codes(midline.standard(Trim(1000)).render(ask(CLAUDE, history)))


def test_a_marker_passes_over_a_native_part_unless_it_was_put_there():
    upload = Native("anthropic", {"type": "container_upload", "file_id": "file_1"})
    for part, marked in (upload, False), (upload.replace(cache=midline.CacheMarker()), True):
        blocks = render(ask(CLAUDE, [User(["See.", part])])).body["messages"][0]["content"]
        assert ["cache_control" in block for block in blocks] == [not marked, marked]


def test_a_step_shows_an_edit_inside_a_native_part():
    def shout(request):
        return request.replace(messages=[message.map_strings(str.upper) for message in request.messages])

    wire = midline.standard(shout).render(
        ask(CLAUDE, [User(Native("anthropic", {"type": "memo", "body": "hi"}))])
    )
    assert '→ "HI"' in str(wire.steps[0])


def test_a_signed_summary_never_takes_the_place_of_what_it_does_not_cover():
    system, question, turn, user = after(CLAUDE, claude(SIGNED, stop="compaction"))
    meanwhile = [Assistant("Kept answer."), User("Kept question.")]
    wire = render(ask(CLAUDE, [system, question, turn, user, *meanwhile]))
    assert (b"build fail" in wire.content, b"Kept question." in wire.content, codes(wire)) == (
        False,
        True,
        [],
    )
    wire = render(ask(CLAUDE, [system, question, *meanwhile, turn, user]))
    assert all(words in wire.content for words in (b"build fail", b"Kept answer.", b"We read 300 files."))
    assert (codes(wire), b"-sealed" in wire.content) == (["part.as_text"], False)


def test_a_citation_goes_when_the_page_that_it_points_into_becomes_text():
    into_page = {"type": "char_location", "document_index": 0, "cited_text": "blue"}
    wire = render(
        ask(OPUS, after(CLAUDE, claude(FETCH, PAGE, SEARCH, HITS, ANSWER | {"citations": [into_page]})))
    )
    assert (b"document_index" in wire.content, "citation.dropped" in codes(wire)) == (False, True)


@pytest.mark.parametrize(
    "fields",
    [
        {"text": CREDENTIAL * 8},
        {"user_id": CREDENTIAL},
        {"data": CREDENTIAL * 8},
        {"headers": {"x-key": CREDENTIAL}},
        {"partMetadata": {"status": f"key {CREDENTIAL}"}},
    ],
)
def test_no_key_of_a_native_part_hides_a_secret(fields):
    wire = midline.standard().render(ask(CLAUDE, [User(Native("anthropic", {"type": "memo", **fields}))]))
    assert CREDENTIAL.encode() not in wire.content


def test_state_cannot_be_given_as_an_extra_field():
    with pytest.raises(midline.InvalidRequest, match="no signature"):
        Extras("gemini", {"thoughtSignature": "c2ln"})


def test_a_native_part_that_keeps_a_placeholder_says_so():
    request = ask(keyed(CLAUDE), [User(CREDENTIAL)])
    masked = render(request).body["messages"][0]["content"][0]["text"]
    assert "secret.not_restored" in codes(
        reply_to(request, claude(SEARCH | {"input": {"query": masked}}, HITS))
    )


@streams
@pytest.mark.parametrize(
    ("target", "body"),
    [
        (
            CLAUDE,
            claude(ANSWER | {"id": None, "citations": [{"type": "x", "source": {"a": 1}}]}, container="c1"),
        ),
        (
            GPT,
            gpt(
                REASONING,
                {"type": "web_search_call", "id": None},
                gpt_message("So.", annotations=[{"title": 1}]),
            ),
        ),
        (GPT, gpt(DRAWN | {"result": "data:image/png;base64,iVBORw=="}, gpt_message("So."))),
        (GEMINI, gemini({"text": "So."}, {"functionCall": {"id": None, "name": "read", "args": None}})),
    ],
)
def test_an_odd_value_in_an_optional_field_costs_no_reply(target, body, stream):
    history = after(target, body, stream)
    for other in target, "openai/gpt-6.2":
        assert history[2].text.encode() in midline.standard().render(ask(other, history)).content


def test_sources_that_come_in_several_chunks_add_up():
    chunks = [gemini({"text": "So."}, citationMetadata={"citations": [{"uri": uri}]}) for uri in "ab"]
    del chunks[0]["candidates"][0]["finishReason"]
    _, reply = streamed(canned(sse(*chunks))[0], ask(keyed(GEMINI)))
    assert [citation.url for citation in reply.parts[0].citations] == ["a", "b"]


def test_a_summary_that_the_target_cannot_read_does_not_free_its_reasoning_from_what_came_before():
    history = after(GPT, gpt(ENCRYPTED))
    history += faked()[0].call(ask(CLAUDE, history)), User("More.")
    assert "state.prefix_mismatch" not in codes(render(ask(CLAUDE, history)))
    history[1] = User("Another question.")
    assert "state.prefix_mismatch" in codes(render(ask(CLAUDE, history)))
