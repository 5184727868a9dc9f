"""The vendors' SDKs as readers of a reply."""

import json
import warnings

import httpx2
import pytest

import midline
from midline.testing import MemoryStore

HI = [{"role": "user", "content": "Hi"}]
MODELS = {
    "anthropic": "claude-sonnet-5-6",
    "responses": "gpt-5.6",
    "chat": "gpt-5.6",
    "gemini": "gemini-3.5-flash",
}


def client_on(provider, pipeline=None, **options):
    """midline's client, in front of a fake provider or a function from a request to a response."""
    transport = getattr(provider, "transport", None) or httpx2.MockTransport(provider)
    pipeline = (pipeline or midline.standard()).replace(client=httpx2.Client(transport=transport))
    return midline.http_client(pipeline, **{"store": MemoryStore()} | options)


def sdk(api, http_client, key="key", **options):
    if api == "gemini":
        genai = pytest.importorskip("google.genai")
        return genai.Client(api_key=key, http_options={"httpx_client": http_client, **options})
    module = pytest.importorskip("anthropic" if api == "anthropic" else "openai")
    kind = module.Anthropic if api == "anthropic" else module.OpenAI
    return kind(api_key=key, http_client=http_client, **{"max_retries": 0} | options)


def reply_by_sdk(api, http_client, *, stream, model=None):
    """A reply as the SDK's own helper puts it together, as JSON data."""
    client, model = sdk(api, http_client), model or MODELS[api]
    with warnings.catch_warnings(action="ignore"):
        if api == "gemini":
            ask = client.models.generate_content_stream if stream else client.models.generate_content
            answer = ask(model=model, contents="Hi")
            return [
                chunk.model_dump(mode="json", exclude_none=True) for chunk in (answer if stream else [answer])
            ]
        methods, options = {
            "anthropic": lambda: (client.beta.messages, {"messages": HI, "max_tokens": 2000}),
            "responses": lambda: (client.responses, {"input": "Hi"}),
            "chat": lambda: (client.chat.completions, {"messages": HI}),
        }[api]()
        if not stream:
            return methods.create(model=model, **options).model_dump(mode="json", exclude_none=True)
        if api == "chat":
            options["stream_options"] = {"include_usage": True}
        with methods.stream(model=model, **options) as events:
            if api == "anthropic":
                whole = events.get_final_message()
            elif api == "responses":
                whole = [event.response for event in events if hasattr(event, "response")][-1]
            else:
                whole = events.until_done().current_completion_snapshot
        return whole.model_dump(mode="json", exclude_none=True)


def said(api, reply):
    """The text, the reasoning without its spaces, and each call's name and arguments."""
    if api == "gemini":
        parts = [
            p for chunk in reply for c in chunk.get("candidates", ()) for p in c["content"].get("parts", ())
        ]
        texts = [("reasoning" if part.get("thought") else "text", part.get("text", "")) for part in parts]
        calls = [(c["name"], c.get("args", {})) for part in parts if (c := part.get("function_call"))]
    elif api == "anthropic":
        blocks = reply["content"]
        texts = [("text", b.get("text", "")) for b in blocks] + [
            ("reasoning", b.get("thinking", "")) for b in blocks
        ]
        calls = [(block["name"], block["input"]) for block in blocks if block["type"] == "tool_use"]
    elif api == "responses":
        items = reply["output"]
        kinds = {"message": "text", "reasoning": "reasoning"}
        pieces = [
            (kinds.get(i["type"]), p) for i in items for p in (*i.get("summary", ()), *i.get("content", ()))
        ]
        texts = [(kind, piece.get("text") or piece.get("refusal", "")) for kind, piece in pieces]
        calls = [(i["name"], json.loads(i["arguments"])) for i in items if i["type"] == "function_call"]
    else:
        message = reply["choices"][0]["message"]
        texts = [("text", message.get("content", "")), ("reasoning", message.get("reasoning_content", ""))]
        functions = [call["function"] for call in message.get("tool_calls", ())]
        calls = [(function["name"], json.loads(function["arguments"])) for function in functions]
    text, reasoning = (
        "".join(text for kind, text in texts if kind == wanted) for wanted in ("text", "reasoning")
    )
    return text, "".join(reasoning.split()), calls
