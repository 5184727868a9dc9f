"""Which credentials go with a request. The environment is read on every call."""

from midline.errors import MissingKey
from midline.sensitive.secret import Secret
from midline.targets.environment import setting
from midline.targets.target import Target, header_value


def credentials_of(target: Target, key_header: str) -> dict[str, Secret]:
    """The private headers. What comes from the environment never goes to a `base_url` given in code."""
    entry = target.route.entry
    key, key_header = target.api_key, entry.key_header or key_header
    headers = {}
    if target.base_url is None:
        for header, variable in entry.header_env.items():
            if value := setting(variable):
                headers[header] = header_value(value, f"${variable}")
        for source in (*entry.key_env, entry.token_env):
            if key is None and (value := setting(source)):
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
