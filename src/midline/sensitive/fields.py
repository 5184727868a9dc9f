"""The credentials in fields that are given in a provider's own terms, such as an MCP server's token."""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from midline import jsonio

SHORTEST_SECRET = 8
"""Hiding a shorter value wherever it occurs, such as "1" or "local", would blank out ordinary words."""

_CREDENTIAL_NAME = (
    r"(authorization|headers|cookies?|credentials?|password|secrets?|(?<![be]os)(?<!pad|per)(?<!stop)token"
    r"|(api|access|secret|private|subscription|oci)key(id|string|json)?|externalid)\Z"
)


def names_credential(field: str) -> bool:
    """Any header may be a credential, so a field of headers counts."""
    return bool(re.search(_CREDENTIAL_NAME, re.sub("[_-]", "", field[-40:]).lower()))


def credential_fields(data: Any) -> Iterator[tuple[str, str]]:
    """The name and value of each string in or under a field that is named as a credential."""
    return ((name, value) for name, value, private in _strings(data) if private)


def secrets_in(data: Any) -> Iterator[str]:
    """What to hide wherever it occurs: credentials, and the parts of URLs that can stand in for one."""
    for name, value, private in _strings(data):
        found: list[str] = []
        if private:
            found += value, *re.findall(r"(?i)\A(?:bearer|basic|token) +(\S+)", value)
            if value.lstrip().startswith("{"):  # a service account's file, as text
                with suppress(ValueError):
                    found += (inner for _, inner in credential_fields(jsonio.parse(value)))
        elif name.lower().endswith(("url", "uri")) and (url := re.match(r"(?s)\w+://[^/?]*/?(.*)", value)):
            found += url[1], *re.findall(r"[^/?&=]{20,}", url[1])
        yield from (secret for secret in found if len(secret) >= SHORTEST_SECRET)


def _strings(data: Any) -> Iterator[tuple[str, str, bool]]:
    pending = [("", data, False)]
    while pending:
        name, value, private = pending.pop()
        if isinstance(value, str):
            if name != "type":
                yield name, value, private
        elif isinstance(value, list):
            pending += ((name, item, private) for item in value)
        elif isinstance(value, dict) and name != "properties":  # a schema only describes its fields
            pending += ((key, item, private or names_credential(key)) for key, item in value.items())
