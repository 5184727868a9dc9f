"""The betas that a history needs for what is in it."""

from collections.abc import Iterable, Iterator

from midline.basics.jsonio import FrozenJson, Json

_BY_MESSAGE_FIELD = {
    "clear_at": "mid-conversation-system-clear-at-2026-08-21",
    "output_config": "mid-conversation-output-config-2026-07-01",
}


_BY_EDIT = {"clear": "context-management-2025-06-27", "compact": "compact-2026-01-12"}


def betas_for_fields(extra: FrozenJson) -> Iterator[str]:
    """For what `extra_body` turns on."""
    if "compaction" in extra:
        yield "compact-2026-09-04"
    match extra.get("context_management") if "context_management" in extra else None:
        case {"edits": list(edits)}:
            kinds = (str(edit.get("type")).partition("_")[0] for edit in edits if isinstance(edit, dict))
            yield from filter(None, map(_BY_EDIT.get, kinds))


def betas_for_message(message: Json) -> Iterator[str]:
    yield from (beta for field, beta in _BY_MESSAGE_FIELD.items() if field in message)
    yield from betas_for_blocks(message["content"])


def betas_for_blocks(blocks: Iterable[Json]) -> Iterator[str]:
    for block in blocks:
        match block.get("type"):
            case "compaction":
                yield "compact-2026-09-04" if block.get("signature") else "compact-2026-01-12"
            case "tool_addition" if "definition" in block.get("tool", ()):
                yield "inline-tools-2026-09-15"
            case "tool_addition" | "tool_removal":
                yield "mid-conversation-tool-changes-2026-07-01"
