"""What a model accepts: its format's rules, then its family's, its provider's and its own."""

import re

from midline.errors import ConfigurationError
from midline.targets.families import Family, Rules, claude, gemini, gpt
from midline.targets.providers import CARRIERS, LITELLM

_ANY_FAMILY = (claude, gpt, gemini)
FAMILIES: dict[str, tuple[Family, ...]] = {
    "openai": (gpt,),
    "anthropic": (claude,),
    "gemini": (gemini,),
    # An Azure deployment's name says nothing about its model, so no family is read from it.
    **dict.fromkeys(("openrouter", "bedrock", "vertex_ai", "foundry", LITELLM), _ANY_FAMILY),
}
"""By provider, those that a model's name is tried against."""

_OPENAI: Rules = {
    "signs_reasoning": True,
    "max_tokens_field": "max_completion_tokens",
    "cache_key_field": "prompt_cache_key",
    "parses_arguments": False,
}
PROVIDER_RULES: dict[str, Rules] = {
    "openai": _OPENAI,
    "azure": _OPENAI | {"call_ids": r"[\w.:|-]{1,40}"},
    # It picks the upstream API itself, and supplies Gemini's placeholder signature.
    "openrouter": {"reasoning_style": "nested_effort", "tools_with_reasoning": True, "signs_calls": False},
    "deepseek": {
        "reasoning_field": "reasoning_content",
        "reasoning_style": "switch",
        "reasons_by_default": True,
        "forced_tools": "without_reasoning",
        "structured_output": "json",
        "image_types": (),
    },
    "kimi": {
        "reasoning_field": "reasoning_content",
        "reasoning_style": "switch",
        "schema_dialect": "kimi",
        "tool_names": r"[A-Za-z_][\w-]{0,63}",
    },
    "glm": {
        "reasoning_style": "switch",
        "structured_output": "json",
        "body": {"thinking": {"clear_thinking": False}},
    },
    "groq": {"max_tokens_field": "max_completion_tokens"},
    "mistral": {
        "call_ids": "[A-Za-z0-9]{9}",
        "late_system": False,
        "user_after_result": False,
        "stream_usage": False,
    },
    **{server: {"late_system": False} for server in ("vllm", "ollama", "llamacpp")},
}
"""For all of a provider's models. They override the family's."""

# It picks the upstream API, supplies placeholder signatures, and has its own effort field.
CARRIER_RULES: dict[str, Rules] = {
    LITELLM: {"tools_with_reasoning": True, "signs_calls": False, "reasoning_style": "effort"}
}
"""They override all others."""

NATIVE_FAMILIES: dict[str, tuple[Family, ...]] = {"anthropic": (claude,), "gemini": (gemini,)}
"""A gateway that speaks a vendor's own format for that vendor's model is held to the model's rules."""

FORMAT_RULES: dict[str, Rules] = {
    "anthropic": {
        "ambient_in_result": False,
        "late_system": False,
        "call_ids": r"[\w-]{1,64}",
        "tool_names": r"[\w-]{1,128}",
        "reasoning_style": "budget",
        "takes_budget": True,
        "schema_dialect": "anthropic",
    },
    "chat": {"tool_names": r"[\w-]{1,64}"},
    "responses": {"tool_names": r"[\w-]{1,128}"},
    "gemini": {
        "late_system": False,
        "tool_names": r"[A-Za-z_][\w.:-]{0,127}",
        "schema_dialect": "gemini",
        "takes_budget": True,
        "images_in_turns": True,
    },
}
"""What a format demands of every model. Families and providers override it."""

MODEL_RULES: dict[str, Rules] = {
    r"kimi/kimi-k2\.6": {"body": {"thinking": {"type": "enabled", "keep": "all"}}},
    # LiteLLM may switch to Responses, which stores by default and then wants item ids that LiteLLM drops.
    r"litellm/(openai|azure)/": {"body": {"store": False}},
    r"deepseek/deepseek-chat": {"reasons_by_default": False},
}
"""Exceptions, by a pattern for the start of `provider/model`. They override everything else."""


def rules_for(provider: str, model: str, api: str, like: str | None = None) -> Rules:
    """The fields of a model's profile. `like` names another model, whose family's rules apply."""
    spoken = CARRIERS.get(api, api)
    if like is None:
        families = _ANY_FAMILY if api in CARRIERS else FAMILIES.get(provider) or NATIVE_FAMILIES.get(api, ())
        family = _family_rules(families, model, spoken)
    elif not (family := _family_rules(_ANY_FAMILY, like, spoken)):
        raise ConfigurationError(f"profile={like!r} names no Claude, GPT or Gemini model.")
    rules = FORMAT_RULES.get(spoken, {}) | family | PROVIDER_RULES.get(provider, {})
    for pattern, exceptions in MODEL_RULES.items():
        if re.match(pattern, f"{provider}/{model}"):
            rules |= exceptions
    return rules | CARRIER_RULES.get(api, {})


def is_known(provider: str, model: str, api: str) -> bool:
    """Whether the model is of one of the provider's families."""
    return bool(_family_rules(FAMILIES.get(provider, ()), model, api))


def _family_rules(families: tuple[Family, ...], model: str, api: str) -> Rules:
    return next(filter(None, (family(model.lower(), api) for family in families)), {})
