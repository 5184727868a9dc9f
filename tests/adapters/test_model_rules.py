"""Settings that a model is known to refuse become ones that it takes."""

import pytest

import midline
from midline import InvalidRequest, ProviderTool, Request, Target, User

from support import TOOLS, codes

ABSENT = object()
LEVEL = "generationConfig.thinkingConfig.thinkingLevel"
SEARCH = ProviderTool("gemini", {"googleSearch": {}})


def render(target, **settings):
    return midline.standard().render(Request(target, [User("Hi")], **settings))


def found(body, path):
    for key in path.split("."):
        body = body.get(key, ABSENT) if body is not ABSENT else ABSENT
    return body


@pytest.mark.parametrize(
    ("target", "settings", "path", "sent"),
    [
        ("gemini/gemini-3.8-flash", {"reasoning": "none"}, LEVEL, "LOW"),
        ("gemini/gemini-3.7-flash", {"reasoning": "minimal"}, LEVEL, "LOW"),
        ("gemini/gemini-flash-latest", {"reasoning": "minimal"}, LEVEL, "LOW"),
        ("gemini/gemma-4-31b-it", {"reasoning": "none"}, LEVEL, "MINIMAL"),
        ("gemini/gemini-2.5-pro", {"reasoning": 5}, "generationConfig.thinkingConfig.thinkingBudget", 128),
        ("kimi/kimi-k2.7-code", {"reasoning": "none"}, "thinking", ABSENT),
        ("kimi/kimi-k3", {"temperature": 0}, "temperature", ABSENT),
        ("kimi/kimi-k2.6", {"tools": TOOLS, "tool_choice": "required"}, "tool_choice", "auto"),
        ("kimi/kimi-k3", {"tools": TOOLS, "tool_choice": "read"}, "tool_choice", "required"),
        ("glm/glm-5.3", {"reasoning": "none"}, "thinking.type", "enabled"),
        ("groq/openai/gpt-oss-120b", {"reasoning": "none"}, "reasoning_effort", "low"),
        ("groq/openai/gpt-oss-120b", {"reasoning": "xhigh"}, "reasoning_effort", "high"),
        ("mistral/mistral-medium-latest", {"reasoning": "low"}, "reasoning_effort", "high"),
        ("mistral/mistral-small-latest", {"temperature": 0, "top_p": 0.5}, "top_p", 1),
        ("openrouter/openai/gpt-oss-120b", {"reasoning": "none"}, "reasoning.effort", "low"),
        ("openrouter/~openai/gpt-sol-latest", {"reasoning": "none"}, "reasoning.effort", "low"),
        ("openai/gpt-5.5-pro", {"reasoning": "low"}, "reasoning.effort", "medium"),
        ("openai/gpt-5.4-pro", {"temperature": 0}, "temperature", ABSENT),
        ("openai/gpt-daybreak-blue-latest", {"temperature": 0}, "temperature", ABSENT),
        ("openai/gpt-5.6", {"max_tokens": 5}, "max_output_tokens", 16),
        (
            Target("openai/gpt-5.5", api="chat"),
            {"tools": TOOLS, "reasoning": "low"},
            "reasoning_effort",
            ABSENT,
        ),
        (Target("openai/o3", api="chat"), {"stop": ["."]}, "stop", ABSENT),
        (Target("azure/gpt-5.6", base_url="https://example.com"), {"temperature": 0}, "temperature", ABSENT),
        ("anthropic/claude-haiku-4-5", {"temperature": 0.2, "top_p": 0.9}, "top_p", ABSENT),
        ("anthropic/claude-haiku-4-5", {"stop": ["\n", "END"]}, "stop_sequences", ["END"]),
        (Target("openai/gpt-4o", api="chat"), {"stop": [*"abcde"]}, "stop", [*"abcd"]),
        ("anthropic/claude-haiku-4-5", {"temperature": 1.5}, "temperature", 1),
        ("anthropic/claude-haiku-4-5", {"max_tokens": 100_000}, "max_tokens", 64_000),
    ],
)
def test_a_refused_setting_is_changed_with_a_note(target, settings, path, sent):
    wire = render(target, **settings)
    assert found(wire.body, path) == sent
    assert codes(wire) == ["setting.changed"]


@pytest.mark.parametrize(
    ("target", "settings", "path", "sent"),
    [
        ("gemini/gemini-4-neon", {"reasoning": "xhigh"}, LEVEL, "XHIGH"),
        (
            "gemini/gemini-3.8-flash",
            {"tools": [*TOOLS, SEARCH]},
            "toolConfig.includeServerSideToolInvocations",
            True,
        ),
        ("kimi/kimi-k3", {"reasoning": "low"}, "reasoning_effort", "low"),
        ("kimi/kimi-k3", {"reasoning": "low"}, "thinking", ABSENT),
        ("glm/glm-5.3", {"reasoning": "low"}, "reasoning_effort", "low"),
        ("deepseek/deepseek-v4-pro", {"reasoning": "max"}, "reasoning_effort", "max"),
        ("openai/gpt-6.1-terra", {"reasoning": "none"}, "reasoning.effort", "none"),
        ("anthropic/claude-sonnet-5-5", {"reasoning": "none"}, "thinking.type", "between_tools"),
    ],
)
def test_an_accepted_setting_is_sent_in_the_models_words(target, settings, path, sent):
    wire = render(target, **settings)
    assert found(wire.body, path) == sent
    assert codes(wire) == []


def test_built_in_tools_give_way_to_functions_where_the_two_cannot_mix():
    wire = render("gemini/gemini-2.5-flash", tools=[*TOOLS, SEARCH])
    assert [list(tool) for tool in wire.body["tools"]] == [["functionDeclarations"]]
    assert codes(wire) == ["tool.dropped"]


def test_a_model_that_calls_no_tools_on_chat_names_the_other_api():
    with pytest.raises(InvalidRequest, match="api='responses'"):
        render(Target("openai/gpt-6.1-sol", api="chat"), tools=TOOLS)


def test_an_answers_schema_gives_way_to_functions_where_the_two_cannot_mix():
    wire = render("gemini/gemini-2.5-flash", tools=TOOLS, output={"type": "object", "title": "Verdict"})
    assert ("generationConfig" in wire.body, codes(wire)) == (False, ["schema.changed"])
    assert "Verdict" in str(wire.body["systemInstruction"])


@pytest.mark.parametrize(("model", "roles"), [("gemma-3-27b-it", ["user"]), ("qwen3", ["user", "user"])])
def test_user_messages_are_joined_for_a_template_that_wants_turns_to_alternate(model, roles):
    wire = midline.standard().render(Request(f"vllm/{model}", [User("One."), User("Two.")]))
    assert [message["role"] for message in wire.body["messages"]] == roles
    assert b"Two." in wire.content


@pytest.mark.parametrize(("provider", "sent"), [("anthropic", 2), ("foundry", 1), ("vertex_ai", 0)])
def test_a_cloud_gets_no_media_that_it_cannot_fetch(provider, sent):
    media = [
        midline.Image(url="https://example.com/a.png"),
        midline.File(file_id="file_1", media_type="application/pdf"),
    ]
    wire = midline.standard().render(Request(f"{provider}/claude-sonnet-5-6", [User(media)]))
    assert (wire.content.count(b'"source"'), len(wire.notes)) == (sent, 2 - sent)
