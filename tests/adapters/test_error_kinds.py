"""An error's kind comes from its code and its meaning, before its status."""

import httpx2
import pytest

import midline
from midline import (
    AuthenticationError,
    BadRequest,
    ContextOverflow,
    GenerationFailed,
    NotFound,
    QuotaExceeded,
    RateLimited,
    ServerError,
    User,
)
from midline.middlewares import Fallback, Retry

from replies import gemini
from support import GEMINI, GPT, OPENING, ask, canned, chat_reply, keyed, sse, streamed


def said(message, **fields):
    return {"error": {"message": message, **fields}}


def error_of(status, body, messages=OPENING):
    with pytest.raises(midline.ProviderError) as caught:
        canned(httpx2.Response(status, json=body))[0].call(ask(keyed("groq/model"), messages))
    return caught.value


def google_quota(quota):
    details = [{"violations": [{"quotaId": quota}]}, {"retryDelay": "7s"}]
    words = "You exceeded your current quota, please check your plan and billing details."
    return said(words, code=429, status="RESOURCE_EXHAUSTED", details=details)


ERRORS = [
    (
        ContextOverflow,
        400,
        {"message": "Prompt contains 9 tokens, too large for model with 8 maximum context length"},
    ),
    (ContextOverflow, 400, said("max_tokens must be at least 1, got -7584.")),
    (QuotaExceeded, 429, said("No deployments available - crossed budget: 5.1 >= 5")),
    (GenerationFailed, 400, said('GroqException - {"error":{"message":"Failed to call a function."}}')),
    (ContextOverflow, 400, said("Invalid request: Your request exceeded model token limit: 262144")),
    (ContextOverflow, 400, said("Prompt exceeds max length", code="1261")),
    (ContextOverflow, 400, said("Please reduce the length of the messages or completion.")),
    (ContextOverflow, 400, said("prompt too long; exceeded max context length by 10 tokens")),
    (ContextOverflow, 400, {"message": "Input is too long for requested model."}),
    (
        ContextOverflow,
        400,
        said("This model's maximum prompt length is 8000 but the request contains 9000 tokens."),
    ),
    (ContextOverflow, 400, said("invalid params, context window exceeds limit")),
    (
        ContextOverflow,
        500,
        said("the request exceeds the available context size", type="exceed_context_size_error"),
    ),
    (
        ContextOverflow,
        400,
        said("Provider returned error", metadata={"raw": '{"error":{"code":"context_length_exceeded"}}'}),
    ),
    (QuotaExceeded, 429, said("Limit exceeded.", code="organization_usage_limit_exceeded")),
    (QuotaExceeded, 400, said("Billing hard limit has been reached", code="billing_hard_limit_reached")),
    (QuotaExceeded, 429, said("You exceeded your current token quota", type="exceeded_current_quota_error")),
    (QuotaExceeded, 429, said("Usage limit reached for 5 hour.", code="1308")),
    (
        QuotaExceeded,
        429,
        said("m", type="rate_limit_error", details={"error_code": "enforced_spend_limit_reached"}),
    ),
    (QuotaExceeded, 403, said("Key limit exceeded (total limit).", code=403)),
    (QuotaExceeded, 403, said("Budget limit exceeded (monthly limit).", code=403)),
    (
        QuotaExceeded,
        403,
        said("You've reached your usage limit for this billing cycle.", type="permission_error"),
    ),
    (
        QuotaExceeded,
        429,
        said("Rate limit reached on tokens per day (TPD): Limit 100000", code="rate_limit_exceeded"),
    ),
    (QuotaExceeded, 429, google_quota("GenerateRequestsPerDayPerProjectPerModel")),
    (RateLimited, 429, google_quota("GenerateRequestsPerMinutePerProjectPerModel")),
    (RateLimited, 429, {"message": "Too many tokens, please wait before trying again."}),
    (GenerationFailed, 400, said("Failed to call a function.", code="tool_use_failed")),
    (GenerationFailed, 500, {"error": "error parsing tool call: unexpected end of JSON input"}),
    (BadRequest, 403, said("Your input was flagged", code=403, metadata={"reasons": ["x"]})),
    (NotFound, 400, said("Invalid model: x", type="invalid_model", code="1500")),
    (
        AuthenticationError,
        400,
        said("API key not valid. Please pass a valid API key.", status="INVALID_ARGUMENT"),
    ),
    (ServerError, 429, said("The engine is overloaded.", type="engine_overloaded_error")),
]


@pytest.mark.parametrize(("kind", "status", "body"), ERRORS)
def test_the_kind_of_an_error_and_whether_it_is_retried(kind, status, body):
    error = error_of(status, body)
    assert (type(error), error.retryable) == (kind, kind in (RateLimited, ServerError, GenerationFailed))
    assert error.blocked == ("flagged" in str(body))


def test_words_that_are_quoted_from_the_request_decide_nothing():
    question = "Why does it say that the prompt is too long?"
    assert type(error_of(400, said(f"Unexpected value '{question}'"), [User(question)])) is BadRequest
    assert type(error_of(400, said("prompt is too long: 9 > 8"), [User(question)])) is ContextOverflow


def test_a_throttle_inside_a_stream_is_a_rate_limit():
    failure = {
        "type": "error",
        "error": {"type": "too_many_requests", "code": "no_capacity", "message": "Busy."},
    }
    with pytest.raises(RateLimited):
        streamed(canned(sse(failure))[0], ask(keyed(GPT)))


def test_a_request_over_a_plans_rate_moves_to_the_fallback_without_a_retry():
    words = "Request too large for model `m` on tokens per minute (TPM): Limit 6000, Requested 9000"
    refusal = httpx2.Response(413, json=said(words, type="tokens", code="rate_limit_exceeded"))
    pipeline, posted = canned(
        refusal, chat_reply(), middlewares=[Fallback(keyed("kimi/k")), Retry(backoff=0)]
    )
    assert pipeline.call(ask(keyed("groq/m"))).model == "kimi/k"
    assert len(posted) == 2


def test_a_malformed_call_is_retried():
    broken = gemini(finishReason="MALFORMED_FUNCTION_CALL")
    pipeline, _ = canned(broken, gemini({"text": "OK"}), middlewares=[Retry(backoff=0)])
    assert pipeline.call(ask(keyed(GEMINI))).text == "OK"
