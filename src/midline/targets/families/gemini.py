"""Google's models, wherever they are served."""

from midline.targets.families.table import BLIND, LEVELS, Row, Table

_FROM_MINIMAL = ("minimal", *LEVELS)

_ROWS = (
    Row(late_system=False, min_cache_tokens=2048, efforts=(), max_stops=5, schema_dialect="gemini"),
    # It reads more types in a message, but not in a function's response.
    Row(image_types=("image/png", "image/jpeg", "image/webp", "image/heic", "image/heif")),
    Row(named="-tts", **BLIND),
    Row(before=(3, 0), media_in_results=False),
    Row(since=(3, 0), prefix_binding="drops", signs_calls=True, resends_ambient=True, min_cache_tokens=4096),
    Row(since=(4, 0), cache_rates=(0.05, 1.0)),
    Row(named="argon", at="vertex_ai", min_cache_tokens=6144),
    Row(at="gemini", max_images=3600, max_request_bytes=20_000_000),
    Row(context_window=1_048_576),
    Row(named="-image|banana|-tts|omni|computer-use|robotics|gemini-1.5$", context_window=0),
    # The length of a reply
    Row(max_output_tokens=8192),
    Row(since=(2, 5), max_output_tokens=65_536),
    Row(since=(4, 0), named="^(?!.*banana)", max_output_tokens=1_048_576),
    Row(named="omni", max_output_tokens=0),
    # Reasoning by budget
    Row(before=(3, 0), on="gemini", reasoning_style="budget"),
    Row(since=(2, 5), efforts=("none", *_FROM_MINIMAL), reasons_by_default=True),
    Row(before=(3, 0), named="flash", max_budget=24_576),
    Row(before=(3, 0), named="flash-lite", min_budget=512),
    Row(since=(2, 5), named="pro", efforts=_FROM_MINIMAL, min_budget=128, max_budget=32_768),
    # The Gemini API now serves this name with 3.5 Flash-Lite, which refuses a budget of 0.
    Row(named=r"2\.5-flash$", at="gemini", efforts=_FROM_MINIMAL),
    Row(before=(3, 0), named="-image|-tts", efforts=(), reasons_by_default=False),
    # Reasoning by level
    Row(since=(3, 0), efforts=LEVELS),
    Row(since=(3, 0), before=(3, 7), named="flash", efforts=_FROM_MINIMAL),
    Row(named="gemini-3-pro-preview", efforts=("low", "high")),
    Row(named=r"3\.1-pro-preview", on="gemini", at="vertex_ai", efforts=("none", *LEVELS)),
    Row(named=r"3\.1-flash-lite-image", efforts=("minimal", "high")),
    Row(named=r"3\.1-flash-image", at="gemini", efforts=("minimal", "high")),
    Row(since=(4, 0), named="^(?!.*(argon|carbon|omni))", efforts=(*LEVELS, "xhigh")),
    Row(named="helium", efforts=(*_FROM_MINIMAL, "xhigh")),
    Row(named="helium", on="gemini", efforts=("none", *_FROM_MINIMAL, "xhigh")),
    Row(named="nano-banana", efforts=("minimal", "medium", "high")),
    Row(named="nano-banana-2", at="vertex_ai", efforts=_FROM_MINIMAL),
    Row(named="flash-(lite|image)", reasons_by_default=False),
    # Sampling and prefill
    Row(since=(3, 5), named="^(?!.*banana)", sampling="never"),
    Row(before=(3, 6), named=r"^(?!.*3\.5-flash-lite)", at="vertex_ai", sampling="always"),
    Row(since=(3, 5), named="lite", prefill=False),
    Row(since=(3, 6), prefill=False),
    # Tools and schemas
    Row(before=(3, 0), named="^(?!.*computer-use)", on="gemini", provider_tools_with_functions="never"),
    Row(since=(3, 0), on="gemini", at="(?!vertex_ai$).*", provider_tools_with_functions="declared"),
    Row(before=(3, 0), on="gemini", schema_with_tools=False),
    Row(before=(3, 0), named="-image", structured_output="json"),
    Row(named="nano-banana", structured_output="json"),
)

GEMINI = Table(
    _ROWS,
    members="gemini",
    version=r"gemini-(\d\d?)(?:\.(\d+))?(?!\d)",
    aliases={
        "gemini-flash-latest": "gemini-3.8-flash",
        "gemini-flash-lite-latest": "gemini-3.5-flash-lite",
        "gemini-pro-latest": "gemini-3.1-pro",
        "gemini-robotics-er-2.*": "gemini-3-flash",
        r"gemini-robotics-er-1\.5.*": "gemini-2.5-flash-robotics",
        r"gemini-(exp-\d+|gemma-.*|pro)": "gemini-1.5",
    },
)

GEMMA = Table(
    (
        Row(efforts=(), takes_budget=False, provider_tools_with_functions="never", on="gemini"),
        Row(since=(4, 0), at="gemini", efforts=("minimal", "high")),
        Row(since=(4, 0), on="gemini", efforts=("minimal", "high")),
    ),
    members="gemma",
    version=r"gemma-?(\d)(?:\.(\d+))?",
)
