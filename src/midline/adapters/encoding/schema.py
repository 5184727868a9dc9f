"""Rewriting a JSON Schema into the subset that providers can enforce."""

from collections.abc import Collection
from hashlib import sha256
from typing import Any

from midline.basics.jsonio import FrozenJson, Json
from midline.ir import Extras
from midline.ir.extras import written


def closed(schema: Json, *, require_all: bool = True, describe: Collection[str] = ()) -> tuple[Json, bool]:
    """The schema with every object closed, and whether that was possible: a free-form map cannot be.

    Keywords in `describe` move into the description. The reply's own validation still applies them.
    """
    enforceable = True

    def close(node: Any) -> Any:
        nonlocal enforceable
        if not isinstance(node, dict):
            return node
        node = dict(node)
        for keyword in "properties", "$defs", "definitions":
            if isinstance(node.get(keyword), dict):
                node[keyword] = {name: close(child) for name, child in node[keyword].items()}
        if "oneOf" in node:  # how pydantic writes a tagged union
            node["anyOf"] = node.pop("oneOf")
            node.pop("discriminator", None)
        for keyword in "anyOf", "allOf", "prefixItems":
            if isinstance(node.get(keyword), list):
                node[keyword] = [close(child) for child in node[keyword]]
        if "items" in node:
            node["items"] = close(node["items"])
        if node.get("type") == "object":
            if node.setdefault("additionalProperties", "properties" not in node) is not False:
                enforceable = False
            if require_all and isinstance(node.get("properties"), dict):
                node["required"] = list(node["properties"])
        if require_all:
            node.pop("default", None)
            if "$ref" in node and len(node) > 1:  # OpenAI allows nothing beside a reference
                node["anyOf"] = [{"$ref": node.pop("$ref")}]
        if limits := [f"{keyword}: {node.pop(keyword)}" for keyword in describe if keyword in node]:
            node["description"] = f"{node.get('description', '')} ({', '.join(limits)})".lstrip()
        return node

    return close(schema), enforceable


def fingerprint(schema: FrozenJson) -> str:
    """What a reader records of a schema that is to be sent as it was written."""
    return sha256(schema.raw).hexdigest()[:16]


def is_as_written(schema: FrozenJson, extras: Extras | None) -> bool:
    """Whether this very schema was read from a body for the target, and so needs no rewriting."""
    return extras is not None and written(extras, "schema") == fingerprint(schema)


def named_schema(schema: FrozenJson, extras: Extras | None) -> Json:
    """An answer's schema as both OpenAI formats take it."""
    around: Json | None = written(extras, "around_schema")
    if around is not None and (is_as_written(schema, extras) or not around.get("strict")):
        return around | {"schema": schema.thaw()}
    strict_schema, strict = closed(schema.thaw())
    named = {"name": "answer", "schema": strict_schema if strict else schema.thaw(), "strict": strict}
    return (around or {}) | named
