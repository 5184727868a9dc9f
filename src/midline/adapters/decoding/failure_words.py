"""What providers' errors say. Gateways pass on any vendor's words, so all rows apply to every format."""

from typing import NamedTuple

from midline.errors import ContextOverflow, ProviderError, QuotaExceeded, StateRejected


class FailureWords(NamedTuple):
    """A pattern, searched for in an error's lower-cased code and message, and the error that it means."""

    kind: type[ProviderError]
    pattern: str


FAILURE_WORDS = (
    FailureWords(QuotaExceeded, r"insufficient[_ ](quota|balance|credits)|credit[_ ]balance|billing_error"),
    FailureWords(QuotaExceeded, r"spend(ing)?[_ ](limit|cap)|(reached|exceeded) your .{0,40}usage limits?"),
    FailureWords(QuotaExceeded, r"perday|daily (quota|limit)"),
    # Anthropic
    FailureWords(StateRejected, r"bound to a different conversation|assistant message cannot be modified"),
    FailureWords(StateRejected, r"invalid `?signature`? in `?thinking|invalid `?data`? in `?redacted_"),
    FailureWords(ContextOverflow, r"prompt is too long"),
    # OpenAI
    FailureWords(StateRejected, r"invalid_encrypted_content|encrypted content .*could not be"),
    FailureWords(StateRejected, r"without its required|item with id 'rs_|reasoning input items can only"),
    FailureWords(ContextOverflow, r"context_length_exceeded|maximum context length"),
    # Gemini
    FailureWords(
        StateRejected, r"(invalid|corrupted) thought[ _]signature|thought[ _]signature is not valid"
    ),
    FailureWords(ContextOverflow, r"input token count"),
    # Local servers
    FailureWords(ContextOverflow, r"exceeds? (the )?(available )?context|exceed_context"),
)
