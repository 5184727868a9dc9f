"""Why a reply ended, in any provider's words. Gateways pass on any vendor's, so all apply to every format."""

from midline.ir import StopReason

_WORDS: dict[StopReason, str] = {
    "stop": "stop end_turn stop_sequence complete completed eos eos_token",
    "tool_calls": "tool_calls tool_call tool_use function_call",
    "length": "length max_tokens max_output_tokens model_length model_context_window_exceeded continuation "
    "server_timeout",
    "refusal": "refusal content_filter content_filtered sensitive guardrail_intervened",
    "pause": "pause_turn",
    "compaction": "compaction",
}
STOP_REASONS = {word: reason for reason, words in _WORDS.items() for word in words.split()}

FAILURES = frozenset(
    {"error", "network_error", "insufficient_system_resource", "abort", "aborted"}
    | {"failed", "cancelled", "queued", "in_progress"}  # a Responses object with no result
    # The model wrote something that the provider could not use.
    | {"malformed_function_call", "unexpected_tool_call", "too_many_tool_calls", "malformed_response"}
    | {
        "malformed_model_output",
        "malformed_tool_use",
        "schema_enforcement_failed",
        "missing_thought_signature",
    }
    # Gemini withholds what it has blocked.
    | {"safety", "recitation", "language", "blocklist", "prohibited_content", "spii", "error_toxic"}
)
"""What the reply holds is no answer."""


def plain(word: str | None) -> str:
    """Gemini's OpenAI endpoint writes `function_call_filter: MALFORMED_FUNCTION_CALL`."""
    return (word or "").rpartition(":")[2].strip().lower()
