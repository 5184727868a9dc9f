"""Where a request goes, and its public headers. The environment is read on every call."""

from midline.errors import ConfigurationError
from midline.targets.environment import setting
from midline.targets.providers import CARRIERS
from midline.targets.target import Target, checked_url


def url_of(target: Target, path: str) -> str:
    """The target's base URL with the format's `path`."""
    entry = target.route.entry
    if target.api in CARRIERS:
        return f"{target.api}:{target.name}"
    base = (
        target.base_url
        or checked_url(setting(entry.url_env), f"${entry.url_env}")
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
