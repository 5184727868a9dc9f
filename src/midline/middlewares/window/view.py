"""A history under its cuts: how large that is, where it can be cut next, and the messages to send."""

from bisect import bisect_left
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from itertools import accumulate, groupby, islice

from midline import ir
from midline.ir.tokens import Correction, Sizer, counted_turn, stands_for_the_past
from midline.middlewares.redact import Redact
from midline.middlewares.window.cuts import (
    Cuts,
    Landmark,
    back_to,
    landmarks,
    opening_of,
    sets_a_task,
    users_before,
    users_to_keep,
)
from midline.sensitive.credentials import find_credentials
from midline.sensitive.findings import Finding

_SUMMARY = "The earlier steps are left out to save room. This is a summary of them:\n\n{}"
_OLDER_TASKS = "[The work on the messages above is left out to save room. The latest of it follows.]"
Find = Callable[[str], Iterable[Finding]]

CLEARED = "[This result was cleared to save room. Call the tool again if you need it.]"
_LEAST_KEPT = 100  # tokens
_NEAR = 16_000  # characters around a cut that are searched, which is more than a private key has


class View:
    """A history under its cuts. It measures only what is sent, so what has been cut costs nothing."""

    def __init__(
        self, request: ir.Request, sizer: Sizer, reader: Hashable, spared: frozenset[str] | None
    ) -> None:
        """`spared` are the tools whose results are never cleared, or `None` if nothing will clear any."""
        self.messages, self._sizer, self._workings = request.messages, sizer, request.workings
        self._request = request
        self._marks = landmarks(request, reader)
        self._mark = mark = self._marks[-1] if self._marks else Landmark()
        self.recorded = self.cuts = mark.cuts
        self.end = len(self.messages)
        """Where the request ends. It is set to an earlier position to stand for an earlier request."""
        self.factor = 1.0
        """The factor by which an overflow has shown the estimates to be too small."""

        self._prompt = ir.leading_system(self.messages)
        summary = mark.provider_summary
        usable = summary and stands_for_the_past(self.messages[summary], request.target)
        self._provider_summary = summary if usable else 0
        self._first = max(self._prompt, self.cuts.start, self._provider_summary)
        self._fixed = sizer.of_tools(request) + sum(map(sizer.of, self.messages[: self._prompt]))
        self._spared = self.cuts.spared if spared is None and self.cuts.cleared else spared
        self._head_size: tuple[Cuts, int] | None = None
        self._measure()

        self._correction, self.unjudged = Correction(), max(self._first, mark.same_since)
        """`unjudged` is the position after which requests may have been cut with no record of it."""
        if counted := counted_turn(self.messages, request.target, max(mark.same_since, summary + 1)):
            position, reported = counted
            if correction := Correction.at(position, reported, self._estimate(position)):
                self._correction, self.unjudged = correction, position

    # Sizes

    @property
    def size(self) -> float:
        position, before, since = self._correction
        counted = self._estimate(min(self.end, max(position, self._start)))
        return (counted * before + (self._estimate(self.end) - counted) * since) * self.factor

    def size_with(self, cuts: Cuts, end: int | None = None) -> float:
        now = self.cuts, self.end
        self.cuts, self.end = cuts, self.end if end is None else end
        try:
            return self.size
        finally:
            self.cuts, self.end = now

    @property
    def _start(self) -> int:
        return max(self._first, self.cuts.start)

    @property
    def _find(self) -> Find:
        finders = (
            m.finder(self._request) for m in self._request.context.middlewares if isinstance(m, Redact)
        )
        return next(finders, find_credentials)

    def _measure(self) -> None:
        self._whole = list(self.messages[self._first :])
        for end, level in self.cuts.clips.items():
            for position in self._results_before(end) if end > self._first else ():
                result = self.messages[position]
                if position >= self._first and (size := self._sizer.of(result)) > level:
                    self._whole[position - self._first] = _clipped(result, None, level / size, self._find)
        self._blank = self._whole if self._spared is None else list(_blanked(self._whole, self._spared))
        self._whole_sums = [0, *accumulate(map(self._sizer.of, self._whole))]
        is_same = self._blank is self._whole
        self._blank_sums = self._whole_sums if is_same else [0, *accumulate(map(self._sizer.of, self._blank))]

    def _estimate(self, end: int) -> int:
        if self._head_size is None or self._head_size[0][:4] != self.cuts[:4]:
            self._head_size = self.cuts, sum(map(self._sizer.of, self._head()))
        start = self._start - self._first
        end = max(start, end - self._first)
        split = min(end, max(start, self.cuts.cleared - self._first))
        blank, whole = self._blank_sums, self._whole_sums
        return self._fixed + self._head_size[1] + blank[split] - blank[start] + whole[end] - whole[split]

    def _results_before(self, end: int) -> list[int]:
        positions = range(back_to(self.messages, end, ir.Assistant, 1), end)
        return [position for position in positions if type(self.messages[position]) is ir.ToolResult]

    # Cuts

    def request_ends(self) -> list[int]:
        """The position at which each request since `unjudged` ended. The last is this request's."""
        later = range(self.unjudged + 1, len(self.messages))
        return [*(p for p in later if type(self.messages[p]) is ir.Assistant), len(self.messages)]

    def boundaries(self) -> Iterator[int]:
        """The positions between whole steps, but none that would lose results that are new to the model."""
        messages = self.messages
        for position in range(self._start + 1, self.end + 1):
            if position < self.end and type(messages[position]) is not ir.Assistant:
                continue
            opening = opening_of(messages, position)
            before = messages[opening - 1]
            if position == self.end and (opening == position or type(before) is ir.ToolResult):
                return
            turn = messages[back_to(messages, opening, ir.Assistant, 1)]
            goes_on = type(turn) is ir.Assistant and (turn.stop_reason == "pause" or turn.awaits_results)
            if opening > self._start and not goes_on:  # a provider's tool gets its result in the next turn
                yield opening

    def cut_at(self, start: int, budget: float) -> Cuts:
        return self.cuts._replace(
            start=start, users=users_to_keep(self.messages, self._marks, start, budget, self._sizer)
        )

    def cut_to(self, size: float, budget: float) -> Cuts:
        """The least cut that leaves no more than `size`, or else the greatest."""
        if not (starts := list(self.boundaries())):
            return self.cuts
        least = bisect_left(starts[:-1], True, key=lambda p: self.size_with(self.cut_at(p, budget)) <= size)
        return self.cut_at(starts[least], budget)

    def clearing(self, keep_last: int) -> Cuts:
        """The cuts that blank all results but the last `keep_last` and those of the latest step."""
        keep = max(keep_last, len(self._results_before(self.end)))
        cleared = max(self.cuts.cleared, back_to(self.messages, self.end, ir.ToolResult, keep))
        return self.cuts._replace(cleared=cleared, spared=self._spared or frozenset())

    def clip(self, budget: float) -> None:
        """If the latest step cannot fit at all, cut its results down to half of the room that there is."""
        least = self.size_with(self.cut_to(0, budget))
        if least <= budget or not (results := self._results_before(self.end)):
            return
        sizes = [self._sizer.of(self._whole[position - self._first]) for position in results]
        scale = self._correction.since * self.factor
        level = _level_for(sizes, ((budget - least) / scale + sum(sizes)) / 2)
        if level < max(sizes):
            self.use(self.cuts._replace(clips={**self.cuts.clips, self.end: level}))

    def use(self, cuts: Cuts) -> None:
        clips, self.cuts = self.cuts.clips, cuts
        if cuts.clips != clips:
            self._measure()

    # What is sent

    @property
    def blanks_any(self) -> bool:
        steps = self.messages[self._start : min(self.end, self.cuts.cleared)]
        return ir.ToolResult in map(type, steps)

    def last_blanks(self) -> list[str]:
        """The call id of the last result that is blank now, and of the last that was before."""
        ends = dict.fromkeys(end for end in (self.cuts.cleared, self.recorded.cleared) if end > self._start)
        results = (self.messages[back_to(self.messages, end, ir.ToolResult, 1)] for end in ends)
        return [result.call_id for result in results if type(result) is ir.ToolResult]

    def sent(self, *, blanks: bool) -> list[ir.Message]:
        """The messages to send. Without `blanks`, cleared results are whole, for the provider to clear."""
        messages, cuts = self.messages, self.cuts
        start, end = self._start - self._first, self.end - self._first
        split = min(end, max(start, cuts.cleared - self._first)) if blanks else start
        steps = self._blank[start:split] + self._whole[split:end]
        if self._mark.first_file is not None and self._mark.first_file < cuts.start:
            older = (self._mark.cut_since if cuts.start == self.recorded.start else self.end) - self._start
            steps[:older] = (_uncited(step, None) for step in steps[:older])
        # What a provider's summary stands for is left to the adapter, which may need it after all.
        covered = messages[max(self._prompt, cuts.start) : self._start]
        return [*messages[: self._prompt], *self._head(), *covered, *steps]

    def _head(self) -> list[ir.Message]:
        """The messages that stay from before the cut, with the summary."""
        messages, cuts = self.messages, self.cuts
        if not (cuts.start or cuts.summary):
            return []
        head: list[ir.Message] = []
        if cuts.summarized <= (carried := self._provider_summary) < cuts.start and carried:
            results = islice(messages, carried + 1, carried + 1 + len(messages[carried].parts))
            calls = {part.id for part in messages[carried].parts if type(part) is ir.ToolCall}
            head += (
                messages[carried],
                *(m for m in results if type(m) is ir.ToolResult and m.call_id in calls),
            )
        users = list(islice(users_before(messages, self._marks, cuts.start), cuts.users))[::-1]
        head += (messages[position] for position in users)
        if cuts.summary:
            head.append(_inserted(self._workings, _SUMMARY, cuts.summary))
        elif any(sets_a_task(messages, p) for p in (*users, cuts.start)[1:] if p < len(messages)):
            head.append(_inserted(self._workings, _OLDER_TASKS))
        # A late system message stays behind a user message, so that the system prompt does not change.
        late = [messages[position] for position in self._mark.late_system if position < cuts.start]
        return [*(head or [_inserted(self._workings, _OLDER_TASKS)] * bool(late)), *late]


def _blanked(messages: Sequence[ir.Message], spared: frozenset[str]) -> Iterator[ir.Message]:
    spared_calls: set[str] = set()
    for message in messages:
        if spared and type(message) is ir.Assistant:
            spared_calls = {p.id for p in message.parts if type(p) is ir.ToolCall and p.name in spared}
        is_cleared = type(message) is ir.ToolResult and message.call_id not in spared_calls
        yield _cleared(message, None) if is_cleared else message


@ir.per_conversation
def _inserted(workings: ir.Workings, template: str, summary: str = "") -> ir.User:
    """The message that stands for what was cut. It is one object in all requests, so that its caches hold."""
    return ir.User(template.format(summary))


@ir.per_message
def _uncited(message: ir.Message, _: None) -> ir.Message:
    """The message without citations. Claude cites a document by its number, which a cut makes wrong."""
    if not any(type(part) is ir.Text and part.citations for part in message.parts):
        return message
    return message.with_parts(p.replace(citations=()) if type(p) is ir.Text else p for p in message.parts)


@ir.per_message
def _cleared(result: ir.Message, _: None) -> ir.Message:
    """The result with a notice for its content, unless it is short or may refer to deferred tools."""
    is_short = all(type(part) is ir.Text for part in result.parts) and len(result.text) <= len(CLEARED)
    return result if is_short or ir.Native in map(type, result.parts) else result.replace(parts=CLEARED)


def _level_for(sizes: Sequence[int], room: float) -> int:
    """The most tokens that each result may keep, so that all fit. Small ones leave their share to others."""
    for taken, size in enumerate(sorted(sizes)):
        if size * (len(sizes) - taken) > room:
            return max(_LEAST_KEPT, int(room / (len(sizes) - taken)))
        room -= size
    return max(sizes, default=0)


@ir.per_message
def _clipped(result: ir.Message, _: None, share: float, find: Find) -> ir.Message:
    """The result with that `share` of each run of text, taken from its start and its end."""
    parts: list[ir.Part] = []
    for is_text, run in groupby(result.parts, lambda part: type(part) is ir.Text and not part.volatile):
        first, *others = run
        if is_text and others:
            text = "\n".join(part.text for part in (first, *others) if type(part) is ir.Text)
            first, others = ir.Text(text, cache=others[-1].cache), []
        parts += (_clipped_part(part, share, find) for part in (first, *others))
    return result.with_parts(parts)


def _clipped_part(part: ir.Part, share: float, find: Find) -> ir.Part:
    text = part.text if isinstance(part, ir.Text | ir.File) else None
    if text is None or len(text) < 4 * _LEAST_KEPT:
        return part
    half = int(len(text) * share / 2)
    start, end = _clean_cut(text, half, -1, find), _clean_cut(text, len(text) - half, 1, find)
    gap = f"\n[... {end - start:,} characters are left out here, since the result is too long ...]\n"
    return ir.Text(text[:start] + gap + text[end:], cache=part.cache, volatile=part.volatile)


def _clean_cut(text: str, place: int, direction: int, find: Find) -> int:
    """The nearest place to cut that splits no line or secret: half of a secret would not be recognised."""
    for mark in "\n", " ", ",":
        before, after = text.rfind(mark, max(0, place - 400), place), text.find(mark, place, place + 400)
        found = before if direction < 0 else after
        if found >= 0:
            place = found
            break
    offset = max(0, place - _NEAR)
    findings = find(text[offset : place + _NEAR])
    spans = [(f.start + offset, f.end + offset) for f in findings]
    if direction < 0:
        return min([place, *(start for start, end in spans if start < place < end)])
    return max([place, *(end for start, end in spans if start < place < end)])
