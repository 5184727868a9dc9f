"""A wrong argument is refused where it is given, by a message that names it."""

import httpx2
import pytest

import midline
from midline import (
    Citation,
    Extras,
    Native,
    Note,
    ProviderTool,
    Request,
    Summary,
    Target,
    Text,
    Tool,
    ToolCall,
    ToolResult,
    User,
)
from midline.middlewares import CacheMarkers, Fallback, FilterOutput, Retry, Trim

from support import CLAUDE, OPENING


class Misplaced(midline.Middleware):
    after = (Trim(1),)

    def on_request(self, request):
        return request


@pytest.mark.parametrize(
    ("build", "words"),
    [
        (lambda: Target(CLAUDE, profile={"cache_marker": "cache-control"}), "cache_marker must be one of"),
        (lambda: Target(CLAUDE, profile={"efforts": ["hgih"]}), "efforts may hold only"),
        (lambda: Target(CLAUDE, profile={"cache_ttls": ["2h"]}), "cache_ttls may hold only"),
        (lambda: Target(CLAUDE, profile={"call_ids": "["}), "call_ids is no regular expression"),
        (lambda: Target(CLAUDE, profile={"api_version": 1}), "api_version must be a str"),
        (lambda: Request(CLAUDE, OPENING, parallel_tool_calls="no"), "parallel_tool_calls"),
        (lambda: Request(CLAUDE, OPENING, stop=[1]), "stop must be"),
        (lambda: Request(CLAUDE, OPENING, reasoning=-1), "reasoning=-1"),
        (lambda: Request(CLAUDE, OPENING, reasoning=True), "reasoning=True"),
        (lambda: Request(CLAUDE, OPENING, metadata="acme"), "a dict"),
        (lambda: Request(CLAUDE, OPENING, metadata={"a": object()}), "cannot be written as JSON"),
        (lambda: Request(CLAUDE, OPENING, extras=Extras("anthropic", {"system": "x"})), "extra_body"),
        (lambda: ToolResult("a", is_error="no"), "True or False"),
        (lambda: Tool("a", strict="false"), "True or False"),
        (lambda: ToolCall("a", "b", kind="bash"), "kind is one of"),
        (lambda: ToolCall("a", "b", namespace=1), "ToolCall.namespace"),
        (lambda: User("a", extras={"name": "alice"}), "Write extras=Extras"),
        (lambda: Text("a", citations=["https://a.example"]), "Text.citations"),
        (lambda: Citation(start="1"), "Citation.start"),
        (lambda: Summary("a", covers="all"), "Summary.covers"),
        (lambda: Native({"type": "a"}, {}), "Native.api"),
        (lambda: ProviderTool({"type": "a"}, {}), "ProviderTool.api"),
        (lambda: Note(1, "a"), "code and message"),
        (lambda: Trim(10, count=4), "count must be a function"),
        (lambda: Trim(10, keep="half"), "keep above 0"),
        (lambda: Retry(backoff="1s"), "seconds"),
        (lambda: Fallback(CLAUDE, on=[midline.RateLimited]), "tuple of error classes"),
        (lambda: FilterOutput("x"), "takes a function"),
        (lambda: CacheMarkers(key=1), "key must be"),
        (lambda: midline.standard(Misplaced()), "tuple of classes"),
        (lambda: midline.standard(transport=httpx2.MockTransport(print)), "goes in client="),
    ],
)
def test_a_wrong_argument_is_named_at_construction(build, words):
    with pytest.raises((midline.InvalidRequest, midline.ConfigurationError), match=words):
        build()
