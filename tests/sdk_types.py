"""Checking a request body against the official SDKs' own request types.

pydantic validates their `Iterable` fields lazily and ignores unknown keys, so the walk is done here.
"""

import types
import typing
from functools import cache

import pytest
from typing_extensions import get_type_hints, is_typeddict


@cache
def _request_type(api, stream):
    if api == "anthropic":
        from anthropic.types.beta import message_create_params as params

        return params.MessageCreateParamsStreaming if stream else params.MessageCreateParamsNonStreaming
    if api == "responses":
        from openai.types.responses import response_create_params as params

        return params.ResponseCreateParamsStreaming if stream else params.ResponseCreateParamsNonStreaming
    from openai.types.chat import completion_create_params as params

    return params.CompletionCreateParamsStreaming if stream else params.CompletionCreateParamsNonStreaming


@cache
def _fields(kind):
    hints = get_type_hints(kind, include_extras=True)
    return hints, {name for name, hint in hints.items() if typing.get_origin(hint) is typing.Required}


def _problem(value, kind, path, extras):
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if origin in (typing.Required, typing.NotRequired, typing.Annotated):
        return _problem(value, arguments[0], path, extras)
    if origin in (typing.Union, types.UnionType):
        problems = [_problem(value, option, path, extras) for option in arguments]
        return all(problems) and max(
            problems, key=lambda problem: ("wrong value" not in problem, problem.count("."))
        )
    if origin is typing.Literal:
        return value not in arguments and f"{path}: wrong value"
    if is_typeddict(kind):
        if not isinstance(value, dict):
            return f"{path}: not an object"
        hints, required = _fields(kind)
        problems = [
            _problem(value[key], hints[key], f"{path}.{key}", extras) for key in value if key in hints
        ]
        problems += [f"{path}.{key}: missing" for key in required - value.keys()]
        problems += [f"{path}.{key}: unknown" for key in value.keys() - hints.keys() if not extras]
        return min(filter(None, problems), key=lambda problem: f"{path}.type:" not in problem, default=None)
    if origin is dict:
        return not isinstance(value, dict) and f"{path}: not an object"
    if origin is not None:
        if not isinstance(value, list):
            return f"{path}: not a list"
        return next(
            filter(None, (_problem(v, arguments[0], f"{path}[{i}]", extras) for i, v in enumerate(value))),
            None,
        )
    return (
        not isinstance(value, {float: (int, float), typing.Any: object}.get(kind, kind))
        and f"{path}: wrong value"
    )


def sdk_problem(api, body, *, extras=False):
    """Where `body` departs from the SDK's type, or `None`. `extras` allows keys that it does not name."""
    pytest.importorskip({"gemini": "google.genai", "anthropic": "anthropic"}.get(api, "openai"))
    if api == "gemini":
        from google.genai import types as gemini

        for kind, values in (
            (gemini.Content, [*body["contents"], body.get("systemInstruction", {})]),
            (gemini.Tool, body.get("tools", [])),
            (gemini.ToolConfig, [body.get("toolConfig", {})]),
            (gemini.GenerationConfig, [body.get("generationConfig", {})]),
        ):
            for value in values:
                kind.model_validate(value)
        return None
    return _problem(body, _request_type(api, bool(body.get("stream"))), "body", extras) or None
