import re
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from midline.errors import SensitiveData
from midline.ir import Assistant, Event, Message, Note, Request, Scan, StreamEnd, memo_key
from midline.middlewares.redact.mask import Found, Learned, Masker
from midline.middlewares.redact.policy import Action, Policy
from midline.middlewares.redact.restore import Restorer, as_written
from midline.middlewares.trim import DROPPED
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
    unique = True  # a turn must be unmasked in one step to be recognised as the provider wrote it

    def __init__(
        self,
        *,
        key: str | bytes | None = None,
        literals: Iterable[str] = (),
        patterns: Mapping[str, str | re.Pattern[str]] | None = None,
        detectors: Mapping[str, Detector] | None = None,
        actions: Mapping[str, Action] | None = None,
    ) -> None:
        self._policy = Policy(key, literals or (), patterns or {}, detectors or {}, actions or {})

    def on_request(self, request: Request) -> Request:
        key = memo_key(self._policy.identity, request.target.route.readable_scopes)
        # A value stays masked after the message that gave it away has been trimmed.
        dropped = self._scan(gone, (), key, request.target) if (gone := request.kept(DROPPED)) else ()
        changed = self._scan(request.messages, dropped[-1][1].learned if dropped else (), key, request.target)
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

    def _scan(
        self, messages: Sequence[Message], learned: Learned, key: object, target: Target
    ) -> list[tuple[int, _Redacted]]:
        scan: Scan[tuple[int, _Redacted]] = Scan(messages, key, learned)
        for position in scan:
            message = messages[position]
            learned = scan.entries[-1][1].learned if scan.entries else learned
            learned_then, redacted = message.memo.get(key, (None, None))
            if learned_then != learned:
                _, redacted = message.remember(key, (learned, self._redact(message, learned, target)))
            if redacted:
                scan.entries.append((position, redacted))
        return scan.entries

    def _redact(self, message: Message, learned: Learned, target: Target) -> _Redacted | None:
        found: list[Found] = []
        returning = False
        if type(message) is Assistant and (written := as_written(message, self._policy)):
            message, found = written
            returning = message.state_in_scope(target)
        if found or (not returning and (learned or self._policy.suspects(message))):
            masker = Masker(self._policy, learned)
            for kind, value, _ in found:
                masker.learn(kind, value.reveal())
            if not returning:  # a provider has already seen what it wrote itself, and has signed it
                message = masker.message(message)
            found, learned = [*found, *masker.found], masker.learned
        if not found:
            return None
        kinds = ", ".join(dict.fromkeys(entry.kind for entry in found))
        return _Redacted(message, tuple(found), learned, f"Withheld from the provider: {kinds}.")
