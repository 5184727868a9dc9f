"""The rule for putting back: whether a value belongs in the place where the model wrote its placeholder."""

import re
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from itertools import takewhile

from attrs import frozen

from midline.errors import ConfigurationError
from midline.middlewares.redact.files import files_in, is_a_document, is_among_files
from midline.middlewares.redact.hosts import hosts_in, is_among
from midline.middlewares.redact.origins import Origin, Source
from midline.middlewares.redact.policy import is_credential
from midline.middlewares.redact.records import Claim
from midline.middlewares.redact.syntax import Landing, Level
from midline.middlewares.redact.syntax.base import Place
from midline.toolkit import issuers_of, readings

_LINK_START = re.compile(r"""(?:\]\(|\b(?:src|href|srcset|action)=["'])[^)"'>\n]*\Z|\S*\Z""")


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


class Written:
    """A call's arguments or a reply's text, with the hosts and files that it names."""

    def __init__(self, text: str, tool: str | None, landings: Sequence[Landing]) -> None:
        self.text, self.tool, self._landings = text, tool, landings

    @cached_property
    def hosts(self) -> set[str]:
        return hosts_in(readings(self.text)[-1])

    @cached_property
    def hosts_outside_files(self) -> set[str]:
        contents = {level.text for at in self._landings for level in at.levels if level.role.place == "file"}
        return self.hosts.difference(*(hosts_in(readings(text)[-1]) for text in contents))

    @cached_property
    def files(self) -> list[str]:
        return files_in(self.text)


class Rule:
    """midline's rule, with the options of `Redact` that bear on it."""

    def __init__(
        self,
        hosts: Iterable[str],
        tools: Iterable[str] | None,
        function: Callable[[Destination], bool] | None,
    ) -> None:
        self._hosts = {host.lower().removeprefix("*.").strip(".") for host in _names(hosts, "hosts", "hosts")}
        for host in self._hosts:
            if not re.fullmatch(r"[\w.-]+|\[[\w:.]+\]", host):
                raise ConfigurationError(
                    "Redact's hosts are names such as 'api.example.com', with no scheme or port."
                )
        self._tools = None if tools is None else frozenset(_names(tools, "restore_to", "tools"))
        if function is not None and not callable(function):
            raise ConfigurationError("Redact's restore takes a function from a Destination to True or False.")
        self._function = function

    @property
    def is_replaced(self) -> bool:
        return self._function is not None

    def objection(self, claim: Claim, origin: Origin, landing: Landing, written: Written) -> str | None:
        """Why the value must not be put back there, if it must not."""
        own = (
            {*origin.hosts, *self._hosts, *issuers_of(claim.value.reveal())}
            if is_credential(claim.kind)
            else None
        )
        named = () if own is None else _hosts_for(landing, written)
        foreign = tuple(sorted(host for host in named if not is_among(host, own or ())))
        why = self._objection(claim, origin, landing, written, foreign)
        if self._function is None:
            return why
        asked = Destination(
            claim.kind, origin.source, landing.place, written.tool, landing.file, foreign, not why
        )
        return None if self._function(asked) else why or "the restore function refused it"

    def _objection(
        self, claim: Claim, origin: Origin, landing: Landing, written: Written, foreign: Sequence[str]
    ) -> str | None:
        if written.tool is not None and self._tools is not None and written.tool not in self._tools:
            return "the tool is not in restore_to"
        if not is_credential(claim.kind):
            return None
        if landing.place == "reply":
            if origin.source != "user":
                return "the user did not give it"
            return "it is in a URL to a host that is not its own" if foreign else None
        if landing.place == "prose" and self._tools is None:
            return "it is in prose that the call hands on"
        if landing.file and is_among_files(landing.file, origin.files):
            return None
        if landing.file and is_a_document(landing.file):
            return "the file is an example or a document"
        if foreign and not any(is_among_files(path, origin.files) for path in written.files):
            return "the call names a host that is not its own"
        return None


def _hosts_for(landing: Landing, written: Written) -> set[str]:
    """The hosts that a value could reach from there."""
    if landing.place == "reply":
        level = landing.levels[-1]
        link = _link_around(level.before(2048), level.after(2048))
        return hosts_in(link) if re.search("[/?]", link) else set()
    if landing.place != "file":
        return written.hosts
    # A command that writes a file can go on to send it somewhere.
    is_by_command = any(level.role.syntax in ("shell", "python", "javascript") for level in _outside(landing))
    return written.hosts_outside_files if is_by_command else set()


def _outside(landing: Landing) -> Iterable[Level]:
    return takewhile(lambda level: level.role.place != "file", landing.levels)


def _link_around(before: str, after: str) -> str:
    """The word that a placeholder is in, or the target of a link that it is in."""
    start = _LINK_START.search(before)
    return (start[0] if start else "") + "x" + re.split(r"\s", after)[0]


def _names(given: Iterable[str], option: str, what: str) -> list[str]:
    names = [given] if isinstance(given, str) else list(given)
    if not all(isinstance(name, str) for name in names):
        raise ConfigurationError(f"Redact's {option} takes the names of {what}.")
    return names
