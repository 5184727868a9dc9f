"""What each format's body looks like, and how settings are fitted to each model."""

import json
import re

import pydantic
import pytest

import midline
from midline import (
    Assistant,
    File,
    Image,
    ProviderTool,
    Request,
    System,
    Target,
    Tool,
    ToolCall,
    ToolResult,
    User,
)
from midline.middlewares import AmbientContext
from midline.testing import Call, FakeProvider, Say

from sdk_types import sdk_problem
from support import (
    CLAUDE,
    DEEPSEEK,
    GEMINI,
    GPT,
    LONG_OPENING,
    OLDER_CLAUDE,
    ONE_PER_FORMAT,
    OPENING,
    STEP,
    TOOLS,
    ask,
    canned,
    chat_reply,
    codes,
    faked,
    history_from,
    keyed,
    tool_loop,
    walk,
    wire_messages,
)

standard = midline.standard()
PNG, PDF = Image(b"\x89PNG", "image/png"), File(b"%PDF", "application/pdf", filename="a.pdf")
CHAT = Target("openai/gpt-5.5", api="chat")


class Step(pydantic.BaseModel):
    action: str
    minutes: int = pydantic.Field(5, ge=1)


class Plan(pydantic.BaseModel):
    first: Step = pydantic.Field(description="Where to start.")
    later: list["Plan"] = []


def everything(target):
    history = history_from(target, 1, AmbientContext(status="dirty"))
    # Without its record of the first request, the new effort is a setting and no change in the history.
    history[-2] = history[-2].replace(
        records={k: v for k, v in history[-2].records.items() if k != "opening"}
    )
    history[-1] = history[-1].replace(parts=["error: missing module", PNG])
    history += [
        Assistant("Found it."),
        User(["Compare these.", Image(url="https://example.com/a.png", media_type="image/png"), PDF]),
    ]
    return ask(target, history, reasoning="high", max_tokens=4000, tool_choice="auto", output=Step)


@pytest.mark.parametrize(
    "target", [Target(CLAUDE), Target(GPT), CHAT, Target(GEMINI)], ids=lambda target: target.api
)
def test_a_full_request(target, wire_snapshot):
    wire = midline.standard(AmbientContext(status="clean")).render(everything(target))
    assert wire == wire_snapshot
    assert sdk_problem(target.api, wire.body) is None
    assert FakeProvider().judge(target.api, wire.content, model=target.model, headers=wire.headers) is None


def test_the_sdk_check_finds_mistakes():
    body = standard.render(ask(CLAUDE)).body
    assert "unknown" in sdk_problem("anthropic", body | {"temperature": 1})
    assert "missing" in sdk_problem(
        "anthropic", body | {"messages": [{"role": "user", "content": [{"type": "text"}]}]}
    )


MODELS = [
    *(
        f"anthropic/claude-{name}"
        for name in [
            "3-haiku-20240307",
            "haiku-4-5",
            "sonnet-4-20250514",
            "sonnet-4-6",
            "opus-4-7",
            "opus-4-8",
            "sonnet-5",
            "fable-5",
            "haiku-5-5",
            "opus-5-6",
            "newline-9",
        ]
    ),
    *(
        f"openai/{name}"
        for name in [
            "gpt-4o",
            "o3",
            "gpt-5",
            "gpt-5.2",
            "gpt-5.4",
            "gpt-5.6-sol",
            "gpt-6-astra",
            "gpt-6.2-sol",
            "gpt-9",
        ]
    ),
    *(f"gemini/gemini-{name}" for name in ["2.0-flash", "2.5-pro", "3-pro-preview", "3.5-flash", "helium"]),
    *(Target(f"openai/{name}", api="chat") for name in ("gpt-4o", "o3", "gpt-5.2")),
    Target(GEMINI, api="chat"),
    *[
        "openrouter/anthropic/claude-sonnet-5-6",
        "deepseek/deepseek-reasoner",
        "kimi/kimi-k3",
        "glm/glm-5.2",
        "groq/llama-4",
    ],
    *["mistral/mistral-large-latest", "vllm/qwen3", "ollama/qwen3:8b", "llamacpp/smol"],
]


@pytest.mark.parametrize("target", MODELS, ids=str)
def test_any_settings_give_a_legal_request(target):
    history = [*history_from(GPT), User("And?"), System("Be brief.")]
    for reasoning in None, "none", "minimal", "max":
        settings = {
            "temperature": 0.2,
            "tool_choice": "read",
            "parallel_tool_calls": False,
            "max_tokens": 2000,
        }
        wire = standard.render(ask(target, history, reasoning=reasoning, stop="END", **settings))
        used = wire.request.target
        assert FakeProvider().judge(used.api, wire.content, model=used.model, headers=wire.headers) is None


@pytest.mark.parametrize(
    ("target", "settings", "fields", "noted"),
    [
        (
            CLAUDE,
            {"reasoning": "high"},
            {"thinking": {"type": "adaptive"}, "output_config": {"effort": "high"}},
            False,
        ),
        (CLAUDE, {"reasoning": "none"}, {"output_config": {"effort": "low"}}, True),
        (CLAUDE, {"tool_choice": "required"}, {"tool_choice": {"type": "auto"}}, True),
        (CLAUDE, {"temperature": 0}, {"temperature": None}, True),
        (
            OLDER_CLAUDE,
            {"temperature": 0, "tool_choice": "read"},
            {"temperature": 0, "tool_choice": {"type": "tool", "name": "read"}},
            False,
        ),
        (
            "anthropic/claude-haiku-4-5",
            {"reasoning": "low"},
            {"thinking": {"type": "enabled", "budget_tokens": 2048}},
            False,
        ),
        (GPT, {}, {"store": False, "include": ["reasoning.encrypted_content"]}, False),
        (GPT, {"extra_body": {"store": True, "include": None}}, {"store": True, "include": None}, False),
        (
            GPT,
            {"reasoning": "low", "extra_body": {"reasoning": {"summary": "auto"}}},
            {"reasoning": {"effort": "low", "summary": "auto"}},
            False,
        ),
        (GPT, {"stop": "END"}, {"stop": None}, True),
        ("openai/gpt-4o", {"reasoning": "low"}, {"reasoning": None, "include": None}, True),
        (
            Target(GPT, api="chat"),
            {"max_tokens": 9},
            {"reasoning_effort": "none", "max_completion_tokens": 9},
            True,
        ),
        ("kimi/kimi-k2.6", {"reasoning": "none"}, {"thinking": {"type": "disabled", "keep": "all"}}, False),
        (Target(GPT, profile={"body": {"store": True}}), {}, {"store": True}, False),
        ("openrouter/openai/gpt-5", {"reasoning": "low"}, {"reasoning": {"effort": "low"}}, False),
        (
            "glm/glm-5.2",
            {"reasoning": "low"},
            {"thinking": {"type": "enabled", "clear_thinking": False}},
            False,
        ),
        (
            GEMINI,
            {"reasoning": "low"},
            {"generationConfig": {"thinkingConfig": {"thinkingLevel": "LOW"}}},
            False,
        ),
    ],
)
def test_settings_are_translated_and_each_change_is_noted(target, settings, fields, noted):
    wire = standard.render(ask(target, **settings))
    assert {name: wire.body.get(name) for name in fields} == fields
    assert codes(wire) == ["setting.changed"] * noted


def test_sampling_selects_the_api_version_that_still_takes_it():
    versions = [
        standard.render(ask(OLDER_CLAUDE, temperature=t)).headers["anthropic-version"] for t in (None, 0.3)
    ]
    assert versions == ["2026-10-21", "2023-06-01"]


def test_chat_refuses_to_give_up_reasoning_that_was_asked_for():
    with pytest.raises(midline.InvalidRequest, match="api='responses'"):
        standard.render(ask(Target(GPT, api="chat"), reasoning="high"))


def test_an_unknown_provider_gets_plain_chat():
    wire = standard.render(
        Request(Target("acme/gpt-5.6", base_url="http://localhost:1/v1/"), OPENING, max_tokens=5)
    )
    assert wire.url == "http://localhost:1/v1/chat/completions"
    messages = [{"role": "system", "content": OPENING[0].text}, {"role": "user", "content": OPENING[1].text}]
    assert wire.body == {"model": "gpt-5.6", "messages": messages, "max_tokens": 5}


def test_profiles_follow_the_newest_rules_and_can_be_overridden():
    assert Target("anthropic/claude-sonnet-9").profile == Target(CLAUDE).profile
    assert Target("openai/gpt-9").profile == Target("openai/gpt-6.3-astra").profile
    assert Target(CLAUDE, profile={"max_markers": 2}).profile == Target(CLAUDE).profile.replace(max_markers=2)
    assert Target("azure/gpt-5.6").profile.cache_marker is None
    assert Target("azure/production", profile="gpt-5.6").profile.cache_marker == "prompt_cache_breakpoint"


@pytest.mark.parametrize("target", ONE_PER_FORMAT)
def test_the_order_of_the_callers_tools_does_not_matter(target):
    a, b = Tool("a"), Tool("b", "Plan.", Plan)
    assert standard.render(ask(target, tools=[b, a])) == standard.render(ask(target, tools=[a, b]))


def test_a_providers_tool_goes_to_its_own_format_only():
    search = ProviderTool("anthropic", {"type": "web_search_20260209", "name": "web_search"})
    assert standard.render(ask(CLAUDE, tools=[search])).body["tools"] == [search.spec]
    elsewhere = standard.render(ask(GPT, tools=[search]))
    assert ("tools" in elsewhere.body, codes(elsewhere)) == (False, ["tool.dropped"])


@pytest.mark.parametrize(
    ("target", "legal"),
    [(CLAUDE, r"[\w-]+"), (GPT, ".{1,64}"), (CHAT, ".{1,40}"), ("mistral/mistral-small", "[A-Za-z0-9]{9}")],
)
def test_call_ids_are_made_legal_unique_and_stable(target, legal):
    history = [OPENING[1]]
    for ids in ["web_search:0", "x" * 80], ["web_search:0", "abcDEF123"], ["same", "same"]:
        history += [Assistant([ToolCall(id, "read") for id in ids]), *(ToolResult(id, "ok") for id in ids)]
    nodes = list(walk(wire_messages(standard.render(ask(target, history)).body)))
    calls = [
        n.get("call_id") or n["id"]
        for n in nodes
        if n.get("type") in ("tool_use", "function_call", "function")
    ]
    results = [
        n.get("tool_use_id") or n.get("tool_call_id") or (n.get("output") and n["call_id"]) for n in nodes
    ]
    assert list(filter(None, results)) == calls
    assert len(set(calls)) == 6
    assert calls[3] == "abcDEF123"
    assert all(re.fullmatch(legal, id) for id in calls)
    assert (
        calls[0] in standard.render(ask(target, midline.loads(midline.dumps(history[:4])))).content.decode()
    )


def test_argument_text_and_order_survive_a_store_that_sorts_keys():
    pipeline, _ = faked(script=[Say(calls=[Call("read", '{"z":1, "a":2}')])])
    history = midline.loads(json.dumps(json.loads(midline.dumps(tool_loop(pipeline, GPT))), sort_keys=True))
    assert standard.render(ask(GPT, history)).body["input"][2]["arguments"] == '{"z":1, "a":2}'
    for target in CLAUDE, GEMINI:
        assert b'{"z":1, "a":2}' in standard.render(ask(target, history)).content


@pytest.mark.parametrize("target", ONE_PER_FORMAT)
def test_structured_output_is_asked_for_and_parsed(target):
    pipeline, fake = faked(
        script=['{"first": {"action": "test", "minutes": 2}, "later": []}', '{"first": {"action": "secret"']
    )
    assert pipeline.call(ask(target, output=Plan)).parse(Plan) == Plan(first=Step(action="test", minutes=2))
    assert b"Where to start." in fake.exchanges[0].content
    with pytest.raises(midline.OutputError, match="not a valid Plan") as caught:
        pipeline.call(ask(target, output=Plan)).parse(Plan)
    assert "secret" not in str(caught.value)


def test_a_refusal_is_not_parsed():
    reply = canned(chat_reply(None, refusal="No."))[0].call(ask(keyed(DEEPSEEK)))
    assert reply.text == "No."
    with pytest.raises(midline.OutputError, match="refusal"):
        reply.parse(Plan)


def test_a_schema_with_a_free_form_map_is_not_sent_as_strict():
    schema = {
        "type": "object",
        "properties": {"counts": {"type": "object", "additionalProperties": {"type": "integer"}}},
    }
    assert standard.render(ask(GPT, output=schema)).body["text"]["format"]["strict"] is False


def test_media_that_a_format_cannot_take_is_noted():
    assert codes(standard.render(ask(CLAUDE, [User(["Listen.", File(b"ID3", "audio/mpeg")])]))) == [
        "media.unsupported"
    ]


@pytest.mark.parametrize("target", ONE_PER_FORMAT)
def test_usage_means_the_same_for_every_provider(target):
    pipeline, fake = faked(script=[STEP, STEP])
    usage = tool_loop(pipeline, target, 2, LONG_OPENING)[-2].usage
    bill = fake.exchanges[1].bill
    assert (usage.input_tokens, usage.cache_read_tokens, usage.cache_write_tokens) == (
        bill.total,
        bill.read,
        bill.written,
    )
    assert usage.cache_read_tokens > 0
    assert usage.output_tokens > usage.reasoning_tokens


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: Target("antropic/claude"), "Did you mean 'anthropic'"),
        (lambda: Target("gpt-5.6"), "provider/model"),
        (lambda: Target(GPT, profile={"marker": 1}), "no field 'marker'"),
        (lambda: Request(GPT, "Hi"), r"\[User\(text\)\]"),
        (lambda: Request(GPT, [User("Hi"), {"role": "user"}]), r"messages\[1\].*from_openai"),
        (lambda: Request(GPT, [], reasoning="hard"), "no effort"),
        (lambda: Request(GPT, [], tools=TOOLS * 2), "repeats the name"),
        (lambda: ToolResult("a", {"ok": True}), "json.dumps"),
        (lambda: User(ToolCall("a", "read")), "not ToolCall"),
        (lambda: Tool("read\n"), "printable characters"),
        (lambda: standard.render(ask(CLAUDE, [User("a"), Assistant("b"), User("")])), "is blank"),
        (lambda: Request(GPT, [], output={"type": "json_object"}), "the schema itself"),
        (lambda: Request(GPT, [], temperature="hot"), "must be numbers"),
        (lambda: Target(GPT, profile={"prefix_binding": "reject"}), "none, drops, rejects"),
        (lambda: Assistant("a", usage=None), "takes a Usage"),
        (lambda: Image.read("missing.png"), "cannot be read"),
        (lambda: Image(b"x"), "media_type"),
        (lambda: standard.render(ask(GPT, tool_choice="write")), "does not have"),
        (lambda: standard.render(ask(CLAUDE, OPENING[:1])), "Add a User message"),
        (lambda: standard.render(OPENING), "must be a Request"),
    ],
)
def test_bad_input_says_how_to_fix_it(build, message):
    with pytest.raises(midline.MidlineError, match=message):
        build()


@pytest.mark.parametrize("target", [GPT, DEEPSEEK])
def test_a_failed_result_says_so_where_the_format_has_no_flag(target):
    history = [OPENING[1], Assistant(ToolCall("a", "read")), ToolResult("a", "denied", is_error=1)]
    assert b"Error: denied" in standard.render(ask(target, midline.loads(midline.dumps(history)))).content
