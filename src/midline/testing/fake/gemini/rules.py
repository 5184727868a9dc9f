"""The rules of generateContent."""

import re
from itertools import pairwise
from typing import Any

from .. import schemas
from ..models import Model
from ..request import Json, Request, dig, forbid, forbid_fields, require
from .contents import Content, camel_cased, contents_of, listed, turns_of

MISSING_SIGNATURE = "Function call is missing a thought_signature in functionCall parts."

_MODEL_LAST = "Requests ending with a model turn are not supported."
_UNKNOWN = 'Invalid JSON payload received. Unknown name "{}": Cannot find field.'
_FOREIGN_PARAMETERS = (
    "cacheControl", "input", "instructions", "maxTokens", "messages", "promptCacheKey", "promptCacheOptions",
    "reasoning", "stream", "system", "temperature", "thinking", "toolChoice",
)  # fmt: skip
_FOREIGN_PART_FIELDS = ("cacheControl", "promptCacheBreakpoint", "signature", "type")
_NOT_OPENAPI = ("$defs", "$ref", "$schema", "additionalProperties", "const")
_NOBODY = Content("", [])


def check(request: Request) -> None:
    body = camel_cased(request.body)
    contents = contents_of(body)
    forbid_fields(body, _FOREIGN_PARAMETERS, _UNKNOWN)
    require(contents, "contents is not specified")
    _check_settings(request.model, body)
    schemas.check_gemini(dig(body, "generationConfig", "responseJsonSchema") or {})
    for part in listed(dig(body, "systemInstruction", "parts")):
        forbid_fields(part, _FOREIGN_PART_FIELDS, _UNKNOWN)
    for index, unmerged in enumerate(listed(body["contents"])):
        require(unmerged.get("parts"), f"contents[{index}].parts: contents.parts must not be empty.")
    for index, content in enumerate(contents):
        _check_content(request.model, f"contents[{index}]", content)
    for before, content in pairwise([_NOBODY, *contents, _NOBODY]):
        _check_pairing(before, content)
    no_prefill = request.model.since("gemini", (3, 6), **{"flash-lite": (3, 5)})
    forbid(no_prefill and contents[-1].role == "model", _MODEL_LAST)
    if request.model.since("gemini", (3, 0)):
        for content in contents[turns_of(contents).current + 1 :]:
            calls = [part for part in content.parts if "functionCall" in part]
            forbid(calls and not calls[0].get("thoughtSignature"), MISSING_SIGNATURE)


def _check_settings(model: Model, body: Json) -> None:
    tools = listed(body.get("tools"))
    functions = [function for tool in tools for function in listed(tool.get("functionDeclarations"))]
    for function in functions:
        name = function["name"]
        require(re.fullmatch(r"[a-zA-Z_][a-zA-Z0-9_.:-]{0,127}", name), f"Invalid function name {name!r}.")
        forbid_fields(function, ("cacheControl", "inputSchema", "strict"), _UNKNOWN)
        _check_openapi(function.get("parameters"))
        schemas.check_gemini(function.get("parametersJsonSchema") or {})
    config = body.get("toolConfig", {})
    forbid(
        config.get("functionCallingConfig")
        and not (functions or config.get("includeServerSideToolInvocations")),
        "Function calling config is set without function_declarations.",
    )
    if "cachedContent" in body:
        forbid(model.since("gemini", (4, 0)), "CachedContent is not supported for this model.")
        forbid_fields(
            body, ("systemInstruction", "tools", "toolConfig"), "CachedContent can not be used with {}."
        )
    level = dig(body, "generationConfig", "thinkingConfig", "thinkingLevel")
    forbid(level and model.before("gemini", (3, 0)), "Thinking level is not supported for this model.")


def _check_openapi(schema: Json | None) -> None:
    if schema:
        forbid_fields(schema, _NOT_OPENAPI, _UNKNOWN)
        for child in (*schema.get("properties", {}).values(), *schema.get("anyOf", ()), schema.get("items")):
            _check_openapi(child)


def _check_content(model: Model, path: str, content: Content) -> None:
    require(content.role in ("user", "model"), "Please use a valid role: user, model.")
    responded = False
    for part in content.parts:
        forbid_fields(part, _FOREIGN_PART_FIELDS, _UNKNOWN)
        require(
            part.keys() - {"thought", "thoughtSignature"},
            f"{path}.parts: required oneof field 'data' must have one initialized field",
        )
        forbid(responded and "text" in part and model.since("gemini", (3, 0)), _MODEL_LAST)
        responded |= "functionResponse" in part
    for call in content.each("functionCall"):
        require(isinstance(call.get("args", {}), dict), f"Invalid value at '{path}.function_call.args'")
    for result in content.each("functionResponse"):
        require(isinstance(result["response"], dict), f"Invalid value at '{path}.function_response.response'")
        part_names = [
            dig(media, "displayName") for part in result.get("parts", ()) for media in part.values()
        ]
        forbid(
            _refers_outside(result["response"], part_names),
            f"{path}: a `$ref` in function_response.response does not match a display_name in its parts.",
        )


def _refers_outside(value: Any, names: list[str]) -> bool:
    if isinstance(value, dict):
        return ("$ref" in value and value["$ref"] not in names) or _refers_outside(
            list(value.values()), names
        )
    return isinstance(value, list) and any(_refers_outside(item, names) for item in value)


def _check_pairing(before: Content, content: Content) -> None:
    forbid(
        content.each("functionCall") and (before.role, content.role) != ("user", "model"),
        "Please ensure that function call turn comes immediately after a user turn or after a function "
        "response turn.",
    )
    calls, results = before.each("functionCall"), content.each("functionResponse")
    forbid(
        results and not calls,
        "Please ensure that function response turn comes immediately after a function call turn.",
    )
    require(
        len(calls) == len(results),
        "Please ensure that the number of function response parts is equal to the number of function "
        "call parts.",
    )
    for call, result in zip(calls, results, strict=True):
        require(
            call["name"] == result["name"] and call.get("id") in (None, result.get("id")),
            "Function responses must echo the name and id of each function call, in call order.",
        )
