"""OpenAI's models, wherever they are served."""

from midline.targets.families.table import BLIND, LEVELS, NO_DIAL, Row, Table

_NOT_CHAT = "(?!chat$).*"
_O_SERIES = r"-o\d"
_THINKER = "^(?!.*-chat)"
_FIRST_THINKER = (4, 9)
_SPECIALIST = "astra|rosalind|6-cyber"

_ALIASES = {
    # The o-series came just before GPT-5.
    r"(?:ft:)?(o\d\b[^:]*)(:.*)?": r"gpt-4.9-\1",
    "codex-mini(-latest)?": "gpt-4.9-o4-mini",
    r"ft:(gpt-[^:]*)(:.*)?": r"\1",
    "gpt-35(.*)": r"gpt-3.5\1",  # Azure's spelling
    "chatgpt-4o-latest": "gpt-4o",
    "gpt-(audio.*)": r"gpt-4o-\1",
    "(gpt-)?chat-latest": "gpt-5.5-chat",
    "gpt-rosalind-[a-z]+": "gpt-5.5-rosalind",
    "(gpt-)?daybreak-(blue|red)-latest": "gpt-5.6",
    r"gpt-daybreak-[a-z]+-(\d.*)": r"gpt-\1",
    "gpt-mini-latest": "gpt-5.4-mini",
    "gpt-luna-latest": "gpt-6-luna",
    "gpt-terra-latest": "gpt-6.1-terra",
    "gpt-((astra|sol)-)?latest": r"gpt-99-\2",
}

_ALL = (
    Row(
        signs_reasoning=True,
        ambient_in_result=False,
        trusted_slot="message",
        efforts=(),
        min_cache_tokens=1024,
        cache_rates=(0.25, 1.0),
    ),
    Row(on="chat", call_ids=r"[\w.:|-]{1,40}"),
    Row(at="bedrock|vertex_ai|foundry", max_tokens_field="max_completion_tokens"),
    Row(since=(5, 0), cache_rates=(0.1, 1.0)),
    Row(named="4o", cache_rates=(0.5, 1.0)),
    # The longest prompt, which from GPT-5 is the window less the longest reply
    Row(context_window=8192),
    Row(named=r"gpt-3\.5", context_window=16_385),
    Row(named="gpt-4-32k", context_window=32_768),
    Row(named=r"4o|4-turbo|gpt-4-\d+-|gpt-4\.5", context_window=128_000),
    Row(named=r"gpt-4\.1", context_window=1_047_576),
    Row(named=_O_SERIES, context_window=200_000),
    Row(since=(5, 0), context_window=272_000),
    Row(since=(5, 4), named="^(?!.*(mini|nano|-chat|5.6-cyber))", context_window=922_000),
    Row(before=(5, 4), named="-chat|o1-(mini|preview)", context_window=128_000),
    # The length of a reply
    Row(on="responses", min_output_tokens=16),
    Row(at="openrouter", min_output_tokens=16),  # it calls Responses
    Row(max_output_tokens=4096),
    Row(named=r"gpt-4(-0314|-0613|-32k.*)?$", max_output_tokens=0),  # only the context limits them
    Row(named="4o(?!-2024-05-13)", max_output_tokens=16_384),
    Row(since=(4, 1), max_output_tokens=32_768),
    Row(named=_O_SERIES, max_output_tokens=100_000),
    Row(since=(5, 0), max_output_tokens=128_000),
    Row(named="gpt-5-pro", max_output_tokens=272_000),
    Row(since=(5, 0), before=(5, 4), named="-chat", max_output_tokens=16_384),
    # Images and schemas
    Row(at="openai", max_images=1500, max_request_bytes=512_000_000),
    Row(before=(4, 1), named="^(?!.*(4o|4-turbo(?!-preview)|vision))", **BLIND),
    Row(named="audio|o1-(mini|preview)|o3-mini", **BLIND),
    # Azure calls Turbo this too.
    Row(named="gpt-4$", at="azure", image_types=("image/png", "image/jpeg", "image/webp", "image/gif")),
    Row(before=(4, 1), named="^(?!.*4o)", structured_output="json"),
    Row(named="4o-2024-05-13|audio|o1-(mini|preview)|deep-research", structured_output="json"),
    Row(since=(5, 4), before=(5, 6), named="-pro", structured_output="json"),
)

_REASONING = (
    Row(
        since=_FIRST_THINKER,
        named=_THINKER,
        efforts=("minimal", *LEVELS),
        reasons_by_default=True,
        sampling="without_reasoning",
        system_role="developer",
    ),
    Row(
        since=_FIRST_THINKER,
        named=_THINKER,
        on="responses",
        body={"include": ["reasoning.encrypted_content"]},
    ),
    Row(named=f"{_O_SERIES}|codex", efforts=LEVELS),
    Row(named="o1-(mini|preview)", system_role="user", **NO_DIAL),
    Row(since=(5, 1), efforts=("none", *LEVELS)),
    Row(since=(5, 2), efforts=("none", *LEVELS, "xhigh")),
    Row(since=(5, 6), on=_NOT_CHAT, efforts=("none", *LEVELS, "xhigh", "max")),
    Row(since=(5, 1), before=(5, 5), reasons_by_default=False),
    Row(since=(5, 1), before=(5, 3), named="codex", efforts=LEVELS, reasons_by_default=True),
    Row(named=r"codex-max|5\.2-codex", efforts=(*LEVELS, "xhigh")),
    Row(named=_SPECIALIST, efforts=(*LEVELS, "xhigh")),
    Row(since=(6, 0), named=_SPECIALIST, on=_NOT_CHAT, efforts=(*LEVELS, "xhigh", "max")),
    Row(since=(6, 1), named=r"^(?!.*6\.1-terra(?!-pro))", efforts=(*LEVELS, "xhigh")),
    Row(since=(6, 1), named=r"^(?!.*6\.1-terra(?!-pro))", on=_NOT_CHAT, efforts=(*LEVELS, "xhigh", "max")),
    Row(since=(6, 0), named="astra", at="azure|foundry", efforts=(*LEVELS, "xhigh")),
    Row(named=r"6\.1-terra", at="azure|foundry", efforts=(*LEVELS, "xhigh", "max")),
    Row(since=(5, 4), at="bedrock", sampling="never"),
    Row(named="gpt-5-pro", efforts=("high",)),
    Row(
        since=(5, 2),
        before=(5, 6),
        named="-pro",
        efforts=("medium", "high", "xhigh"),
        reasons_by_default=True,
    ),
    Row(
        since=(5, 1),
        named="-chat",
        efforts=("medium",),
        reasons_by_default=True,
        sampling="without_reasoning",
    ),
    Row(named="-search-", efforts=(), sampling="never"),
    # What Chat refuses of a model that reasons
    Row(named=_O_SERIES, on="chat", takes_parallel_tool_calls=False),
    Row(since=_FIRST_THINKER, named="^(?!.*(-chat|-o1|-o3-mini))", on="chat", takes_stop=False),
    Row(since=(5, 4), before=(5, 5), on="chat", tools_with_reasoning=False),
    Row(since=(5, 5), before=(5, 6), named=_THINKER, on="chat", function_tools="without_effort"),
    Row(since=(5, 6), named=_THINKER, on="chat", tools_with_reasoning=False),
    Row(since=(6, 1), on="chat", function_tools="never"),
)

_HISTORY = (
    # A user message inside a tool loop discards its reasoning.
    Row(since=_FIRST_THINKER, before=(5, 6), named=_THINKER, ambient_in_result=True),
    Row(since=(5, 4), named=_THINKER, on="responses", deferred_tools="searched"),
    Row(since=(5, 4), before=(5, 5), named="nano", deferred_tools="none"),
    Row(since=(6, 2), named=_THINKER, on=_NOT_CHAT, prefix_binding="drops", trusted_slot="instructions"),
    # Stored reasoning is bound to where ambient text went, which must not change when an alias moves on.
    Row(spelled=r"^(?!.*\bgpt-\d|(.*/)?o\d\b)", ambient_in_result=True, trusted_slot="none"),
    Row(since=(5, 0), named=_THINKER, on="responses", at="openai", tool_changes="additions"),
    Row(since=(5, 6), named=_THINKER, on="responses", at="openai", tool_changes="all"),
    Row(since=(6, 0), named=_THINKER, on="responses", at="openai", effort_changes=True),
    # The cache
    Row(
        since=(5, 6),
        named=_THINKER,
        on="chat|responses",
        cache_marker="prompt_cache_breakpoint",
        cache_ttls=("30m",),
        max_markers=50,  # the SDK says that 80 are looked up, the guide 50
        # The implicit breakpoint would write a volatile last message to the cache for nothing.
        marker_body={"prompt_cache_options": {"mode": "explicit"}},
        cache_rates=(0.1, 1.25),
    ),
    Row(since=(5, 6), named=_THINKER, on="responses", cache_ttls=("30m", "12h")),
    Row(since=(5, 6), named=_THINKER, on="responses", at="openai", long_write_rate=2.5),
    Row(since=(6, 1), cache_rates=(0.05, 1.25)),
)

GPT = Table(
    _ALL + _REASONING + _HISTORY, members=r"\bgpt-\d", version=r"\bgpt-(\d\d?)(?:\.(\d+))?", aliases=_ALIASES
)

GPT_OSS = Table(
    (
        Row(efforts=LEVELS, reasons_by_default=True, **BLIND),
        Row(at="(?!vllm|ollama|llamacpp).*", context_window=131_072),
        Row(at="vllm|ollama", forced_tools="never"),  # they ignore it
        Row(at="bedrock|vertex_ai|foundry", on="responses", forced_tools="never"),
    ),
    members="gpt-oss",
)
