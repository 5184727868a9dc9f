"""A Gemini request in one spelling: the API takes both camelCase and snake_case."""

import re
from typing import Any, NamedTuple

from ..request import Json
from ..turns import Turns, find_turns

# These hold the caller's own JSON, whose keys are data.
_VERBATIM = frozenset({"args", "response", "parameters", "parametersJsonSchema", "responseJsonSchema"})


class Content(NamedTuple):
    role: str
    parts: list[Json]

    def each(self, key: str) -> list[Json]:
        return [part[key] for part in self.parts if key in part]


def camel_cased(value: Any) -> Any:
    if isinstance(value, list):
        return [camel_cased(item) for item in value]
    if not isinstance(value, dict):
        return value
    named = ((_camel(key), item) for key, item in value.items() if item is not None)
    return {key: item if key in _VERBATIM else camel_cased(item) for key, item in named}


def _camel(key: str) -> str:
    return re.sub(r"_([a-z])", lambda match: match[1].upper(), key) if "_" in key else key


def listed(value: Any) -> list[Json]:
    """A repeated field, which may be given as its only element."""
    return [value] if isinstance(value, dict) else value or []


def contents_of(body: Json) -> list[Content]:
    """Neighbouring model contents are one reply, as the chunks of a stream are."""
    contents: list[Content] = []
    for item in listed(body.get("contents")):
        role = item.get("role") or "user"
        if not (contents and contents[-1].role == role == "model"):
            contents.append(Content(role, []))
        contents[-1].parts.extend(listed(item.get("parts")))
    return contents


def turns_of(contents: list[Content]) -> Turns:
    return find_turns(
        (item.role, item.each("functionCall") or item.each("functionResponse")) for item in contents
    )
