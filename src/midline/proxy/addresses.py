"""Telling from a URL what a client asks for, and of whom."""

import re
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

from midline.adapters import Adapter, Front
from midline.adapters.base.serving.front import Action
from midline.adapters.registry import built_in
from midline.errors import InvalidRequest
from midline.proxy.http import Incoming, is_about_the_sdk
from midline.targets import Target
from midline.targets.providers import PROVIDERS
from midline.targets.route import is_known

_API_BY_HEADER = {"anthropic-version": "anthropic", "x-goog-api-client": "gemini"}
UNKNOWN = "custom"
"""The provider of a model that neither its host nor its name tells."""
_LONGEST_NAME = 2048
_DEPLOYMENT = re.compile(r"/openai/deployments/([^/]+)$")  # Azure's
_CLOUD_HOSTS = {
    r".*\.(openai\.azure\.com|cognitiveservices\.azure\.com|services\.ai\.azure\.com)": "azure",
    r"bedrock-(runtime|mantle)\..*\.(amazonaws\.com|api\.aws)": "bedrock",
    r"(.*-)?aiplatform\.(.*\.)?googleapis\.com": "vertex_ai",
    r".*\.api\.openai\.com": "openai",
}
_HOSTS = {
    url.split("/")[2]: name
    for name, provider in PROVIDERS.items()
    for url in provider.urls.values()
    if url and url.startswith("https") and "{" not in url
}


class Address(NamedTuple):
    """What the path of a model call says."""

    adapter: Adapter
    front: Front
    action: Action
    parts: dict[str, str | None]
    """The groups of the path's pattern."""


class Addresses:
    """The paths of all formats."""

    def __init__(self, own_adapters: Iterable[Adapter]) -> None:
        adapters = {adapter.api: adapter for adapter in (*built_in(), *own_adapters)}
        self._fronts = [(adapter, front) for adapter in adapters.values() if (front := adapter.front())]
        self._paths = [
            (re.compile(pattern), adapter, front, action)
            for adapter, front in self._fronts
            for pattern, action in front.paths.items()
        ]

    def of(self, path: str) -> Address | None:
        """What a path is for, or `None` if it is no model call."""
        for pattern, adapter, front, action in self._paths:
            if match := pattern.fullmatch(path):
                return Address(adapter, front, action, match.groupdict())
        return None

    def front_for(self, incoming: Incoming) -> Front:
        """The format whose errors the client's SDK reads, whatever it has asked for."""
        if address := self.of(incoming.url.path):
            return address.front
        api = next((api for header, api in _API_BY_HEADER.items() if header in incoming.headers), "chat")
        return next((front for adapter, front in self._fronts if adapter.api == api), self._fronts[0][1])


def target_of(incoming: Incoming, address: Address, model: object) -> Target:
    """The client's target, with its own URL and headers. `model` is the body's, which the URL's overrides."""
    url, api, parts = incoming.url, address.adapter.api, address.parts
    deployment = _DEPLOYMENT.search(parts["root"] or "")
    model = parts.get("model") or parts.get("bedrock_model") or (deployment and deployment[1]) or model
    if not (model and isinstance(model, str)):
        raise InvalidRequest("The request names no model.")
    if len(model) > _LONGEST_NAME:  # names are kept in caches
        raise InvalidRequest(f"The model's name is over the limit of {_LONGEST_NAME:,} characters.")
    if incoming.headers.get("authorization", "").startswith("AWS4"):
        raise InvalidRequest(
            "AWS's signature covers the body, which a pipeline changes. Use a Bedrock API key."
        )
    base_url = f"{url.scheme}://{url.netloc.decode()}{parts['root']}"
    if own := "&".join(pair for pair in url.query.decode().split("&") if pair not in ("", "alt=sse")):
        base_url += f"/?{own}"
    headers = [pair for pair in incoming.headers.items() if not is_about_the_sdk(pair[0])]
    if parts.get("bedrock_model"):
        provider = "bedrock"
    elif parts.get("project") or "/publishers/" in url.path:
        provider = "vertex_ai"
    else:
        provider = incoming.provider or _provider(url.host, address, model)
    return Target(
        f"{'foundry' if (provider, api) == ('azure', 'anthropic') else provider}/{model}",
        api=api,
        base_url=base_url,
        headers=dict(headers),
        profile={"api_version": parts["version"]} if parts.get("version") else None,
        region=parts.get("region"),
        project=parts.get("project"),
    )


def _provider(host: str, address: Address, model: str) -> str:
    """An unknown host that serves a vendor's model in that vendor's format stands in front of the vendor."""
    return provider_at(host) or _by_model(address.adapter.provider, model, address.adapter.api)


@lru_cache(maxsize=256)
def provider_at(host: str) -> str | None:
    """The hosted provider or the cloud that a host belongs to, if midline knows it."""
    return _HOSTS.get(host) or next(
        (name for at, name in _CLOUD_HOSTS.items() if re.fullmatch(at, host)), None
    )


@lru_cache(maxsize=256)
def _by_model(vendor: str | None, model: str, api: str) -> str:
    return vendor if vendor and "/" not in model and is_known(vendor, model, api) else UNKNOWN
