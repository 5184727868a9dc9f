"""How to reach the providers that midline knows by name. What their models accept is in `rules`."""

from midline.targets.clouds import AZURE, BEDROCK, FOUNDRY, VERTEX
from midline.targets.provider import Provider

LITELLM = "litellm"
"""The API of routes that LiteLLM carries."""


def _chat(url: str, prefix: str, *other_apis: str) -> Provider:
    urls = dict.fromkeys(("chat", *other_apis), url)
    return Provider(urls, (f"{prefix}_BASE_URL",), (f"{prefix}_API_KEY",))


def _local(port: int, prefix: str) -> Provider:
    root = f"http://localhost:{port}"
    api_roots = {"chat": "/v1", "responses": "/v1", "anthropic": ""}
    return _chat(root, prefix, "responses", "anthropic")._replace(api_roots=api_roots, needs_key=False)


PROVIDERS: dict[str, Provider] = {
    "openai": Provider(
        dict.fromkeys(("responses", "chat"), "https://api.openai.com/v1"),
        ("OPENAI_BASE_URL",),
        ("OPENAI_API_KEY",),
        header_env={"openai-organization": "OPENAI_ORG_ID", "openai-project": "OPENAI_PROJECT_ID"},
    ),
    "anthropic": Provider(
        {"anthropic": "https://api.anthropic.com"},
        ("ANTHROPIC_BASE_URL",),
        ("ANTHROPIC_API_KEY",),
        token_env="ANTHROPIC_AUTH_TOKEN",
    ),
    "gemini": Provider(
        dict.fromkeys(("gemini", "chat"), "https://generativelanguage.googleapis.com"),
        ("GOOGLE_GEMINI_BASE_URL",),
        ("GOOGLE_API_KEY", "GEMINI_API_KEY"),
        api_roots={"gemini": "", "chat": "/v1beta/openai"},
        otel_name="gcp.gemini",
    ),
    "azure": AZURE,
    "foundry": FOUNDRY,
    "openrouter": _chat("https://openrouter.ai/api/v1", "OPENROUTER", "responses"),
    "deepseek": _chat("https://api.deepseek.com", "DEEPSEEK", "responses"),
    "kimi": _chat("https://api.moonshot.ai/v1", "MOONSHOT"),
    "glm": _chat("https://api.z.ai/api/paas/v4", "ZAI"),
    "groq": _chat("https://api.groq.com", "GROQ")._replace(api_roots={"chat": "/openai/v1"}),
    "mistral": _chat("https://api.mistral.ai", "MISTRAL")._replace(
        api_roots={"chat": "/v1"}, otel_name="mistral_ai"
    ),
    "vllm": _local(8000, "VLLM"),
    "ollama": _local(11434, "OLLAMA"),
    "llamacpp": _local(8080, "LLAMACPP"),
    "bedrock": BEDROCK._replace(urls={LITELLM: None}),
    "vertex_ai": VERTEX._replace(urls={LITELLM: None}),
    LITELLM: Provider({LITELLM: None}, needs_key=False),
}
"""Bedrock's and Vertex's entries are for the models that have none in `clouds`."""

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
