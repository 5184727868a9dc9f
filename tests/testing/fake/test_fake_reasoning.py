"""What becomes of reasoning that is sent back."""

from base64 import b64encode

import pytest
from fake_wire import BREAK, CLAUDE, GEMINI, GPT, LOOKUP, MARK, Talk, message, text

from midline.testing.fake import Call, FakeProvider, Say

BOUND = "bound to a different conversation"
SIGNERS = [
    ("anthropic", CLAUDE, "Invalid `signature`"),
    ("responses", GPT, "could not be verified"),
    ("gemini", GEMINI, "Corrupted thought signature"),
    ("chat", GEMINI, "Corrupted thought signature"),
    ("chat", "anthropic/claude-opus-5.6", "Invalid `signature`"),
    ("chat", f"openai/{GPT}", "could not be verified"),
]


def fate(talk):
    """The refusal, or how much reasoning was kept and dropped."""
    talk.post()
    return talk.last.error or (talk.last.reasoning_kept, talk.last.reasoning_dropped)


def edited(talk):
    talk.history[0] = Talk(talk.api, first="Edited").history[0]
    return talk


@pytest.mark.parametrize(("api", "model", "error"), SIGNERS)
def test_reasoning_belongs_to_the_account(api, model, error):
    talk = Talk(api, model).step(2)
    assert fate(talk.fork(fake=FakeProvider())) == (2, 0)
    assert error in fate(talk.fork(fake=FakeProvider(account="other")))


@pytest.mark.parametrize(
    ("api", "model", "outcome"),
    [
        ("anthropic", "claude-opus-5", (2, 0)),
        ("responses", "gpt-6.1-sol", (2, 0)),
        ("responses", GPT, (0, 2)),
        ("gemini", "gemini-2.5-pro", (2, 0)),
        ("gemini", GEMINI, (0, 2)),
        ("chat", f"google/{GEMINI}", (0, 2)),
    ],
)
def test_edited_prefix(api, model, outcome):
    assert fate(edited(Talk(api, model).step(2))) == outcome


@pytest.mark.parametrize(
    ("api", "model"), [("anthropic", "claude-fable-5-1"), ("chat", f"anthropic/{CLAUDE}")]
)
def test_claude_refuses_an_edited_prefix(api, model):
    assert BOUND in fate(edited(Talk(api, model).step()))


@pytest.mark.parametrize(
    ("api", "author", "reader", "outcome"),
    [
        ("anthropic", "claude-opus-5", CLAUDE, (1, 0)),
        ("anthropic", CLAUDE, "claude-opus-5", (0, 1)),
        ("responses", "gpt-5", "gpt-5-2025-08-07", (1, 0)),
        ("responses", "gpt-5", "gpt-5-mini", (0, 1)),
        ("gemini", GEMINI, "gemini-4-pro", (0, 1)),
    ],
)
def test_another_model(api, author, reader, outcome):
    assert fate(Talk(api, author).step().fork(model=reader)) == outcome


@pytest.mark.parametrize(
    ("api", "model"), [("responses", "gpt-5"), ("gemini", "gemini-3-pro"), ("anthropic", "claude-haiku-4-5")]
)
def test_forgetting_counts_as_a_drop_only_within_a_tool_loop(api, model):
    talk = Talk(api, model, FakeProvider([LOOKUP])).step()
    assert fate(talk.fork().user("Meanwhile")) == ((1, 0) if api == "anthropic" else (0, 1))
    assert fate(talk.step().user("Next")) == (0, 0)


def without_thinking(talk, *turns):
    talk = talk.fork()
    for turn in turns:
        del talk.history[1 + 2 * turn]["content"][0]
    return talk


def test_claude_chains_its_blocks():
    talk = Talk("anthropic").step(3)
    assert fate(without_thinking(talk, 0)) == fate(without_thinking(talk, 2)) == (2, 0)
    assert BOUND in fate(without_thinking(talk, 1))
    restored = without_thinking(talk, 0).step()
    restored.history[1] = talk.history[1]
    assert BOUND in fate(restored)


@pytest.mark.parametrize(("index", "error"), [(1, "Invalid `signature`"), (3, "cannot be modified")])
def test_claude_refuses_altered_thinking(index, error):
    talk = Talk("anthropic").step(2)
    talk.history[index]["content"][0]["thinking"] += "!"
    assert error in fate(talk)


def test_claude_refuses_thinking_moved_together():
    talk = Talk("anthropic", "claude-opus-5").step(2)
    talk.history[3]["content"].insert(0, talk.history[1]["content"].pop(0))
    assert "cannot be modified" in fate(talk)


def test_claude_ignores_markers_key_order_and_string_form():
    talk = Talk("anthropic", tools=[{"name": "f", "input_schema": {"type": "object", "title": "F"}}]).step()
    talk.history[0] = message("user", text(**MARK))
    talk.settings["tools"] = [{"input_schema": {"title": "F", "type": "object"}, "name": "f"}]
    assert fate(talk) == (1, 0)
    talk.settings["tools"] = []
    assert BOUND in fate(talk)


def test_claude_needs_cleared_messages_resent():
    talk = Talk("anthropic")
    talk.history.append(message("system", text("It is noon."), clear_at="next_user_message"))
    assert fate(talk.step()) == (1, 0)
    del talk.history[1]
    assert BOUND in fate(talk)


def test_claude_drops_on_request_and_later_blocks_stay_valid():
    binding = {"type": "adaptive", "block_binding": {"prefix_mismatch_behavior": "drop_block"}}
    talk = edited(Talk("anthropic", thinking=binding).step()).step()
    assert talk.post().json()["input_transformations"] == [
        {"type": "thinking_dropped", "path": "messages.1.content.0", "reason": "prefix_binding_mismatch"}
    ]
    assert fate(talk) == (1, 1)


def test_gpt_allows_deleting_whole_items_but_not_inserting():
    note = {"role": "developer", "content": "It is noon."}
    talk = Talk("responses", instructions="One")
    talk.history.append(note)
    talk.step().history.remove(note)
    talk.history[0] = message("user", text(type="input_text", **BREAK))
    talk.settings["instructions"] = "Two"
    assert fate(talk) == (1, 0)
    talk.history.insert(0, note)
    assert talk.post().json()["input_transformations"] == [
        {"type": "reasoning", "id": talk.history[2]["id"], "action": "removed", "reason": "prefix_mismatch"}
    ]


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({"safety_identifier": "someone"}, "end_user_mismatch"),
        ({"tools": [{"type": "web_search"}]}, "prefix_mismatch"),
        ({"reasoning": {"context": "current_turn"}}, "turn_boundary"),
    ],
)
def test_gpt_says_why_it_dropped(settings, reason):
    talk = Talk("responses").step().user("Meanwhile")
    talk.settings = settings
    assert [change["reason"] for change in talk.post().json()["input_transformations"]] == [reason]


@pytest.mark.parametrize(
    ("damage", "status", "error"),
    [
        (lambda items: items.pop(1), 400, "without its required 'reasoning' item"),
        (lambda items: items.pop(2), 400, "without its required following item"),
        (lambda items: items[1].pop("encrypted_content"), 404, "not found"),
        (lambda items: items[1].update(encrypted_content="é"), 400, "could not be verified"),
        (
            lambda items: [items[n].update(id=items[n]["id"][:9]) for n in (1, 2, 3)],
            400,
            "could not be verified",
        ),
    ],
)
def test_gpt_keeps_a_reply_together(damage, status, error):
    talk = Talk("responses").step()
    damage(talk.history)
    assert error in fate(talk)
    assert talk.last.status == status


@pytest.mark.parametrize("encode", [str, lambda words: b64encode(words.encode()).decode()])
@pytest.mark.parametrize(
    "placeholder", ["skip_thought_signature_validator", "context_engineering_is_the_way_to_go"]
)
def test_gemini_accepts_placeholders(placeholder, encode):
    talk = Talk("gemini").step()
    talk.history[1]["parts"][-1]["thoughtSignature"] = encode(placeholder)
    assert fate(talk) == (0, 0)


@pytest.mark.parametrize(
    ("api", "model"),
    [
        *[(api, model) for api, model, _ in SIGNERS],
        ("responses", "gpt-4o"),
        ("gemini", "gemini-2.0-flash"),
        *[("chat", model) for model in ("gpt-4o", "deepseek-v4", "mistral-large", "kimi-k3", "z-ai/glm-5")],
    ],
)
@pytest.mark.parametrize("reasoning", [None, "", "Hm."])
def test_takes_back_whatever_it_says(api, model, reasoning):
    parallel = Say(reasoning=reasoning, calls=[Call("f"), Call("f")])
    fake = FakeProvider([parallel, parallel, Say("Done.", reasoning=reasoning)])
    Talk(api, model, fake).step(3).user("Thanks").step()
    assert [(exchange.error, exchange.reasoning_dropped) for exchange in fake.exchanges] == [(None, 0)] * 4
