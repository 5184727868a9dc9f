"""Each model family's rules, as rows of profile fields. A later row overrides an earlier one.

Rows are written as "from this version on", so a model newer than the table gets the newest ones.
"""

import re
from collections.abc import Callable, Iterable
from typing import Any

Rules = dict[str, Any]
Family = Callable[[str, str], Rules | None]
"""Given a model name and an API, the rules that apply, or `None` for a model of another family."""

Version = tuple[int, int]

_NEWEST = (99, 0)
_LEVELS = ("low", "medium", "high")


class _Row:
    """Profile fields for the models from `since` up to `before`, whose name has `named`, on the API `on`."""

    def __init__(
        self,
        *,
        since: Version = (0, 0),
        before: Version = (100, 0),
        named: str = "",
        on: str = "",
        **rules: Any,
    ) -> None:
        self._since, self._before, self._named, self._on = since, before, named, on
        self.rules = rules

    def covers(self, model: str, version: Version, api: str) -> bool:
        in_range = self._since <= version < self._before
        return in_range and bool(re.match(self._on, api)) and bool(re.search(self._named, model))


_FLAGSHIP = "^(?!.*(opus|sonnet|haiku))"  # Fable, Mythos and lines that are not known yet
_BOUND: Rules = {"prefix_binding": "rejects", "resends_ambient": True}
_ALWAYS_THINKS: Rules = {"efforts": (*_LEVELS, "xhigh", "max")}

_CLAUDE = (
    _Row(
        reasoning_as_text=False,  # it can be refused as reasoning extraction
        signs_reasoning=True,
        ambient_in_result=False,
        late_system=False,
        call_ids=r"[\w-]{1,64}",
        efforts=(),
        sampling="without_reasoning",
        forced_tools="without_reasoning",
        default_max_tokens=4096,
        tool_names=r"[\w-]{1,128}",
        schema_dialect="anthropic",
        caps_strict_schemas=True,
        max_image_side=8000,
        max_image_side_among_many=2000,
        max_image_bytes=5 * 2**20 * 3 // 4,  # the limit is on the base64
        cache_marker="cache_control",
        cache_ttls=("5m", "1h"),
        look_back=20,
        marks_tools=True,
        min_cache_tokens=1024,
        cache_rates=(0.1, 1.25),
    ),
    _Row(on="anthropic", marks_turns=True, reasoning_style="budget"),
    _Row(since=(3, 5), default_max_tokens=8192),
    _Row(since=(3, 7), default_max_tokens=32000),
    # Reasoning
    _Row(since=(3, 7), efforts=("none", *_LEVELS, "xhigh", "max")),
    _Row(since=(3, 7), named=_FLAGSHIP, **_ALWAYS_THINKS),
    _Row(since=(4, 6), before=(4, 7), efforts=("none", *_LEVELS, "max")),
    _Row(since=(4, 6), on="anthropic", reasoning_style="adaptive"),
    _Row(since=(4, 6), forced_tools="always", prefill=False),
    _Row(since=(4, 7), sampling="never", takes_budget=False),
    _Row(since=(5, 0), reasons_by_default=True),
    _Row(since=(5, 1), named=_FLAGSHIP, forced_tools="never", **_BOUND),
    _Row(since=(5, 5), **_BOUND),
    _Row(since=(5, 5), named="opus|sonnet", forced_tools="never", **_ALWAYS_THINKS),
    _Row(since=(5, 6), forced_tools="never", caps_strict_schemas=False),
    _Row(since=(4, 5), on="anthropic", deferred_tools="referenced"),
    # System messages after the start
    _Row(since=(4, 8), named=f"opus|{_FLAGSHIP}", on="anthropic", late_system=True, trusted_slot="message"),
    _Row(since=(5, 1), named=_FLAGSHIP, on="anthropic", trusted_slot="turn_scoped"),
    _Row(since=(5, 5), on="anthropic", late_system=True, trusted_slot="turn_scoped"),
    # The cache
    _Row(since=(4, 5), before=(4, 7), named="opus", min_cache_tokens=4096),
    _Row(since=(4, 7), before=(4, 8), min_cache_tokens=2048),
    _Row(named="haiku", min_cache_tokens=4096),
    _Row(since=(5, 0), named="^(?!.*sonnet)", min_cache_tokens=512),
    _Row(since=(5, 5), min_cache_tokens=512),
    _Row(since=(5, 1), named=_FLAGSHIP, cache_rates=(0.025, 1.25)),
    _Row(since=(5, 5), named="opus|sonnet", cache_rates=(0.05, 1.25)),
)

_NOT_CHAT = "(?!chat$)"
_O_SERIES = r"^(.*/)?o\d\b"
_NEEDS_REASONING = "codex|astra"

_GPT = (
    _Row(
        signs_reasoning=True,
        ambient_in_result=False,
        trusted_slot="message",
        call_ids=r"[\w.:|-]{1,64}",
        tool_names=r"[\w-]{1,128}",
        efforts=(),
        min_cache_tokens=1024,
        cache_rates=(0.25, 1.0),
    ),
    _Row(on="chat$", call_ids=r"[\w.:|-]{1,40}", tool_names=r"[\w-]{1,64}"),
    _Row(since=(5, 0), cache_rates=(0.1, 1.0)),
    _Row(named="4o", cache_rates=(0.5, 1.0)),
)

_GPT_THAT_REASONS = (
    _Row(
        efforts=("minimal", *_LEVELS),
        reasons_by_default=True,
        sampling="without_reasoning",
        system_role="developer",
    ),
    _Row(on=_NOT_CHAT, body={"include": ["reasoning.encrypted_content"]}),
    _Row(before=(5, 6), ambient_in_result=True),  # a user message inside a tool loop discards its reasoning
    _Row(named=_O_SERIES, efforts=_LEVELS),
    _Row(since=(5, 4), on="responses", deferred_tools="searched"),
    _Row(since=(5, 4), before=(5, 5), named="nano", deferred_tools="none"),
    _Row(named="^o1-(mini|preview)", system_role="user", efforts=()),
    # Reasoning
    _Row(since=(5, 1), efforts=("none", *_LEVELS)),
    _Row(since=(5, 2), efforts=("none", *_LEVELS, "xhigh")),
    _Row(since=(5, 6), on=_NOT_CHAT, efforts=("none", *_LEVELS, "xhigh", "max")),
    _Row(since=(5, 1), before=(5, 5), reasons_by_default=False),
    _Row(since=(5, 1), named=_NEEDS_REASONING, efforts=_LEVELS, reasons_by_default=True),
    _Row(since=(5, 2), named=_NEEDS_REASONING, efforts=(*_LEVELS, "xhigh")),
    _Row(since=(5, 6), named=_NEEDS_REASONING, on=_NOT_CHAT, **_ALWAYS_THINKS),
    _Row(since=(6, 1), efforts=(*_LEVELS, "xhigh")),
    _Row(since=(6, 1), on=_NOT_CHAT, **_ALWAYS_THINKS),
    _Row(since=(5, 4), before=(5, 5), on="chat$", tools_with_reasoning=False),
    _Row(since=(5, 6), on="chat$", tools_with_reasoning=False),
    _Row(since=(6, 2), on=_NOT_CHAT, prefix_binding="drops", trusted_slot="instructions"),
    # The cache
    _Row(
        since=(5, 6),
        cache_marker="prompt_cache_breakpoint",
        cache_ttls=("30m",),
        max_markers=50,  # the SDK says that 80 are looked up, the guide 50
        # The implicit breakpoint would write a volatile last message to the cache for nothing.
        marker_body={"prompt_cache_options": {"mode": "explicit"}},
        cache_rates=(0.1, 1.25),
    ),
    _Row(since=(5, 6), on=_NOT_CHAT, cache_ttls=("30m", "12h")),
    _Row(since=(6, 1), cache_rates=(0.05, 1.25)),
)

_GEMINI = (
    _Row(late_system=False, min_cache_tokens=2048, efforts=(), schema_dialect="gemini"),
    _Row(image_types=("image/png", "image/jpeg", "image/webp", "image/heic", "image/heif")),
    _Row(since=(3, 5), named="lite", prefill=False),
    _Row(since=(3, 6), prefill=False),
    _Row(before=(3, 0), reasoning_style="effort", media_in_results=False),
    _Row(before=(3, 0), on="gemini", reasoning_style="budget"),
    _Row(since=(2, 5), efforts=("none", *_LEVELS)),
    _Row(since=(2, 5), named="pro", efforts=_LEVELS),
    _Row(since=(3, 0), prefix_binding="drops", signs_calls=True, resends_ambient=True, min_cache_tokens=4096),
    _Row(since=(3, 0), efforts=_LEVELS),
    _Row(since=(3, 0), named="flash", efforts=("minimal", *_LEVELS)),
    _Row(since=(3, 5), sampling="never"),
    _Row(since=(4, 0), cache_rates=(0.05, 1.0)),
)


def claude(model: str, api: str) -> Rules | None:
    """The `Family` of Anthropic's models."""
    if "claude" not in model:
        return None
    version = _version(r"claude-(?:[a-z]+-)?(\d\d?)(?:[-.](\d\d?))?(?!\d)", model)
    return _rules(_CLAUDE, model, version or _NEWEST, api)


def gpt(model: str, api: str) -> Rules | None:
    """The `Family` of OpenAI's models."""
    o_series = re.search(_O_SERIES, model)
    version = _version(r"\bgpt-(\d\d?)(?:\.(\d+))?", model)
    if not (version or o_series):
        return None
    version = version or (4, 9)  # the o-series came just before GPT-5
    reasons = (version >= (5, 0) or o_series) and "-chat" not in model
    return _rules(_GPT + _GPT_THAT_REASONS if reasons else _GPT, model, version, api)


def gemini(model: str, api: str) -> Rules | None:
    """The `Family` of Google's models."""
    if "gemini" not in model:
        return None
    return _rules(_GEMINI, model, _version(r"gemini-(\d\d?)(?:\.(\d+))?(?!\d)", model) or _NEWEST, api)


def _version(pattern: str, model: str) -> Version | None:
    match = re.search(pattern, model)
    return (int(match[1]), int(match[2] or 0)) if match else None


def _rules(rows: Iterable[_Row], model: str, version: Version, api: str) -> Rules:
    rules: Rules = {}
    for row in rows:
        if row.covers(model, version, api):
            rules |= row.rules
    return rules
