"""Judging each turn's state against its three bindings: scope, carrier and prefix."""

from collections.abc import Sequence
from hashlib import sha256
from operator import itemgetter
from typing import NamedTuple

from midline import jsonio
from midline.ir import Assistant, Message, Note, Request, Scan, Tool
from midline.ir.envelope import ENCODING_VERSION, Unreadable
from midline.ir.messages import round_start
from midline.pipeline import Middleware
from midline.targets import Target

REJECTED = "state_rejected"
"""A record on a turn, or a value kept on a request: the scope that refused all state before it."""

_TRAIL_LENGTH = 16


class Verdicts(NamedTuple):
    withheld: frozenset[int]
    notes: list[Note]
    prefix: str
    """What the reply to this request is bound to."""


class _Verdict(NamedTuple):
    released: bool
    code: str | None = None
    why: str = ""


_WITHHELD_QUIETLY = _Verdict(False)  # nothing but item ids is lost
_SENT_QUIETLY = _Verdict(True)
_REPEATED = _Verdict(False, "state.repeated", "State is withheld: the same turn is earlier in the history.")
_MALFORMED = _Verdict(False, "state.malformed", "State is withheld: it is damaged or from a later version.")
_EDITED = _Verdict(False, "state.edited", "State is withheld: the turn differs from what the model wrote.")
_REFUSED = _Verdict(False, "state.rejected", "State is withheld: the provider refused it earlier.")
_UNBOUND = _Verdict(False, "state.prefix_mismatch", "State is withheld: {} changed since the turn was made.")
_AT_RISK = _Verdict(True, "state.prefix_changed", "State is sent, but {} changed since the turn was made.")


class ValidateCarriers(Middleware):
    """Decides, turn by turn, whether state may be replayed. `RestoreReplay` applies the verdicts."""

    stage = "replay"

    def on_request(self, request: Request) -> Request:
        target, messages = request.target, request.messages
        tools, refused_before = _fold_tools(request), _refused_before(request)
        context = tools, refused_before, target.profile.prefix_binding, target.profile.resends_ambient
        scan: Scan[tuple[int, str, _Verdict | None]] = Scan(
            messages, (ValidateCarriers, target.route.readable_scopes), context
        )
        prefix = scan.entries[-1][1] if scan.entries else tools
        for position in scan:
            prefix, verdict = _fold(messages[position], prefix, target, position < refused_before)
            scan.entries.append((position, prefix, verdict))

        withheld, notes, cause = [], [], ""
        firsts: set[int] = set()
        for position, _, verdict in filter(itemgetter(2), scan.entries):
            assert verdict is not None
            if verdict.released:  # out of its place, so it may be a copy of an earlier turn
                firsts = firsts or _first_positions(messages)
                verdict = verdict if position in firsts else _REPEATED
            if not verdict.released:
                withheld.append(position)
            if verdict in (_UNBOUND, _AT_RISK):  # one change unbinds every later turn
                cause = cause or _first_change(request, position, tools)
            if verdict.code:
                notes.append(Note(verdict.code, verdict.why.replace("{}", cause), position))
        trail = _trail(request, len(messages), tools)[1]
        return request.keep(ValidateCarriers, Verdicts(frozenset(withheld), notes, f"{prefix}.{trail}"))


def _hash(text: str) -> str:
    return sha256(text.encode()).hexdigest()[:32]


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
    return message.digest if target.profile.resends_ambient else message.lasting_digest


def _fold(message: Message, prefix: str, target: Target, refused: bool) -> tuple[str, _Verdict | None]:
    """The prefix after this message, and any objection to sending its state."""
    if type(message) is not Assistant or message.state is None:
        digest = _lasting_digest(message, target)
        return (_hash(prefix + digest) if digest else prefix), None
    verdict = _judge(message, prefix, target, refused)
    if verdict and not message.state.opaque:
        # There is no reasoning to be unbound, and nothing to tell the caller.
        verdict = _SENT_QUIETLY if verdict in (_UNBOUND, _AT_RISK) else _WITHHELD_QUIETLY
    sent = message.state.checksum if message.state.opaque and (not verdict or verdict.released) else ""
    return _hash(f"{prefix}{message.digest}{sent}"), verdict


def _judge(turn: Assistant, prefix: str, target: Target, refused: bool) -> _Verdict | None:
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
        return None
    return _UNBOUND if target.profile.prefix_binding == "rejects" else _AT_RISK


def _refused_before(request: Request) -> int:
    scope, messages = request.target.scope, request.messages
    if scope in (request.kept(REJECTED) or ()):
        return len(messages)
    scan: Scan[tuple[int]] = Scan(messages, (REJECTED, scope))
    for position in scan:
        turn = messages[position]
        if type(turn) is Assistant and REJECTED in turn.records and turn.records[REJECTED] == scope:
            scan.entries.append((position,))
    return scan.entries[-1][0] if scan.entries else 0


def _first_positions(messages: Sequence[Message]) -> set[int]:
    """Where each envelope first appears."""
    turns = reversed(list(enumerate(messages)))
    return set({turn.state: position for position, turn in turns if type(turn) is Assistant}.values())


def _trail(request: Request, end: int, tools: str) -> tuple[Sequence[int], str]:
    """A few characters for the tools and for each message since the last turn, to name a change by."""
    start = round_start(request.messages, end)
    positions = range(max(0, start - 1), end)[:_TRAIL_LENGTH]
    digests = [
        _lasting_digest(request.messages[position], request.target) or "----" for position in positions
    ]
    return positions, "".join(digest[:4] for digest in (tools, *digests))


def _first_change(request: Request, position: int, tools: str) -> str:
    turn = request.messages[position]
    assert isinstance(turn, Assistant)
    assert turn.state is not None
    then = turn.state.prefix.partition(".")[2]
    positions, now = _trail(request, position, tools)
    names = ["the tools", *(f"messages[{p}] ({type(request.messages[p]).__name__})" for p in positions)]
    for index, name in enumerate(names):
        if then and then[4 * index : 4 * index + 4] != now[4 * index : 4 * index + 4]:
            return name
    return f"something before messages[{position}]"
