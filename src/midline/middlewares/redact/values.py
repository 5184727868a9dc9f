"""The values behind one request's placeholders, and what the tenant's memory is told of them.

Each value has an *origin*: the kind of message that it first stood in, its files, its hosts and its meaning.
"""

import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import cached_property
from itertools import chain
from typing import NamedTuple
from urllib.parse import unquote

from midline.ir import Ambient, Assistant, File, Message, System, Text, ToolResult, User, per_message
from midline.ir.history import follows_a_draft
from midline.middlewares.redact.destination import Origin, Source
from midline.middlewares.redact.known import Known, skeleton
from midline.middlewares.redact.memory import Memory, Remembered
from midline.middlewares.redact.places import FilesOfText, hosts_set_in
from midline.middlewares.redact.policy import Policy, is_hard_to_guess
from midline.middlewares.redact.records import Claim
from midline.middlewares.redact.redaction import Redacted, Surveys
from midline.middlewares.redact.survey import PUT_BACK, Survey, call_of
from midline.middlewares.redact.syntax import Landing, landings_in
from midline.middlewares.redact.syntax.base import TEXT, is_mark
from midline.middlewares.redact.syntax.roles import syntax_of_file
from midline.middlewares.redact.vault import name_in_tenant
from midline.sensitive.credentials import KNOWN_BY_CONTEXT, KNOWN_BY_SHAPE
from midline.sensitive.escapes import COLOUR, readings, unescape
from midline.sensitive.findings import Finding
from midline.sensitive.personal import PERSONAL
from midline.sensitive.placeholders import PLACEHOLDER, placeholder
from midline.sensitive.secret import Secret

MOST_REMEMBERED = 1000
"""The most values that one request stores in the memory."""
_NEIGHBOURS = re.compile(r"\w{2,12}\W{0,8}\w?\Z"), re.compile(r"\W{0,8}\w{2,12}")
_NO_ORDINARY_WORD = re.compile(r"(?=.*\d.*[^\W\d]).{5,}")
_LONG_WORD = 10
_MOST_PLACES = 16  # at each end, that are looked at for the files of one value
_BLOCK, _NEAREST = 2**14, 32
_REACH = 2**12
_QUOTES_AS_THEY_ARE = ("env", "shell", "yaml", "compose", "toml", "sql", "powershell")
"""The syntaxes in whose single quotes a backslash is no escape."""
_LOOKS_LIKE_CODE = re.compile(r"""(?:[a-z]\w* ?= ?|[(,] ?|['"]: ?)b?'\Z""")
_LOOKS_LIKE_SHELL = re.compile(r'(?:[A-Z_]{2}=|\s-\S* ?)"\Z')
_LOOKS_LIKE_XML = re.compile(r'<[\w:.-]+(?: [^<>]*)?>\s*\Z|<[\w:.-]+ [^<>]*="\Z')
_ENTITY = re.compile(r"&(?:amp|lt|gt|quot|apos|#\d{1,6}|#x[\da-fA-F]{1,5});")


class Resolved(NamedTuple):
    """The value behind a placeholder, with its origin."""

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
        """The value of each placeholder in the request, with the position of its first message."""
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


class _Place(NamedTuple):
    messages: Sequence[Message]
    position: int
    text: str
    finding: Finding


class Origins:
    """The origins of one request's values. They are worked out only when they are asked for."""

    def __init__(self, surveys: Surveys) -> None:
        request, self._originals, self._current, self._elsewhere = surveys
        self._original_messages, self._messages = request.original_messages, request.messages
        self._hosts: dict[tuple[int, int, int], Sequence[str]] = {}

    def of_labelled(self, value: str) -> Origin | None:
        """The origin of a value that some text of this request gives away."""
        if not (places := self._places.get(value)):
            return None
        messages, position, text, finding = places[0]
        files = [self._files_at(place) for place in (*places[:_MOST_PLACES], *places[-_MOST_PLACES:])]
        is_the_callers = messages is self._original_messages and not follows_a_draft(messages, position)
        is_typed = is_the_callers and _is_from_user(messages[position], text)
        return Origin(
            "user" if is_typed else "tool" if type(messages[position]) is ToolResult else "system",
            list(dict.fromkeys(chain.from_iterable(files))),
            self._hosts_at(messages, position, text, finding.start),
            Secret(meaning_of(text, finding, files[0])),
        )

    def of_unlabelled(self, value: str, position: int | None) -> Origin:
        """The origin of a value that has no label here. `position` is its first message, if it has one."""
        if position is None:
            return Origin("system", (), self._named_by_people, Secret(value))
        message = self._messages[position]
        # What stands in a turn's text has been shown to the user already.
        is_shown = type(message) in (User, Assistant) and value in message.text
        is_shown &= not follows_a_draft(self._messages, position)
        source: Source = "user" if is_shown else "tool" if type(message) is ToolResult else "system"
        text = next((text for text in message.strings() if value in text), "")
        return Origin(
            source, (), self._hosts_at(self._messages, position, text, text.find(value)), Secret(value)
        )

    @cached_property
    def _places(self) -> dict[str, list[_Place]]:
        """The places that give each value away: first in the caller's messages, then in what was added."""
        places: dict[str, list[_Place]] = {}
        for messages, position, survey in self._surveys():
            for text, findings in survey.findings.items():
                for finding in findings:
                    if finding.label != PUT_BACK and type(messages[position]) is not Assistant:
                        place = _Place(messages, position, text, finding)
                        places.setdefault(finding.value_in(text), []).append(place)
        return places

    def _surveys(self) -> Iterator[tuple[Sequence[Message], int, Survey]]:
        yield from ((self._original_messages, seen.position, seen.survey) for seen in self._originals)
        if self._current is not self._originals:
            yield from ((self._messages, seen.position, seen.survey) for seen in self._current)
        yield from (([System(list(survey.findings))], 0, survey) for survey in self._elsewhere)

    def _files_at(self, place: _Place) -> list[str]:
        messages, position, text, finding = place
        for part in messages[position].parts:
            if type(part) is File and part.filename and part.text == text:
                return [part.filename]
        return _surroundings_at(messages, position).files(text).at(finding.start)

    def _hosts_at(self, messages: Sequence[Message], position: int, text: str, start: int) -> Sequence[str]:
        """The own hosts of a value at `start` in one of a message's strings, the likeliest first."""
        block = max(0, start) // _BLOCK
        if (key := (id(messages[position]), id(text), block)) not in self._hosts:
            near = _surroundings_at(messages, position).hosts(messages[position], text, block)
            self._hosts[key] = [*dict.fromkeys([*near[:_NEAREST], *self._named_by_people, *near])]
        return self._hosts[key]

    @cached_property
    def _named_by_people(self) -> Sequence[str]:
        """The hosts in the user's and the system's text. A summary is left out, since a model wrote it.

        So is the reason for refusing a turn, which may quote that turn.
        """
        given = self._original_messages
        said = [m for n, m in enumerate(given) if type(m) in (User, System) and not follows_a_draft(given, n)]
        said += (message for message in self._messages if type(message) is System)
        return [*dict.fromkeys(host for message in reversed(said) for host in _hosts_in_text(message, None))]


class _Surroundings:
    """The files and hosts that one message names, with the call that it answers. Each is looked for once."""

    def __init__(self, arguments: str | None) -> None:
        self._arguments = arguments
        self._files: dict[str, FilesOfText] = {}
        self._hosts: dict[tuple[str, int], list[str]] = {}

    def files(self, text: str) -> FilesOfText:
        if text not in self._files:
            self._files[text] = FilesOfText(text, self._arguments)
        return self._files[text]

    def hosts(self, message: Message, text: str, block: int) -> list[str]:
        """The hosts near one block of `text`. A long log names thousands, which are not all its own."""
        if (text, block) not in self._hosts:
            texts = [self._arguments or "", text[max(0, block - 1) * _BLOCK : (block + 2) * _BLOCK]]
            texts += (other[:_BLOCK] for other in message.strings() if other != text)
            named = (sorted(hosts_set_in(readings(each)[-1])) for each in texts)
            self._hosts[text, block] = list(chain.from_iterable(named))
        return self._hosts[text, block]


def _surroundings_at(messages: Sequence[Message], position: int) -> _Surroundings:
    asked = call_of(messages, position)
    return _surroundings(messages[position], None, asked[1].arguments if asked else None)


@per_message
def _surroundings(message: Message, _: None, arguments: str | None) -> _Surroundings:
    return _Surroundings(arguments)


def _is_from_user(message: Message, text: str) -> bool:
    parts = (part for part in message.parts if type(part) is not Ambient)
    return type(message) is User and any(text in part.strings() for part in parts)


@per_message
def _hosts_in_text(message: Message, _: None) -> list[str]:
    """The hosts at both ends of a message's text. An attached file may be a stranger's, and is left out."""
    texts = (part.text for part in message.parts if isinstance(part, Text | Ambient))
    ends = (
        text if len(text) < 4 * _BLOCK else f"{text[: 2 * _BLOCK]} {text[-2 * _BLOCK :]}" for text in texts
    )
    return sorted(set().union(*map(hosts_set_in, ends)))


def meaning_of(text: str, finding: Finding, files: Sequence[str]) -> str:
    """The value of `finding`, with the quoting of its place in `text` undone."""
    value, spelled = finding.value_in(text), text[finding.start : finding.end]
    if not re.search(r"""[\\'"%&$]""", spelled):
        return value
    line_start = max(text.rfind("\n", 0, finding.start) + 1, finding.start - _REACH)
    before = PLACEHOLDER.sub("_", COLOUR.sub("", text[line_start : finding.start]))
    after = PLACEHOLDER.sub("_", text[finding.end : finding.end + _REACH].partition("\n")[0])
    (landing,) = landings_in(before + placeholder("value", "0" * 12) + after, TEXT)
    spelled = COLOUR.sub("", spelled)
    for _ in landing.levels[1:]:  # the strings of JSON that it stands in
        spelled = unescape(spelled)
    syntax = syntax_of_file(files[0]) if len(files) == 1 else None
    before = landing.levels[-1].before()

    if before.endswith("'") and (
        syntax in _QUOTES_AS_THEY_ARE or (syntax is None and not _LOOKS_LIKE_CODE.search(before))
    ):
        value = re.sub(r"""'\\''|'"'"'|''""", "'", spelled)
    elif before.endswith('"') and (
        syntax == "shell" or (syntax in ("env", None) and _LOOKS_LIKE_SHELL.search(before))
    ):
        # dotenv reads `\n` as a line break, which is how a private key is written there.
        has_lines = syntax != "shell" and "\n" in value
        value = value if has_lines else re.sub(r'\\([$`"\\])', r"\1", spelled)
    elif syntax in ("shell", "properties") and not before.endswith(("'", '"')):
        value = re.sub(r"\\(\W)", r"\1", spelled)
    if syntax == "compose" or any(file.lower().endswith(("makefile", ".mk")) for file in files):
        value = value.replace("$$", "$")
    if syntax == "xml" or _LOOKS_LIKE_XML.search(before):
        import html

        value = _ENTITY.sub(lambda entity: html.unescape(entity[0]), value)
    return unquote(value) if landing.is_in_url else value
