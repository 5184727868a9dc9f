import re
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from midline.errors import SensitiveData
from midline.ir import Assistant, Event, Message, Note, Request, Scan, StreamEnd, memo_key
from midline.middlewares.redact.mask import Found, Learned, Masker
from midline.middlewares.redact.policy import Action, Policy
from midline.middlewares.redact.restore import Restorer, as_written
from midline.pipeline import Middleware
from midline.sensitive.kinds import Detector
from midline.targets import Target


class _Redacted(NamedTuple):
    message: Message
    found: tuple[Found, ...]
    learned: Learned
    summary: str


class Redact(Middleware):
    """Replaces sensitive values with stable placeholders, and restores them in replies and streams.

    Args:
        key: A secret for the placeholders' HMAC. With it, guessable kinds are masked too: e-mail
            addresses, phone numbers, cards, IBANs, passwords in URLs and your own. Keep it constant.
        literals: Exact strings to hide, as the kind `literal`.
        patterns: Regular expressions by kind. A group named `value` narrows what is hidden.
        detectors: Pure functions by kind, from text to `(start, end)` spans.
        actions: By kind: `mask` (the default), `remove` for good, `refuse` the request, or `keep`.
    """

    stage = "redact"

    def __init__(
        self,
        *,
        key: str | bytes | None = None,
        literals: Iterable[str] = (),
        patterns: Mapping[str, str | re.Pattern[str]] | None = None,
        detectors: Mapping[str, Detector] | None = None,
        actions: Mapping[str, Action] | None = None,
    ) -> None:
        self._policy = Policy(key, literals, patterns or {}, detectors or {}, actions or {})

    def on_request(self, request: Request) -> Request:
        key = memo_key(self._policy.identity, request.target.route.readable_scopes)
        scan: Scan[tuple[int, _Redacted]] = Scan(request.messages, key)
        changed = scan.entries
        for position in scan:
            message, learned = request.messages[position], changed[-1][1].learned if changed else ()
            known = message.memo.get(key)
            if known is None or known[0] != learned:
                known = message.remember(key, (learned, self._redact(message, learned, request.target)))
            if known[1] is not None:
                changed.append((position, known[1]))
        if not changed:
            return request

        messages, notes = list(request.messages), []
        found: dict[Found, None] = {}
        for position, redacted in changed:
            for kind, _, _ in redacted.found:
                if self._policy.actions.get(kind) == "refuse":
                    where = f"messages[{position}]"
                    raise SensitiveData(f"{where} holds data of the kind {kind!r}, so nothing was sent.")
            messages[position] = redacted.message
            found |= dict.fromkeys(redacted.found)
            notes.append(Note("secret.redacted", redacted.summary, position))
        values = {entry.placeholder: entry.value for entry in found if entry.placeholder}
        request = request.replace(
            messages=messages, secrets=(*request.secrets, *(entry.value for entry in found))
        )
        return request.with_notes(notes).keep(
            self, Restorer(values, answer_is_json=request.output is not None)
        )

    def on_reply(self, reply: Assistant, request: Request) -> Assistant:
        restorer: Restorer | None = request.kept(self)
        return restorer.reply(reply) if restorer else reply

    def on_event(self, event: Event | StreamEnd, request: Request) -> Event | StreamEnd | list[Event]:
        restorer: Restorer | None = request.kept(self)
        return restorer.event(event) if restorer else event

    def _redact(self, message: Message, learned: Learned, target: Target) -> _Redacted | None:
        found: list[Found] = []
        returning = False
        if type(message) is Assistant and (written := as_written(message, self._policy)):
            message, found = written
            returning = message.state is not None and target.reads(message.state.scope)
        # A provider has already seen what it wrote itself, and has signed it.
        if not returning and (learned or self._policy.suspects(message)):
            masker = Masker(self._policy, learned)
            message, learned = masker.message(message), masker.learned
            found += masker.found
        if not found:
            return None
        kinds = ", ".join(dict.fromkeys(entry.kind for entry in found))
        return _Redacted(message, tuple(found), learned, f"Withheld from the provider: {kinds}.")
