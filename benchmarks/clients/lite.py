"""LiteLLM's `completion`, which reaches Responses through its Chat bridge."""

import litellm
from workload import MODELS, QUESTION, SCHEMA, SYSTEM, step


class Client:
    def __init__(self, api, url):
        self.api = api
        prefix, path = ("anthropic", "") if api == "anthropic" else ("openai/responses", "/v1")
        tools = [
            {
                "type": "function",
                "function": {"name": "read", "description": "Read a file.", "parameters": SCHEMA},
            }
        ]
        self.options = {
            "model": f"{prefix}/{MODELS[api]}",
            "api_base": url + path,
            "api_key": "key",
            "tools": tools,
        }

    def history(self, steps):
        opening = [{"role": "system", "content": SYSTEM}, {"role": "user", "content": QUESTION}]
        return opening + [message for number in range(steps) for message in self.extended([], number)]

    def extended(self, history, number):
        new = step(number)
        call = {
            "id": new.call_id,
            "type": "function",
            "function": {"name": "read", "arguments": new.arguments},
        }
        state = (
            {"thinking_blocks": new.blocks()[:1]}
            if self.api == "anthropic"
            else {"reasoning_items": new.items()[:1]}
        )
        turn = {"role": "assistant", "content": None, "tool_calls": [call], **state}
        return [*history, turn, {"role": "tool", "tool_call_id": new.call_id, "content": new.result}]

    def call(self, history):
        return litellm.completion(messages=history, **self.options)

    def stream(self, history):
        chunks = litellm.completion(messages=history, stream=True, **self.options)
        return sum(bool(chunk.choices and chunk.choices[0].delta.content) for chunk in chunks)
