"""A log's cache use, request by request, and the causes of its misses ranked by cost."""

from collections import OrderedDict
from typing import NamedTuple

from attrs import define

from midline.diagnostics.cache import MeasuredBody
from midline.diagnostics.causes import HISTORY_ROLES, Diagnosis, diagnose
from midline.diagnostics.conversations import Conversations
from midline.diagnostics.explanation import Explanation, explanation_of
from midline.diagnostics.logs import Logged
from midline.ir import Usage
from midline.sensitive.excerpts import common_ends
from midline.sensitive.scrub import scrub

_ENTRIES_KEPT = 200_000


class AuditedRequest(NamedTuple):
    line: int
    conversation: int | None
    """`None` if the log does not hold its prompt."""
    model: str
    read: int
    written: int
    uncached: int
    measured: bool
    """Whether the counts are the provider's own, and not estimates."""
    cause: str | None


@define
class Waste:
    cause: str
    example: Explanation
    line: int
    """Where the example is: the dearest miss of this cause."""
    requests: int = 0
    lost_tokens: int = 0
    cost: float = 0
    """What the misses added to the bill, in uncached input tokens."""


@define
class Totals:
    requests: int = 0
    conversations: int = 0
    estimated: int = 0
    undiagnosed: int = 0
    """Those whose prompt the log does not hold."""
    read: int = 0
    written: int = 0
    uncached: int = 0

    @property
    def hit_rate(self) -> float:
        """The share of input tokens that were read from the cache."""
        return self.read / max(1, self.read + self.written + self.uncached)


class Audit:
    def __init__(self) -> None:
        self.totals = Totals()
        self._findings: dict[str, Waste] = {}
        self._conversations = Conversations()
        self._cached: OrderedDict[int, None] = OrderedDict()
        self._latest: MeasuredBody | None = None

    @property
    def findings(self) -> list[Waste]:
        return sorted(self._findings.values(), key=lambda finding: -finding.cost)

    def add(self, logged: Logged) -> AuditedRequest:
        if logged.sent:
            row = self._diagnosed(logged, logged.sent)
        else:
            usage = logged.usage or Usage()
            counts = usage.cache_read_tokens, usage.cache_write_tokens, max(0, usage.uncached_tokens)
            row = AuditedRequest(logged.line, None, logged.model, *counts, True, None)
        totals = self.totals
        totals.requests += 1
        totals.conversations = max(totals.conversations, row.conversation or 0)
        totals.estimated += not row.measured
        totals.undiagnosed += row.conversation is None
        totals.read += row.read
        totals.written += row.written
        totals.uncached += row.uncached
        return row

    def _diagnosed(self, logged: Logged, sent: MeasuredBody) -> AuditedRequest:
        line, usage = logged.line, logged.usage
        conversation, previous = self._conversations.follow(sent)
        read = sent.readable(self._cached, previous or self._latest)
        diagnosis = diagnose(previous, sent, read) if previous else _opening(self._latest, sent, read)
        self._latest = sent

        entries = sent.entries()
        for end in entries:
            self._cached[sent.prefixes[end]] = None
            self._cached.move_to_end(sent.prefixes[end])
        while len(self._cached) > _ENTRIES_KEPT:
            self._cached.popitem(last=False)
        written = max(0, sent.tokens[entries[-1]] - read) if entries else 0
        total = sent.total

        if usage:
            scale = usage.context_tokens / max(1, total)
            if diagnosis.cause is None and usage.cache_read_tokens < read * scale / 2:
                diagnosis = Diagnosis(
                    "hidden" if logged.abridged else "expired", diagnosis.reusable, None, None
                )
            if diagnosis.cause == "no_markers" and (usage.cache_read_tokens or usage.cache_write_tokens):
                diagnosis = diagnosis._replace(cause=None)  # a gateway added some
            diagnosis = diagnosis._replace(reusable=round(diagnosis.reusable * scale))
            read, written, total = usage.cache_read_tokens, usage.cache_write_tokens, usage.input_tokens
        cause = diagnosis.cause if diagnosis.reusable > read and diagnosis.cause != "below_minimum" else None
        if cause:
            self._charge(cause, explanation_of(diagnosis, read, total, scrub), line, sent)

        return AuditedRequest(
            line, conversation, sent.model, read, written, max(0, total - read - written), bool(usage), cause
        )

    def _charge(self, cause: str, miss: Explanation, line: int, sent: MeasuredBody) -> None:
        finding = self._findings.setdefault(cause, Waste(cause, miss, line))
        if miss.lost_tokens > finding.example.lost_tokens:
            finding.example, finding.line = miss, line
        read_rate, write_rate = sent.profile.cache_rates
        rewritten = sent.entries() and cause not in ("no_markers", "marker_too_early")
        finding.requests += 1
        finding.lost_tokens += miss.lost_tokens
        finding.cost += miss.lost_tokens * ((write_rate if rewritten else 1) - read_rate)


def _opening(latest: MeasuredBody | None, sent: MeasuredBody, read: int) -> Diagnosis:
    """A new conversation can still miss a system prompt or tools that it shares with the last one."""
    if latest is not None and not read and latest.model == sent.model:
        diagnosis = diagnose(latest, sent, read)
        old, new = diagnosis.old, diagnosis.new
        standing = sum(block.tokens for block in sent.blocks if block.role not in HISTORY_ROLES)
        if old and new and new.role in ("system", "tools") and sent.large_enough(standing):
            nearly_same = sum(common_ends(old.text, new.text)) >= 0.8 * len(new.text)
            if nearly_same or diagnosis.cause == "tools_reordered":
                return diagnosis._replace(reusable=standing)
        elif (
            sent.large_enough(standing) and not sent.automatic and (new is None or new.role in HISTORY_ROLES)
        ):
            return Diagnosis("marker_after_volatile" if latest.markers else "no_markers", standing, old, new)
    return Diagnosis(None, read, None, None)
