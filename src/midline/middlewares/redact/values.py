"""The values behind one request's placeholders, each with its origin, and what of them the memory is told."""

import re
from collections.abc import Collection, Iterable
from functools import cached_property
from typing import NamedTuple

from midline.ir import System, User
from midline.middlewares.redact.destination import Origin
from midline.middlewares.redact.known import Known, skeleton
from midline.middlewares.redact.memory import Memory, Remembered
from midline.middlewares.redact.origins import Origins
from midline.middlewares.redact.policy import Policy, is_hard_to_guess
from midline.middlewares.redact.records import Claim
from midline.middlewares.redact.redaction import Redacted
from midline.middlewares.redact.syntax import Landing
from midline.middlewares.redact.syntax.base import is_mark
from midline.middlewares.redact.vault import name_in_tenant
from midline.toolkit import KNOWN_BY_CONTEXT, KNOWN_BY_SHAPE, PERSONAL, Secret, readings

MOST_REMEMBERED = 1000
"""For one request."""
_NEIGHBOURS = re.compile(r"\w{2,12}\W{0,8}\w?\Z"), re.compile(r"\W{0,8}\w{2,12}")
_NO_ORDINARY_WORD = re.compile(r"(?=.*\d.*[^\W\d]).{5,}")
_LONG_WORD = 10


class Resolved(NamedTuple):
    known: Known
    origin: Origin
    is_here: bool
    """Whether this conversation has the value by itself, and not only through a placeholder."""


class Values:
    """Resolves placeholders: from the request if it can, and else from the tenant's memory."""

    def __init__(self, policy: Policy, redacted: Redacted, memory: Memory | None) -> None:
        self._policy, self._redacted, self._memory = policy, redacted, memory
        self._origins = Origins(redacted.surveys)
        self._resolved: dict[str, Resolved | None] = {}

    @cached_property
    def sent(self) -> dict[str, tuple[Claim, int | None]]:
        """By each placeholder that was put into the request, its value and the first message that has it."""
        taken = reversed(self._redacted.taken)
        return {claim.placeholder: (claim, position) for position, more in taken for claim in more.claims}

    async def resolve(self, placeholders: Collection[str]) -> dict[str, Resolved | None]:
        """The value of each placeholder, or `None` if that is not known."""
        missing = [name for name in placeholders if name not in self._resolved]
        self._resolved |= {name: self._labelled(name) for name in missing}
        missing = [name for name in missing if self._resolved[name] is None]
        recalled = await self._memory.recall(missing[:MOST_REMEMBERED]) if self._memory and missing else {}
        for name in missing:
            local, remembered = self._known(name), recalled.get(name)
            if remembered and (local is None or local.claim == remembered.known.claim):
                # A tool may echo the value of a pasted placeholder. That does not make it the user's.
                is_here = local is not None and self._unlabelled(local).origin.source == "user"
                self._resolved[name] = Resolved(local or remembered.known, remembered.origin, is_here)
            elif local:
                self._resolved[name] = self._unlabelled(local)
        return {name: self._if_masked(self._resolved[name]) for name in placeholders}

    def _if_masked(self, value: Resolved | None) -> Resolved | None:
        return (
            value if value and self._policy.actions.get(value.known.claim.kind, "mask") != "remove" else None
        )

    def _known(self, placeholder: str) -> Known | None:
        known = self._redacted.vault.by_name.get(placeholder)
        claim = self.sent[placeholder][0] if placeholder in self.sent else None
        return known if claim is None or (known and known.claim == claim) else Known(claim, False)

    def _labelled(self, placeholder: str) -> Resolved | None:
        known = self._known(placeholder)
        origin = known and self._origins.of_labelled(known.claim.value.reveal())
        return Resolved(known, origin, True) if known and origin else None

    def _unlabelled(self, known: Known) -> Resolved:
        _, position = self.sent.get(known.claim.placeholder, (None, None))
        origin = self._origins.of_unlabelled(known.claim.value.reveal(), position)
        return Resolved(known, origin, known.claim.placeholder in self.sent)

    async def remember_masked(self, start: int) -> None:
        """Tell the memory of the request's values. The messages from `start` on are new."""
        if self._memory is None:
            return
        # A new message from a person, or one that gives a value away again, may name more of its own hosts.
        request, _, sightings, _ = self._redacted.surveys
        has_news = any(type(message) in (User, System) for message in request.messages[start:])
        has_news |= bool(sightings and sightings[-1].position > start and sightings[-1].survey.findings)
        names = [name for name, (claim, _) in self.sent.items() if has_news or self._memory.lacks(claim)]
        values = filter(None, (await self.resolve(names[:MOST_REMEMBERED])).values())
        await self._memory.remember(
            [self._for_memory(v.known, v.origin, _is_telling(v.known)) for v in values]
        )

    async def remember_restored(self, restored: Iterable[tuple[Resolved, Landing, str]]) -> None:
        """Tell the memory of values that were put back, each with its spelling, so that none is ever sent."""
        if self._memory is not None:
            each = (
                self._for_memory(known, at[0].origin, True) for at in restored for known in _as_restored(*at)
            )
            await self._memory.remember([*{value.known: value for value in each}.values()][:MOST_REMEMBERED])

    def _for_memory(self, known: Known, origin: Origin, is_searched_for: bool) -> Remembered:
        assert self._memory is not None
        if known.is_named_by_place and self._memory.log.salt:  # other conversations of version 1 have it too
            kind, secret, name = known.claim
            name = name_in_tenant(self._memory.log.salt, kind, secret.reveal(), name)
            known = known._replace(claim=Claim(kind, secret, name), is_named_by_place=False)
        return Remembered(known, origin, is_searched_for)


def _is_telling(known: Known) -> bool:
    """Whether a value can be masked for all of a tenant's users, with no right guess to give away."""
    kind, value, _ = known.claim
    return known.spreads and kind in KNOWN_BY_CONTEXT and is_hard_to_guess(value.reveal())


def _as_restored(value: Resolved, landing: Landing, spelled: str) -> list[Known]:
    """The ways to know a value again when an app quotes the reply, or builds a prompt from the call."""
    known, text = value.known, value.known.claim.value.reveal()
    if known.claim.kind in (*KNOWN_BY_SHAPE, *PERSONAL, "literal"):  # these are recognised anywhere
        return []
    if skeleton(spelled := readings(spelled)[-1]) != skeleton(text):
        known = known._replace(escaped=Secret(spelled))
    if known.spreads:
        return [known]
    # An ordinary word is known only with the word before or after it.
    sides = ((level.before(), level.after()) for level in landing.levels)
    neighbours = [(_NEIGHBOURS[0].search(before), _NEIGHBOURS[1].match(after)) for before, after in sides]
    ways = [
        *(known._replace(before=before[0]) for before, _ in neighbours if before),
        *(known._replace(after=after[0]) for _, after in neighbours if after),
    ]
    is_alone = any(level.role.place and is_mark(level.text) for level in landing.levels)
    if _NO_ORDINARY_WORD.fullmatch(text) or (is_alone and len(text) >= _LONG_WORD):
        ways.append(known._replace(spreads=True))
    return ways
