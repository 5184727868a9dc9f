"""Where a request goes and which credentials go with it. The environment is read on every call."""

import os

from midline.errors import ConfigurationError, MissingKey
from midline.sensitive.secret import Secret
from midline.targets.providers import LITELLM
from midline.targets.target import Target, checked_url, header_value


def _environment(name: str | None) -> str | None:
    return os.environ.get(name, "").strip() or None if name else None


def url_of(target: Target, path: str) -> str:
    entry = target.route.entry
    if target.api == LITELLM:  # which works out the URL itself
        return f"{LITELLM}:{target.name}"
    base = (
        target.base_url
        or checked_url(_environment(entry.url_env), f"${entry.url_env}")
        or entry.urls.get(target.api)
    )
    if base is None:
        variable = f" or set {entry.url_env}" if entry.url_env else ""
        raise ConfigurationError(
            f"{target.provider!r} has no default URL for api={target.api!r}. "
            f"Pass Target(..., base_url=...){variable}."
        )
    root, _, query = base.partition("?")
    root = root.rstrip("/")
    if root.count("/") == 2:
        root += entry.url_suffix
    return root + path + (("&" if "?" in path else "?") + query if query else "")


def public_headers(target: Target, from_adapter: dict[str, str]) -> dict[str, str]:
    """The adapter's headers with the target's own. Betas add up; a version is overridden."""
    headers = dict(from_adapter)
    for name, value in target.headers:
        if name not in target.private_headers:
            needed = [headers[name]] if name in headers and name.endswith("-beta") else []
            headers[name] = ",".join([value.reveal(), *needed])
    return headers


def credentials_of(target: Target, key_header: str) -> dict[str, Secret]:
    """The private headers. What comes from the environment never goes to a `base_url` given in code."""
    entry = target.route.entry
    key, key_header = target.api_key, entry.key_header or key_header
    headers = {}
    if target.base_url is None:
        for header, variable in entry.header_env.items():
            if value := _environment(variable):
                headers[header] = header_value(value, f"${variable}")
        for source in (*entry.key_env, entry.token_env):
            if key is None and (value := _environment(source)):
                key = header_value(value, f"${source}")
                key_header = "authorization" if source == entry.token_env else key_header
        if (
            key is None
            and entry.needs_key
            and not {key_header, "authorization"} & dict(target.headers).keys()
        ):
            raise MissingKey(
                f"No API key for {target.provider!r}. Set {' or '.join(entry.key_env)}, "
                f"or pass Target({target.name!r}, api_key=...)."
            )
    if key is not None and key.reveal():
        headers[key_header] = Secret(f"Bearer {key.reveal()}") if key_header == "authorization" else key
    return headers | target.private_headers
