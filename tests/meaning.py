"""A request body reduced to what it means, so that two spellings of it compare equal. It uses no midline.

What is ignored:

- Key order, nulls, empty objects and lists, and Gemini's two spellings of its keys and of base64.
- `stream` and `stream_options`, the order of tools, and how Gemini's declarations are grouped.
- A string against one text block, blank text, and on Anthropic and Gemini where neighbours of one role part.
- A field at its default: `is_error`, `strict` and `defer_loading` false, `detail` auto, an empty
  description or `instructions`, a Responses message's `type`, a tool's `type` "function", and the role of
  Gemini's system text.
- Reasoning state: signed thinking, reasoning items, signatures, items' ids, and the `include` that asks for
  state. Readable reasoning that needs no signature does count.
"""

import re
from itertools import groupby

FREE_FORM = {
    "input_schema",
    "schema",
    "parameters",
    "parametersJsonSchema",
    "responseJsonSchema",
    "args",
    "response",
}
DEFAULTS = [
    ("is_error", False),
    ("defer_loading", False),
    ("detail", "auto"),
    ("description", ""),
    ("instructions", ""),
]
STATE = {"thoughtSignature", "thought_signature", "extra_content", "reasoning_details"}
TEXT_TYPES = ("text", "input_text", "output_text")


def meaning(api, body):
    body = {key: value for key, value in body.items() if key not in ("stream", "stream_options")}
    body = {"anthropic": _anthropic, "chat": _chat, "gemini": _gemini, "responses": _responses}[api](body)
    body = _pruned(body, strict_by_default=api == "responses")
    if "tools" in body:
        body["tools"].sort(key=lambda tool: repr(_sorted(tool)))
    return body


def _sorted(value):
    if isinstance(value, dict):
        return sorted((key, _sorted(item)) for key, item in value.items())
    return [_sorted(item) for item in value] if isinstance(value, list) else value


def _pruned(value, strict_by_default):
    if isinstance(value, list):
        return [_pruned(item, strict_by_default) for item in value]
    if not isinstance(value, dict):
        return value
    pruned = {}
    for key, item in value.items():
        free = key in FREE_FORM or (key == "input" and "name" in value)
        item = item if free else _pruned(item, strict_by_default)
        at_default = (key, item) in DEFAULTS or (key == "strict" and item is False and not strict_by_default)
        says_something = item not in (None, {}, []) or (
            item == {} and (free or (len(value) == 1 and "onfig" not in key))
        )
        if says_something and not at_default and key not in STATE:
            pruned[key] = item
    return pruned


def _blocks(content, kind="text"):
    blocks = [{"type": kind, "text": content}] if isinstance(content, str) else content or []
    return [block for block in blocks if block.get("type") not in TEXT_TYPES or block["text"].strip()]


def _merged(messages, key):
    merged = []
    for role, neighbours in groupby([m for m in messages if m[key] or len(m) > 2], lambda m: m["role"]):
        run = list(neighbours)
        merged += run if role == "system" else [run[0] | {key: [block for m in run for block in m[key]]}]
    return merged


def _anthropic(body):
    def blocks(content):
        return [
            block | {"content": _blocks(block.get("content"))} if block["type"] == "tool_result" else block
            for block in _blocks(content)
            if block["type"] != "redacted_thinking"
            and not (block["type"] == "thinking" and block.get("signature"))
        ]

    messages = [message | {"content": blocks(message.get("content"))} for message in body["messages"]]
    return body | {"system": blocks(body.get("system")), "messages": _merged(messages, "content")}


def _chat(body):
    def message(entry):
        entry = entry | {"content": _blocks(entry.get("content"))}
        return {key: value for key, value in entry.items() if value != "" or not key.startswith("reasoning")}

    tools = [{"type": "function"} | tool for tool in body.get("tools") or ()]
    stop = [body["stop"]] if isinstance(body.get("stop"), str) else body.get("stop")
    return body | {"messages": list(map(message, body["messages"])), "tools": tools, "stop": stop}


def _responses(body):
    items = body["input"] if isinstance(body["input"], list) else [{"role": "user", "content": body["input"]}]
    meant = []
    for item in items:
        item = {"type": "message"} | item
        if item["type"] == "reasoning":
            meant += [{"reasoning": block["text"]} for block in item.get("content") or ()]
            continue
        if item["type"] == "message":
            item["content"] = _blocks(
                item["content"], "output_text" if item["role"] == "assistant" else "input_text"
            )
        elif item["type"] in ("function_call_output", "custom_tool_call_output"):
            item["output"] = _blocks(item["output"], "input_text")
        if item.get("content") != []:
            meant.append(
                item | {"id": None}
                if item["type"] not in ("mcp_approval_request", "local_shell_call_output")
                else item
            )
    include = [name for name in body.get("include") or () if name != "reasoning.encrypted_content"]
    return body | {"input": meant, "include": include}


def _camel(value):
    if isinstance(value, list):
        return [_camel(item) for item in value]
    if not isinstance(value, dict):
        return value
    keys = {key: re.sub(r"_(\w)", lambda match: match[1].upper(), key) for key in value}
    fields = {keys[key]: item if keys[key] in FREE_FORM else _camel(item) for key, item in value.items()}
    if isinstance(fields.get("data"), str):
        fields["data"] = fields["data"].replace("-", "+").replace("_", "/").rstrip("=")
    return fields


def _gemini(body):
    body = _camel(body)

    def parts(content):
        unsigned = [{k: v for k, v in part.items() if k not in STATE} for part in content.get("parts", ())]
        return [part for part in unsigned if part and part.get("text", "text").strip()]

    contents = [{"role": "user"} | content | {"parts": parts(content)} for content in body["contents"]]
    tools = []
    for tool in [body["tools"]] if isinstance(body.get("tools"), dict) else body.get("tools", ()):
        tools += [*tool.pop("functionDeclarations", ()), *({key: value} for key, value in tool.items())]
    system = parts(body.get("systemInstruction") or {})
    return body | {"contents": _merged(contents, "parts"), "tools": tools, "systemInstruction": system}
