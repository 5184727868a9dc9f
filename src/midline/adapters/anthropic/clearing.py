"""Asking Anthropic to clear old tool results itself, which keeps the reasoning that follows them valid."""

from collections.abc import Collection

from midline.ir import Request


def can_clear(request: Request) -> bool:
    """Whether the provider can be asked to clear results. A request for a compaction takes no such edit."""
    return request.target.profile.clears_results and request.extra_body.get("compaction") is None


def with_clearing(request: Request, keep: int, spared: Collection[str]) -> Request:
    """The request with an edit that clears all results but the last `keep`, and those of `spared` tools."""
    # Counting the uses to keep, and not tokens, has the provider clear the same ones every time.
    edit = {
        "type": "clear_tool_uses_20250919",
        "trigger": {"type": "tool_uses", "value": 1},
        "keep": {"type": "tool_uses", "value": keep},
    } | ({"exclude_tools": sorted(spared)} if spared else {})
    body = request.extra_body.thaw()
    given = body.get("context_management") or {}
    body["context_management"] = given | {"edits": [*given.get("edits", ()), edit]}
    return request.replace(extra_body=body)
