"""Putting a client's tools in another order, each still in the client's own bytes."""

from collections.abc import Sequence
from itertools import chain, islice

import msgspec

from midline.basics import jsonio
from midline.ir import ProviderTool, Tool
from midline.proxy.bodies import Raw, parsed
from midline.proxy.merging import key_in

Tools = Sequence[Tool | ProviderTool]
_Entry = dict[str, Raw]
_MARKER = "cache_control"


def reordered(field: Raw, given: Tools, tools: Tools) -> Raw | None:
    """The `field` that was read as `given`, in the order of `tools`. `None` if the two do not line up."""
    try:
        entries = msgspec.json.decode(field, type=list[Raw])
        objects = [msgspec.json.decode(entry, type=_Entry) for entry in entries]
        if any(_declarations_key(each) in each for each in objects):
            result = _with_declarations_in_order(objects, given, tools)
        else:
            result = _with_entries_in_order(entries, given, tools)
    except (msgspec.DecodeError, ValueError):
        return None
    return Raw(msgspec.json.encode(result))


def _in_order(entries: Sequence[Raw], given: Tools, tools: Tools) -> list[Raw]:
    by_tool = dict(zip(map(id, given), entries, strict=True))
    return [by_tool[id(tool)] for tool in tools]


def _with_entries_in_order(entries: Sequence[Raw], given: Tools, tools: Tools) -> Sequence[object]:
    """Each cache marker keeps its place among the tools of the prompt, and so covers as many as it did."""
    markers = (
        parsed(entry).get(_MARKER) for entry, tool in zip(entries, given, strict=True) if not tool.deferred
    )
    result = _in_order(entries, given, tools)
    for place, tool in enumerate(tools):
        if not tool.deferred and (marker := next(markers)) != parsed(result[place]).get(_MARKER):
            fields = msgspec.json.decode(result[place], type=_Entry)
            fields.pop(_MARKER, None)
            fields |= {_MARKER: Raw(jsonio.dump(marker))} if marker else {}
            result[place] = Raw(msgspec.json.encode(fields))
    return result


def _with_declarations_in_order(groups: Sequence[_Entry], given: Tools, tools: Tools) -> Sequence[object]:
    """Gemini has its functions in groups, each of which keeps its size."""
    keys = list(map(_declarations_key, groups))
    members = [
        msgspec.json.decode(group.get(key, b"[]"), type=list[Raw])
        for group, key in zip(groups, keys, strict=True)
    ]
    before, after = ([tool for tool in each if type(tool) is Tool] for each in (given, tools))
    waiting = iter(_in_order(list(chain.from_iterable(members)), before, after))
    return [
        {**group, key: list(islice(waiting, len(own)))} if own else group
        for group, key, own in zip(groups, keys, members, strict=True)
    ]


def _declarations_key(entry: _Entry) -> str:
    return key_in(entry, "functionDeclarations")
