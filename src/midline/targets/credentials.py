"""Which credentials go with a request. The environment is read on every call."""

from midline.errors import MissingKey
from midline.sensitive.secret import Secret
from midline.targets.environment import first_setting, setting
from midline.targets.place import is_google_token
from midline.targets.target import Credential, Target, header_value

BEARER = "authorization"
AUTH = "*"
"""In place of a header's name for an `httpx2.Auth`, which chooses its own."""


def credentials_of(target: Target, key_header: str) -> dict[str, Credential]:
    """The private headers, each with its value or with what supplies it.

    What comes from the environment never goes to a `base_url` given in code.
    """
    entry, key = target.route.entry, target.api_key
    key_headers = entry.key_headers or (key_header,)
    headers: dict[str, Credential] = {}
    if target.base_url is None:
        for header, variable in entry.header_env.items():
            if value := setting(variable):
                headers[header] = header_value(value, f"${variable}")
        if key is None and (found := first_setting(filter(None, (*entry.key_env, entry.token_env)))):
            key = header_value(found[1], f"${found[0]}")
            key_headers = (BEARER,) if found[0] == entry.token_env else key_headers
        if key is None and entry.needs_key and not {*key_headers, BEARER} & dict(target.headers).keys():
            raise _missing(target)
    if key is not None and not isinstance(key, Secret) and not callable(key):
        return {**headers, **target.private_headers, AUTH: key}
    if entry.cloud and (not isinstance(key, Secret) or is_google_token(key)):  # what expires is a token
        key_headers = (BEARER,)
    if key is not None and key != Secret(""):
        headers |= dict.fromkeys(key_headers, key)
        if isinstance(key, Secret) and BEARER in key_headers:
            headers[BEARER] = bearer(key)
    return headers | target.private_headers


def bearer(key: Secret) -> Secret:
    return Secret(f"Bearer {key.reveal()}")


def _missing(target: Target) -> MissingKey:
    entry = target.route.entry
    entra = " For Entra ID, that is api_key=midline.AzureAuth()." if entry.cloud == "azure" else ""
    return MissingKey(
        f"No API key for {target.provider!r}. Set {' or '.join(entry.key_env)}, "
        f"or pass Target({target.name!r}, api_key=...).{entra}"
    )
