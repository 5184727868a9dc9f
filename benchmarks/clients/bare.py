"""The floor: `orjson.dumps` of a ready body, and an httpx2 POST."""

import httpx2
import orjson
from workload import MODELS, QUESTION, SCHEMA, step


class Client:
    def __init__(self, api, url):
        self.api, self.http = api, httpx2.Client()
        self.url = url + ("/v1/messages" if api == "anthropic" else "/v1/responses")

    def history(self, steps):
        return [
            {"role": "user", "content": QUESTION},
            *(m for number in range(steps) for m in self.messages(number)),
        ]

    def extended(self, history, number):
        return history + self.messages(number)

    def messages(self, number):
        new = step(number)
        if self.api == "responses":
            return [
                *new.items(),
                {"type": "function_call_output", "call_id": new.call_id, "output": new.result},
            ]
        result = {"type": "tool_result", "tool_use_id": new.call_id, "content": new.result}
        return [{"role": "assistant", "content": new.blocks()}, {"role": "user", "content": [result]}]

    def call(self, history):
        if self.api == "anthropic":
            body = {
                "max_tokens": 1000,
                "tools": [{"name": "read", "input_schema": SCHEMA}],
                "messages": history,
            }
        else:
            body = {"tools": [{"type": "function", "name": "read", "parameters": SCHEMA}], "input": history}
        body["model"] = MODELS[self.api]
        return self.http.post(self.url, content=orjson.dumps(body), headers={"authorization": "Bearer key"})
