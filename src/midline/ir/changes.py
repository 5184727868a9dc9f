"""A change of tools or effort, as part of a history."""

from collections.abc import Sequence
from typing import NamedTuple, Self

from midline.basics.jsonio import FrozenJson, Json, present, utf8
from midline.ir.extras import Extras
from midline.ir.parts import Native, Part
from midline.ir.tools import Tool

_OWN = "midline"


class Changes(NamedTuple):
    """It travels in a message as a `Native` part, so that `Redact` and the digests cover it."""

    added: Sequence[Tool] = ()
    restored: Sequence[str] = ()
    """The names of tools that were removed before."""
    removed: Sequence[str] = ()
    effort: str | None = None

    def to_json(self) -> Json:
        lists = {
            "added": [tool_to_json(tool) for tool in self.added],
            "restored": [*self.restored],
            "removed": [*self.removed],
        }
        return {name: entries for name, entries in lists.items() if entries} | present(effort=self.effort)

    @classmethod
    def from_json(cls, data: Json) -> Self:
        added = [tool_from_json(tool) for tool in data.get("added", ())]
        return cls(
            added,
            [*map(str, data.get("restored", ()))],
            [*map(str, data.get("removed", ()))],
            data.get("effort"),
        )

    def as_part(self) -> Native:
        return Native(_OWN, {"type": "changes"} | self.to_json())


def holds_changes(part: Part) -> bool:
    """Whether a part is one that `Changes.as_part` made."""
    return type(part) is Native and part.api == _OWN


def tool_to_json(tool: Tool) -> Json:
    """Schemas are strings, so that their keys keep their order in any store."""
    data = {"name": tool.name, "description": tool.description, "schema": tool.parameters.raw.decode()}
    extras = tool.extras and [
        tool.extras.api,
        tool.extras.fields.raw.decode(),
        tool.extras.form.raw.decode(),
        tool.extras.scope,
    ]
    return data | present(strict=tool.strict or None, extras=extras)


def tool_from_json(data: Json) -> Tool:
    """The tool that `tool_to_json` was given, without any marker."""
    extras = None
    if "extras" in data:
        api, fields, form, scope = data["extras"]
        extras = Extras(api, _object(fields), form=_object(form), scope=scope)
    return Tool(
        data["name"],
        data["description"],
        _object(data["schema"]),
        strict=data.get("strict", False),
        extras=extras,
    )


def _object(text: str) -> FrozenJson:
    frozen = FrozenJson(utf8(text))
    if not isinstance(frozen.thaw(), dict):
        raise ValueError("not an object")
    return frozen
