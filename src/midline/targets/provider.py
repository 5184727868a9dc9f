"""What there is to know about reaching a provider."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import Literal, NamedTuple


class Provider(NamedTuple):
    urls: Mapping[str, str | None]
    """Each API's base URL as the vendor's SDK takes it, the default API first. It may name a `{place}`."""
    url_env: tuple[str, ...] = ()
    """The variables that hold a base URL. Here and below, they are in order of precedence."""
    key_env: tuple[str, ...] = ()
    needs_key: bool = True
    key_headers: tuple[str, ...] = ()
    """Where the key goes, if not where the format puts it."""
    token_env: str | None = None
    """A variable that holds a bearer token, for use when there is no key."""
    header_env: Mapping[str, str] = MappingProxyType({})
    api_roots: Mapping[str, str] = MappingProxyType({})
    """Where each API is under the server's root, if people give that root as the URL."""
    otel_name: str | None = None
    """What OpenTelemetry's conventions call it, if not the same."""

    cloud: Literal["aws", "google", "azure"] | None = None
    """Whose library signs in."""
    place_env: Mapping[str, tuple[str, ...]] = MappingProxyType({})
    """Which of `region`, `project` and `resource` it has, and the variables that hold each."""
    hosting: Literal["plain", "invoke_model", "vertex"] = "plain"
    """Whose conventions the path and the body follow, if not the format's own."""
    aws_service: str | None = None
    """The name that a request is signed for."""
