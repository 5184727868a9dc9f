"""Measuring schemas against the vendors' limits."""

from functools import lru_cache
from math import inf

from attrs import asdict

from midline.adapters.base.encoding.schema.dialects import Size
from midline.adapters.base.encoding.schema.nodes import DEFINITIONS, children, literals_of, walk
from midline.adapters.base.encoding.schema.references import graph_of, in_order, parts_of
from midline.basics import jsonio
from midline.basics.jsonio import FrozenJson, Json
from midline.targets import Profile


def excess(schema: Json, size: Size) -> str | None:
    """What a gathered schema has too much of, if anything."""
    if size == Size():
        return None
    nodes = list(walk(schema))
    enums = [literals_of(node) for node in nodes]
    names = [name for node in nodes for key in ("properties", *DEFINITIONS) for name in node.get(key, ())]
    measured = Size(
        bytes=len(jsonio.dump(schema)),
        levels=max(map(_levels, parts_of(schema).values())),
        properties=sum(len(node.get("properties", ())) for node in nodes),
        enum_values=sum(len(node.get("enum", ())) for node in nodes),
        characters=sum(map(_characters, (names, *enums))),
        long_enum_characters=max((_characters(enum) for enum in enums if len(enum) > 250), default=0),
        expansion=_expansion(schema),
    )
    over = (name for name, most in asdict(size).items() if getattr(measured, name) > most)
    return next((f"more than the limit for {name.replace('_', ' ')}" for name in over), None)


def _characters(values: list[str]) -> int:
    return sum(len(str(value)) for value in values)


def _levels(node: Json) -> int:
    return ("properties" in node) + max(map(_levels, children(node, skip=DEFINITIONS)), default=0)


def _expansion(schema: Json) -> float:
    """A reference that leads to a circle counts as one subschema."""
    graph, sizes = graph_of(schema), dict[str, float]()
    for name in in_order(graph):
        sizes[name] = 1.0 + sum(sizes[target] for target in graph.get(name, ()))
    return max(sizes.values(), default=0)


class Allowance:
    """What is left of Claude's limits on all the strict schemas of one request."""

    def __init__(self, profile: Profile) -> None:
        self._left: tuple[float, ...] = (inf, inf, inf)
        if profile.caps_strict_schemas:
            self._left = (20, 24, 16)  # tools, optional parameters, parameters that are unions
        elif profile.schema_dialect == "anthropic":
            self._left = (256, inf, inf)

    def take(self, schema: FrozenJson, *, is_tool: bool = True) -> bool:
        """Count a strict schema, if there is room for it."""
        needed = (is_tool, *_parameters(schema))
        left = tuple(have - need for have, need in zip(self._left, needed, strict=True))
        if fits := min(left) >= 0:
            self._left = left
        return fits


@lru_cache(maxsize=512)
def _parameters(schema: FrozenJson) -> tuple[int, int]:
    """How many are optional, and how many are unions. The API does not count those behind a reference."""
    optional = unions = 0
    for node in walk(schema.thaw(), skip=DEFINITIONS):
        properties, required = node.get("properties"), node.get("required")
        if isinstance(properties, dict):
            optional += len(properties.keys() - map(str, required if isinstance(required, list) else ()))
            values = (value for value in properties.values() if isinstance(value, dict))
            unions += sum("anyOf" in value or isinstance(value.get("type"), list) for value in values)
    return optional, unions
