"""Reading a request body of this format into messages, tools and settings."""

from typing import Any

from midline.adapters.reading import Reading, blocks_of, marker_of, media_at, tool_of
from midline.basics.jsonio import Json
from midline.formats.responses.decode import readable_paths
from midline.ir import File, Image, ProviderTool, Reasoning, System, Text, ToolCall, ToolResult, User
from midline.ir.parts import TurnPart

_CALLERS_ITEMS = ("_output", "_response", "additional_tools", "configuration_update", "item_reference")


def recognises(body: Json) -> bool:
    return "input" in body


def read(body: Json, reading: Reading) -> None:
    if instructions := body.pop("instructions", None):
        reading.messages.append(System(instructions))
    items = body.pop("input")
    for item in reading.each(
        "input", [{"role": "user", "content": items}] if isinstance(items, str) else items
    ):
        kind = item.get("type") or "message"
        if kind == "function_call_output":
            reading.messages.append(ToolResult(item["call_id"], _parts(item["output"], reading)))
        elif kind == "message" and item["role"] != "assistant":
            reading.messages.append(
                (User if item["role"] == "user" else System)(_parts(item["content"], reading))
            )
        elif kind.endswith(_CALLERS_ITEMS):
            reading.drop(kind)
        else:
            had_state = kind not in ("message", "function_call") or bool(item.get("phase"))
            reading.add_turn(_turn_parts(kind, item), had_state=had_state, continues=True)

    for tool in reading.each("tools", body.pop("tools", None)):
        plain = tool["type"] == "function" and not tool.get("defer_loading")
        reading.tools.append(
            tool_of(tool, tool.get("parameters")) if plain else ProviderTool("responses", tool)
        )
    choice = body.get("tool_choice")
    if isinstance(choice, dict) and choice.get("type") == "function":
        body["tool_choice"] = choice["name"]
    if isinstance(body.get("tool_choice"), str):
        reading.take(body, tool_choice="tool_choice")

    reasoning, text = dict(body.pop("reasoning", None) or {}), dict(body.pop("text", None) or {})
    reading.take(reasoning, reasoning="effort")
    if "schema" in (text.get("format") or ()):
        reading.settings["output"] = text.pop("format")["schema"]
    body |= {name: rest for name, rest in (("reasoning", reasoning), ("text", text)) if rest}
    reading.take(body, max_tokens="max_output_tokens", parallel_tool_calls="parallel_tool_calls")


def _turn_parts(kind: str, item: Json) -> list[TurnPart]:
    if kind == "message":
        return [Text(block.get("text") or block.get("refusal") or "") for block in blocks_of(item["content"])]
    if kind == "function_call":
        return [ToolCall(item["call_id"], item["name"], item["arguments"])]
    if kind == "reasoning":
        return [Reasoning(item[key][index]["text"]) for key, index in readable_paths(item)]
    return []


def _parts(content: Any, reading: Reading) -> list[Any]:
    parts: list[Text | Image | File] = []
    for block in blocks_of(content, "input_text"):
        cache = marker_of(block)
        link = block.get("image_url") or block.get("file_data") or block.get("file_url")
        if block["type"] == "input_text":
            parts.append(Text(block["text"], cache=cache))
        elif block["type"] == "input_image":
            fields: Json = {
                "detail": None if block.get("detail") == "auto" else block.get("detail"),
                "cache": cache,
            }
            parts.append(
                media_at(Image, link, **fields) if link else Image(file_id=block["file_id"], **fields)
            )
        elif block["type"] == "input_file":
            fields = {"filename": block.get("filename"), "cache": cache}
            parts.append(media_at(File, link, **fields) if link else File(file_id=block["file_id"], **fields))
        else:
            reading.drop(block["type"])
    return parts
