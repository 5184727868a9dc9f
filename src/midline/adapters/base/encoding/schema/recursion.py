"""Giving recursion a way to end, for vendors that unroll it."""

from collections.abc import Iterator

from midline.adapters.base.encoding.schema.nodes import Losses, describe
from midline.adapters.base.encoding.schema.references import in_circles, parts_of
from midline.basics.jsonio import Json

_Property = tuple[Json, str]
"""An object's schema, and one of the names in it."""


def end_recursion(schema: Json, losses: Losses, *, only_by_omission: bool) -> None:
    """Make optional, in place, each property by which a definition requires itself.

    With `only_by_omission`, an empty array or another branch of a union does not count as an end.
    """
    required = {
        name: list(_required_references(part, None, only_by_omission))
        for name, part in parts_of(schema).items()
    }
    circling = in_circles({name: [node["$ref"] for node, _ in found] for name, found in required.items()})
    for name, found in required.items():
        for node, holder in found:
            if name not in circling or node["$ref"] not in circling:
                continue
            if holder is None:
                describe(node, {"$ref": node.pop("$ref")}, losses)
            elif (key := holder[1]) in (owner := holder[0])["required"]:
                owner["required"] = [other for other in owner["required"] if other != key]
                describe(owner, {"required": [key]}, losses)


def _required_references(
    node: Json | bool, holder: _Property | None, only_by_omission: bool
) -> Iterator[tuple[Json, _Property | None]]:
    """Each reference that a value cannot avoid, with the innermost property that holds it."""
    if isinstance(node, bool):
        return
    if "$ref" in node:
        yield node, holder
    for key in node.get("required", ()):
        yield from _required_references(
            node.get("properties", {}).get(key, True), (node, key), only_by_omission
        )
    within = list(node.get("allOf", ()))
    for union in node.get("anyOf", ()), node.get("oneOf", ()):
        within += union if len(union) == 1 or (only_by_omission and holder) else ()
    if node.get("minItems") or (only_by_omission and holder):
        within += (node.get("items", True), *node.get("prefixItems", ()))
    for child in within:
        yield from _required_references(child, holder, only_by_omission)
