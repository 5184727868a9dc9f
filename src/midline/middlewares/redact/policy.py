"""What counts as sensitive, and what is done with each kind."""

import re
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Mapping
from hashlib import sha256
from operator import itemgetter
from typing import Literal, get_args
from urllib.parse import unquote

from midline.basics import jsonio
from midline.errors import ConfigurationError
from midline.ir import ToolCall, variant
from midline.sensitive.credentials import KNOWN_BY_CONTEXT, KNOWN_BY_SHAPE, find_credentials, find_in_output
from midline.sensitive.escapes import search
from midline.sensitive.findings import Detector, Finding, Literals, Shape, joined, of_kind
from midline.sensitive.personal import PERSONAL
from midline.sensitive.placeholders import PLACEHOLDER, PREFIX, placeholder
from midline.sensitive.words import is_distinctive, is_unguessable, looks_random

Action = Literal["mask", "remove", "refuse", "keep"]

_BUILT_IN = (*KNOWN_BY_SHAPE, *KNOWN_BY_CONTEXT, *PERSONAL)
_SHORTEST_OWN = 10  # a shorter finding of the user's own detector is too often an ordinary word
_CREDENTIALS = frozenset((*KNOWN_BY_SHAPE, *KNOWN_BY_CONTEXT))


def is_credential(kind: str) -> bool:
    """Whether a kind is a credential, and not personal data, a literal or one of the caller's own."""
    return kind in _CREDENTIALS


def is_hard_to_guess(value: str) -> bool:
    """Whether nobody could hit on the value by sending guesses to a model."""
    return looks_random(value, 12)


class Policy:
    """The options of `Redact` that decide what is taken out of a request."""

    def __init__(
        self,
        key: str | bytes | None,
        literals: Iterable[str],
        patterns: Mapping[str, str | re.Pattern[str]],
        detectors: Mapping[str, Detector],
        actions: Mapping[str, Action],
        ignore: Iterable[str],
    ) -> None:
        if not all(isinstance(option, Mapping) for option in (patterns, detectors, actions)):
            raise ConfigurationError("Redact's patterns, detectors and actions are dicts, by kind.")
        self._key = key.encode() if isinstance(key, str) else key
        if self._key is not None and not (isinstance(self._key, bytes) and self._key):
            raise ConfigurationError("Redact's key must be a string or bytes, and not empty.")
        self._literals = values = (literals,) if isinstance(literals, str) else tuple(literals)
        self.ignored = frozenset((ignore,) if isinstance(ignore, str) else ignore)
        if not all(isinstance(value, str) for value in self.ignored):
            raise ConfigurationError("Redact's ignore takes the exact strings to leave alone.")
        self._others = dict(patterns), dict(detectors), dict(actions), self.ignored
        compiled = {kind: _compile(kind, pattern) for kind, pattern in patterns.items()}
        own = {kind: Shape(pattern) for kind, pattern in compiled.items()} | dict(detectors)
        self._own_kinds = frozenset(own)
        if values:
            own["literal"] = Literals(values)

        self.actions: dict[str, Action] = dict.fromkeys((*_BUILT_IN, *own), "mask")
        if self._key is None:
            self.actions |= dict.fromkeys(PERSONAL.keys() - own.keys(), "keep")
        for kind in actions.keys() - self.actions.keys():
            raise ConfigurationError(f"Redact has no kind {kind!r}. It has: {', '.join(_BUILT_IN)}.")
        self.actions |= actions
        for kind, action in self.actions.items():
            self._check(kind, action, needs_key=kind in own or kind in PERSONAL)

        self._unwanted = self._own_kinds | {kind for kind, action in self.actions.items() if action == "keep"}
        others = (own | PERSONAL | own).items()
        self._finders = [of_kind(kind, detect) for kind, detect in others if self.actions[kind] != "keep"]
        # Equal policies share what was worked out for a message. Functions cannot be compared.
        options = self._key, values, self.ignored, *compiled.items(), *self.actions.items()
        self.identity = self if detectors else variant(options)

    def varied(self, key: str | bytes | None, literals: Iterable[str] | None) -> "Policy":
        """This policy with another key or other literals. `None` leaves one as it is."""
        return Policy(key or self._key, literals or self._literals, *self._others)

    def _check(self, kind: str, action: str, *, needs_key: bool) -> None:
        if not re.fullmatch(r"[a-z][a-z0-9_]{0,31}", kind):
            raise ConfigurationError(
                f"The kind {kind!r} must be up to 32 lower-case letters, digits and '_'."
            )
        if action not in get_args(Action):
            raise ConfigurationError(f"{action!r} is no action. Use one of: {', '.join(get_args(Action))}.")
        if action == "mask" and needs_key and self._key is None:
            raise ConfigurationError(
                f"Masking {kind!r} needs Redact(key=...): without a secret key, its placeholder could be "
                f"reversed by guessing. Or pass actions={{{kind!r}: 'remove'}}."
            )

    def masks(self, kind: str) -> bool:
        """Whether values of this kind are taken out of a request, in one way or another."""
        return self.actions.get(kind, "keep") != "keep"

    def find(self, text: str, call: ToolCall | None = None) -> list[Finding]:
        """The sensitive values in `text`, in order and without overlaps. It may be a `call`'s result."""
        found = search(text, self._find_others) if self._finders else []
        credentials = find_credentials(text)
        if call is not None:
            credentials += find_in_output(f"{call.name} {call.arguments}", text)
        found += [finding for finding in credentials if finding.kind not in self._unwanted]
        return self.join(text, found) if found else found

    def _find_others(self, text: str) -> Iterator[Finding]:
        return (finding for find in self._finders for finding in find(text))

    def join(self, text: str, found: Iterable[Finding]) -> list[Finding]:
        """Merge findings. Overlaps get the strictest action, and any inside a placeholder is dropped."""
        if self.ignored:
            found = [f for f in found if self.ignored.isdisjoint((value := f.value_in(text), unquote(value)))]
        if PREFIX in text:
            spans = [(-1, -1), *(match.span() for match in PLACEHOLDER.finditer(text))]
            found = [
                f for f in found if f.end > spans[bisect_right(spans, f.start, key=itemgetter(0)) - 1][1]
            ]
        return joined(found, rank=lambda kind: ("refuse", "remove", "mask").index(self.actions[kind]))

    def spreads(self, kind: str, value: str) -> bool:
        """Whether the value is also masked where nothing around it gives it away."""
        if kind in self._own_kinds:
            return len(value) >= _SHORTEST_OWN
        return kind in KNOWN_BY_SHAPE or (kind in KNOWN_BY_CONTEXT and is_distinctive(value))

    def placeholder_from_value(self, kind: str, value: str) -> str | None:
        """The placeholder that is a digest of the value, or `None` if guesses could be tried against it."""
        if self._key is not None:
            import hmac

            return placeholder(kind, hmac.digest(self._key, jsonio.utf8(value), "sha256").hex())
        if kind in KNOWN_BY_SHAPE or (kind in ("secret", "bearer_token") and is_unguessable(value)):
            return placeholder(kind, sha256(jsonio.utf8(value)).hexdigest())
        return None


def _compile(kind: str, pattern: str | re.Pattern[str]) -> re.Pattern[str]:
    try:
        return re.compile(pattern)
    except (re.error, TypeError) as error:
        raise ConfigurationError(f"The pattern for {kind!r} is not a regular expression: {error}.") from None
