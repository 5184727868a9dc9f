"""Moving the headers that the operator has chosen from a client's request to its `metadata`."""

import re
from collections.abc import Iterable, Mapping, Sequence

import attrs

from midline.errors import ConfigurationError
from midline.proxy.failures import Refusal
from midline.proxy.http import KEY_HEADERS, Incoming, is_about_the_sdk
from midline.sensitive.secret import names_credential

MetadataOption = Mapping[str, str] | Iterable[str]
"""The names of headers. In a dict, each has the name that its value gets in `metadata`."""

LONGEST_VALUE = 256
_SHORTEST_KEY = 8  # a shorter one is a stand-in, and may well be part of an id
_NAME = re.compile(r"[\w.-]{1,64}", re.ASCII)
_OF_A_CREDENTIAL = re.compile(r"(^|[_-])(auth|jwt|assertion|signature|(?<!idempotency-)key$)($|[_-])")
_OF_A_PROVIDER = "anthropic-", "openai-", "x-goog-", "content-"


class MetadataHeaders:
    """The headers whose values middlewares get as `request.metadata`."""

    def __init__(self, chosen: MetadataOption) -> None:
        chosen = [chosen] if isinstance(chosen, str) else chosen
        given = chosen.items() if isinstance(chosen, Mapping) else [(name, None) for name in chosen]
        self._names: dict[str, str] = {}
        for header, name in given:
            if not all(isinstance(text, str) and _NAME.fullmatch(text) for text in (header, name or header)):
                raise ConfigurationError("metadata_headers takes names, such as {'x-user-id': 'user'}.")
            header = header.lower()
            if header in KEY_HEADERS or names_credential(header) or _OF_A_CREDENTIAL.search(header):
                raise ConfigurationError(
                    f"The header {header!r} may hold a credential, and metadata goes to journals and spans."
                )
            if (name or header).lower() == "tenant":
                raise ConfigurationError("No header becomes the metadata 'tenant'. Use the option tenant.")
            self._names[header] = name or header

    def moved(self, incoming: Incoming, keys: Sequence[str]) -> Incoming:
        """The request with its metadata. Of the chosen headers, only those that a provider reads stay on it.

        `keys` are the caller's own, which no value may repeat.
        """
        values = {header: value for header, value in incoming.headers.items() if header in self._names}
        for header, value in values.items():
            if len(value) > LONGEST_VALUE:
                why = f"The header {header!r} is over the limit of {LONGEST_VALUE} characters."
                raise Refusal(400, "bad_header", why)
            if any(key in value for key in keys if len(key) >= _SHORTEST_KEY):
                raise Refusal(
                    400, "bad_header", f"The header {header!r} is logged, so it may not hold your key."
                )
        if not values:
            return incoming
        headers = {
            header: value
            for header, value in incoming.headers.items()
            if header not in values or is_about_the_sdk(header) or header.startswith(_OF_A_PROVIDER)
        }
        metadata = {self._names[header]: value for header, value in values.items()}
        return attrs.evolve(incoming, headers=headers, metadata=metadata)
