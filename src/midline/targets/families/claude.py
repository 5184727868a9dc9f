"""Anthropic's models, wherever they are served."""

from midline.targets.families.table import LEVELS, Row, Rules, Table

_FLAGSHIP = "^(?!.*(opus|sonnet|haiku))"  # Fable, Mythos and lines that are not known yet
_BOUND: Rules = {"prefix_binding": "rejects", "resends_ambient": True}
_ALWAYS_THINKS = (*LEVELS, "xhigh", "max")

_ROWS = (
    Row(
        reasoning_as_text=False,  # it can be refused as reasoning extraction
        signs_reasoning=True,
        ambient_in_result=False,
        late_system=False,
        call_ids=r"[\w-]{1,64}",
        efforts=(),
        sampling="without_reasoning",
        max_temperature=1,
        blank_stops=False,
        forced_tools="without_reasoning",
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
    Row(on="anthropic", marks_turns=True, reasoning_style="budget"),
    Row(before=(3, 0), image_types=()),
    Row(at="anthropic", max_image_bytes=10 * 2**20 * 3 // 4),  # any other host may hand it to a cloud
    Row(on="anthropic", at="bedrock|vertex_ai", media_by_url=False),
    Row(on="anthropic", at="bedrock|vertex_ai|foundry", media_by_id=False),
    Row(context_window=200_000, max_images=100, max_request_bytes=32_000_000),
    Row(since=(4, 6), context_window=1_000_000, max_images=600),
    Row(at="vertex_ai", max_request_bytes=30_000_000),
    Row(at="bedrock", max_request_bytes=20_000_000),
    Row(since=(4, 0), on="anthropic", clears_results=True),
    # The length of a reply
    Row(default_max_tokens=4096, max_output_tokens=4096),
    Row(since=(3, 5), default_max_tokens=8192, max_output_tokens=8192),
    Row(named="3-5-sonnet-20240620", at="bedrock", default_max_tokens=4096, max_output_tokens=4096),
    Row(since=(3, 7), default_max_tokens=32_000, max_output_tokens=64_000),
    Row(since=(4, 0), before=(4, 5), named="opus", max_output_tokens=32_000),
    Row(since=(4, 6), max_output_tokens=128_000),
    Row(since=(4, 6), before=(4, 7), named="sonnet", at="bedrock", max_output_tokens=64_000),
    # Reasoning
    Row(since=(3, 7), efforts=("none", *_ALWAYS_THINKS)),
    Row(since=(3, 7), named=_FLAGSHIP, efforts=_ALWAYS_THINKS),
    Row(since=(4, 6), before=(4, 7), efforts=("none", *LEVELS, "max")),
    Row(since=(4, 6), on="anthropic", reasoning_style="adaptive"),
    Row(since=(4, 7), takes_budget=False),
    Row(since=(5, 0), reasons_by_default=True),
    Row(since=(5, 5), named="opus|sonnet", efforts=_ALWAYS_THINKS),
    Row(
        since=(5, 5),
        before=(5, 6),
        named="sonnet",
        on="anthropic",
        efforts=("none", *_ALWAYS_THINKS),
        thinking_off="between_tools",
    ),
    Row(since=(5, 0), named=_FLAGSHIP, at="foundry", efforts=(*LEVELS, "xhigh")),
    Row(since=(5, 1), named=_FLAGSHIP, **_BOUND),
    Row(since=(5, 5), **_BOUND),
    # Sampling and prefill
    Row(since=(4, 1), top_p_with_temperature="never"),
    Row(since=(4, 7), sampling="never"),
    Row(since=(4, 6), prefill=False),
    # Tools and schemas
    Row(since=(4, 6), forced_tools="without_budget"),
    Row(since=(4, 7), forced_tools="always"),
    Row(at="openrouter", forced_tools="without_reasoning"),  # it would turn thinking off
    Row(since=(5, 1), named=_FLAGSHIP, forced_tools="never"),
    Row(since=(5, 5), named="opus|sonnet", forced_tools="never"),
    Row(since=(5, 6), forced_tools="never"),
    Row(named="mythos-preview", forced_tools="always"),
    Row(since=(4, 5), on="anthropic", deferred_tools="referenced"),
    Row(before=(4, 1), structured_output="json"),
    Row(before=(4, 5), at="bedrock", structured_output="json"),
    Row(since=(4, 7), before=(4, 8), at="bedrock", structured_output="json"),
    Row(since=(5, 0), named="opus|fable", at="bedrock", structured_output="json"),
    Row(since=(5, 6), named=r"-\d", at="anthropic", caps_strict_schemas=False),
    # System messages after the start
    Row(since=(4, 8), named=f"opus|{_FLAGSHIP}", on="anthropic", late_system=True, trusted_slot="message"),
    Row(since=(5, 1), named=_FLAGSHIP, on="anthropic", trusted_slot="turn_scoped"),
    Row(since=(5, 5), on="anthropic", late_system=True, trusted_slot="turn_scoped"),
    Row(since=(4, 8), named=f"opus|{_FLAGSHIP}", on="anthropic", tool_changes="all"),
    Row(since=(5, 5), on="anthropic", tool_changes="all"),
    Row(since=(5, 0), named="opus", on="anthropic", at="anthropic|vertex_ai", effort_changes=True),
    Row(since=(5, 1), on="anthropic", at="anthropic|vertex_ai", effort_changes=True),
    # The cache
    Row(before=(4, 5), at="bedrock", cache_ttls=("5m",)),
    Row(on="anthropic", at="anthropic", long_write_rate=2.0),
    Row(since=(4, 5), on="anthropic", at="bedrock|vertex_ai|foundry", long_write_rate=2.0),
    Row(since=(4, 5), before=(4, 7), named="opus", min_cache_tokens=4096),
    Row(since=(4, 7), before=(4, 8), min_cache_tokens=2048),
    Row(named="haiku", min_cache_tokens=2048),
    Row(since=(4, 5), named="haiku", min_cache_tokens=4096),
    Row(since=(5, 0), named="^(?!.*sonnet)", min_cache_tokens=512),
    Row(since=(5, 5), min_cache_tokens=512),
    Row(since=(5, 1), named=_FLAGSHIP, cache_rates=(0.025, 1.25)),
    Row(since=(5, 5), named="opus|sonnet", cache_rates=(0.05, 1.25)),
)

CLAUDE = Table(
    _ROWS,
    members="claude",
    version=r"claude-(?:[a-z]+-)?(\d\d?)(?:[-.](\d\d?))?(?!\d)",
    aliases={"claude-haiku-latest": "claude-haiku-5-5", r"claude-(instant-)?v\d": "claude-2"},
)
