"""What counts as sensitive, and what is done with each kind."""

import re
from collections.abc import Iterable, Mapping, Sequence
from hashlib import sha256
from typing import Literal, get_args

from midline import jsonio
from midline.errors import ConfigurationError
from midline.ir import Ambient, Message, Text, memo_key
from midline.sensitive import kinds
from midline.sensitive.kinds import CREDENTIALS, GUESSABLE, KNOWN_BY_CONTEXT, Detector, Shape

Action = Literal["mask", "remove", "refuse", "keep"]

PREFIX = "REDACTED_"
PLACEHOLDER = re.compile(rf"{PREFIX}([A-Z0-9_]{{1,32}}?)_[0-9a-f]{{12}}")


class Policy:
    def __init__(
        self,
        key: str | bytes | None,
        literals: Iterable[str],
        patterns: Mapping[str, str | re.Pattern[str]],
        detectors: Mapping[str, Detector],
        actions: Mapping[str, Action],
    ) -> None:
        if not all(isinstance(option, Mapping) for option in (patterns, detectors, actions)):
            raise ConfigurationError("Redact's patterns, detectors and actions are dicts, by kind.")
        self._key = key.encode() if isinstance(key, str) else key
        if self._key is not None and not (isinstance(self._key, bytes) and self._key):
            raise ConfigurationError("Redact's key must be a string or bytes, and not empty.")
        values = (literals,) if isinstance(literals, str) else tuple(literals)
        compiled = {kind: _compile(kind, pattern) for kind, pattern in patterns.items()}
        custom = {kind: Shape(pattern) for kind, pattern in compiled.items()} | dict(detectors)
        self.learned_kinds = KNOWN_BY_CONTEXT | custom.keys()
        if values:
            custom["literal"] = kinds.literals(values)

        every = custom | CREDENTIALS | GUESSABLE | custom
        self.actions: dict[str, Action] = dict.fromkeys(every, "mask")
        if self._key is None:
            self.actions |= dict.fromkeys(GUESSABLE.keys() - custom.keys(), "keep")
        self.actions |= actions
        for kind, action in self.actions.items():
            self._check(kind, action, kind in every, guessable=kind in custom or kind not in CREDENTIALS)

        self._all = [(kind, detect) for kind, detect in every.items() if self.actions[kind] != "keep"]
        self._without_tokens = [entry for entry in self._all if entry[1] is not CREDENTIALS.get(entry[0])]
        # Equal policies share what was worked out for a message. Functions cannot be compared.
        self.identity = (
            self if detectors else memo_key(self._key, values, *compiled.items(), *self.actions.items())
        )

    def _check(self, kind: str, action: str, known: bool, *, guessable: bool) -> None:
        if not known:
            raise ConfigurationError(
                f"Redact has no kind {kind!r}. It has: {', '.join(CREDENTIALS | GUESSABLE)}."
            )
        if not re.fullmatch(r"[a-z][a-z0-9_]{0,31}", kind):
            raise ConfigurationError(
                f"The kind {kind!r} must be up to 32 lower-case letters, digits and '_'."
            )
        if action not in get_args(Action):
            raise ConfigurationError(f"{action!r} is no action. Use one of: {', '.join(get_args(Action))}.")
        if action == "mask" and guessable and self._key is None:
            raise ConfigurationError(
                f"Masking {kind!r} needs Redact(key=...): without a secret key, its placeholder could be "
                f"reversed by guessing. Or pass actions={{{kind!r}: 'remove'}}."
            )

    def suspects(self, message: Message) -> bool:
        """Whether the message needs a proper scan. With credentials alone to look for, most do not."""
        for part in message.parts:
            text = part.text if type(part) is Text or type(part) is Ambient else None
            if (
                text is None
                or self._without_tokens
                or "\\u" in text
                or "\\/" in text
                or kinds.may_hold_token(text)
            ):
                return True
        return False

    def find(self, text: str, learned: Sequence[tuple[str, Detector]]) -> Sequence[tuple[int, int, str]]:
        detectors = self._all if kinds.may_hold_token(text) else self._without_tokens
        if not (detectors or learned):
            return ()
        found = kinds.find(text, [*detectors, *learned], rank=self._leniency)
        if not found or PREFIX not in text:
            return found
        # What is found inside a placeholder, as in a reply that is scanned again, is no secret.
        covered = {index for match in PLACEHOLDER.finditer(text) for index in range(*match.span())}
        return [finding for finding in found if not covered.issuperset(range(finding[0], finding[1]))]

    def _leniency(self, kind: str) -> int:
        return ("refuse", "remove", "mask").index(self.actions[kind])

    def placeholder(self, kind: str, value: str) -> str:
        if self._key is None:
            digest = sha256(jsonio.utf8(value)).hexdigest()
        else:
            import hmac

            digest = hmac.digest(self._key, jsonio.utf8(value), "sha256").hex()
        return f"{PREFIX}{kind.upper()}_{digest[:12]}"


def _compile(kind: str, pattern: str | re.Pattern[str]) -> re.Pattern[str]:
    try:
        return re.compile(pattern)
    except (re.error, TypeError) as error:
        raise ConfigurationError(f"The pattern for {kind!r} is not a regular expression: {error}.") from None
