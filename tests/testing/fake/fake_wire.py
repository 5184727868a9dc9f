"""A conversation in raw JSON for each format, so that these tests use nothing of midline but the fake."""

import copy

import httpx2

from midline.testing.fake import Call, FakeProvider, Say

CLAUDE, GPT, GEMINI = "claude-opus-5-6", "gpt-6.2", "gemini-3.6-flash"
MODELS = {"anthropic": CLAUDE, "responses": GPT, "chat": "deepseek-v4", "gemini": GEMINI}
BINDING_BETA = "thinking-binding-controls-2026-08-01"
CLEAR_BETA = "mid-conversation-system-clear-at-2026-08-21"
HEADERS = {"anthropic-version": "2026-10-21", "anthropic-beta": f"{BINDING_BETA}, {CLEAR_BETA}"}
MARK = {"cache_control": {"type": "ephemeral"}}
MARK_1H = {"cache_control": {"type": "ephemeral", "ttl": "1h"}}
BREAK = {"prompt_cache_breakpoint": {"mode": "explicit"}}
LOOKUP = Say("Looking it up.", reasoning="I need the tool.", calls=[Call("lookup", {"city": "Zürich"})])
_PATHS = {"anthropic": "messages", "responses": "responses", "chat": "chat/completions"}


def text(words="Hi", **fields):
    return {"type": "text", "text": words, **fields}


def message(role, *content, **fields):
    return {"role": role, "content": list(content), **fields}


class Talk:
    """Sends `history`, and appends each reply to it as a faithful client would."""

    def __init__(self, api, model=None, fake=None, first="Hi", **settings):
        self.api, self.model, self.settings = api, model or MODELS[api], settings
        self.fake = fake or FakeProvider(lambda body: LOOKUP)
        self.history = []
        self.user(first)

    @property
    def last(self):
        return self.fake.exchanges[-1]

    @property
    def body(self):
        if self.api == "gemini":
            return {"contents": self.history, **self.settings}
        fields = {"input" if self.api == "responses" else "messages": self.history, **self.settings}
        return {"model": self.model, **({"max_tokens": 2000} if self.api == "anthropic" else {}), **fields}

    def path(self, stream=False):
        method = "streamGenerateContent?alt=sse" if stream else "generateContent"
        return "/v1/" + _PATHS.get(self.api, f"models/{self.model}:{method}")

    def post(self, stream=False):
        body = self.body | ({"stream": True} if stream and self.api != "gemini" else {})
        with httpx2.Client(transport=self.fake.transport, headers=HEADERS) as client:
            return client.post("https://provider.test" + self.path(stream), json=body)

    def bill(self):
        assert self.post().status_code == 200, self.last.error
        return self.last.bill

    def user(self, words):
        content = {"parts": [{"text": words}]} if self.api == "gemini" else {"content": words}
        self.history.append({"role": "user", **content})
        return self

    def step(self, times=1, result="Sunny"):
        """Get a reply and answer its calls."""
        for _ in range(times):
            response = self.post()
            assert response.status_code == 200, self.last.error
            self.history += getattr(self, f"_{self.api}")(response.json(), result)
        return self

    def fork(self, **changes):
        other = copy.copy(self)
        vars(other).update(history=copy.deepcopy(self.history), settings=dict(self.settings), **changes)
        return other

    def _anthropic(self, reply, result):
        ids = [block["id"] for block in reply["content"] if "id" in block]
        results = [{"type": "tool_result", "tool_use_id": name, "content": result} for name in ids]
        return [message("assistant", *reply["content"]), *([message("user", *results)] if ids else [])]

    def _responses(self, reply, result):
        ids = [item["call_id"] for item in reply["output"] if "call_id" in item]
        return reply["output"] + [
            {"type": "function_call_output", "call_id": name, "output": result} for name in ids
        ]

    def _chat(self, reply, result):
        said = reply["choices"][0]["message"]
        calls = said.get("tool_calls", [])
        return [said, *({"role": "tool", "tool_call_id": call["id"], "content": result} for call in calls)]

    def _gemini(self, reply, result):
        said = reply["candidates"][0]["content"]
        calls = [part["functionCall"] for part in said["parts"] if "functionCall" in part]
        results = [
            {"functionResponse": {"name": call["name"], "id": call.get("id"), "response": {"output": result}}}
            for call in calls
        ]
        return [said, *([{"role": "user", "parts": results}] if calls else [])]
