"""Who may call a gateway, and with whose key."""

import hmac
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from ipaddress import ip_address

import httpx2

from midline.errors import ConfigurationError
from midline.proxy.failures import Refusal
from midline.proxy.gateway.upstreams import Upstream
from midline.proxy.http import KEY_HEADERS, keys_of
from midline.sensitive.secret import Secret

_SHORTEST_TOKEN = 16
_OF_AN_ACCOUNT = ("openai-organization", "openai-project", "x-goog-user-project", "anthropic-workspace-id")


def refuse_web_pages(
    headers: Mapping[str, str], host: str, local_address: str, hosts: frozenset[str]
) -> None:
    """Any page that a user opens can reach their loopback, also under a name of its own (DNS rebinding)."""
    if "origin" in headers or headers.get("sec-fetch-site", "none") != "none":
        raise Refusal(403, "web_page", "The gateway takes no requests from web pages.")
    if not _is_known(host, local_address, hosts):
        raise Refusal(
            403, "unknown_host", "The gateway is not known by this name. List it in hosts=, or --host-name."
        )


@lru_cache(maxsize=64)
def _is_known(host: str, local_address: str, hosts: frozenset[str]) -> bool:
    name = re.sub(r":\d*$", "", host).strip("[]").lower()
    return not _is_loopback(local_address) or name in ("localhost", *hosts) or _is_address(name)


def _is_loopback(address: str) -> bool:
    return _is_address(address) and ip_address(address.removeprefix("::ffff:")).is_loopback


def _is_address(name: str) -> bool:
    with suppress(ValueError):
        return bool(ip_address(name).version)
    return False


class Tokens:
    """A caller shows one in place of an API key, and then gets to use the gateway's keys."""

    def __init__(self, tokens: Mapping[str, str | Sequence[str]]) -> None:
        named = tokens.items() if isinstance(tokens, Mapping) else [("", "")]
        pairs = [
            (name, t)
            for name, given in named
            for t in (given if isinstance(given, list | tuple) else [given])
        ]
        if not all(isinstance(token, str) and len(token) >= _SHORTEST_TOKEN for _, token in pairs):
            raise ConfigurationError(
                f"Each token needs a tenant's name, and {_SHORTEST_TOKEN} characters or more."
            )
        if len({token for _, token in pairs}) < len(pairs):
            raise ConfigurationError("Two tenants have the same token.")
        self._tokens = [(name, Secret(str(token))) for name, token in pairs]

    def holder(self, url: httpx2.URL, headers: Mapping[str, str]) -> str | None:
        """The name of the token that the request has, wherever a key may go."""
        keys = [key.encode() for key in keys_of(url, headers)]
        for name, token in self._tokens:
            if any(hmac.compare_digest(key, token.reveal().encode()) for key in keys):
                return name
        return None


def with_lent_key(
    url: httpx2.URL, headers: Mapping[str, str], upstream: Upstream
) -> tuple[httpx2.URL, dict[str, str]]:
    """The request with the gateway's key where the token was, or with none if the gateway has none."""
    lent = {name: value for name, value in headers.items() if name not in (*KEY_HEADERS, *_OF_AN_ACCOUNT)}
    if upstream.key:
        where = next((name for name in KEY_HEADERS if headers.get(name)), "x-goog-api-key")
        where = "x-api-key" if "anthropic-version" in headers and upstream.provider == "anthropic" else where
        lent[where] = ("Bearer " if where == "authorization" else "") + upstream.key.reveal()
    return url.copy_remove_param("key") if "key" in url.params else url, lent
