"""An app whose prompt, tools and model may change between requests, and what its model is shown."""

import json

from wire import App

import midline
from midline import Request, System, Tool, ToolResult, User
from midline.testing import Call, FakeProvider, MemoryStore, Say, connect

from sdks import client_on

NAMES = ["search", "edit", "test", "read"]
SCHEMA = {"type": "object", "properties": {"path": {"type": "string"}}}
RULES = "\n\n".join(
    f"Rule {n}: read the module and its tests before you change any line." for n in range(240)
)
_PROVIDERS = {"anthropic": "anthropic", "responses": "openai", "chat": "openai", "gemini": "gemini"}
_LISTING = "\n".join(f"{line:3} def check_{line}(value): return value > {line}" for line in range(36))


class ChangingApp:
    """Asks questions of three requests each, directly or as another client that writes its own JSON."""

    def __init__(self, api, *middlewares, is_client, in_instructions=False):
        self.api, self.is_client, self.in_instructions = api, is_client, in_instructions
        self.fake, self.pipeline = FakeProvider(self._say), midline.standard(*middlewares)
        self._app, self._store, self._step = App(api), MemoryStore(), 0
        self.history = [self._question()]
        self.reload()

    def reload(self):
        """Go on in another worker."""
        self._client = client_on(self.fake, self.pipeline, store=self._store)
        if not self.is_client:
            self.history = list(midline.loads(midline.dumps(self.history)))

    def ask(self, model, texts, names=NAMES):
        """Make one request with these system texts and tools, and give the provider's record of it."""
        self._step += 1
        calls = self._step % 3
        if self.is_client:
            url = self._app.url.replace("gemini-3.5-flash", model)
            reply = self._client.post(url, json=self._body(model, texts, names)).raise_for_status().json()
            added = self._app.answered(reply) if calls else self._app.turn(reply)
            self.history += json.loads(json.dumps(added).replace("DB_PASSWORD=", json.dumps(_LISTING)[1:-1]))
        else:
            target = midline.Target(f"{_PROVIDERS[self.api]}/{model}", api=self.api)
            tools = [Tool(name, "", SCHEMA) for name in names]
            request = Request(target, [*map(System, texts), *self.history], tools=tools)
            reply = connect(self.pipeline, self.fake).call(request)
            self.history += [reply, *(ToolResult(call.id, _LISTING) for call in reply.tool_calls)]
        self.history += [] if calls else [self._question()]
        return self.fake.exchanges[-1]

    def _question(self):
        text = f"Look into failure {self._step}."
        return self._app.said(text) if self.is_client else User(text)

    def _say(self, _):
        calls = [Call("read", {"path": f"{self._step}.py"})] if self._step % 3 else []
        return Say(f"This is step {self._step}.", reasoning="That narrows it down.", calls=calls)

    def _body(self, model, texts, names):
        functions = [{"parameters": SCHEMA, "name": name} for name in names]
        system = [{"role": "system", "content": text} for text in texts]
        if self.api == "anthropic":
            tools = [{"input_schema": SCHEMA, "name": name} for name in names]
            blocks = [{"type": "text", "text": text} for text in texts]
            for marked in *tools[-1:], *blocks[-1:]:
                marked["cache_control"] = {"type": "ephemeral"}
            return self._app.body | {
                "model": model,
                "tools": tools,
                "system": blocks,
                "messages": self.history,
            }
        if self.api == "chat":
            tools = [{"type": "function", "function": function} for function in functions]
            return {"model": model, "tools": tools, "messages": system + self.history}
        if self.api == "gemini":
            return {
                "system_instruction": {"parts": [{"text": text} for text in texts]},
                "tools": [{"function_declarations": functions}],
                "contents": self.history,
            }
        body = {"model": model, "store": False, "tools": [{"type": "function", **each} for each in functions]}
        if self.in_instructions:
            return body | {"instructions": "\n\n".join(texts), "input": self.history}
        return body | {"input": system + self.history}


def shown(body):
    """The system-level text that the model reads in a body, and everything else that it reads."""
    entries = body.get("messages") or body.get("input") or body["contents"]
    last_user = max(n for n, entry in enumerate(entries) if entry.get("role") == "user")
    entries = [entry for n, entry in enumerate(entries) if not (entry.get("clear_at") and n < last_user)]
    system = [body.get(key) for key in ("system", "instructions", "systemInstruction", "system_instruction")]
    system += [entry for entry in entries if entry.get("role") in ("system", "developer")]
    return "\n\n".join(_texts(system)), json.dumps([entry for entry in entries if entry not in system])


def _texts(value):
    if isinstance(value, dict):
        value = [value.get(key) for key in ("text", "content", "parts")]
    if isinstance(value, list):
        return [text for item in value for text in _texts(item)]
    return [value] if value else []


def over_the_floor(exchanges):
    """The bill, over that of reading each request's predecessor from the cache and writing the rest."""
    floor = before = 0
    for bill in (exchange.bill for exchange in exchanges):
        floor += min(before, bill.total) * bill.read_rate + max(0, bill.total - before) * bill.write_rate
        before = bill.total
    return sum(exchange.bill.cost for exchange in exchanges) / floor
