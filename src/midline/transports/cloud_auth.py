"""Signing in to the clouds. Each one's own library finds the credentials, refreshes them and signs."""

import logging
import re
from abc import ABC, abstractmethod
from collections.abc import Generator, Mapping
from contextvars import ContextVar
from functools import cached_property, lru_cache
from importlib import import_module
from typing import Any

import httpx2

from midline.basics.forks import Lock
from midline.errors import ConfigurationError, MissingKey
from midline.targets.endpoint import setting

AWS_SCOPE = "midline.aws_scope"
"""The request extension with the service and the region that the target gives, each or `None`."""

_AWS_HOST = r"(?:^|\.)(bedrock-mantle|aws-external-anthropic|bedrock)[\w-]*\.([a-z]+(?:-[a-z]+)+-\d+)\."
_GOOGLE_SCOPES = ["https://www.googleapis.com/auth/cloud-platform"]
_signing = ContextVar("signing", default=False)


def library(module: str, extra: str) -> Any:
    try:
        return import_module(module)
    except ImportError:
        raise ConfigurationError(f"This target needs {module}. Install midline's {extra} extra.") from None


class CloudAuth(httpx2.Auth, ABC):
    """The base of the clouds' sign-ins. One instance serves every thread, and loads nothing until used."""

    cloud: str

    def __init__(self) -> None:
        self._lock = Lock()

    def auth_flow(self, request: httpx2.Request) -> Generator[httpx2.Request, httpx2.Response, None]:
        """Add the headers. This blocks while a credential is fetched, and others wait for that one fetch."""
        with self._lock.held():
            request.headers.update(self._headers(request))
        yield request

    def place(self) -> Mapping[str, str | None]:
        """The region or project that the credentials come with."""
        with self._lock.held():
            return self._place()

    @abstractmethod
    def _headers(self, request: httpx2.Request) -> Mapping[str, str]: ...

    def _place(self) -> Mapping[str, str | None]:
        return {}


class AwsAuth(CloudAuth):
    """Signs requests with botocore.

    Args:
        credentials: A boto3 or botocore session, or botocore's `Credentials`. By default, the default chain.
        profile: In place of that, a profile in the AWS configuration.
    """

    cloud = "aws"

    def __init__(self, credentials: Any = None, *, profile: str | None = None) -> None:
        super().__init__()
        usable = hasattr(credentials, "get_credentials") or hasattr(credentials, "get_frozen_credentials")
        if credentials is not None and (profile or not usable):
            del credentials
            raise ConfigurationError("AwsAuth takes one of: a session, botocore's Credentials, profile=.")
        self._given, self._profile = credentials, profile
        logging.getLogger("botocore.auth").addFilter(_is_not_ours)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._given,), {"_profile": self._profile}

    @cached_property
    def _source(self) -> Any:
        return self._given or library("botocore.session", "aws").Session(profile=self._profile)

    def _place(self) -> Mapping[str, str | None]:
        if hasattr(self._source, "get_config_variable"):
            return {"region": self._source.get_config_variable("region")}
        return {"region": getattr(self._source, "region_name", None)}

    def _headers(self, request: httpx2.Request) -> Mapping[str, str]:
        service, region = request.extensions.get(AWS_SCOPE, (None, None))
        if host := re.search(_AWS_HOST, request.url.host):
            service, region = host.groups()
        if not (region := region or self._place()["region"]):
            raise ConfigurationError("A signature needs a region. Pass Target(..., region=...).")
        source = self._source
        credentials = source.get_credentials() if hasattr(source, "get_credentials") else source
        if credentials is None:
            raise MissingKey(
                "No AWS credentials were found. Sign in with the AWS CLI, set AWS_BEARER_TOKEN_BEDROCK, "
                "or pass Target(..., api_key=...)."
            )
        # Proxies rewrite the others, which would break the signature.
        names = [name for name in request.headers if name.startswith(("content-type", "x-amz", "anthropic-"))]
        signed = library("botocore.awsrequest", "aws").AWSRequest(
            request.method, str(request.url), {name: request.headers[name] for name in names}, request.content
        )
        signer = library("botocore.auth", "aws").SigV4Auth
        token = _signing.set(True)
        try:
            signer(credentials.get_frozen_credentials(), service or "bedrock", region).add_auth(signed)
        finally:
            _signing.reset(token)
        return dict(signed.headers)


def _is_not_ours(record: logging.LogRecord) -> bool:
    """A log filter that drops botocore's records while midline signs: at DEBUG they hold the token."""
    return not _signing.get()


class GoogleAuth(CloudAuth):
    """Adds an access token from google-auth.

    Args:
        credentials: google-auth's `Credentials`. By default, Application Default Credentials.
    """

    cloud = "google"

    def __init__(self, credentials: Any = None) -> None:
        super().__init__()
        if credentials is not None and not hasattr(credentials, "before_request"):
            del credentials
            raise ConfigurationError("GoogleAuth takes google-auth's Credentials, not a file or its text.")
        self._given = credentials

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._given,)

    @cached_property
    def _found(self) -> tuple[Any, str | None]:
        """The credentials and their project."""
        if self._given is not None:
            scoped = library("google.auth.credentials", "google").with_scopes_if_required
            return scoped(self._given, _GOOGLE_SCOPES), getattr(self._given, "project_id", None)
        auth = library("google.auth", "google")
        try:
            credentials, project = auth.default(scopes=_GOOGLE_SCOPES)
        except auth.exceptions.DefaultCredentialsError:
            raise MissingKey(
                "No usable Google credentials were found. Run `gcloud auth application-default login`, "
                "check GOOGLE_APPLICATION_CREDENTIALS, or pass Target(..., api_key=...)."
            ) from None
        return credentials, project

    @cached_property
    def _transport(self) -> Any:
        return library("google.auth.transport.requests", "google").Request()

    def _place(self) -> Mapping[str, str | None]:
        return {"project": self._found[1]}

    def _headers(self, request: httpx2.Request) -> Mapping[str, str]:
        headers: dict[str, str] = {}
        self._found[0].before_request(self._transport, request.method, str(request.url), headers)
        return headers


class AzureAuth(CloudAuth):
    """Adds an Entra ID token from azure-identity.

    Args:
        credentials: One of azure-identity's blocking credentials. By default, `DefaultAzureCredential()`.
        scope: What the token is for. The sovereign clouds have their own.
    """

    cloud = "azure"

    def __init__(self, credentials: Any = None, *, scope: str = "https://ai.azure.com/.default") -> None:
        super().__init__()
        usable = hasattr(credentials, "get_token") or hasattr(credentials, "get_token_info")
        if credentials is not None and (not usable or hasattr(credentials, "__aenter__")):
            del credentials
            raise ConfigurationError(
                "AzureAuth takes a blocking credential of azure-identity's. For an async one, give "
                "azure.identity.aio.get_bearer_token_provider(...) as the api_key."
            )
        self._given, self._scope = credentials, scope

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._given,), {"_scope": self._scope}

    @cached_property
    def _token(self) -> Any:
        identity = library("azure.identity", "azure")
        return identity.get_bearer_token_provider(
            self._given or identity.DefaultAzureCredential(), self._scope
        )

    def _headers(self, request: httpx2.Request) -> Mapping[str, str]:
        return {"authorization": f"Bearer {self._token()}"}


_CHAINS: dict[str | None, tuple[type[CloudAuth], tuple[str, ...]]] = {
    "aws": (AwsAuth, ("AWS_PROFILE", "AWS_ACCESS_KEY_ID", "AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE")),
    "google": (GoogleAuth, ("GOOGLE_APPLICATION_CREDENTIALS",)),
}
"""The clouds whose SDKs sign in unasked, and the variables whose change means other credentials."""


def default_auth(cloud: str | None) -> CloudAuth | None:
    """The cloud's default credential chain. One instance is shared, so that its tokens are too."""
    if cloud not in _CHAINS:
        return None
    kind, variables = _CHAINS[cloud]
    return _shared(kind, *map(setting, variables))


@lru_cache(maxsize=8)
def _shared(kind: type[CloudAuth], *settings: str | None) -> CloudAuth:
    return kind()
