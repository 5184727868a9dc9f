"""Telling whose request it is, which decides whose entries in the side store apply to it."""

import re
from base64 import urlsafe_b64decode
from collections.abc import Callable, Mapping, Sequence

from midline.basics import jsonio
from midline.errors import ConfigurationError
from midline.sensitive.secret import Secret

Tenant = str | Callable[[Mapping[str, str]], str | None] | None
"""A tenant's name, or a function that gives one from a request's headers, whose names are in lower case."""
Identity = Sequence[Secret]
"""What a tenant's entries are stored under, and then any other name that version 0.2.0 stored them under."""

_SHORT_LIVED = re.compile(r"eyJ|ya29\.|bedrock-api-key-|sk-ant-oat")
"""How the tokens begin that are renewed within a conversation, and so cannot stand for a tenant."""


def checked_tenant(tenant: Tenant) -> Tenant:
    if not (isinstance(tenant, str | None) or callable(tenant)):
        raise ConfigurationError("tenant must be a name, or a function from a request's headers to one.")
    return tenant


def tenant_of(tenant: Tenant, headers: Mapping[str, str]) -> str | None:
    return (tenant(headers) if callable(tenant) else tenant) or None


def identity_of(tenant: str | None, keys: Sequence[str], host: str, *, is_remote: bool) -> Identity:
    """The named tenant, or else the caller's lasting keys, or else whom its token is for at `host`."""
    if tenant:
        return [Secret(f"tenant {tenant}")]
    lasting = [key for key in keys if not _SHORT_LIVED.match(key)]
    if lasting or (is_remote and not keys):
        name = f"keys {lasting}"
    else:
        # In a process, all tokens are the app's own. At a gateway they are different people's.
        name = " ".join([f"host {host}", *filter(None, map(_subject_of, keys if is_remote else ()))])
    by_keys = is_remote or any(key.startswith("sk-ant-oat") for key in keys)
    return list(map(Secret, dict.fromkeys([name, f"keys {keys}" if by_keys else name])))


def _subject_of(token: str) -> str | None:
    """Who issued a JSON Web Token, and to whom. The provider checks that, and answers no forger."""
    try:
        claims = jsonio.parse(urlsafe_b64decode(token.split(".")[1] + "=="))
        return jsonio.dump([claims.get("iss"), claims["sub"]]).decode()
    except (AttributeError, LookupError, ValueError):
        return None
