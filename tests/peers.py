"""What pydantic-ai's profiles and LiteLLM's catalogue claim about each model, in one vocabulary.

A claim is `(provider, model, api, fact, value)`. `FACTS` reads the same facts from one of our profiles.
"""

import json
import re
import sys
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import get_args
from unittest.mock import MagicMock

EFFORTS = ("none", "minimal", "low", "medium", "high", "xhigh", "max")


def _can_stop(profile):
    return "none" in profile.efforts or not profile.reasons_by_default


FACTS = {
    "reasons": lambda p: bool(p.efforts) or p.reasons_by_default,
    "reasons by default": lambda p: p.reasons_by_default,
    "always reasons": lambda p: p.reasons_by_default and "none" not in p.efforts,
    **{f"effort {effort}": lambda p, effort=effort: effort in p.efforts for effort in EFFORTS},
    "graded efforts": lambda p: p.reasoning_style != "switch" and len(p.efforts) > 1,
    "adaptive": lambda p: p.reasoning_style == "adaptive",
    "levels": lambda p: p.reasoning_style != "budget",
    "budget": lambda p: p.takes_budget,
    "between_tools": lambda p: p.thinking_off == "between_tools",
    "sampling": lambda p: p.sampling == "always" or (p.sampling == "without_reasoning" and _can_stop(p)),
    "temperature with top_p": lambda p: p.top_p_with_temperature != "never",
    "forced tools": lambda p: (
        p.forced_tools != "never" and (p.forced_tools != "without_reasoning" or _can_stop(p))
    ),
    "forced tools while reasoning": lambda p: p.forced_tools not in ("never", "without_reasoning"),
    "tools while reasoning": lambda p: p.tools_with_reasoning,
    "mixed tools": lambda p: p.provider_tools_with_functions != "never",
    "tool search": lambda p: p.deferred_tools != "none",
    "schema": lambda p: p.structured_output == "schema",
    "caps strict schemas": lambda p: p.caps_strict_schemas,
    "sees": lambda p: bool(p.image_types),
    "prefill": lambda p: p.prefill,
    "output limit": lambda p: p.max_output_tokens,
    "binds thinking": lambda p: p.prefix_binding == "rejects",
    "breakpoints": lambda p: p.cache_marker == "prompt_cache_breakpoint",
    "least cached": lambda p: p.min_cache_tokens,
}

_CLOUDS = ("bedrock", "vertex_ai", "foundry")
_LOCAL = ("vllm", "ollama")
_NOT_FOR_CHAT = re.compile(
    "lyria|genie|realtime|live|container|moderation|decision|embed|transcribe|^[^/]*router$"
)


def api_of(provider, model):
    """The format that a model is reached in, or `None` for one that midline leaves to LiteLLM."""
    if _NOT_FOR_CHAT.search(model):
        return None
    if provider in _CLOUDS:
        formats = {"claude": "anthropic", "gemini": "gemini", "gpt": "responses"}
        return next((api for family, api in formats.items() if family in model), None)
    return {"openai": "responses", "azure": "responses", "anthropic": "anthropic", "gemini": "gemini"}.get(
        provider, "chat"
    )


def _claims(provider, model, api, facts):
    return [(provider, model, api, fact, value) for fact, value in facts.items() if value is not None]


# LiteLLM, whose catalogue is read as a file

_LITELLM_PROVIDERS = {
    **{name: name for name in ("openai", "azure", "anthropic", "gemini", "openrouter", "deepseek", "groq")},
    "mistral": "mistral",
    "ollama": "ollama",
    "moonshot": "kimi",
    "zai": "glm",
    "azure_ai": "foundry",
    **dict.fromkeys(("bedrock", "bedrock_converse", "bedrock_mantle"), "bedrock"),
}
_LITELLM_FACTS = {
    "supports_reasoning": "reasons",
    "thinking_on_by_default": "reasons by default",
    "thinking_always_on": "always reasons",
    "supports_adaptive_thinking": "adaptive",
    "supports_legacy_thinking": "budget",
    "supports_between_tools_thinking": "between_tools",
    "supports_sampling_params": "sampling",
    "supports_forced_tool_use": "forced tools",
    "supports_search_tools_with_functions": "mixed tools",
    "supports_tool_search": "tool search",
    # Of these three, a later one is more exact.
    "supports_response_schema": "schema",
    "supports_native_structured_output": "schema",
    "supports_bedrock_native_structured_output": "schema",
    "supports_vision": "sees",
    "supports_assistant_prefill": "prefill",
    "max_output_tokens": "output limit",
    "supports_prompt_cache_breakpoint": "breakpoints",
    "prompt_cache_min_tokens": "least cached",
    **{f"supports_{effort}_reasoning_effort": f"effort {effort}" for effort in EFFORTS},
}


@cache
def _litellm_rows():
    if not (spec := find_spec("litellm")):
        return []
    catalogue = json.loads(
        Path(spec.origin).with_name("model_prices_and_context_window_backup.json").read_bytes()
    )
    rows = []
    for key, given in catalogue.items():
        row = catalogue.get(given.get("alias_of"), {}) | given
        theirs = row.get("litellm_provider", "")
        provider = "vertex_ai" if theirs.startswith("vertex_ai") else _LITELLM_PROVIDERS.get(theirs)
        # On the clouds, what comes before the last slash is a region or a price plan.
        model = key.rpartition("/")[2] if provider in (*_CLOUDS, "azure") else key.removeprefix(f"{theirs}/")
        if provider and row.get("mode") in ("chat", "responses") and api_of(provider, model):
            rows.append((provider, model, row))
    return rows


def litellm_claims():
    for provider, model, row in _litellm_rows():
        facts = {fact: row[key] for key, fact in _LITELLM_FACTS.items() if key in row}
        if levels := row.get("reasoning_effort_levels"):
            facts |= {f"effort {effort}": effort in levels for effort in EFFORTS}
        yield from _claims(provider, model, api_of(provider, model), facts)


# pydantic-ai

_PYDANTIC_PROVIDERS = {
    "openai": "openai.OpenAIProvider",
    "azure": "azure.AzureProvider",
    "anthropic": "anthropic.AnthropicProvider",
    "gemini": "google.GoogleProvider",
    "openrouter": "openrouter.OpenRouterProvider",
    "deepseek": "deepseek.DeepSeekProvider",
    "kimi": "moonshotai.MoonshotAIProvider",
    "glm": "zai.ZaiProvider",
    "groq": "groq.GroqProvider",
    "mistral": "mistral.MistralProvider",
    "ollama": "ollama.OllamaProvider",
    "vllm": "vllm.VLLMProvider",
}
_PYDANTIC_NAMES = {
    **{name: name for name in _PYDANTIC_PROVIDERS},
    "google": "gemini",
    "google-cloud": "vertex_ai",
    "moonshotai": "kimi",
    "zai": "glm",
    "bedrock": "bedrock",
    "bedrock-mantle": "bedrock",
}
_SDKS = ("groq", "mistralai", "mistralai.client")


@cache
def _provider_class(path):
    """Its profiles are static, so a stand-in does for an SDK that it imports and that is not installed."""
    module, name = path.split(".")
    missing = {sdk: MagicMock() for sdk in _SDKS if not find_spec(sdk.partition(".")[0])}
    sys.modules.update(missing)
    try:
        return getattr(import_module(f"pydantic_ai.providers.{module}"), name)
    finally:
        for sdk in missing:
            del sys.modules[sdk]


def _literals(kind):
    return [kind] if isinstance(kind, str) else [name for part in get_args(kind) for name in _literals(part)]


def _known_models():
    """Those that pydantic-ai lists, and those of the SDKs and LiteLLM, which its patterns cover."""
    from anthropic.types import Model
    from openai.types.shared import ResponsesModel
    from pydantic_ai.models import known_model_names
    from pydantic_ai.providers._openrouter_input_modalities import OPENROUTER_INPUT_MODALITIES

    listed = (name.split(":", 1) for name in known_model_names() if ":" in name)
    models = {(_PYDANTIC_NAMES[theirs], model) for theirs, model in listed if theirs in _PYDANTIC_NAMES}
    models |= {("anthropic", model) for model in _literals(Model)}
    models |= {("openai", model) for model in _literals(ResponsesModel)}
    models |= {("openrouter", model) for model in OPENROUTER_INPUT_MODALITIES}
    models |= {(provider, model) for provider, model, row in _litellm_rows() if "alias_of" not in row}
    models |= {(server, model) for server in _LOCAL for model in ("gpt-oss-20b", "qwen3-32b")}
    return sorted(model for model in models if api_of(*model))


def _pydantic_profile(provider, model, api):
    from pydantic_ai.models._google_common import with_gemini_api_thinking_levels
    from pydantic_ai.profiles.google import google_cloud_model_profile
    from pydantic_ai.providers._bedrock_model_names import bedrock_lacks_claude_structured_output

    if provider not in _CLOUDS:
        profile = dict(_provider_class(_PYDANTIC_PROVIDERS[provider]).model_profile(model) or {})
        return with_gemini_api_thinking_levels(model, profile) if provider == "gemini" else profile
    if api == "gemini":
        return google_cloud_model_profile(model)
    if api == "responses":
        if provider == "bedrock" and "openai." in model:
            return _provider_class("bedrock_mantle.BedrockMantleProvider").model_profile(model)
        return _pydantic_profile("azure", model, api)
    # What its model class changes for a cloud's client.
    profile = _pydantic_profile("anthropic", model, api) | {"anthropic_max_strict_optional_parameters": 24}
    if provider == "bedrock" and bedrock_lacks_claude_structured_output(model):
        profile["supports_json_schema_output"] = False
    return profile


def _efforts(accepted):
    return {f"effort {effort}": effort in accepted for effort in EFFORTS} if accepted is not None else {}


def _no(value):
    return None if value is None else not value


def _pydantic_facts(provider, api, profile):
    get = profile.get
    facts = {
        "forced tools": get("supports_forced_tool_choice"),
        "schema": get("supports_json_schema_output"),
        "sees": get("supports_image_input"),
        # A false flag is also what a model that it does not know gets.
        "always reasons": get("thinking_always_enabled") or None,
        "reasons by default": get("thinking_enabled_by_default") or None,
    }
    if get("supports_forced_tool_choice_with_thinking") is False:
        facts["forced tools while reasoning"] = False
    if provider == "openrouter":  # it takes any effort for any model, and maps it
        return facts
    facts["reasons"] = get("supports_thinking")
    if get("supports_thinking"):
        facts["always reasons"] = get("thinking_always_enabled")
        facts["reasons by default"] = get("thinking_enabled_by_default")
    if api == "anthropic":
        facts |= {
            "adaptive": get("anthropic_supports_adaptive_thinking"),
            "budget": _no(get("anthropic_disallows_budget_thinking")),
            "between_tools": get("anthropic_disables_thinking_with_between_tools"),
            "sampling": _no(get("anthropic_disallows_sampling_settings")),
            "output limit": get("anthropic_max_output_tokens"),
            "binds thinking": get("anthropic_binds_thinking_blocks"),
            "tool search": "tool_deferral_mode" in profile,
            "caps strict schemas": get("anthropic_max_strict_optional_parameters") is not None,
        }
        if facts["sampling"]:
            facts["temperature with top_p"] = _no(get("anthropic_disallows_temperature_with_top_p"))
        if facts["adaptive"]:  # before that, each effort is sent as a budget
            facts["effort xhigh"] = get("anthropic_supports_xhigh_effort")
            facts["effort max"] = get("anthropic_supports_max_effort")
    elif api == "gemini":
        facts["sampling"] = not get("google_ignores_sampling_params")
        facts["mixed tools"] = get("google_supports_tool_combination")
        facts["levels"] = get("google_supports_thinking_level") if facts["reasons"] else None
        if levels := get("google_thinking_levels"):
            facts |= _efforts({level.lower() for level in levels}) | {"effort none": None}
    elif get("openai_supports_reasoning"):
        facts["sampling"] = get("openai_supports_reasoning_effort_none")
        facts["effort none"] = get("openai_supports_reasoning_effort_none")
        if provider == "openai":
            facts["effort minimal"] = get("openai_supports_minimal_reasoning_effort")
            facts["effort max"] = get("openai_responses_supports_max_reasoning_effort")
            facts["breakpoints"] = get("openai_supports_prompt_cache_breakpoints")
        facts |= _efforts(get("openai_reasoning_efforts"))
    else:
        facts |= _efforts(get("mistral_reasoning_efforts"))
        facts["graded efforts"] = get(
            "zai_supports_reasoning_effort", get("groq_supports_graded_reasoning_effort")
        )
        facts["effort none"] = get("groq_supports_reasoning_disable", facts.get("effort none"))
        facts["sampling"] = False if "temperature" in get("openai_unsupported_model_settings", ()) else None
    return facts


def pydantic_ai_claims():
    for provider, model in _known_models():
        api = api_of(provider, model)
        profile = _pydantic_profile(provider, model, api)
        yield from _claims(provider, model, api, _pydantic_facts(provider, api, profile))
        if provider == "openai" and profile["supports_thinking"] and "-pro" not in model:
            excluded = profile["openai_chat_function_tools_require_reasoning_off"]
            yield provider, model, "chat", "tools while reasoning", not excluded


def are_installed():
    return all(map(find_spec, ("litellm", "pydantic_ai", "anthropic", "openai")))
