"""Making every reference point to a definition at the root. None is expanded, so the work stays linear."""

import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from graphlib import CycleError, TopologicalSorter
from typing import Any
from urllib.parse import unquote

from midline.adapters.base.encoding.schema.nodes import DEFINITIONS, Losses, children, describe, walk
from midline.basics.jsonio import Json

ROOT = "#"
Graph = Mapping[str, Collection[str]]


def pointed_at(schema: Json, reference: Any) -> Any:
    """The subschema that a JSON pointer leads to, or `None`."""
    if not isinstance(reference, str) or not (reference == ROOT or reference.startswith("#/")):
        return None
    node: Any = schema
    for token in unquote(reference).split("/")[1:]:
        if isinstance(node, list) and re.fullmatch(r"[0-9]{1,9}", token) and int(token) < len(node):
            node = node[int(token)]
        elif isinstance(node, dict):
            node = node.get(token.replace("~1", "/").replace("~0", "~"))
        else:
            return None
    return node if isinstance(node, dict | bool) else None


def all_resolve(schema: Json) -> bool:
    return all(pointed_at(schema, node["$ref"]) is not None for node in walk(schema) if "$ref" in node)


def gather(schema: Json, losses: Losses, *, home: str, keep_root: bool) -> None:
    """Put all that is referred to under the root's `home`, in place. What is not there is only described."""
    given = schema[home] if isinstance(schema.get(home), dict) else {}
    kept = {name: node for name, node in given.items() if not re.search(r"[/~%]|^$", name)}
    names = {id(node): name for name, node in kept.items()}
    by_alias = dict(_aliases(schema))
    nodes, seen = [schema], set()
    for node in nodes:
        if id(node) in seen:
            continue
        seen.add(id(node))
        nodes.extend(children(node))
        if not isinstance(reference := node.get("$ref"), str) or (keep_root and reference == ROOT):
            continue
        if (target := _target(schema, reference, by_alias)) is None:
            describe(node, {"$ref": node.pop("$ref")}, losses)
            continue
        if id(target) not in names:
            name = re.sub(r"\W+", "_", reference.rpartition("/")[2], flags=re.ASCII).strip("_")[:40] or "root"
            while name in kept:
                name = f"{name}_{len(kept)}"
            names[id(target)], kept[name] = name, target
            nodes += [target] if isinstance(target, dict) else []
        node["$ref"] = f"#/{home}/{names[id(target)]}"

    for node in nodes:
        for keyword in DEFINITIONS:
            if node is not schema or keyword != home:
                node.pop(keyword, None)
        if node is not schema:
            node.pop("$id", None)  # it would change what the references within it mean
    if id(schema) in names:
        kept[names[id(schema)]] = {k: v for k, v in schema.items() if k not in (home, "$id", "$schema")}
    if kept or home in schema:
        schema[home] = kept


def _aliases(schema: Json) -> Iterator[tuple[str, Any]]:
    """Other ways to name a subschema. One that was pasted into another still refers to its own `$defs`."""
    for node in reversed(list(walk(schema))):  # the outermost wins
        if isinstance(node.get("$id"), str):
            yield node["$id"], node
        if isinstance(node.get("$anchor"), str):
            yield f"#{node['$anchor']}", node
        for keyword in DEFINITIONS:
            if isinstance(node.get(keyword), dict):
                yield from ((f"/{name}", child) for name, child in node[keyword].items())


def _target(schema: Json, reference: str, by_alias: Json) -> Any:
    document, _, fragment = reference.partition("#")
    base = by_alias.get(document) if document else schema
    if isinstance(base, dict) and (found := pointed_at(base, f"#{fragment}")) is not None:
        return found
    if named := re.fullmatch(r"#/(?:\$defs|definitions|components/schemas)(/.+)", reference):
        return by_alias.get(named[1])
    return by_alias.get(reference)


def parts_of(schema: Json) -> dict[str, Json]:
    """The root and the definitions of a gathered schema, by the references to them."""
    return {ROOT: schema} | {
        f"#/{home}/{name}": node
        for home in DEFINITIONS
        for name, node in schema.get(home, {}).items()
        if isinstance(node, dict)
    }


def graph_of(schema: Json) -> dict[str, list[str]]:
    """The references in each part."""
    return {
        name: [node["$ref"] for node in walk(part, skip=DEFINITIONS) if "$ref" in node]
        for name, part in parts_of(schema).items()
    }


def in_order(graph: Graph) -> list[str]:
    """Each part after those that it refers to. Parts that lead to a circle are left out."""
    sorter, order = TopologicalSorter(graph), list[str]()
    with suppress(CycleError):
        sorter.prepare()
    while ready := sorter.get_ready():
        order += ready
        sorter.done(*ready)
    return order


def in_circles(graph: Graph) -> set[str]:
    """The parts that are on a circle of references, or between two."""
    backwards: dict[str, list[str]] = {}
    for name, targets in graph.items():
        for target in targets:
            backwards.setdefault(target, []).append(name)
    return set(backwards).intersection(graph).difference(in_order(graph), in_order(backwards))


def without_unused(schema: Json) -> Json:
    """Some servers give each tool the definitions of all."""
    graph, used, pending = graph_of(schema), {ROOT}, [ROOT]
    for name in pending:
        new = set(graph.get(name, ())) - used
        used |= new
        pending += new
    return schema | {
        home: {name: node for name, node in schema[home].items() if f"#/{home}/{name}" in used}
        for home in DEFINITIONS
        if home in schema
    }
