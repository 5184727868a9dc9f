"""The steps that fit one schema, in their order."""

from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple

from midline.adapters.base.encoding.schema import references, roots
from midline.adapters.base.encoding.schema.dialects import DIALECTS, Dialect
from midline.adapters.base.encoding.schema.limits import excess
from midline.adapters.base.encoding.schema.loose import mended
from midline.adapters.base.encoding.schema.nodes import Losses
from midline.adapters.base.encoding.schema.recursion import end_recursion
from midline.adapters.base.encoding.schema.strict import Closer, Inexpressible
from midline.basics.jsonio import FrozenJson, Json, freeze
from midline.ir.answers import WRAPPER, is_object


class Use(NamedTuple):
    """All that a schema's fit depends on."""

    dialect: str
    is_answer: bool = False
    strict: bool = False
    require_all: bool = True
    """Whether the format's strict mode wants every property required."""


class Fitted(NamedTuple):
    schema: FrozenJson
    strict: bool
    changes: tuple[str, ...]
    """What was lost, each as the end of a sentence about the schema."""


@lru_cache(maxsize=512)
def fit_schema(given: FrozenJson, use: Use) -> Fitted:
    """The schema as the target takes it. One that needs no change keeps its bytes."""
    dialect, changes = DIALECTS[use.dialect], list[str]()
    if not use.strict and _passes(given, dialect, use):
        return Fitted(given, False, ())
    for depth in dialect.depth, 8, 4, 2, 1, 0:
        changes.clear()
        schema, losses, can_close = _accepted(given.thaw(), dialect, use, depth, changes)
        if not excess(schema, dialect.size):
            break
    else:
        schema, losses, can_close = {"type": "object"}, ["all of it, for its size"], False

    strict = False
    if use.strict:
        try:
            if not can_close:
                raise Inexpressible("a root that is no plain object")
            closed, more = _closed(schema, dialect, use)
            if excess(closed, dialect.size):
                raise Inexpressible("more than the limit for its size")
            schema, losses, strict = closed, losses + more, True
        except Inexpressible as obstacle:
            changes.append(f"is not enforced, since it has {obstacle}")
    if not dialect.endless_recursion:
        end_recursion(schema, losses, only_by_omission=use.is_answer and dialect.optional_answer_recursion)
    if dialect.root_needs_properties:
        schema.setdefault("properties", {})
    if losses:
        changes.append(f"is sent without these as constraints: {', '.join(dict.fromkeys(losses))}")
    return Fitted(given if (sent := freeze(schema)) == given else sent, strict, tuple(changes))


def _passes(given: FrozenJson, dialect: Dialect, use: Use) -> bool:
    """Whether the vendor takes the schema as it is, with its references where they are."""
    schema = given.thaw()
    return (
        dialect.references != "$defs"
        and roots.is_plain(schema, dialect)
        and ("properties" in schema or not dialect.root_needs_properties)
        and mended(schema, dialect, [], dialect.depth) == schema
        and (dialect.references == "any" or references.all_resolve(schema))
        and _with_legal_names(schema, dialect, use, []) is schema
    )


def _accepted(
    schema: Json, dialect: Dialect, use: Use, depth: int, changes: list[str]
) -> tuple[Json, Losses, bool]:
    """The loose form, what it lost, and whether its root still says exactly what the given one did."""
    losses: Losses = []
    anywhere = dialect.references != "$defs"
    home = "definitions" if anywhere and "definitions" in schema and "$defs" not in schema else "$defs"
    references.gather(schema, losses, home=home, keep_root=anywhere and roots.is_plain(schema, dialect))
    wraps_answer = use.is_answer and not is_object(schema)
    keeps_root = use.is_answer and dialect.any_answer_root and (wraps_answer or not use.strict)
    was_plain = roots.is_plain(schema, dialect)
    schema = mended(schema, dialect, losses, depth)

    known = len(losses)
    if keeps_root or (was_plain and roots.is_plain(schema, dialect)):
        pass
    elif wraps_answer:
        schema = roots.wrapped(schema)
    elif roots.can_be_object(schema):
        schema = roots.flattened(schema, dialect, losses)
    else:
        schema = roots.wrapped(schema)
        changes.append(f"is of no object, so the model writes its value under the key {WRAPPER!r}")
    return _with_legal_names(schema, dialect, use, losses), losses, len(losses) == known


def _with_legal_names(schema: Json, dialect: Dialect, use: Use, losses: Losses) -> Json:
    if use.is_answer or not dialect.parameter_names:
        return schema
    return roots.with_legal_names(schema, dialect.parameter_names, losses)


def _closed(schema: Json, dialect: Dialect, use: Use) -> tuple[Json, Losses]:
    def close(schema: Json) -> tuple[Json, Losses]:
        # Reasoning is bound to a tool's bytes and not to an answer's, so only an answer gains words here.
        closer = Closer(schema, dialect.strict, require_all=use.require_all, say_defaults=use.is_answer)
        return closer.closed(), closer.losses

    if use.is_answer and schema.get("properties") == {} and "additionalProperties" not in schema:
        raise Inexpressible("a map")
    if (needed := references.without_unused(schema)) != schema:
        with suppress(Inexpressible):
            if not (whole := close(schema))[1]:
                return whole
    return close(needed)
