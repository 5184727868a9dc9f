"""The official SDKs read the replies, and the fake takes back what they make of them."""

import httpx2
import pytest
from fake_wire import CLAUDE, GEMINI, GPT, LOOKUP

from midline.testing.fake import FakeProvider

anthropic = pytest.importorskip("anthropic")
genai = pytest.importorskip("google.genai")
openai = pytest.importorskip("openai")

pytestmark = pytest.mark.parametrize("streamed", [False, True])

ASK = {"role": "user", "content": "Hi"}
ARGUMENTS = LOOKUP.calls[0]


@pytest.fixture
def fake():
    return FakeProvider([LOOKUP])


def sdk(client, fake):
    http = httpx2.Client(transport=fake.transport)
    return client(
        api_key="none",
        base_url="https://provider.test/v1",
        http_client=http,
        _strict_response_validation=True,
    )


def test_anthropic(fake, streamed):
    messages = sdk(anthropic.Anthropic, fake).messages
    request = {"model": CLAUDE, "max_tokens": 100}
    if streamed:
        with messages.stream(messages=[ASK], **request) as stream:
            reply = stream.get_final_message()
    else:
        reply = messages.create(messages=[ASK], **request)
    thinking, said, call = reply.content
    assert (thinking.thinking, said.text, call.input) == (LOOKUP.reasoning, LOOKUP.text, ARGUMENTS.parsed)
    assert (reply.stop_reason, reply.usage.input_tokens) == ("tool_use", fake.exchanges[0].bill.uncached)
    result = {"role": "user", "content": [{"type": "tool_result", "tool_use_id": call.id}]}
    messages.create(messages=[ASK, reply.to_param(), result], **request)
    assert fake.exchanges[1].reasoning_kept == 1


def test_responses(fake, streamed):
    responses = sdk(openai.OpenAI, fake).responses
    if streamed:
        with responses.stream(model=GPT, input="Hi") as stream:
            deltas = [event.delta for event in stream if event.type.endswith(".delta")]
            reply = stream.get_final_response()
        assert len(deltas) > 6
        assert "".join(deltas) == LOOKUP.reasoning + LOOKUP.text + ARGUMENTS.json
    else:
        reply = responses.create(model=GPT, input="Hi")
    assert (reply.output_text, reply.usage.input_tokens) == (LOOKUP.text, fake.exchanges[0].bill.total)
    result = {"type": "function_call_output", "call_id": reply.output[2].call_id, "output": "ok"}
    responses.create(model=GPT, input=[ASK, *reply.output, result])
    assert fake.exchanges[1].reasoning_kept == 1


@pytest.mark.parametrize(
    ("model", "field"),
    [("deepseek-v4", "reasoning_content"), (f"anthropic/{CLAUDE}", "reasoning"), ("gpt-5", None)],
)
def test_chat(fake, streamed, model, field):
    completions = sdk(openai.OpenAI, fake).chat.completions
    if streamed:
        with completions.stream(
            model=model, messages=[ASK], stream_options={"include_usage": True}
        ) as stream:
            reply = stream.get_final_completion()
    else:
        reply = completions.create(model=model, messages=[ASK])
    said = reply.choices[0].message
    assert (said.content, said.tool_calls[0].function.arguments) == (LOOKUP.text, ARGUMENTS.json)
    assert said.model_extra[field] == LOOKUP.reasoning if field else not said.model_extra
    assert reply.usage.prompt_tokens == fake.exchanges[0].bill.total


def test_gemini(fake, streamed):
    with (
        fake.serve() as url,
        genai.Client(api_key="none", vertexai=False, http_options={"base_url": url}) as client,
    ):
        chat = client.chats.create(model=GEMINI)
        chunks = list(chat.send_message_stream("Hi")) if streamed else [chat.send_message("Hi")]
        parts = [part for chunk in chunks for part in chunk.parts]
        call = parts[-1].function_call
        chat.send_message(
            genai.types.Part(function_response={"id": call.id, "name": call.name, "response": {}})
        )
    assert "".join(part.text or "" for part in parts) == LOOKUP.reasoning + LOOKUP.text
    assert call.args == ARGUMENTS.parsed
    assert chunks[-1].usage_metadata.prompt_token_count == fake.exchanges[0].bill.total
    assert fake.exchanges[1].reasoning_kept == 1
