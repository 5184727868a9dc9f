"""Each model family's rules, as profile fields.

Rules are written as "from this version on", so a model newer than the table gets the newest ones.
"""

import re
from collections.abc import Callable
from typing import Any

Rules = dict[str, Any]
Family = Callable[[str, str], Rules | None]
"""Given a model name and an API, the rules that apply, or `None` for a model of another family."""

_NEWEST = (99, 0)
_LEVELS = ("low", "medium", "high")


def _version(match: re.Match[str] | None) -> tuple[int, int]:
    return (int(match["major"]), int(match["minor"] or 0)) if match else _NEWEST


def claude(model: str, api: str) -> Rules | None:
    if "claude" not in model:
        return None
    version = _version(
        re.search(r"claude-(?:[a-z]+-)?(?P<major>\d\d?)(?:[-.](?P<minor>\d\d?))?(?!\d)", model)
    )
    line = next((name for name in ("opus", "sonnet", "haiku", "fable", "mythos") if name in model), None)
    flagship = line in ("fable", "mythos", None)
    bound = version >= ((5, 1) if flagship else (5, 5))
    native = api == "anthropic"
    late_system = native and version >= ((4, 8) if flagship or line == "opus" else (5, 5))

    efforts: tuple[str, ...] = () if version < (3, 7) else ("none", *_LEVELS, "xhigh", "max")
    if version == (4, 6):
        efforts = ("none", *_LEVELS, "max")
    elif flagship or (bound and line != "haiku"):
        efforts = efforts[1:]

    if version >= (5, 5) or (version >= (5, 0) and line != "sonnet"):
        min_cache_tokens = 512
    elif line == "haiku" or (line == "opus" and version in ((4, 5), (4, 6))):
        min_cache_tokens = 4096
    else:
        min_cache_tokens = 2048 if version == (4, 7) else 1024

    rules: Rules = {
        "prefix_binding": "rejects" if bound else "none",
        "reasoning_as_text": False,  # it can be refused as reasoning extraction
        "signs_reasoning": True,
        "resends_ambient": bound,
        "ambient_in_result": False,
        "trusted_slot": ("turn_scoped" if bound else "message") if late_system else "none",
        "late_system": late_system,
        "call_ids": r"[\w-]{1,64}",
        "efforts": efforts,
        "reasons_by_default": version >= (5, 0),
        "sampling": "never" if version >= (4, 7) else "without_reasoning",
        "forced_tools": "without_reasoning" if version < (4, 6) else "always",
        "default_max_tokens": 4096 if version < (3, 5) else 8192 if version < (3, 7) else 32000,
        "cache_marker": "cache_control",
        "cache_ttls": ("5m", "1h"),
        "look_back": 20,
        "marks_turns": native,
        "marks_tools": True,
        "min_cache_tokens": min_cache_tokens,
        "cache_rates": (0.1 if not bound or line == "haiku" else 0.025 if flagship else 0.05, 1.25),
    }
    if bound and (line != "haiku" or version > (5, 5)):
        rules["forced_tools"] = "never"
    if native:
        rules["reasoning_style"] = "adaptive" if version >= (4, 6) else "budget"
    return rules


def gpt(model: str, api: str) -> Rules | None:
    match = re.search(r"\bgpt-(?P<major>\d\d?)(?:\.(?P<minor>\d+))?", model)
    o_series = re.match(r"(?:.*/)?o\d\b", model)
    if not (match or o_series):
        return None
    version = _version(match) if match else (4, 9)
    chat = api == "chat"
    rules: Rules = {
        "signs_reasoning": True,
        # Before 5.6, a user message inside a tool loop discards the loop's reasoning.
        "ambient_in_result": version < (5, 6),
        "trusted_slot": "message",
        "call_ids": r"[\w.:|-]{1,40}" if chat else r"[\w.:|-]{1,64}",
        "tool_names": r"[\w-]{1,64}" if chat else r"[\w-]{1,128}",
        "min_cache_tokens": 1024,
        "cache_rates": (0.5 if "4o" in model else 0.25 if version < (5, 0) else 0.1, 1.0),
    }
    if (version < (5, 0) and not o_series) or "-chat" in model:
        return rules | {"efforts": (), "ambient_in_result": False}

    always_reasons = version >= (6, 1) or "astra" in model
    efforts: tuple[str, ...] = _LEVELS if o_series else ("minimal", *_LEVELS)
    if version >= (5, 1):
        efforts = _LEVELS if always_reasons or "codex" in model else ("none", *_LEVELS)
        efforts += ("xhigh",) * (version >= (5, 2)) + ("max",) * (version >= (5, 6) and not chat)
    rules |= {
        "efforts": efforts,
        "reasons_by_default": "none" not in efforts or version >= (5, 5),
        "sampling": "without_reasoning",
        "tools_with_reasoning": not chat or version < (5, 4) or version == (5, 5),
        "system_role": "developer",
    }
    if re.match(r"o1-(mini|preview)", model):
        rules |= {"system_role": "user", "efforts": ()}
    if not chat:
        rules["body"] = {"include": ["reasoning.encrypted_content"]}
    if version >= (5, 6):
        rules |= {
            "cache_marker": "prompt_cache_breakpoint",
            "cache_ttls": ("30m",) if chat else ("30m", "12h"),
            "max_markers": 50,  # the SDK says that 80 are looked up, the guide 50
            # The implicit breakpoint would write a volatile last message to the cache for nothing.
            "marker_body": {"prompt_cache_options": {"mode": "explicit"}},
            "cache_rates": (0.05 if version >= (6, 1) else 0.1, 1.25),
        }
    if version >= (6, 2) and not chat:
        rules |= {"prefix_binding": "drops", "trusted_slot": "instructions"}
    return rules


def gemini(model: str, api: str) -> Rules | None:
    if "gemini" not in model:
        return None
    version = _version(re.search(r"gemini-(?P<major>\d\d?)(?:\.(?P<minor>\d+))?(?!\d)", model))
    rules: Rules = {"late_system": False, "min_cache_tokens": 2048}
    if version < (3, 0):
        efforts = () if version < (2, 5) else _LEVELS if "pro" in model else ("none", *_LEVELS)
        style = "budget" if api == "gemini" else "effort"
        return rules | {"efforts": efforts, "reasoning_style": style, "media_in_results": False}
    return rules | {
        "prefix_binding": "drops",
        "signs_calls": True,
        "resends_ambient": True,
        "efforts": ("minimal", *_LEVELS) if "flash" in model else _LEVELS,
        "sampling": "never" if version >= (3, 5) else "always",
        "min_cache_tokens": 4096,
        "cache_rates": (0.05 if version >= (4, 0) else 0.1, 1.0),
    }
