"""Judging each turn's state against its three bindings: scope, carrier and prefix."""

from collections.abc import Sequence
from hashlib import sha256
from typing import NamedTuple

from midline import jsonio
from midline.ir import Assistant, Message, Note, Request, Tool, memo_key
from midline.ir.envelope import ENCODING_VERSION, Unreadable
from midline.jsonio import EMPTY
from midline.pipeline import Middleware
from midline.targets import Target

REJECTED = "state_rejected"
"""A record on a turn, or a value kept on a request: the scope that refused all state before it."""

_TRAIL_LENGTH = 16


class Verdicts(NamedTuple):
    released: frozenset[int]
    notes: list[Note]
    prefix: str
    """What the reply to this request is bound to."""


class _Verdict(NamedTuple):
    released: bool
    code: str | None = None
    why: str = ""


_RELEASED = _Verdict(True)
_WITHHELD_QUIETLY = _Verdict(False)  # nothing but item ids is lost
_MALFORMED = _Verdict(False, "state.malformed", "State is withheld: it is damaged or from a later version.")
_EDITED = _Verdict(False, "state.edited", "State is withheld: the turn differs from what the model wrote.")
_REFUSED = _Verdict(False, "state.rejected", "State is withheld: the provider refused it earlier.")
_UNBOUND = _Verdict(False, "state.prefix_mismatch", "State is withheld: {} changed since the turn was made.")
_AT_RISK = _Verdict(True, "state.prefix_changed", "State is sent, but {} changed since the turn was made.")


class ValidateCarriers(Middleware):
    """Decides, turn by turn, whether state may be replayed. `RestoreReplay` applies the verdicts."""

    stage = "replay"

    def on_request(self, request: Request) -> Request:
        target, messages, profile = request.target, request.messages, request.target.profile
        settings = (
            ValidateCarriers,
            target.route.readable_scopes,
            profile.prefix_binding,
            profile.resends_ambient,
        )
        keys = memo_key(*settings, False), memo_key(*settings, True)
        refused_before = _refused_before(request)
        prefix = tools = _fold_tools(request)
        released: list[int] = []
        noted: list[tuple[int, _Verdict]] = []

        for position, message in enumerate(messages):
            key = keys[position < refused_before]
            known = message.memo.get(key)
            if known is None or known[0] != prefix:
                known = message.remember(
                    key, (prefix, *_fold(message, prefix, target, position < refused_before))
                )
            _, prefix, verdict = known
            if verdict is _RELEASED:
                released.append(position)
            elif verdict is not None:
                if verdict.released:
                    released.append(position)
                if verdict.code:
                    noted.append((position, verdict))

        # One change unbinds every later turn, so it is named once.
        first = next((position for position, verdict in noted if verdict in (_UNBOUND, _AT_RISK)), None)
        cause = "" if first is None else _first_change(request, first, tools)
        notes = [
            Note(str(verdict.code), verdict.why.replace("{}", cause), position) for position, verdict in noted
        ]
        trail = _trail(request, len(messages), tools)[1]
        return request.keep(ValidateCarriers, Verdicts(frozenset(released), notes, f"{prefix}:{trail}"))


def _hash(text: str) -> str:
    return sha256(jsonio.utf8(text)).hexdigest()[:32]


def _fold_tools(request: Request) -> str:
    profile = request.target.profile
    layout = profile.reasoning_as_text, profile.ambient_in_result, profile.trusted_slot, profile.late_system
    fold = sha256(f"{ENCODING_VERSION} {layout}".encode())
    for tool in request.tools:
        if isinstance(tool, Tool):
            fold.update(
                jsonio.utf8(f"\0{tool.name} {tool.strict} {tool.description}\0") + tool.parameters.raw
            )
        elif tool.api == request.target.api:
            fold.update(b"\0" + tool.spec.raw)
    return fold.hexdigest()[:32]


def _lasting_digest(message: Message, target: Target) -> str | None:
    """Volatile parts count only where the provider binds reasoning to them."""
    return message.lasting_digest if message.hinted and not target.profile.resends_ambient else message.digest


def _fold(message: Message, prefix: str, target: Target, refused: bool) -> tuple[str, _Verdict | None]:
    digest = _lasting_digest(message, target)
    if type(message) is not Assistant or message.state is None:
        return (_hash(prefix + digest) if digest else prefix), None
    verdict = _judge(message, prefix, target, refused)
    if not message.state.opaque:
        # There is no reasoning to be unbound, and nothing to tell the caller.
        verdict = _RELEASED if verdict in (_RELEASED, _UNBOUND, _AT_RISK) else _WITHHELD_QUIETLY
    sent = message.state.checksum if verdict.released and message.state.opaque else ""
    return _hash(f"{prefix}{digest}{sent}"), verdict


def _judge(turn: Assistant, prefix: str, target: Target, refused: bool) -> _Verdict:
    state = turn.state
    if state is None or isinstance(state, Unreadable):
        return _MALFORMED
    if not target.reads(state.scope):
        return _Verdict(
            False, "state.out_of_scope", f"State is withheld: it is for {state.scope or 'an unknown model'}."
        )
    if state.carrier != turn.digest:
        return _EDITED
    if refused:
        return _REFUSED
    if state.prefix.startswith(prefix):
        return _RELEASED
    return _UNBOUND if target.profile.prefix_binding == "rejects" else _AT_RISK


def _refused_before(request: Request) -> int:
    scope, messages = request.target.scope, request.messages
    if scope in (request.kept(REJECTED) or ()):
        return len(messages)
    name = REJECTED.encode()
    recorded = [
        position
        for position, message in enumerate(messages)
        if type(message) is Assistant
        and message.records is not EMPTY
        and name in message.records.raw
        and message.records.get(REJECTED) == scope
    ]
    return recorded[-1] if recorded else 0


def _trail(request: Request, end: int, tools: str) -> tuple[Sequence[int], str]:
    """A few characters for the tools and for each message since the last turn, to name a change by."""
    start = end
    while start > 0 and type(request.messages[start - 1]) is not Assistant:
        start -= 1
    positions = range(max(0, start - 1), end)[:_TRAIL_LENGTH]
    digests = [
        _lasting_digest(request.messages[position], request.target) or "----" for position in positions
    ]
    return positions, "".join(digest[:4] for digest in (tools, *digests))


def _first_change(request: Request, position: int, tools: str) -> str:
    turn = request.messages[position]
    assert isinstance(turn, Assistant)
    assert turn.state is not None
    then = turn.state.prefix.partition(":")[2]
    positions, now = _trail(request, position, tools)
    names = ["the tools", *(f"messages[{p}] ({type(request.messages[p]).__name__})" for p in positions)]
    for index, name in enumerate(names):
        if then and then[4 * index : 4 * index + 4] != now[4 * index : 4 * index + 4]:
            return name
    return f"something before messages[{position}]"
