"""The providers that midline knows by name. A new one is an entry in `PROVIDERS`."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import Any, NamedTuple

from midline.targets.families import Family, Rules, claude, gemini, gpt

LITELLM = "litellm"
"""The API of routes that LiteLLM carries."""


class Provider(NamedTuple):
    urls: Mapping[str, str | None]
    """Each API's base URL as the vendor's SDK takes it, the default API first."""
    url_env: str | None = None
    key_env: tuple[str, ...] = ()
    """The variables that hold a key, in order of precedence."""
    needs_key: bool = True
    key_header: str | None = None
    """Where the key goes, if not where the format puts it."""
    token_env: str | None = None
    """A variable that holds a bearer token, for use when there is no key."""
    header_env: Mapping[str, str] = MappingProxyType({})
    url_suffix: str = ""
    """A path that the vendor's SDK adds to a bare endpoint."""
    otel_name: str | None = None
    """What OpenTelemetry's conventions call it, if not the same."""
    families: tuple[Family, ...] = ()
    rules: Mapping[str, Any] = MappingProxyType({})
    """Profile fields for all its models. They override the family's."""


def _chat(url: str, prefix: str, *other_apis: str, **rules: object) -> Provider:
    return Provider(
        dict.fromkeys(("chat", *other_apis), url), f"{prefix}_BASE_URL", (f"{prefix}_API_KEY",), rules=rules
    )


def _local(port: int, prefix: str, **rules: object) -> Provider:
    root = f"http://localhost:{port}"
    return _chat(root, prefix, late_system=False, **rules)._replace(
        urls={"chat": f"{root}/v1", "responses": f"{root}/v1", "anthropic": root}, needs_key=False
    )


_OPENAI_RULES: Rules = {
    "signs_reasoning": True,
    "max_tokens_field": "max_completion_tokens",
    "cache_key_field": "prompt_cache_key",
}
_GOOGLE = "https://generativelanguage.googleapis.com"
_VIA_LITELLM = Provider({LITELLM: None}, needs_key=False, families=(claude, gpt, gemini))

PROVIDERS: dict[str, Provider] = {
    "openai": Provider(
        dict.fromkeys(("responses", "chat"), "https://api.openai.com/v1"),
        "OPENAI_BASE_URL",
        ("OPENAI_API_KEY",),
        header_env={"openai-organization": "OPENAI_ORG_ID", "openai-project": "OPENAI_PROJECT_ID"},
        families=(gpt,),
        rules=_OPENAI_RULES,
    ),
    "anthropic": Provider(
        {"anthropic": "https://api.anthropic.com"},
        "ANTHROPIC_BASE_URL",
        ("ANTHROPIC_API_KEY",),
        token_env="ANTHROPIC_AUTH_TOKEN",
        families=(claude,),
    ),
    "gemini": Provider(
        {"gemini": _GOOGLE, "chat": f"{_GOOGLE}/v1beta/openai"},
        "GOOGLE_GEMINI_BASE_URL",
        ("GOOGLE_API_KEY", "GEMINI_API_KEY"),
        otel_name="gcp.gemini",
        families=(gemini,),
    ),
    # A deployment's name says nothing about its model, so no family is read from it.
    "azure": Provider(
        dict.fromkeys(("responses", "chat")),
        "AZURE_OPENAI_ENDPOINT",
        ("AZURE_OPENAI_API_KEY",),
        key_header="api-key",
        token_env="AZURE_OPENAI_AD_TOKEN",
        url_suffix="/openai/v1",
        otel_name="azure.ai.openai",
        rules=_OPENAI_RULES | {"call_ids": r"[\w.:|-]{1,40}"},
    ),
    "openrouter": _chat("https://openrouter.ai/api/v1", "OPENROUTER", "responses")._replace(
        families=(claude, gpt, gemini),
        # It picks the upstream API itself, and supplies Gemini's placeholder signature.
        rules={"reasoning_style": "nested_effort", "tools_with_reasoning": True, "signs_calls": False},
    ),
    "deepseek": _chat(
        "https://api.deepseek.com",
        "DEEPSEEK",
        "responses",
        reasoning_field="reasoning_content",
        reasoning_style="switch",
        reasons_by_default=True,
        forced_tools="without_reasoning",
        structured_output="json",
    ),
    "kimi": _chat(
        "https://api.moonshot.ai/v1",
        "MOONSHOT",
        reasoning_field="reasoning_content",
        reasoning_style="switch",
    ),
    "glm": _chat(
        "https://api.z.ai/api/paas/v4",
        "ZAI",
        reasoning_style="switch",
        structured_output="json",
        body={"thinking": {"clear_thinking": False}},
    ),
    "groq": _chat("https://api.groq.com/openai/v1", "GROQ", max_tokens_field="max_completion_tokens"),
    "mistral": _chat(
        "https://api.mistral.ai/v1",
        "MISTRAL",
        call_ids="[A-Za-z0-9]{9}",
        late_system=False,
        user_after_result=False,
        stream_usage=False,
    )._replace(otel_name="mistral_ai"),
    "vllm": _local(8000, "VLLM"),
    "ollama": _local(11434, "OLLAMA"),
    "llamacpp": _local(8080, "LLAMACPP"),
    "bedrock": _VIA_LITELLM._replace(otel_name="aws.bedrock"),
    "vertex_ai": _VIA_LITELLM._replace(otel_name="gcp.vertex_ai"),
    LITELLM: _VIA_LITELLM,
}

ALIASES = {
    "google": "gemini",
    "moonshot": "kimi",
    "zai": "glm",
    "llama.cpp": "llamacpp",
    "hosted_vllm": "vllm",
    "vertex": "vertex_ai",
}


class Carrier(NamedTuple):
    """A library that takes a request as arguments, and finds the URL and signs in by itself."""

    speaks: str
    """The wire format that its arguments follow."""
    rules: Rules
    """Profile fields that override all others."""


CARRIERS = {
    # It picks the upstream API, supplies placeholder signatures, and has its own effort field.
    LITELLM: Carrier(
        "chat", {"tools_with_reasoning": True, "signs_calls": False, "reasoning_style": "effort"}
    )
}
"""By the name that a target gives as its API."""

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
    },
    "responses": {"tool_names": r"[\w-]{1,128}"},
    "gemini": {
        "late_system": False,
        "tool_names": r"[A-Za-z_].*",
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
