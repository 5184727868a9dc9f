"""The four wire formats, and the paths that lead to them."""

import re
from collections.abc import Iterator
from typing import Protocol

from attrs import evolve

from . import anthropic, chat, gemini, responses
from .answer import Answer
from .prompt import Prompt
from .request import Api, Json, Refusal, Request, forbid_fields, require


class Format(Protocol):
    def check(self, request: Request) -> None:
        """Refuse a request that breaks a rule."""

    def read(self, request: Request) -> Prompt:
        """Lay a checked request out as blocks, verifying its reasoning on the way."""

    def write(self, answer: Answer) -> Json:
        """The whole reply."""

    def stream(self, answer: Answer, whole: Json) -> Iterator[bytes]:
        """The same reply as server-sent events."""


FORMATS: dict[Api, Format] = {"anthropic": anthropic, "responses": responses, "chat": chat, "gemini": gemini}

COMPACTORS = {"anthropic": anthropic.compact, "responses": responses.compact}
"""Each takes a request and its tokens, and gives a `Compaction` if one is due."""

_COUNTING = r"/count_tokens$|/input_tokens$|:countTokens$"
_PATHS: dict[Api, str] = {
    "anthropic": r"/(messages(/count_tokens)?|invoke(-with-response-stream)?)$|:(raw|streamRaw)Predict$",
    "responses": r"/responses(/input_tokens)?$",
    "chat": r"/chat/completions$",
    "gemini": r"/models/(?P<model>[^/:]+):(?:(?:generate|streamGenerate)Content|countTokens)$",
}


def route(path: str) -> tuple[Api, str | None] | None:
    """The format that a path speaks, and the model if the path names it."""
    for api, pattern in _PATHS.items():
        if match := re.search(pattern, path):
            return api, match.groupdict().get("model")
    return None


def only_counts(path: str) -> bool:
    return bool(re.search(_COUNTING, path))


def count(request: Request) -> Json:
    """The answer of a format's endpoint for counting tokens."""
    body = request.body
    if request.api == "gemini":
        return {"totalTokens": accept(evolve(request, body=body.get("generateContentRequest", body))).tokens}
    forbid_fields(
        body,
        ("max_tokens", "max_output_tokens", "stream", "store", "temperature"),
        "{}: Extra inputs are not permitted",
    )
    limit = {"max_tokens": 10**6} if request.api == "anthropic" else {}
    return {"input_tokens": accept(evolve(request, body=body | limit)).tokens}


def accept(request: Request) -> Prompt:
    """The prompt of a valid request. Any other raises `Refusal`."""
    require(request.model.name, "model: Field required")
    try:
        FORMATS[request.api].check(request)
        return FORMATS[request.api].read(request)
    except KeyError as error:
        raise Refusal(f"{error.args[0]}: Field required") from error
    except (AttributeError, IndexError, TypeError) as error:
        raise Refusal(f"A field has the wrong type: {error}") from error
