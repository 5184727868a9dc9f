"""LiteLLM's arguments, given in `extra_body` for a cloud model that midline calls itself."""

import re
from collections.abc import Iterable

from midline.errors import ConfigurationError
from midline.sensitive.fields import names_credential
from midline.targets.target import Target

_CLOUDS = ("bedrock", "vertex_ai", "foundry")
_INSTEAD = {
    r"(aws_)?region_name|vertex_(ai_)?location": "Target(..., region=...)",
    r"vertex_(ai_)?project": "Target(..., project=...)",
    r"aws_\w+": "Target(..., api_key=midline.AwsAuth(...))",
    r"vertex_\w+": "Target(..., api_key=midline.GoogleAuth(...))",
    r"(extra_|default_)?headers|guardrailConfig|performanceConfig": "Target(..., headers=...)",
    r"(request_|stream_)?timeout": "Pipeline(timeout=...)",
    r"(num|max)_retries": "the Retry middleware",
    r"model_id": "the id as the target's model",
    r"litellm_\w+|(additional_)?drop_params|allowed_openai_params|extra_body|api_version|base_model"
    r"|cache_control_injection_points|mock_response|ssl_verify|caching": "the provider's own fields",
}
_PROVIDERS_OWN = ("fallback_credit_token",)


def refuse_litellm_arguments(target: Target, fields: Iterable[str]) -> None:
    """Posting one would put a credential in a body, and leaving it out could mean another account."""
    if target.provider not in _CLOUDS or target.api == "litellm":
        return
    for field in fields:
        instead = next((use for names, use in _INSTEAD.items() if re.fullmatch(names, field)), None)
        if instead or (names_credential(field) and field not in _PROVIDERS_OWN):
            raise ConfigurationError(
                f"{field!r} is an argument of LiteLLM's, and {target.name} is called without it. Use "
                f"{instead or 'Target(..., api_key=...)'}, or go through LiteLLM with "
                "Target(..., api='litellm')."
            )
