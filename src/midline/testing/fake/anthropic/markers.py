"""Anthropic's rules for cache markers."""

from collections.abc import Sequence
from itertools import pairwise

from ..request import Json, Request, forbid, require
from .messages import THINKING, Located


def can_be_marked(located: Located) -> bool:
    return located.block.get("type") not in THINKING and not located.turn_scoped


def check_markers(request: Request, blocks: list[Located]) -> None:
    blocks = [Located(f"tools.{i}", tool) for i, tool in enumerate(request.each("tools"))] + blocks
    markers = []
    for path, block, turn_scoped in blocks:
        if (marker := block.get("cache_control")) is not None:
            forbid(turn_scoped, f"{path}: cache_control is not permitted on a turn-scoped system message")
            forbid(block.get("type") in THINKING, f"{path}.cache_control: Extra inputs are not permitted")
            forbid(block.get("text") == "", f"{path}: cache_control cannot be set for empty text blocks")
            markers.append(marker)
    if automatic := request.option("cache_control"):
        last = next((located.block for located in reversed(blocks) if can_be_marked(located)), {})
        require(
            _ttl(last.get("cache_control") or automatic) == _ttl(automatic),
            "cache_control: the top-level ttl differs from that of the last block",
        )
        markers.append(automatic)
    check_marker_sequence(markers)


def check_marker_sequence(markers: Sequence[Json]) -> None:
    count = len(markers)
    require(count <= 4, f"A maximum of 4 blocks with cache_control may be provided. Found {count}.")
    for marker in markers:
        require(marker.get("type") == "ephemeral", "cache_control.type: Input should be 'ephemeral'")
        require(_ttl(marker) in ("5m", "1h"), "cache_control.ttl: Input should be '5m' or '1h'")
    forbid(
        ("5m", "1h") in pairwise(map(_ttl, markers)),
        "a ttl='1h' cache_control block must not come after a ttl='5m' cache_control block.",
    )


def _ttl(marker: Json) -> object:
    return marker.get("ttl", "5m")
