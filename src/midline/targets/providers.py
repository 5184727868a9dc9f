"""How to reach the providers that midline knows by name. What their models accept is in `rules`."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import NamedTuple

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


def _chat(url: str, prefix: str, *other_apis: str) -> Provider:
    return Provider(dict.fromkeys(("chat", *other_apis), url), f"{prefix}_BASE_URL", (f"{prefix}_API_KEY",))


def _local(port: int, prefix: str) -> Provider:
    root = f"http://localhost:{port}"
    urls = {"chat": f"{root}/v1", "responses": f"{root}/v1", "anthropic": root}
    return _chat(root, prefix)._replace(urls=urls, needs_key=False)


_GOOGLE = "https://generativelanguage.googleapis.com"
_VIA_LITELLM = Provider({LITELLM: None}, needs_key=False)

PROVIDERS: dict[str, Provider] = {
    "openai": Provider(
        dict.fromkeys(("responses", "chat"), "https://api.openai.com/v1"),
        "OPENAI_BASE_URL",
        ("OPENAI_API_KEY",),
        header_env={"openai-organization": "OPENAI_ORG_ID", "openai-project": "OPENAI_PROJECT_ID"},
    ),
    "anthropic": Provider(
        {"anthropic": "https://api.anthropic.com"},
        "ANTHROPIC_BASE_URL",
        ("ANTHROPIC_API_KEY",),
        token_env="ANTHROPIC_AUTH_TOKEN",
    ),
    "gemini": Provider(
        {"gemini": _GOOGLE, "chat": f"{_GOOGLE}/v1beta/openai"},
        "GOOGLE_GEMINI_BASE_URL",
        ("GOOGLE_API_KEY", "GEMINI_API_KEY"),
        otel_name="gcp.gemini",
    ),
    "azure": Provider(
        dict.fromkeys(("responses", "chat")),
        "AZURE_OPENAI_ENDPOINT",
        ("AZURE_OPENAI_API_KEY",),
        key_header="api-key",
        token_env="AZURE_OPENAI_AD_TOKEN",
        url_suffix="/openai/v1",
        otel_name="azure.ai.openai",
    ),
    "openrouter": _chat("https://openrouter.ai/api/v1", "OPENROUTER", "responses"),
    "deepseek": _chat("https://api.deepseek.com", "DEEPSEEK", "responses"),
    "kimi": _chat("https://api.moonshot.ai/v1", "MOONSHOT"),
    "glm": _chat("https://api.z.ai/api/paas/v4", "ZAI"),
    "groq": _chat("https://api.groq.com/openai/v1", "GROQ"),
    "mistral": _chat("https://api.mistral.ai/v1", "MISTRAL")._replace(otel_name="mistral_ai"),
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


CARRIERS = {LITELLM: "chat"}
"""Libraries that take a request as arguments, and find the URL and sign in by themselves: by the name that a
target gives as its API, the wire format that those arguments follow."""
