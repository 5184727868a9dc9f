"""Reading a request body of this format into messages, tools and settings."""

from typing import Any

from midline.adapters.encoding.settings import effort_for_budget
from midline.adapters.reading import Reading, blocks_of, decode_base64, marker_of, tool_of
from midline.basics.jsonio import Json
from midline.ir import File, Image, ProviderTool, Reasoning, System, Text, ToolCall, ToolResult, User
from midline.ir.parts import TurnPart

_OWN_BLOCKS = ("tool_use", "tool_result", "redacted_thinking", "image", "document", "server_tool_use")


def recognises(body: Json) -> bool:
    """A body of plain text is the same here and in Chat, so then the model's name decides."""
    if not isinstance(body.get("messages"), list):
        return False
    messages = _objects(body["messages"])
    tools = _objects(body.get("tools"))
    if any(m.get("role") in ("tool", "developer") or "tool_calls" in m for m in messages) or any(
        "function" in tool for tool in tools
    ):
        return False
    if {"system", "anthropic_version"} & body.keys() or any("input_schema" in tool for tool in tools):
        return True
    if any(
        b.get("type") in _OWN_BLOCKS or "signature" in b for m in messages for b in _objects(m.get("content"))
    ):
        return True
    opens_with_system = bool(messages) and messages[0].get("role") == "system"
    return str(body.get("model")).startswith("claude") and "max_tokens" in body and not opens_with_system


def _objects(entries: Any) -> list[Json]:
    return [entry for entry in entries if isinstance(entry, dict)] if isinstance(entries, list) else []


def read(body: Json, reading: Reading) -> None:
    if system := body.pop("system", None):
        reading.messages.append(System(_parts(blocks_of(system), reading)))
    for message in reading.each("messages", body.pop("messages")):
        content = blocks_of(message["content"])
        match message["role"]:
            case "assistant":
                _read_turn(content, reading)
            case "user":
                reading.messages += [_result(b, reading) for b in content if b["type"] == "tool_result"]
                if parts := _parts([block for block in content if block["type"] != "tool_result"], reading):
                    reading.messages.append(User(parts))
            case "system" if message.get("clear_at") == "next_user_message":
                reading.drop("turn-scoped system message")
            case "system":
                if parts := _parts(content, reading):
                    reading.messages.append(System(parts))
            case _:
                raise ValueError("its role should be user, assistant or system")

    for tool in reading.each("tools", body.pop("tools", None)):
        if "input_schema" in tool and not tool.get("defer_loading"):
            reading.tools.append(tool_of(tool, tool["input_schema"], marker_of(tool)))
        else:
            reading.tools.append(ProviderTool("anthropic", tool))
    if choice := body.pop("tool_choice", None):
        reading.settings["tool_choice"] = choice.get("name") or choice["type"].replace("any", "required")
        if choice.get("disable_parallel_tool_use"):
            reading.settings["parallel_tool_calls"] = False

    config = dict(body.pop("output_config", None) or {})
    reading.take(config, reasoning="effort")
    if "schema" in (config.get("format") or ()):
        reading.settings["output"] = config.pop("format")["schema"]
    if config:
        body["output_config"] = config
    thinking = body.get("thinking") or {}
    if thinking.get("type") in ("enabled", "disabled"):
        reading.settings.setdefault(
            "reasoning", effort_for_budget(body.pop("thinking").get("budget_tokens", 0))
        )
    reading.take(body, max_tokens="max_tokens", stop="stop_sequences")


def _read_turn(content: list[Json], reading: Reading) -> None:
    parts: list[TurnPart] = []
    for block in content:
        if block["type"] == "text":
            parts.append(Text(block["text"], cache=marker_of(block)))
        elif block["type"] == "tool_use":
            parts.append(ToolCall(block["id"], block["name"], block["input"], cache=marker_of(block)))
        elif block["type"] == "thinking":
            parts.append(Reasoning(block["thinking"]))
    reading.add_turn(parts, had_state=any(block["type"] not in ("text", "tool_use") for block in content))


def _result(block: Json, reading: Reading) -> ToolResult:
    parts = _parts(blocks_of(block.get("content")), reading) or ""
    result = ToolResult(block["tool_use_id"], parts, is_error=bool(block.get("is_error")))
    marker = marker_of(block)
    return result.cached(marker.ttl) if marker else result


def _parts(content: list[Json], reading: Reading) -> list[Any]:
    parts: list[Text | Image | File] = []
    for block in content:
        cache, source = marker_of(block), block.get("source")
        if block["type"] == "text":
            parts.append(Text(block["text"], cache=cache))
        elif block["type"] in ("image", "document") and source and source["type"] != "content":
            data = source.get("data")
            if data is not None:
                data = data.encode(errors="replace") if source["type"] == "text" else decode_base64(data)
            kind = Image if block["type"] == "image" else File
            where = {"url": source.get("url"), "file_id": source.get("file_id")}
            parts.append(kind(data, source.get("media_type"), **where, cache=cache))
        else:
            reading.drop(block["type"])
    return parts
