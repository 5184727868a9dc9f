import re
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from midline.errors import ConfigurationError
from midline.ir import AnyEvent, Assistant, Request, StreamEnd
from midline.middlewares.redact.policy import Action, Policy
from midline.middlewares.redact.records import Claim, with_masked
from midline.middlewares.redact.redaction import Redaction
from midline.middlewares.redact.restore import Restorer
from midline.pipeline import Middleware
from midline.toolkit import Detector, Finding, hides_locals


class _Attempt(NamedTuple):
    restorer: Restorer
    fleeting: Sequence[Claim]


class Redact(Middleware):
    """Replaces sensitive values with stable placeholders, and restores them in replies and streams.

    With no options it masks credentials, passwords included.

    Args:
        key: A secret for the placeholders' HMAC. With it, personal data is masked too: e-mail addresses,
            phone numbers, cards, IBANs and your own kinds. Keep it constant.
        literals: Exact strings to hide, as the kind `literal`.
        patterns: Regular expressions by kind. A group named `value` narrows what is hidden.
        detectors: Pure functions by kind, from text to `(start, end)` spans.
        actions: By kind: `mask` (the default), `remove` for good, `refuse` the request, or `keep`.
        restore_to: The names of the only tools whose calls get real values. By default all do.
    """

    stage = "redact"
    sees_progress = True
    unique = True  # a turn must be unmasked in one step to be recognised as the provider wrote it

    @hides_locals
    def __init__(
        self,
        *,
        key: str | bytes | None = None,
        literals: Iterable[str] = (),
        patterns: Mapping[str, str | re.Pattern[str]] | None = None,
        detectors: Mapping[str, Detector] | None = None,
        actions: Mapping[str, Action] | None = None,
        restore_to: Iterable[str] | None = None,
    ) -> None:
        self._policy = Policy(key, literals or (), patterns or {}, detectors or {}, actions or {})
        names = [restore_to] if isinstance(restore_to, str) else list(restore_to or ())
        if not all(isinstance(name, str) for name in names):
            raise ConfigurationError("Redact's restore_to takes the names of tools.")
        self._restore_to = None if restore_to is None else frozenset(names)

    def find(self, text: str) -> Sequence[Finding]:
        """What it would take out of `text` alone. A middleware that cuts text must not split one of these."""
        return self._policy.find(text)

    def on_request(self, request: Request) -> Request:
        request, taken, fleeting = Redaction(self._policy, request).run()
        if not taken:
            return request
        return request.keep(self, _Attempt(Restorer(taken, request.messages, self._restore_to), fleeting))

    def is_idle(self, request: Request) -> bool:
        """It is if the request had nothing to hide."""
        return request.kept(self) is None

    def on_reply(self, reply: Assistant, request: Request) -> Assistant:
        attempt: _Attempt | None = request.kept(self)
        if attempt is None:
            return reply
        reply = attempt.restorer.reply(reply)
        return with_masked(reply, attempt.fleeting) if attempt.fleeting else reply

    def on_event(
        self, event: AnyEvent | StreamEnd, request: Request
    ) -> AnyEvent | StreamEnd | Iterable[AnyEvent]:
        attempt: _Attempt | None = request.kept(self)
        return attempt.restorer.event(event) if attempt else event
