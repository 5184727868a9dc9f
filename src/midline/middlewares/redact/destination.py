"""The terms of putting back: where a value came from, where it would go, and the caller's options."""

import re
from collections.abc import Callable, Iterable, Sequence
from typing import Literal, NamedTuple

from attrs import frozen

from midline.errors import ConfigurationError
from midline.sensitive.secret import Secret

Source = Literal["user", "system", "tool"]
"""Who showed a value to the model. `system` is the app: its prompt, ambient context, tools and middleware."""

Place = Literal["file", "command", "prose", "reply"]
"""The kinds of place where a model can write a placeholder."""


class Origin(NamedTuple):
    """Where a masked value came from, which decides where it may be put back."""

    source: Source
    files: Sequence[str]
    """The files that the value was read from."""
    hosts: Sequence[str]
    """The hosts named around it, in the call that gave it, and in the user's and the system's text."""
    meaning: Secret
    """The value without the quoting that it had there."""


@frozen
class Destination:
    """One place in a reply where the model wrote a placeholder, as `Redact(restore=...)` gets it.

    Args:
        kind: The kind of the value, such as `password`.
        origin: Where the value first stood: in the text of the `user`, in the result of a `tool`, or in what
            the app itself gave the model, which is `system`.
        place: A `file` that a call writes, a `command` or other argument, `prose` that a call hands on, or
            the text or reasoning of the `reply`.
        tool: The name of the call's tool, or `None` in the reply's text.
        file: The file that it is written to, if one is named.
        foreign_hosts: The hosts and mail domains that the call, or the URL, names and that are not the
            value's own.
        allowed: Whether midline's own rule puts the value back there.
    """

    kind: str
    origin: Source
    place: Place
    tool: str | None
    file: str | None
    foreign_hosts: tuple[str, ...]
    allowed: bool


class RuleOptions:
    """The options of `Redact` that bear on the rule for putting back."""

    def __init__(
        self,
        hosts: Iterable[str],
        tools: Iterable[str] | None,
        function: Callable[[Destination], bool] | None,
    ) -> None:
        self.hosts = {host.lower().removeprefix("*.").strip(".") for host in _names(hosts, "hosts", "hosts")}
        if not all(re.fullmatch(r"[\w.-]+|\[[\w:.]+\]", host) for host in self.hosts):
            raise ConfigurationError(
                "Redact's hosts are names such as 'example.com', with no scheme or port."
            )
        self.tools = None if tools is None else frozenset(_names(tools, "restore_to", "tools"))
        if function is not None and not callable(function):
            raise ConfigurationError("Redact's restore takes a function from a Destination to True or False.")
        self.function = function


def _names(given: Iterable[str], option: str, what: str) -> list[str]:
    names = [given] if isinstance(given, str) else list(given)
    if not all(isinstance(name, str) for name in names):
        raise ConfigurationError(f"Redact's {option} takes the names of {what}.")
    return names
