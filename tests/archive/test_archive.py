import json
import os
import subprocess
import sys
from typing import get_args

import attrs
import pytest

import midline
from midline import (
    Ambient,
    Assistant,
    CacheMarker,
    File,
    Image,
    Reasoning,
    SQLiteStore,
    System,
    Target,
    Text,
    ToolCall,
    ToolResult,
    User,
)
from midline.archive.entries import FIELDS
from midline.middlewares import AmbientContext

from support import (
    CLAUDE,
    CREDENTIAL,
    DEEPSEEK,
    GEMINI,
    GPT,
    OLDER_CLAUDE,
    ONE_PER_FORMAT,
    OPENING,
    SAMPLES,
    STEP,
    TOOLS,
    ask,
    blobs,
    codes,
    faked,
    history_from,
    tool_loop,
)


def varied_history(target):
    opening = [
        System("Be exact.").cached("1h"),
        User(
            [
                f"Use {CREDENTIAL} ✓",
                Image(b"\x00\xff", "image/png", detail="low"),
                Ambient("day", "Monday", pinned=True),
            ]
        ),
        Assistant([Reasoning("Hm."), ToolCall("a", "read", '{"z":1, "a":2}', cache=CacheMarker())]),
        ToolResult("a", [Text("denied"), File(b"%PDF", "application/pdf", filename="a.pdf")], is_error=True),
    ]
    return tool_loop(faked(AmbientContext(status="dirty"), script=[STEP] * 2)[0], target, 2, opening)


@pytest.mark.parametrize("target", ONE_PER_FORMAT)
def test_another_process_builds_the_same_bytes_under_any_hash_seed(target, tmp_path):
    history = varied_history(target)
    assert midline.loads(midline.dumps(history)) == history
    (tmp_path / "saved.json").write_text(midline.dumps(history), "utf-8")
    SQLiteStore(tmp_path / "saved.db").append("c", history, after=0)
    program = f"""
import sys, midline, support
for history in midline.loads(open("saved.json", "rb").read()), midline.SQLiteStore("saved.db").load("c"):
    sys.stdout.buffer.write(midline.standard().render(support.ask({target!r}, history)).content)
"""
    environment = os.environ | {"PYTHONPATH": str(SAMPLES.parent), "PYTHONHASHSEED": str(len(target))}
    output = subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path, env=environment)
    assert output == midline.standard().render(ask(target, history)).content * 2


@pytest.mark.parametrize("target", ONE_PER_FORMAT)
def test_version_1_samples_open_whole_and_their_state_still_replays(target, tmp_path):
    """The fake signed these turns over the exact bytes before them, so a change of encoding fails here."""
    name = target.partition("/")[0]
    text = (SAMPLES / f"archive-v1-{name}.json").read_text("utf-8")
    (tmp_path / "copy.db").write_bytes((SAMPLES / "store-v1.sqlite").read_bytes())
    history = midline.loads(text)
    assert SQLiteStore(tmp_path / "copy.db").load(name) == history
    assert midline.dumps(history) == text.replace('"version":1,"messages"', '"version":2,"messages"')
    pipeline, fake = faked()
    if target == CLAUDE:
        # That sample has a file in an error result, which Anthropic refuses and the encoder mends.
        assert pipeline.call(ask(target, history)).text == "OK"
        history = midline.loads((SAMPLES / "archive-v1-anthropic-legal.json").read_bytes())
    assert not [code for code in codes(pipeline.call(ask(target, history))) if code.startswith("state.")]
    assert fake.exchanges[-1].reasoning_kept >= 2 or target == DEEPSEEK


def test_a_version_1_turn_keeps_its_providers_items_and_its_binding_to_deferred_tools():
    history = midline.loads((SAMPLES / "archive-v1-deferred.json").read_bytes())
    tools = [*TOOLS, midline.ProviderTool("anthropic", {"name": "zip", "defer_loading": True})]
    wire = midline.standard(strict=True).render(ask(CLAUDE, history, tools=tools))
    sent = [block["type"] for block in wire.body["messages"][1]["content"]]
    assert sent == ["compaction", "thinking", "server_tool_use", "web_search_tool_result", "text"]


def test_the_version_2_samples_open_whole_and_replay(tmp_path):
    text = (SAMPLES / "archive-v2.json").read_text("utf-8")
    (tmp_path / "copy.db").write_bytes((SAMPLES / "store-v2.sqlite").read_bytes())
    history = midline.loads(text)
    assert (midline.dumps(history), SQLiteStore(tmp_path / "copy.db").load("all")) == (text, history)
    assert {type(part) for message in history for part in message.parts} == set(get_args(midline.Part))
    for target, count in (CLAUDE, 3), (GPT, 1):
        assert midline.standard().render(ask(target, history)).content.count(b"-sealed") == count


def test_every_field_of_every_saved_class_is_saved_or_known_to_be_fleeting():
    unsaved = {
        field.name
        for kind, saved in FIELDS.items()
        for field in attrs.fields(kind)
        if field.name not in saved
    }
    assert unsaved == {"notes", "restored", "request_id", "rate_limits"}
    assert FIELDS.keys() >= {*get_args(midline.Part), *get_args(midline.Message)}


def test_a_version_1_store_becomes_version_2_when_it_is_written_to(tmp_path):
    path = tmp_path / "copy.db"
    path.write_bytes((SAMPLES / "store-v1.sqlite").read_bytes())
    history = SQLiteStore(path).load("openai")
    assert path.read_bytes()[63] == 1  # SQLite's user_version
    SQLiteStore(path).append("openai", [User("More.")], after=len(history))
    assert (path.read_bytes()[63], SQLiteStore(path).load("openai")) == (2, [*history, User("More.")])


def archive(*messages, version=1):
    return json.dumps({"format": "midline", "version": version, "messages": messages})


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "it is empty"),
        (midline.dumps(OPENING)[:-20], "cut short at line 3"),
        ('{"role": "user"}\n{"role": "user"}', "more than one value at line 2"),
        ("```json\n[]\n```", "Markdown fence"),
        ("[1,\n]", "trailing comma"),
        ("// mine\n[]", "a comment"),
        ('[{"role": "user", "content": "é"}]'.encode("cp1252"), "Save it as UTF-8"),
        ("{}", "neither a midline archive"),
        (archive(version=4), "version 4.*Upgrade"),
        (archive(version="1"), "no version number"),
        (archive({"role": "canary", "parts": []}), r"messages\[0\]: its 'role' should be one of"),
        (
            archive({"role": "user", "parts": [{"type": "text", "text": ["canary"]}]}),
            r"messages\[0\]: Text.text must be a str",
        ),
        (archive({"role": "user", "parts": [{"type": "text"}]}), "a Text lacks 'text'"),
        (archive({"role": "user", "parts": "canary"}), "should be lists"),
        (archive({"role": "tool", "call_id": "a", "parts": [], "is_error": "canary"}), "True or False"),
        (archive({"role": "assistant", "parts": [], "notes": []}), "no field 'notes'"),
        (archive({"role": "user", "parts": [], "colour": "canary"}), "colour"),
        (
            archive({"role": "user", "parts": [{"type": "image", "data": "!", "media_type": "a/b"}]}),
            r"messages\[0\]",
        ),
        ('[{"role": "user", "content": "Hi"}, {"content": "canary"}]', r"messages\[1\].*lacks 'role'"),
        ('[{"role": "tool", "content": "canary"}]', "lacks 'tool_call_id'"),
        ('[{"role": "user", "content": [{"type": "hologram"}]}]', r"messages\[0\] has a 'hologram'"),
        ('["canary"]', "should be an object"),
    ],
)
def test_damage_is_located_without_being_quoted(text, message):
    with pytest.raises(midline.ArchiveError, match=message) as caught:
        midline.loads(text)
    assert "canary" not in str(caught.value)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_an_archive_saved_on_windows_reads_the_same(encoding):
    history = varied_history(CLAUDE)
    assert midline.loads(midline.dumps(history).replace("\n", "\r\n").encode(encoding)) == history


def test_an_openai_list_reads_in_and_its_raw_state_is_not_trusted():
    sdk = pytest.importorskip("openai.types.chat")
    call = {"id": "a", "type": "function", "function": {"name": "read", "arguments": '{"z":1, "a":2}'}}
    history = midline.from_openai(
        [
            {"role": "developer", "content": "Be exact."},
            {
                "role": "user",
                "content": [{"type": "image_url", "image_url": {"url": "data:image/png;base64,AP8="}}],
            },
            {
                "role": "assistant",
                "tool_calls": [call],
                "thinking_blocks": [{"type": "thinking", "signature": "s1"}],
            },
            {"role": "tool", "tool_call_id": "a", "content": "ok"},
            sdk.ChatCompletionMessage(role="assistant", content="Done."),
        ]
    )
    assert history == [
        System("Be exact."),
        User(Image(b"\x00\xff", "image/png")),
        Assistant(ToolCall("a", "read", '{"z":1, "a":2}')),
        ToolResult("a", "ok"),
        Assistant("Done."),
    ]
    assert codes(history[2]) == ["state.imported"]


@pytest.mark.parametrize(
    "target",
    [OLDER_CLAUDE, "openai/gpt-5", "gemini/gemini-2.5-flash", Target("openai/gpt-5", api="chat")],
    ids=str,
)
def test_a_body_reads_back_into_the_request_that_made_it(target):
    history = [
        OPENING[0],
        User(["See.", Image(b"\x00\xff", "image/png")]),
        Assistant(["So.", ToolCall("a", "read")]),
        ToolResult("a", "ok"),
    ]
    request = ask(
        target, history, max_tokens=50, tool_choice="read", reasoning="low", extra_body={"labels": {"a": "b"}}
    )
    wire = midline.Pipeline().render(request)
    read = midline.read_request(wire.body)
    assert (read.messages, read.tools, read.target.api) == (
        request.messages,
        request.tools,
        request.target.api,
    )
    assert midline.Pipeline().render(read.replace(target=target)).body == wire.body


@pytest.mark.parametrize("target", [CLAUDE, GPT, GEMINI])
def test_reasoning_state_in_a_body_does_not_come_along(target):
    body = midline.standard().render(ask(target, history_from(target))).body
    wire = midline.standard().render(midline.read_request(body, target=target))
    assert (bool(blobs(body)), blobs(wire.body), codes(wire)) == (True, [], ["state.imported"])


def test_a_guess_at_a_bodys_provider_is_noted():
    body = {"messages": [{"role": "user", "content": "Hi"}]}
    assert codes(midline.read_request(body | {"model": "gpt-4o"})) == []
    assert codes(midline.read_request(body | {"model": "anthropic/claude-sonnet-4-5"})) == [
        "import.target_guessed"
    ]
