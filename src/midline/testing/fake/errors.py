"""Refusals and faults, each in its vendor's shape."""

from math import ceil

from .reply import Reply
from .request import Api, Json, Refusal
from .script import Fault

_ANTHROPIC_TYPES = {404: "not_found_error", 429: "rate_limit_error", 529: "overloaded_error"}
_OPENAI_TYPES = {
    "rate_limit_exceeded": "requests",
    "insufficient_quota": "insufficient_quota",
    "server_is_overloaded": "service_unavailable_error",
}
_GOOGLE_STATUSES = {404: "NOT_FOUND", 429: "RESOURCE_EXHAUSTED", 503: "UNAVAILABLE"}
_GOOGLE_RPC = "type.googleapis.com/google.rpc."

_QUOTA = "You exceeded your current quota, please check your plan and billing details."
_OPENAI_FAULTS = {
    "rate_limit": Refusal("Rate limit reached for requests per min (RPM).", 429, "rate_limit_exceeded"),
    "quota": Refusal(_QUOTA, 429, "insufficient_quota"),
    "overload": Refusal("Our servers are currently overloaded.", 503, "server_is_overloaded"),
}
_FAULTS = {
    "anthropic": {
        "rate_limit": Refusal("This request would exceed the rate limit for your organization.", 429),
        "quota": Refusal("Your organization has reached its monthly spend limit.", 429),
        "overload": Refusal("Overloaded", 529),
    },
    "responses": _OPENAI_FAULTS,
    "chat": _OPENAI_FAULTS,
    # Gemini words both 429s alike: only the id of the quota tells a minute's from a day's.
    "gemini": {
        "rate_limit": Refusal(_QUOTA, 429, "GenerateRequestsPerMinutePerProjectPerModel"),
        "quota": Refusal(_QUOTA, 429, "GenerateRequestsPerDayPerProjectPerModel"),
        "overload": Refusal("The model is overloaded. Please try again later.", 503),
    },
}


def refusal_for(api: Api, fault: Fault) -> Refusal:
    return _FAULTS[api][fault.kind]


def error_reply(api: Api, refusal: Refusal, request_id: str, retry_after: float | None = None) -> Reply:
    if api == "gemini":
        return Reply.json(refusal.status, {"error": _google_error(refusal, retry_after)})
    error: Json = {"message": refusal.message}
    headers = {}
    if retry_after is not None:
        headers = {"retry-after": str(ceil(retry_after)), "retry-after-ms": str(round(retry_after * 1000))}
    if api == "anthropic":
        error["type"] = _ANTHROPIC_TYPES.get(refusal.status, "invalid_request_error")
        return Reply.json(
            refusal.status, {"type": "error", "error": error, "request_id": request_id}, headers
        )
    error["type"] = _OPENAI_TYPES.get(refusal.code or "", "invalid_request_error")
    return Reply.json(refusal.status, {"error": {**error, "param": None, "code": refusal.code}}, headers)


def _google_error(refusal: Refusal, retry_after: float | None) -> Json:
    status = _GOOGLE_STATUSES.get(refusal.status, "INVALID_ARGUMENT")
    error: Json = {"code": refusal.status, "message": refusal.message, "status": status}
    if refusal.status == 429:
        error["details"] = [
            {"@type": f"{_GOOGLE_RPC}QuotaFailure", "violations": [{"quotaId": refusal.code}]}
        ]
        if retry_after is not None:
            error["details"].append({"@type": f"{_GOOGLE_RPC}RetryInfo", "retryDelay": f"{retry_after:g}s"})
    return error
