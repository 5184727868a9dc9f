"""Writing one subschema as draft 2020-12 has it. The vendors check each against that draft's metaschema."""

import re
from collections.abc import Callable
from typing import Any

from midline.adapters.base.encoding.schema.dialects import words
from midline.adapters.base.encoding.schema.nodes import (
    BOUNDS,
    COUNTS,
    HOLD_A_LIST,
    HOLD_BY_NAME,
    HOLD_ONE,
    OTHER_COUNTS,
    distinct,
    types_of,
)
from midline.basics.jsonio import Json

_TYPES = {name: name for name in words("string number integer boolean object array null")} | {
    "str": "string",
    "float": "number",
    "double": "number",
    "int": "integer",
    "bool": "boolean",
    "dict": "object",
    "list": "array",
    "none": "null",
}


def _is(*kinds: type) -> Callable[[Any], bool]:
    return lambda value: type(value) in kinds


def _are_names(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(name, str) for name in value)


def _are_names_by_name(value: Any) -> bool:
    return isinstance(value, dict) and all(_are_names(v) and len(set(v)) == len(v) for v in value.values())


def _is_count(value: Any) -> bool:
    return type(value) in (int, float) and value >= 0 and value % 1 == 0


def _matches(pattern: str) -> Callable[[Any], bool]:
    return lambda value: isinstance(value, str) and bool(re.fullmatch(pattern, value, re.ASCII))


_WELL_FORMED: dict[str, Callable[[Any], bool]] = {
    **dict.fromkeys(words("title description format pattern $ref $schema $comment"), _is(str)),
    **dict.fromkeys(words("contentEncoding contentMediaType"), _is(str)),
    **dict.fromkeys(words("uniqueItems deprecated readOnly writeOnly"), _is(bool)),
    **dict.fromkeys(BOUNDS, _is(int, float)),
    **dict.fromkeys((*COUNTS, *OTHER_COUNTS), _is_count),
    **dict.fromkeys(HOLD_BY_NAME, _is(dict)),
    **dict.fromkeys((*HOLD_A_LIST, "enum"), lambda value: isinstance(value, list) and bool(value)),
    **dict.fromkeys(("$anchor", "$dynamicAnchor"), _matches(r"[A-Za-z_][\w.-]*")),
    "$id": _matches(r"[^#]*#?"),
    "multipleOf": lambda value: type(value) in (int, float) and value > 0,
    "examples": _is(list),
    "required": _are_names,
    "dependentRequired": _are_names_by_name,
    "dependencies": _are_names_by_name,
    "type": lambda value: _are_names(names := types_of({"type": value})) and {*names} <= _TYPES.keys(),
}


def respelled(given: Json) -> tuple[Json, Json]:
    """A copy with older drafts' forms and common slips put right, and the keywords that make no sense."""
    node = {
        keyword: value
        for keyword, value in given.items()
        if value is not None or keyword in ("const", "default") or not _is_known(keyword)
    }
    if node.get("properties") == []:  # PHP's empty object
        node["properties"] = {}
    if isinstance(node.get("items"), list):
        if members := node.pop("items"):
            node["prefixItems"] = members
        if "additionalItems" in node and members:
            node["items"] = node.pop("additionalItems")
    for exclusive, bound in ("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum"):
        if isinstance(node.get(exclusive), bool) and node.pop(exclusive) and bound in node:
            node[exclusive] = node.pop(bound)
    if _are_names(node.get("required")):
        node["required"] = distinct(node["required"])
    if "type" in node:
        names = distinct(_TYPES.get(str(name).lower(), name) for name in types_of(node))
        node["type"] = names if isinstance(node["type"], list) else names[0]
        if not names or "any" in names:
            del node["type"]
    malformed = [key for key, value in node.items() if key in _WELL_FORMED and not _WELL_FORMED[key](value)]
    return node, {keyword: node.pop(keyword) for keyword in malformed}


def _is_known(keyword: str) -> bool:
    return keyword in _WELL_FORMED or keyword in HOLD_ONE
