"""Escaping look-alikes of the ambient tag that are split between parts."""

from typing import Any

from midline.adapters.encoding.inputs import Offsets
from midline.adapters.encoding.round import Round
from midline.adapters.encoding.tag import DEFANGED, defang_across, may_begin_one
from midline.ir import Text, ToolCall


def defang_seams(round: Round, offsets: Offsets) -> None:
    """Escape them in each order in which a format sends the round's parts."""
    results, inputs = round.results, round.inputs
    contents: list[list[Any]] = [round.parts, *[entry.parts for entry in results + inputs]]
    if not any(may_begin_one(part.text) for parts in contents for part in parts if type(part) is Text):
        return
    orders = [results + inputs]
    if len(results) > 1:  # Gemini wants results in the order of their calls
        rank: dict[ToolCall, int] = {call: number for number, call in enumerate(round.calls)}
        orders.append(sorted(results, key=lambda result: rank.get(result.call, len(rank))) + inputs)
    if len(inputs) > 1:  # Anthropic wants system messages last
        orders.append(results + sorted(inputs, key=lambda entry: entry.role == "system"))
    for entries in orders:
        _defang_between(round, [round.parts, *[entry.parts for entry in entries]], offsets)


def _defang_between(round: Round, contents: list[list[Any]], offsets: Offsets) -> None:
    """The lists of parts are read one after another. They are changed in place."""
    places = [(parts, i) for parts in contents for i, part in enumerate(parts) if type(part) is Text]
    for number, text in defang_across([parts[i].text for parts, i in places]).items():
        parts, i = places[number]
        parts[i] = parts[i].replace(text=text)
        round.notes.append(DEFANGED.replace(position=offsets.get(id(parts), 0)))
