"""Making the root a plain object, as every vendor wants of a tool and some of an answer."""

import re

from midline.adapters.base.encoding.schema.dialects import Dialect
from midline.adapters.base.encoding.schema.merging import Merger, joined
from midline.adapters.base.encoding.schema.nodes import DEFINITIONS, Losses, describe, literals_of, types_of
from midline.basics.jsonio import Json
from midline.ir.answers import WRAPPER

_UNIONS = ("anyOf", "oneOf")


def is_plain(schema: Json, dialect: Dialect) -> bool:
    return schema.get("type") == "object" and schema.keys().isdisjoint(("$ref", *dialect.not_at_root))


def can_be_object(schema: Json) -> bool:
    merger = Merger(schema)
    return bool(_object_branches(merger.merged(schema)[0], merger))


def wrapped(schema: Json) -> Json:
    """An object whose one property is what `schema` describes."""
    outer = {key: schema[key] for key in ("$schema", "$id", *DEFINITIONS) if key in schema}
    inner = {key: value for key, value in schema.items() if key not in outer}
    closed = {"required": [WRAPPER], "additionalProperties": False}
    return {"type": "object", "properties": {WRAPPER: inner}, **closed, **outer}


def flattened(schema: Json, dialect: Dialect, losses: Losses) -> Json:
    """One object with the properties of every branch. Which of them go together is only described."""
    merger = Merger(schema)
    root, exact = merger.merged(schema)
    if any(keyword in root for keyword in _UNIONS):
        _add_branches(root, _object_branches(root, merger))
    unsent = {keyword: root.pop(keyword) for keyword in dialect.not_at_root if keyword in root}
    if not exact:
        unsent |= {keyword: schema[keyword] for keyword in ("$ref", "allOf") if keyword in schema}
    root.pop("discriminator", None)
    definitions = {keyword: schema[keyword] for keyword in DEFINITIONS if keyword in schema}
    describe(root, unsent, losses)
    return {"type": "object"} | root | {"type": "object"} | definitions


def _object_branches(root: Json, merger: Merger) -> list[Json]:
    """The ends of the unions under `root` that an object could match."""
    ends, pending = list[Json](), [root]
    for node in pending:
        if "object" not in (types_of(node) or ["object"]):
            continue
        if branches := [branch for keyword in _UNIONS for branch in node.get(keyword, ())]:
            pending += (merger.merged(branch)[0] for branch in branches if branch is not False)
            ends += [node | {"required": []}] if node is not root and "properties" in node else []
        elif any(isinstance(value, dict) for value in literals_of(node) or [{}]):
            ends.append(node)
    return ends


def _add_branches(root: Json, branches: list[Json]) -> None:
    variants: dict[str, list[Json]] = {}
    for branch in branches:
        for name, child in branch.get("properties", {}).items():
            variants.setdefault(name, []).append(child)
    own = root.get("properties", {})
    root["properties"] = own | {
        name: joined("anyOf", found) for name, found in variants.items() if name not in own
    }
    required = [set(branch.get("required", ())) for branch in branches]
    always = set.intersection(*required).difference(root.get("required", ())) if required else set()
    if names := [name for name in root["properties"] if name in always]:
        root["required"] = [*root.get("required", ()), *names]


def with_legal_names(root: Json, pattern: str, losses: Losses) -> Json:
    """Parameters whose names would be refused are described instead, so that calls still use those names."""
    properties = root.get("properties", {})
    refused = {name: child for name, child in properties.items() if not re.fullmatch(pattern, name)}
    if not refused:
        return root
    root = {k: v for k, v in root.items() if k not in ("additionalProperties", "unevaluatedProperties")}
    root["properties"] = {name: child for name, child in properties.items() if name not in refused}
    describe(root, {"further properties": refused}, losses)
    losses.append("parameters with unusual names")
    return root
