"""What one record of a log says about a call: what was sent, what was billed, and whether it failed."""

import re
from contextlib import suppress
from datetime import datetime
from typing import Any, NamedTuple
from urllib.parse import unquote

from midline.adapters import Adapter
from midline.adapters.registry import adapter_for, adapter_of
from midline.basics import jsonio
from midline.basics.jsonio import Json
from midline.diagnostics.cache import MeasuredBody
from midline.diagnostics.logs.usage import usage_in
from midline.errors import ArchiveError, ConfigurationError
from midline.ir import Usage
from midline.middlewares.journal import VERSION as JOURNAL_VERSION
from midline.targets.profile import names_stored_history

_BODY_KEYS = ("body", "request", "request_body", "proxy_server_request", "parsed_body", "string")
_TIME_KEYS = ("startTime", "startedDateTime", "timestamp", "created_at", "request_created_at")
_MODEL_IN_URL = r"/models/([^:/]+):|/model/(.+)/(?:invoke|converse)|/deployments/([^/]+)/"
_MODEL_CALL = (
    r"(?i)(/(messages|responses|completions)|generateContent|rawPredict|/invoke[\w-]*|/converse[\w-]*)/?$"
)
_OTHER_CALL = r"(?i)count.?tokens|input_tokens|embed|moderation|rerank|speech|transcription|image_|/images/"
"""In a URL's path or in LiteLLM's `call_type`. These can have a body that looks like a model call's."""


class Logged(NamedTuple):
    line: int
    model: str
    sent: MeasuredBody | None
    """`None` if the log does not hold the whole prompt."""
    usage: Usage | None
    failed: bool = False
    abridged: bool = False
    """Whether the middle of long texts is missing."""


def time_of(record: Any) -> float | None:
    """When it began, if it says. midline's journal is in order as it is."""
    holders = [record, record.get("request")] if isinstance(record, dict) else []
    times = (holder.get(key) for holder in holders if isinstance(holder, dict) for key in _TIME_KEYS)
    began = next(filter(None, times), None)
    with suppress(OverflowError, ValueError):
        if isinstance(began, str):
            return datetime.fromisoformat(began).timestamp()
        if isinstance(began, int | float):
            return float(began)
    return None


def read_record(line: int, record: Json) -> Logged | None:
    """`None` if no model was called."""
    if "midline_journal" in record:
        return _from_journal(line, record)
    if "usageDetails" in record:
        raise ArchiveError("it is an observation of Langfuse's, which does not keep a request as it was sent")
    request = record["request"] if isinstance(record.get("request"), dict) else {}
    path = str(record.get("url") or request.get("url") or request.get("uri") or "").partition("?")[0]
    if _is_no_call(record, path):
        return None
    if _has_failed(record):
        return Logged(line, "", None, None, failed=True)

    body, adapter = _litellm_request(record) if "call_type" in record else _request(record)
    in_url = re.search(_MODEL_IN_URL, path)
    named = record.get("model") if "call_type" in record else body.get("model") or record.get("model")
    model = str(named or (unquote(in_url[in_url.lastindex or 0]) if in_url else ""))
    if "embed" in model:
        return None
    usage = usage_in(record, adapter)
    if adapter is None or (gap := _gap_in(body)):
        if usage is None:
            raise ArchiveError(f"it has no usage, and {gap if adapter else 'no prompt'}")
        return Logged(line, model, None, usage)
    sent = MeasuredBody(body, adapter, model)
    abridged = any("(litellm_truncated skipped" in block.text for block in sent.blocks)
    return Logged(line, sent.model, sent, usage, abridged=abridged)


def _from_journal(line: int, record: Json) -> Logged | None:
    if record["midline_journal"] != JOURNAL_VERSION:
        raise ArchiveError("it is from a later version of midline's journal")
    if "error" in record:
        return Logged(line, "", None, None, failed=True) if "body" in record else None
    body, adapter = _request(record)
    sent = MeasuredBody(body, adapter, str(record.get("target", "")).partition("/")[2])
    usage = Usage(**record.get("usage", {}))
    return Logged(line, sent.model, sent, usage if usage.input_tokens else None)


def _is_no_call(record: Json, path: str) -> bool:
    if "startedDateTime" in record:  # a HAR file has all of a browser's traffic
        return record["request"].get("method") != "POST" or not re.search(_MODEL_CALL, path)
    answered_by_litellm = record.get("cache_hit") in (True, "True", "true")
    return answered_by_litellm or bool(re.search(_OTHER_CALL, f"{path} {record.get('call_type')}"))


def _has_failed(record: Json) -> bool:
    response = record["response"] if isinstance(record.get("response"), dict) else {}
    statuses = [holder.get(key) for holder in (record, response) for key in ("status", "status_code")]
    codes = (status.get("code") if isinstance(status, dict) else status for status in statuses)
    # A HAR file gives 0 for a request that got no answer.
    refused = any(code == "failure" or (type(code) is int and not 0 < code < 400) for code in codes)
    return refused or bool(record.get("error") or record.get("error_str"))


def _request(record: Json) -> tuple[Json, Adapter]:
    body = _unwrapped(record)
    try:
        return body, adapter_for(str(record.get("api")))
    except ConfigurationError:  # another tool's word, or none
        return body, adapter_of(body)


def _unwrapped(holder: Any) -> Json:
    """The body, however often it is wrapped or held as a string."""
    holder = jsonio.parse(holder) if isinstance(holder, str) else holder
    if "postData" in holder:  # HAR
        return _unwrapped(holder["postData"]["text"])
    held = next((holder[key] for key in _BODY_KEYS if isinstance(holder.get(key), dict | str)), None)
    return dict(holder) if held is None else _unwrapped(held)


def _litellm_request(record: Json) -> tuple[Json, Adapter | None]:
    """A spend log may hold the caller's body. A logging payload has the messages and the rest apart."""
    call_type = str(record["call_type"])
    api = "responses" if "responses" in call_type else "anthropic" if "anthropic" in call_type else "chat"
    history = "input" if api == "responses" else "messages"
    body = _unwrapped(record.get("proxy_server_request") or {})
    if history not in body and isinstance(record.get("messages"), list):
        body = (record.get("model_parameters") or {}) | {history: record["messages"]}
        if api == "anthropic" and body[history] and body[history][0].get("role") == "system":
            body |= {"system": body[history][0]["content"], history: body[history][1:]}
    is_there = body.get(history) and "redacted-by-litellm" not in str(body[history])[:200]
    return body, adapter_for(api) if is_there else None


def _gap_in(body: Json) -> str | None:
    """Why a body cannot be compared with others."""
    if any(value and names_stored_history(key, value) for key, value in body.items()):
        return "its history is kept by the provider"
    return "it is in Bedrock's Converse format" if "inferenceConfig" in body else None
