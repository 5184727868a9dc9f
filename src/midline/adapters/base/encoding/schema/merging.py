"""Making one subschema of several that all apply."""

from midline.adapters.base.encoding.schema.nodes import CONSTRAINTS, DEFINITIONS, distinct
from midline.adapters.base.encoding.schema.references import pointed_at
from midline.basics.jsonio import Json


class Merger:
    """It follows references, which can multiply, so it gives up after a fixed amount of work on a schema."""

    def __init__(self, schema: Json) -> None:
        self._schema = schema
        self._steps_left = 50_000

    def merged(self, node: Json) -> tuple[Json, bool]:
        """`node` with its `$ref` and `allOf` folded in, and whether that kept every constraint."""
        whole: Json = {}
        variants: dict[str, list[Json]] = {}
        parts: list[Json | bool] = [node]
        followed, exact = set(), True
        for part in parts:
            if not isinstance(part, dict) or not self._affords(part):
                exact &= part is True
                continue
            for keyword, value in part.items():
                if keyword == "$ref":
                    parts += [] if value in followed else [pointed_at(self._schema, value)]
                    followed.add(value)
                elif keyword == "allOf":
                    parts += value
                elif keyword == "properties":
                    whole[keyword] = {}
                    for name, child in value.items():
                        variants.setdefault(name, []).append(child)
                elif keyword == "required":
                    whole.setdefault(keyword, []).extend(value)
                elif part is node or keyword not in DEFINITIONS:
                    exact &= whole.setdefault(keyword, value) == value or keyword not in CONSTRAINTS
        for name, found in variants.items():
            whole["properties"][name] = joined("allOf", found)
        if "required" in whole:
            whole["required"] = distinct(whole["required"])
        return whole, exact

    def _affords(self, part: Json) -> bool:
        self._steps_left -= 1 + sum(len(value) for value in part.values() if isinstance(value, dict | list))
        return self._steps_left >= 0


def joined(keyword: str, subschemas: list[Json]) -> Json:
    """The subschemas under `allOf` or `anyOf`, or the only one as it is."""
    if len(subschemas) > 1:
        subschemas = distinct({id(subschema): subschema for subschema in subschemas}.values())
    return subschemas[0] if len(subschemas) == 1 else {keyword: subschemas}
