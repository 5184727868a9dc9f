"""The four wire formats, and the paths that lead to them."""

import re
from collections.abc import Iterator
from typing import Protocol

from . import anthropic, chat, gemini, responses
from .answer import Answer
from .prompt import Prompt
from .request import Api, Json, Refusal, Request, require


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

_PATHS: dict[Api, str] = {
    "anthropic": r"/(messages|invoke(-with-response-stream)?)$|:(raw|streamRaw)Predict$",
    "responses": r"/responses$",
    "chat": r"/chat/completions$",
    "gemini": r"/models/(?P<model>[^/:]+):(?:generate|streamGenerate)Content$",
}


def route(path: str) -> tuple[Api, str | None] | None:
    """The format that a path speaks, and the model if the path names it."""
    for api, pattern in _PATHS.items():
        if match := re.search(pattern, path):
            return api, match.groupdict().get("model")
    return None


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
