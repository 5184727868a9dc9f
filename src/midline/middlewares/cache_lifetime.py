"""Whether the longer cache lifetime pays, judged by the times and the usage of a conversation's replies.

The longer lifetime makes every write dearer, and saves writing the history again after a pause that only it
outlasts. It pays if it would have been the cheaper one so far.

A reply's time is kept in its `details`. Unlike a record, those do not count when replies are compared, shown
in a snapshot, or told apart in the side store.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple
from zlib import crc32

from midline.ir import Assistant, Message, Request, over_history
from midline.targets.profile import TTL_MINUTES

_TIME, _PROMPT = "midline_received_at", "midline_prompt"


class _Tally(NamedTuple):
    """What the replies up to the one at `position` have shown. The amounts are tokens."""

    position: int
    received_at: int
    cached: int
    """What this reply's request left in the cache."""
    is_long: bool
    """Whether that has the longer lifetime."""
    prompt: object
    """What tells this reply's system prompt and tools from others."""
    written: int = 0
    """What had to be written with either lifetime."""
    saved: int = 0
    """What was read after a pause, thanks to the longer lifetime."""
    expired: int = 0
    """What was written again after a pause that the longer lifetime would have outlasted."""
    tried: int = 0
    """How many pauses the longer lifetime has outlasted."""
    missed: int = 0
    """After how many of those most of the cache was lost anyway, as when the prompt had changed."""


def with_time(reply: Assistant, prompt: Iterable[str], now: float) -> Assistant:
    """The reply with its time and a short mark of its system `prompt` and tools, if it used the cache."""
    if not (reply.usage.cache_read_tokens or reply.usage.cache_write_tokens):
        return reply
    mark = crc32(" ".join(prompt).encode(errors="replace")) & 0xFFFF
    reports = reply.details.reports.thaw() | {_TIME: int(now), _PROMPT: mark}
    return reply.replace(details=reply.details.replace(reports=reports))


def longer_lifetime_pays(request: Request) -> bool:
    """Whether the target's longest lifetime would have cost this conversation less than its default one."""
    profile = request.target.profile
    short, long = (60 * TTL_MINUTES[profile.cache_ttls[end]] for end in (0, -1))
    tallies = _tallies(request.original_messages, request.target.name, short, long)
    if not tallies:
        return False
    tally, (read_rate, write_rate) = tallies[-1], profile.cache_rates
    would_be_saved = tally.expired * (1 - tally.missed / (tally.tried + 1))
    gain = (tally.saved + would_be_saved) * (write_rate - read_rate)
    surcharge = (tally.written + tally.expired - would_be_saved) * (profile.long_write_rate - write_rate)
    return gain > surcharge


@over_history
def _tallies(
    messages: Sequence[Message], start: int, found: list[_Tally], model: str, short: int, long: int
) -> None:
    """The tally after each of `model`'s replies that has a time. The lifetimes are in seconds."""
    for position in range(start, len(messages)):
        turn = messages[position]
        if type(turn) is not Assistant or turn.model != model:
            continue
        if type(received_at := turn.details.reports.get(_TIME)) is not int:
            continue
        read, written = turn.usage.cache_read_tokens, turn.usage.cache_write_tokens
        is_long, prompt = turn.usage.long_cache_write_tokens > 0, turn.details.reports.get(_PROMPT)
        if not found:
            found.append(_Tally(position, received_at, read + written, is_long, prompt))
            continue
        last = found[-1]
        tally = last._replace(position=position, received_at=received_at, cached=read + written)
        if short < received_at - last.received_at <= long:
            if last.is_long:
                missed = last.missed + (2 * read < last.cached)
                tally = tally._replace(saved=last.saved + read, tried=last.tried + 1, missed=missed)
            elif prompt == last.prompt:  # or no lifetime would have helped
                expired = min(written, max(0, last.cached - read))
                tally, written = tally._replace(expired=last.expired + expired), written - expired
        found.append(tally._replace(written=last.written + written, is_long=is_long, prompt=prompt))
