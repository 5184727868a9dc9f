"""Each rule, as a request that breaks it and a fragment of the refusal. None stands for acceptance."""

import base64

import pytest
from fake_wire import BREAK, CLAUDE, GEMINI, HEADERS, MARK, MARK_1H, MODELS, Talk, message, text

from midline.testing.fake import FakeProvider

HI, SAID = message("user", text()), message("assistant", text())
SCHEMA = {"type": "object"}
OLD_CLAUDE = "claude-sonnet-4-5"


def case(fragment, *history, model=None, headers=None, **settings):
    return pytest.param(fragment, history, model, headers, settings, id=fragment or "accepted")


def cases(api, *rows):
    return [pytest.param(api, *row.values, id=f"{api}-{row.id}") for row in rows]


def use(name="a", **fields):
    return {"type": "tool_use", "id": name, "name": "f", "input": {}, **fields}


def result(name="a", **fields):
    return {"type": "tool_result", "tool_use_id": name, "content": "ok", **fields}


def loop(*answer, calls=None):
    return HI, message("assistant", *(calls or [use()])), message("user", *answer)


def system(*content, **fields):
    return message("system", *(content or [text()]), **fields)


def thinking(kind, **fields):
    return {"thinking": {"type": kind, **fields}}


def image(side, media_type="image/png"):
    header = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR" + side.to_bytes(4) * 2
    source = {"type": "base64", "media_type": media_type, "data": base64.b64encode(header).decode()}
    return {"type": "image", "source": source}


CLEARED = {"clear_at": "next_user_message"}
THOUGHT = {"type": "thinking", "thinking": "", "signature": "c2ln"}
V2023 = {"anthropic-version": "2023-06-01"}
DOCUMENT = {"type": "document", "source": {"type": "text", "data": "x"}}

ANTHROPIC = cases(
    "anthropic",
    case(None, *loop(result(), text("ambient"))),
    case(None, *loop(result(content=[text(), text("ambient")]))),
    case(None, *loop(result()), *loop(result())),
    case(None, *loop(result(status="running")), SAID, message("user", result(status="completed"))),
    case("ids were found without `tool_result`", *loop(text())),
    case("ids were found without `tool_result`", *loop(text(), result())),
    case("unexpected `tool_use_id`", message("user", result())),
    case("must have a single result", *loop(result(), result())),
    case("ids must be unique", *loop(result(), calls=[use(), use()])),
    case("id: String should match", *loop(result("a:0"), calls=[use("a:0")])),
    case("valid dictionary", *loop(result(), calls=[use(input="{}")])),
    case("exclude each other", *loop(result(status="failed", is_error=True))),
    case("list must be non-empty", *loop(result(content=[]))),
    case("cannot be in a user message", message("user", use())),
    case("cannot be empty if `is_error`", *loop(result(content="", is_error=True))),
    case("must be type `text`", *loop(result(content=[DOCUMENT], is_error=True))),
    case("at most 200", *loop(result(), calls=[use() | {"name": "f" * 201}])),
    case("final block", HI, message("assistant", THOUGHT), HI),
    case("without a corresponding result", HI, message("assistant", use(type="server_tool_use")), HI),
    case(None, message("user", image(8000))),
    case("8000 pixels", message("user", image(8001))),
    case("2000 pixels", message("user", *[image(2001)] * 21)),
    case("does not match the provided", message("user", image(1, "image/jpeg"))),
    case("should be one of", message("user", image(1, "image/bmp"))),
    case("must have non-empty content", message("user")),
    case("must be non-empty", message("user", text(), text(" "))),
    case("must be non-empty", HI, message("assistant", text(" ")), HI),
    case("must be non-empty", *loop(result(), calls=[text(""), use()])),
    case(None, *loop(result(), calls=[text("\n\n"), use()])),
    case("at least one message", messages=[]),
    case("max_tokens", max_tokens=-1),
    case("Unexpected role", message("tool", text())),
    case(None, message("user", *[text(**MARK_1H)] * 2, *[text(**MARK)] * 2)),
    case("A maximum of 4", message("user", *[text(**MARK)] * 5)),
    case("A maximum of 4", message("user", *[text(**MARK)] * 4, text()), **MARK),
    case("must not come after", message("user", text(**MARK_1H)), system=[text(**MARK)]),
    case("top-level ttl differs", message("user", text(**MARK_1H)), **MARK),
    case("'5m' or '1h'", cache_control={"type": "ephemeral", "ttl": "12h"}),
    case("'ephemeral'", cache_control={"mode": "explicit"}),
    case("for empty text blocks", message("user", text("", **MARK))),
    case("cache_control: Extra inputs", HI, message("assistant", THOUGHT | MARK), HI),
    case("Invalid `signature`", HI, message("assistant", THOUGHT | {"signature": ""}, text()), HI),
    case(None, HI, system(), system(**CLEARED), SAID, HI, headers=HEADERS),
    case(None, HI, system(), model="claude-sonnet-5"),
    case(None, HI, system(), model="claude-opus-7"),
    case("role 'system' is not supported", HI, system(), model="claude-opus-4-7"),
    case("must follow a user message", system(), HI),
    case("must be last or be followed", HI, system(), HI),
    case("takes only text", HI, system({"type": "tool_addition"}, **CLEARED)),
    case("on a turn-scoped system message", HI, system(text(**MARK), **CLEARED)),
    case("clear_at: Extra inputs", HI | CLEARED),
    case("clear_at: Input should be", HI, system(clear_at="later")),
    case("clear_at: Extra inputs", HI, system(**CLEARED), headers=V2023),
    case("block_binding: Extra", headers=V2023, **thinking("adaptive", block_binding={"a": 1})),
    case("block_binding: Extra", model="claude-opus-5", **thinking("disabled", block_binding={})),
    case("Unexpected value(s)", headers=V2023 | {"Anthropic-Beta": "nonsense"}),
    case("header is required", headers={}),
    case("not a valid version", headers={"anthropic-version": "1"}),
    case("in API version", model=OLD_CLAUDE, headers=HEADERS, temperature=0),
    case("assistant `document`", HI, message("assistant", DOCUMENT), HI, headers=HEADERS),
    case("`citations` on user text", message("user", text(citations=[{}])), headers=HEADERS),
    case(None, model=OLD_CLAUDE, headers=V2023, temperature=0),
    case("`top_k` is deprecated", headers=V2023, top_k=5),
    case("thinking.type.enabled", **thinking("enabled", budget_tokens=1024)),
    case("thinking.type.adaptive", model="claude-sonnet-4-20250514", **thinking("adaptive")),
    case("thinking.type.disabled", model="claude-fable-5", **thinking("disabled")),
    case("thinking.type.between_tools", **thinking("between_tools")),
    case(None, model="claude-sonnet-5-5", **thinking("between_tools")),
    case("equal to 1024", model=OLD_CLAUDE, **thinking("enabled", budget_tokens=1000)),
    case("must be greater than `thinking", model=OLD_CLAUDE, **thinking("enabled", budget_tokens=2000)),
    case("effort level", model=OLD_CLAUDE, output_config={"effort": "xhigh"}),
    case('"any" are not supported', tool_choice={"type": "any"}),
    case(
        '"any" are not',
        model=OLD_CLAUDE,
        tool_choice={"type": "any"},
        **thinking("enabled", budget_tokens=1024),
    ),
    case("prefill", HI, SAID),
    case(None, HI, SAID, model="local"),
    case(None, HI, message("assistant", use(type="server_tool_use"))),
    case("trailing whitespace", HI, message("assistant", text("Hi ")), model=OLD_CLAUDE),
    case("at the top level", tools=[{"name": "f", "input_schema": SCHEMA | {"anyOf": []}}]),
    case("should be 'object'", tools=[{"name": "f", "input_schema": {}}]),
    case("name: String should match", tools=[{"name": "a.b", "input_schema": SCHEMA}]),
    case("names must be unique", tools=[{"name": "f", "input_schema": SCHEMA}] * 2),
    case("function: Extra", tools=[{"type": "function", "function": {}}]),
    case("prompt_cache_key: Extra", prompt_cache_key="k"),
    case("reasoning_content: Extra", HI | {"reasoning_content": ""}),
    case("prompt_cache_breakpoint: Extra", message("user", text(**BREAK))),
    case("expected tags", message("user", text(type="input_text"))),
    case("not valid JSON", message("user", text("\ud83d"))),
    case("role: Field required", {"content": "Hi"}),
    case("wrong type", "Hi"),
)

ASK, ANSWER = {"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}
CALL = {"type": "function_call", "call_id": "a", "name": "f", "arguments": "{}"}
OUTPUT = {"type": "function_call_output", "call_id": "a", "output": "ok"}
REASONING = {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "x"}
REPLY = ANSWER | {"id": "msg_1"}
INPUT_TEXT = text(type="input_text")


RESPONSES = cases(
    "responses",
    case(None, ASK, CALL, OUTPUT, CALL, OUTPUT),
    case(None, OUTPUT, previous_response_id="resp_1"),
    case("No tool output found for function call", ASK, CALL),
    case("No tool call found", ASK, OUTPUT),
    case("No tool output found for tool call", ASK, CALL, ANSWER, OUTPUT, model="deepseek-v4"),
    case("Duplicate function call", ASK, CALL, CALL, OUTPUT),
    case("Duplicate item found", ASK, REPLY, REPLY),
    case("too long", ASK, CALL | {"call_id": "a" * 65}),
    case("empty string", ASK, CALL | {"call_id": ""}),
    case("expected a string", ASK, CALL | {"arguments": {}}),
    case("begins with 'fc'", ASK, CALL | {"id": "toolu_1"}, OUTPUT),
    case(None, ASK, REASONING, REPLY, ASK),
    case("required following item", ASK, REASONING),
    case("required following item", ASK, REASONING, ANSWER, ASK),
    case("not found", ASK, REASONING | {"encrypted_content": None}, REPLY, store=False),
    case("summary", ASK, REASONING | {"summary": None}, REPLY),
    case("can only be provided to", ASK, REASONING, REPLY, model="gpt-4.1"),
    case("'input'", input=[], instructions="Hi"),
    case("not a part of user", HI),
    case("not a part of assistant", ASK, message("assistant", INPUT_TEXT)),
    case("'tool'", {"role": "tool", "content": "ok"}),
    case(None, message("user", INPUT_TEXT | BREAK), prompt_cache_options={"ttl": "12h"}),
    case("breakpoint is not supported", message("user", INPUT_TEXT | BREAK), model="gpt-5.5"),
    case("options is not supported", model="o3", prompt_cache_options={}),
    case("options.mode", prompt_cache_options={"mode": "auto"}),
    case("Invalid value for", message("user", INPUT_TEXT | {"prompt_cache_breakpoint": {}})),
    case("Unknown parameter", ASK, message("assistant", text(type="output_text", **BREAK))),
    case("cache_control", message("user", INPUT_TEXT | MARK)),
    case("'max_tokens'", max_tokens=5),
    case("'thinking'", thinking={}),
    case("tool_calls", ASK, ANSWER | {"tool_calls": []}),
    case("'none' is not supported", reasoning={"effort": "none"}),
    case("reasoning effort is not supported", model="gpt-4o", reasoning={"effort": "low"}),
    case("all_turns", model="gpt-5.2", reasoning={"context": "all_turns"}),
    case("'temperature' is not supported", temperature=0.5),
    case(None, model="gpt-5.6", temperature=0.5, reasoning={"effort": "none"}),
    case("below minimum", temperature=-1),
    case("above maximum", top_p=2),
    case("tools[0].name", tools=[{"type": "function", "function": {}}]),
    case("does not match pattern", tools=[{"type": "function", "name": "a.b"}]),
    case("MIME type", message("user", {"type": "input_file", "file_data": "data:audio/mpeg;base64,"})),
)

TOOLS = [{"type": "function", "function": {"name": "f"}}]


def calling(*ids, arguments="{}", **fields):
    calls = [
        {"id": name, "type": "function", "function": {"name": "f", "arguments": arguments}} for name in ids
    ]
    return {"role": "assistant", "tool_calls": calls, **fields}


def round_trip(name="a", content="ok", **fields):
    return ASK, calling(name, **fields), {"role": "tool", "tool_call_id": name, "content": content}


CHAT = cases(
    "chat",
    case("must be followed by tool messages", ASK, calling("a"), ASK),
    case("preceeding message", ASK, round_trip()[-1]),
    case("Duplicate value", ASK, calling("a", "a")),
    case("must be a string", *round_trip(arguments={})),
    case("must be a JSON object", *round_trip(arguments='{"a', reasoning_content="")),
    case("unknown variant `image_url`", message("user", {"type": "image_url", "image_url": {"url": "a"}})),
    case("got null", ASK, {"role": "assistant"}),
    case("empty array", messages=[]),
    case("'model'", {"role": "model", "content": "Hi"}),
    case("'tool_result'", message("user", result())),
    case("tools[0].function", tools=[{"type": "function", "name": "f"}]),
    case("string_above_max_length", *round_trip("a" * 41), model="gpt-4o"),
    case("empty array", ASK, ANSWER | {"tool_calls": []}, model="gpt-4o"),
    case("take only text", *round_trip(content=[{"type": "image_url"}]), model="gpt-4o"),
    case("either text or image_url", message("user", {"type": "input_audio"}), model="gpt-5"),
    case("does not support 'system'", system(), model="o1-mini"),
    case("Function tools with reasoning_effort", model="gpt-5.6", tools=TOOLS),
    case("Function tools with reasoning_effort", model="gpt-5.4", tools=TOOLS, reasoning_effort="low"),
    case("Function tools with reasoning_effort", model="gpt-6.1-terra", tools=TOOLS, reasoning_effort="none"),
    case(None, model="gpt-5.6", tools=TOOLS, reasoning_effort="none"),
    case("'max'", model="gpt-5.6", reasoning_effort="max"),
    case("max_completion_tokens", model="o3", max_tokens=5),
    case("'instructions'", model="gpt-4o", instructions="Hi"),
    case("options.ttl", model="gpt-5.6", prompt_cache_options={"ttl": "12h"}),
    case("cache_control", message("user", text(**MARK)), model="gpt-5.6"),
    case("reasoning_content", *round_trip(reasoning_content=""), model="gpt-5.6"),
    case(None, message("user", text(**MARK)), model="openai/gpt-5.6", tools=TOOLS),
    case("A maximum of 4", message("user", *[text(**MARK)] * 5), model=f"anthropic/{CLAUDE}"),
    case("must be passed back", *round_trip()),
    case(None, *round_trip(reasoning_content="")),
    case(None, *round_trip(), ANSWER, ASK),
    case(None, *round_trip(), **thinking("disabled")),
    case("this tool_choice", tool_choice="required"),
    case("length of 9", *round_trip(), model="mistral-large"),
    case("after role 'tool'", *round_trip("abcdefghi"), ASK, model="mistral-large"),
    case("missing a thought_signature", *round_trip(), model=GEMINI),
)


def content(role, *parts):
    return {"role": role, "parts": list(parts)}


def function_call(name="f", signature="c2ln", **fields):
    return {"function_call": {"name": name, **fields}, "thought_signature": signature}


def response(name="f", **fields):
    return {"functionResponse": {"name": name, "response": {}, **fields}}


WORDS = {"text": "Hi"}
QUESTION = content("user", WORDS)


def step(*parts, calls=None):
    return QUESTION, content("model", *(calls or [function_call()])), content("user", *parts)


def declared(**fields):
    return [{"function_declarations": [{"name": "f", **fields}]}]


UNSIGNED = function_call("g", signature=None)

GEMINI_CASES = cases(
    "gemini",
    case(None, *step(response(), response("g"), calls=[function_call(), UNSIGNED])),
    case("number of function response parts", *step(response(), response())),
    case("in call order", *step(response("g"), response(), calls=[function_call(), UNSIGNED])),
    case("in call order", *step(response(), calls=[function_call(id="a")])),
    case("function call turn comes", *step(response())[1:]),
    case("function response turn comes", content("user", response())),
    case(None, QUESTION, content("model", WORDS), *step(response())[1:]),
    case("ending with a model turn", *step(response(), WORDS)),
    case("ending with a model turn", QUESTION, content("model", WORDS)),
    case(None, QUESTION, content("model", WORDS), model="gemini-3.5-flash"),
    case("missing a thought_signature", *step(response("g"), calls=[UNSIGNED])),
    case(None, *step(response("g"), calls=[UNSIGNED]), QUESTION),
    case(None, *step(response("g"), calls=[UNSIGNED]), model="gemini-2.5-pro"),
    case("contents is not specified", contents=[]),
    case("parts must not be empty", content("user")),
    case("oneof field", QUESTION, content("model", {"thoughtSignature": "c2ln"}), QUESTION),
    case("valid role", content("system", WORDS)),
    case("function_call.args", *step(response(), calls=[function_call(args="{}")])),
    case("function_response.response", *step(response(response="ok"))),
    case("`$ref`", *step(response(response={"output": [{"$ref": "#/a"}]}))),
    case("cacheControl", content("user", WORDS | MARK)),
    case("cacheControl", system_instruction={"parts": [WORDS | MARK]}),
    case('"stream"', stream=True),
    case("function name", tools=declared(name="1f")),
    case('"strict"', tools=declared(strict=True)),
    case("additionalProperties", tools=declared(parameters={"items": {"additionalProperties": False}})),
    case("without function_declarations", toolConfig={"functionCallingConfig": {"mode": "ANY"}}),
    case("can not be used with tools", cachedContent="c", tools=declared()),
    case("CachedContent is not supported", cachedContent="c", model="gemini-4-pro"),
    case(
        "Thinking level",
        model="gemini-2.5-pro",
        generationConfig={"thinkingConfig": {"thinkingLevel": "LOW"}},
    ),
)


@pytest.mark.parametrize(
    ("api", "fragment", "history", "model", "headers", "settings"),
    ANTHROPIC + RESPONSES + CHAT + GEMINI_CASES,
)
def test_rule(api, fragment, history, model, headers, settings):
    talk = Talk(api, model, **settings)
    talk.history = list(history) or talk.history
    refusal = FakeProvider().judge(
        api, talk.body, model=model or MODELS[api], headers=headers, signatures=False
    )
    if fragment is None:
        assert refusal is None
    else:
        assert fragment in (refusal or "")
