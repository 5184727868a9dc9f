"""Reading a request body of this format into messages, tools and settings."""

import re
from typing import Any

from midline.adapters.encoding.settings import effort_for_budget
from midline.adapters.reading import Reading, blocks_of, decode_base64, tool_of
from midline.basics import jsonio
from midline.basics.jsonio import Json
from midline.ir import File, Image, ProviderTool, Reasoning, System, Text, ToolCall, ToolResult, User
from midline.ir.parts import TurnPart

_CHOICES = {"AUTO": "auto", "NONE": "none", "ANY": "required"}


def recognises(body: Json) -> bool:
    return "contents" in body


def camel(fields: Any) -> Json:
    """The API takes its own keys in camelCase and snake_case alike."""
    return {
        re.sub(r"_(\w)", lambda match: match[1].upper(), key): value
        for key, value in (fields or {}).items()
        if value is not None
    }


def parts_of(content: Any) -> list[Json]:
    parts = content.get("parts") if isinstance(content, dict) else content
    return [{key: value for key, value in camel(part).items() if key != "type"} for part in blocks_of(parts)]


def read(body: Json, reading: Reading) -> None:
    fields = camel(body)
    body.clear()
    body |= fields
    if system := parts_of(body.pop("systemInstruction", None)):
        reading.messages.append(System(_parts(system, reading)))
    waiting: list[ToolCall] = []
    for content in reading.each("contents", body.pop("contents")):
        parts = parts_of(content)
        if content.get("role") == "model":
            turn = _turn_parts(parts, f"call_{len(reading.messages)}_{len(waiting)}")
            had_state = any(not part.keys() <= {"text", "thought", "functionCall"} for part in parts)
            reading.add_turn(turn, had_state=had_state, continues=True)
            waiting += (part for part in turn if isinstance(part, ToolCall))
            continue
        responses = [camel(part["functionResponse"]) for part in parts if "functionResponse" in part]
        reading.messages += [_result(response, waiting, reading) for response in responses]
        if others := _parts([part for part in parts if "functionResponse" not in part], reading):
            reading.messages.append(User(others))

    tools = body.pop("tools", None)
    for tool in map(camel, reading.each("tools", [tools] if isinstance(tools, dict) else tools)):
        for function in map(camel, tool.pop("functionDeclarations", ())):
            schema = function.get("parametersJsonSchema") or _json_schema(function.get("parameters"))
            reading.tools.append(tool_of(function, schema))
        if tool:
            reading.tools.append(ProviderTool("gemini", tool))
    _read_settings(body, reading)


def _read_settings(body: Json, reading: Reading) -> None:
    tool_config, config = camel(body.pop("toolConfig", None)), camel(body.pop("generationConfig", None))
    calling = camel(tool_config.get("functionCallingConfig"))
    names = calling.get("allowedFunctionNames", ())
    if calling.get("mode") in _CHOICES and (
        len(names) in (0, len(reading.tools)) or calling["mode"] == "ANY"
    ):
        one = calling["mode"] == "ANY" and len(names) == 1
        reading.settings["tool_choice"] = names[0] if one else _CHOICES[calling["mode"]]
        if one or len(names) in (0, len(reading.tools)):
            del tool_config["functionCallingConfig"]

    reading.take(config, max_tokens="maxOutputTokens", temperature="temperature", top_p="topP")
    reading.take(config, stop="stopSequences", output="responseJsonSchema")
    if "output" in reading.settings:
        config.pop("responseMimeType", None)
    thinking = camel(config.pop("thinkingConfig", None))
    if "thinkingLevel" in thinking:
        reading.settings["reasoning"] = thinking.pop("thinkingLevel").lower()
    elif thinking.get("thinkingBudget", -1) >= 0:
        reading.settings["reasoning"] = effort_for_budget(thinking.pop("thinkingBudget"))
    config |= jsonio.present(thinkingConfig=thinking or None)
    body |= jsonio.present(toolConfig=tool_config or None, generationConfig=config or None)


def _json_schema(schema: Any) -> Any:
    """`parameters` is OpenAPI's dialect, which writes types in capitals."""
    if isinstance(schema, list):
        return [_json_schema(item) for item in schema]
    if not isinstance(schema, dict):
        return schema
    return {
        k: v.lower() if k == "type" and isinstance(v, str) else _json_schema(v) for k, v in schema.items()
    }


def _turn_parts(parts: list[Json], id_stem: str) -> list[TurnPart]:
    turn: list[TurnPart] = []
    for number, part in enumerate(parts):
        if call := camel(part.get("functionCall")):
            turn.append(ToolCall(call.get("id") or f"{id_stem}_{number}", call["name"], call.get("args", {})))
        elif part.get("text"):
            turn.append((Reasoning if part.get("thought") else Text)(part["text"]))
    return turn


def _result(response: Json, waiting: list[ToolCall], reading: Reading) -> ToolResult:
    key = "id" if response.get("id") else "name"
    call = next((call for call in waiting if getattr(call, key) == response[key]), None)
    if call:
        waiting.remove(call)
    value = response.get("response", {})
    is_error = list(value) == ["error"]
    if is_error or list(value) == ["output"]:
        (value,) = value.values()
    text = value if isinstance(value, str) else jsonio.dump(value).decode()
    parts = [text, *_parts(parts_of(response), reading)]
    return ToolResult(call.id if call else response[key], parts, is_error=is_error)


def _parts(parts: list[Json], reading: Reading) -> list[Any]:
    read_parts: list[Text | Image | File] = []
    for part in parts:
        if "text" in part:
            read_parts.append(Text(part["text"]))
        elif media := camel(part.get("inlineData") or part.get("fileData")):
            kind = Image if media.get("mimeType", "").startswith("image/") else File
            data = decode_base64(media["data"]) if "data" in media else None
            read_parts.append(kind(data, media.get("mimeType"), url=media.get("fileUri")))
        for unknown in sorted(part.keys() - {"text", "inlineData", "fileData"}):
            reading.drop(unknown)
    return read_parts
