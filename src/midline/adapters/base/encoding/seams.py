"""Escaping look-alikes of the ambient tag that are split between parts."""

from collections.abc import Sequence
from typing import Any

from midline.adapters.base.encoding.round import Result, Round, Said
from midline.adapters.base.encoding.tag import DEFANGED, defang_across, may_begin_one
from midline.ir import Text, ToolCall


def defang_seams(round: Round) -> None:
    """Escape them in each order in which a format sends the round's parts."""
    results, inputs = round.results, round.inputs
    parts: list[Any] = [*round.parts]
    for entry in results + inputs:
        parts += entry.parts
    if len(parts) < 2 or not any(may_begin_one(part.text) for part in parts if type(part) is Text):
        return
    orders = [results + inputs]
    if len(results) > 1:  # Gemini wants results in the order of their calls
        rank: dict[ToolCall, int] = {call: number for number, call in enumerate(round.calls)}
        orders.append(sorted(results, key=lambda result: rank.get(result.call, len(rank))) + inputs)
    if len(inputs) > 1:  # Anthropic wants system messages last
        orders.append(results + sorted(inputs, key=lambda entry: entry.role == "system"))
    for entries in orders:
        _defang_between(round, entries)


def _defang_between(round: Round, entries: Sequence[Result | Said]) -> None:
    """The turn and the entries are read one after another. Their parts are changed in place."""
    contents: list[tuple[list[Any], int]] = [(round.parts, 0), *((e.parts, e.offset) for e in entries)]
    places = [
        (parts, i, offset) for parts, offset in contents for i, part in enumerate(parts) if type(part) is Text
    ]
    for number, text in defang_across([parts[i].text for parts, i, _ in places]).items():
        parts, i, offset = places[number]
        parts[i] = parts[i].replace(text=text)
        round.notes.append(DEFANGED.replace(position=offset))
