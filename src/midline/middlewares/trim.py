from collections.abc import Callable, Hashable
from itertools import accumulate

from midline.errors import ConfigurationError
from midline.ir import (
    Assistant,
    File,
    Image,
    Message,
    Part,
    Request,
    System,
    Tool,
    ToolCall,
    User,
    as_key,
    leading_system,
    memo_key,
    per_message,
)
from midline.pipeline import Middleware

_MEDIA_TOKENS = 1600
_CIPHERTEXT_PER_TOKEN = 5  # base64 of about four bytes
_PART_TOKENS = 12  # the role, ids and framing around each part


def estimate_tokens(text: str) -> int:
    """About four bytes of UTF-8 to a token."""
    return len(text.encode(errors="replace")) // 4 + 1


class Trim(Middleware):
    """Drops the oldest exchanges once the request outgrows a budget. System messages always stay.

    A cut falls just before a user message, and takes the request down to `keep` of the budget. Where the
    cuts fall depends on the history alone, so one stays put, and the cache and reasoning after it last.

    Args:
        max_tokens: The budget for messages and tools. Leave room for the reply and for ambient context.
        keep: The share of the budget that is left in use after a cut.
        count: A pure function from text to its tokens.
    """

    def __init__(
        self, max_tokens: int, *, keep: float = 0.5, count: Callable[[str], int] = estimate_tokens
    ) -> None:
        if (
            not isinstance(max_tokens, int)
            or max_tokens < 1
            or not (isinstance(keep, int | float) and 0 < keep <= 1)
        ):
            raise ConfigurationError("Trim needs max_tokens above 0, and keep above 0 and at most 1.")
        if not callable(count):
            raise ConfigurationError("Trim's count must be a function from text to its tokens.")
        self._budget, self._keep, self._count = max_tokens, keep, count
        self._key = memo_key(as_key(count))

    def on_request(self, request: Request) -> Request:
        messages, key = request.messages, self._key
        sizes = [_size(message, key, count=self._count) for message in messages]
        tools = sum(
            self._count(
                f"{t.name} {t.description} {t.parameters.raw.decode()}" if isinstance(t, Tool) else t.name
            )
            for t in request.tools
            if not t.deferred
        )
        if tools + sum(sizes) <= self._budget:
            return request

        # What a cut before each position would free.
        freed = [
            0,
            *accumulate(0 if type(m) is System else size for m, size in zip(messages, sizes, strict=True)),
        ]
        boundaries: list[int] = []
        cut = taken = 0
        total = tools
        # Replay the conversation's growth, cutting as each of its requests would have been cut.
        for position, message in enumerate(messages):
            total += sizes[position]
            if type(message) is User and not (position and type(messages[position - 1]) is User):
                boundaries.append(position)
            if total - freed[cut] > self._budget:
                while taken < len(boundaries) and total - freed[cut] > self._budget * self._keep:
                    cut, taken = boundaries[taken], taken + 1

        if freed[cut]:
            # A late system message stays behind a user message, so that the system prompt does not change.
            prompt = leading_system(messages)
            late = [message for message in messages[prompt:cut] if type(message) is System]
            kept = [*messages[:prompt], messages[cut], *late, *messages[cut + 1 :]]
            why = f"The {len(messages) - len(kept)} messages before this one are left out."
            request = request.replace(messages=kept).with_note("history.trimmed", why, cut)
        if total - freed[cut] > self._budget:
            why = (
                f"About {total - freed[cut]} tokens are sent: the current exchange alone is over the budget."
            )
            request = request.with_note("history.over_budget", why, cut)
        return request


@per_message
def _size(message: Message, counter: Hashable, *, count: Callable[[str], int]) -> int:
    size = _PART_TOKENS * len(message.parts) + 1
    if isinstance(message, Assistant):
        # Hidden reasoning and recorded ambient text are sent with the turn.
        size += max(0, message.usage.reasoning_tokens - count(message.reasoning))
        size += count(message.records.raw.decode())
    return size + sum(_part_size(part, count) for part in message.parts)


def _part_size(part: Part, count: Callable[[str], int]) -> int:
    if isinstance(part, ToolCall):
        return count(part.name + part.arguments)
    if isinstance(part, File):
        return _MEDIA_TOKENS if part.text is None else count(part.text)
    if isinstance(part, Image):
        return _MEDIA_TOKENS
    # The model reads what ciphertext holds, such as the pages behind search results.
    hidden = sum(len(state.reveal()) for state in part.sealed()) // _CIPHERTEXT_PER_TOKEN
    return hidden + sum(map(count, part.strings()))
