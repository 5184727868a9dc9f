"""A model that writes a placeholder into a given place, and what the app then gets."""

import json
import re

import midline
from midline import Assistant, Request, TextDelta, ToolCall, ToolCallDelta, ToolResult, User
from midline.middlewares import Redact

from support import DEEPSEEK, canned, chat_reply, keyed, sse, streamed

PLACEHOLDER = re.compile(r"REDACTED_[A-Z_]+_[0-9a-f]{12}")


def used(tool, arguments, result, id="first"):
    return [Assistant(ToolCall(id, tool, arguments)), ToolResult(id, result)]


def read(path, content, id="first"):
    return used("read_file", {"path": path}, content, id)


def with_value(value):
    """A history in which a tool has shown `value`, in JSON so that it can be any text."""
    return [User("Set it up."), *read("db.json", json.dumps({"host": "db.example.com", "password": value}))]


def answer(history, template, tool=None, *, piece=7, **options):
    """The reply in which the model has the history's first placeholder at each §.

    `template` is its text, or the arguments of `tool`. A stream in pieces of that size must give the same.
    """
    request = Request(keyed(DEEPSEEK), history)
    sent = midline.standard(Redact(**options)).render(request).content.decode()
    assert PLACEHOLDER.search(sent), sent
    name = PLACEHOLDER.search(sent)[0]
    text = (json.dumps(template, ensure_ascii=False) if tool else template).replace("§", name)
    pieces = [text[start : start + piece] for start in range(0, len(text), piece)]
    if tool:
        call = {"index": 0, "id": "next", "type": "function", "function": {"name": tool, "arguments": text}}
        whole = chat_reply(None, "tool_calls", tool_calls=[call])
        calls = [
            call | {"function": {"name": tool}},
            *({"index": 0, "function": {"arguments": p}} for p in pieces),
        ]
        deltas = [{"tool_calls": [call]} for call in calls]
    else:
        whole, deltas = chat_reply(text), [{"content": piece} for piece in pieces]
    stream = sse(*({"choices": [{"delta": delta}]} for delta in deltas), "[DONE]")
    pipeline, _ = canned(whole, stream, middlewares=[Redact(**options)])
    reply, (events, _) = pipeline.call(request), streamed(pipeline, request)
    joined = "".join(event.text for event in events if type(event) in (TextDelta, ToolCallDelta))
    assert joined == (reply.tool_calls[0].arguments if tool else reply.text)
    return reply


def arguments(reply):
    return json.loads(reply.tool_calls[0].arguments)


def is_withheld(reply):
    """Whether a placeholder is left in the reply, which must then say so."""
    is_left = any(map(PLACEHOLDER.search, reply.strings()))
    assert is_left == ("secret.not_restored" in [note.code for note in reply.notes])
    return is_left
