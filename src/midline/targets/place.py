"""Where on a cloud a model is: its region, project or resource. The environment is read on every call."""

import re

from midline.errors import ConfigurationError
from midline.sensitive.secret import Secret
from midline.targets.environment import first_setting
from midline.targets.target import Target, checked_place

_IN_MODEL_ID = (
    r"arn:[\w-]+:bedrock:(?P<region>[\w-]+):",
    r"projects/(?P<project>[^/]+)/locations/(?P<region>[^/]+)/",
)


def place_of(target: Target) -> dict[str, str]:
    """What is known of it without a cloud library. The environment has no say about a `base_url` in code."""
    entry = target.route.entry
    place = {"region": "global"} if entry.cloud == "google" else {}
    if is_express(target):
        return place
    named = next(filter(None, (re.match(pattern, target.model) for pattern in _IN_MODEL_ID)), None)
    for name, variables in entry.place_env.items():
        if given := getattr(target, name) or (named and named.groupdict().get(name)):
            place[name] = checked_place(name, given, f"The model id's {name}")
        elif target.base_url is None and (found := first_setting(variables)):
            place[name] = checked_place(name, found[1], f"${found[0]}")
    return place


def is_express(target: Target) -> bool:
    """Whether Gemini on Vertex is called with an API key alone, which stands for a project."""
    key = target.api_key
    return (
        target.api == "gemini"
        and isinstance(key, Secret)
        and not is_google_token(key)
        and not (target.project or target.region or target.model.startswith("projects/"))
    )


def is_google_token(key: Secret) -> bool:
    """Whether it is an OAuth access token, as `gcloud auth print-access-token` gives."""
    return key.reveal().startswith("ya29.")


def gaps_in(url: str) -> list[str]:
    """The places that a URL still lacks."""
    return re.findall(r"\{(region|project|resource)\}", url) if "{" in url else []


def unknown_place(target: Target, name: str) -> ConfigurationError:
    entry = target.route.entry
    variables = () if target.base_url else entry.place_env.get(name) or entry.url_env
    instead = f", or set one of: {', '.join(variables)}" if variables else ""
    return ConfigurationError(f"No {name} for {target.name}. Pass Target(..., {name}=...){instead}.")
