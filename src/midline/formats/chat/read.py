"""Reading a request body of this format into messages, tools and settings."""

from collections import deque
from typing import Any

from midline.adapters.reading import Reading, blocks_of, decode_base64, marker_of, media_at, tool_of
from midline.basics.jsonio import Json
from midline.formats.chat.decode import REASONING_FIELDS, REASONING_LISTS, SIGNATURE_FIELDS, public_id
from midline.ir import File, Image, ProviderTool, Reasoning, System, Text, ToolCall, ToolResult, User
from midline.ir.parts import TurnPart


def recognises(body: Json) -> bool:
    return "messages" in body


def read(body: Json, reading: Reading) -> None:
    unnamed: deque[str] = deque()  # ids made up for calls that had none
    for message in reading.each("messages", body.pop("messages")):
        match message["role"]:
            case "system" | "developer":
                reading.messages.append(System(_parts(message, reading)))
            case "user":
                reading.messages.append(User(_parts(message, reading)))
            case "assistant":
                _read_turn(message, reading, unnamed)
            case "tool" | "function":
                call_id = public_id(message.get("tool_call_id"))
                if not (call_id or unnamed):
                    raise KeyError("tool_call_id")
                reading.messages.append(ToolResult(call_id or unnamed.popleft(), _parts(message, reading)))
            case _:
                raise ValueError("its role should be system, developer, user, assistant or tool")

    for tool in reading.each("tools", body.pop("tools", None)):
        if function := tool.get("function"):
            reading.tools.append(tool_of(function, function.get("parameters"), marker_of(tool)))
        else:
            reading.tools.append(ProviderTool("chat", tool))
    choice = body.get("tool_choice")
    if isinstance(choice, dict) and "function" in choice:
        body["tool_choice"] = choice["function"]["name"]
    if isinstance(body.get("tool_choice"), str):
        body["tool_choice"] = "required" if choice == "any" else body["tool_choice"]  # Mistral's word
        reading.take(body, tool_choice="tool_choice")
    if "json_schema" in (body.get("response_format") or ()):
        reading.settings["output"] = body.pop("response_format")["json_schema"].get("schema", {})
    body.pop("stream_options", None)
    reading.take(body, max_tokens="max_tokens", reasoning="reasoning_effort", stop="stop")
    reading.take(body, max_tokens="max_completion_tokens", parallel_tool_calls="parallel_tool_calls")


def _read_turn(message: Json, reading: Reading, unnamed: deque[str]) -> None:
    thoughts = [message[field] for field in REASONING_FIELDS if message.get(field)]
    parts: list[TurnPart] = [Reasoning(text) for text in thoughts[:1]]
    for block in blocks_of(message.get("content") or message.get("refusal") or None):
        if block["type"] in ("text", "refusal"):
            parts.append(Text(block[block["type"]], cache=marker_of(block)))
        elif block["type"] == "thinking":
            parts += (Reasoning(chunk["text"]) for chunk in blocks_of(block["thinking"]))
        else:
            reading.drop(block["type"])
    calls = list(message.get("tool_calls") or ())
    if (message.get("function_call") or {}).get("name"):
        calls.append({"function": message["function_call"]})
    for number, call in enumerate(calls):
        call_id = public_id(call.get("id"))
        if not call_id:
            unnamed.append(call_id := f"call_{len(reading.messages)}_{number}")
        parts.append(ToolCall(call_id, call["function"]["name"], call["function"].get("arguments") or "{}"))
    fields = *REASONING_LISTS, *SIGNATURE_FIELDS
    reading.add_turn(
        parts, had_state=any(holder.get(field) for holder in (message, *calls) for field in fields)
    )


def _parts(message: Json, reading: Reading) -> list[Any]:
    parts: list[Text | Image | File] = []
    for block in blocks_of(message["content"]):
        kind, cache = block["type"], marker_of(block)
        source = block.get(kind)
        if kind == "text":
            parts.append(Text(block["text"], cache=cache))
        elif kind in ("image_url", "video_url", "document_url"):
            link: Any = source if isinstance(source, dict) else {"url": block[kind]}
            if kind == "image_url":
                parts.append(media_at(Image, link["url"], detail=link.get("detail"), cache=cache))
            else:
                parts.append(media_at(File, link["url"], cache=cache))
        elif kind == "input_audio":
            audio = block[kind]
            parts.append(File(decode_base64(audio["data"]), f"audio/{audio['format']}", cache=cache))
        elif kind == "file" and block[kind].get("file_id"):
            parts.append(File(file_id=block[kind]["file_id"], cache=cache))
        elif kind == "file":
            parts.append(
                media_at(File, block[kind]["file_data"], filename=block[kind].get("filename"), cache=cache)
            )
        else:
            reading.drop(kind)
    return parts
