"""`call_next.usage`: what an attempt was billed for, however it ended."""

import json

import httpx2
import pytest

import midline
from midline import Middleware, Usage
from midline.middlewares import Retry
from midline.testing import Fault

from support import CLAUDE, DEEPSEEK, GEMINI, GPT, ONE_PER_FORMAT, ask, canned, faked, keyed, outcome_of, sse


class Meter(Middleware):
    stage, needs_loop = "call", False

    async def around(self, request, call_next):
        try:
            return await call_next(request)
        finally:
            self.usage = call_next.usage


@pytest.mark.parametrize("way", ["call", "stream"])
@pytest.mark.parametrize("target", ONE_PER_FORMAT)
def test_it_is_the_replys_usage_even_if_a_reply_hook_raises(target, way):
    class Refuse(Middleware):
        def on_reply(self, reply, request):
            self.usage = reply.usage
            raise ValueError

    with pytest.raises(midline.MiddlewareError):
        outcome_of(way, faked(meter := Meter(), refuse := Refuse())[0], ask(target))
    assert meter.usage == refuse.usage != Usage()


CLAUDE_USAGE = {"usage": {"input_tokens": 3, "output_tokens": 1}}
CHAT_USAGE = {"usage": {"prompt_tokens": 3, "completion_tokens": 1}}
GEMINI_USAGE = {"usageMetadata": {"promptTokenCount": 3, "candidatesTokenCount": 1}}
FAILED_RESPONSE = {"status": "failed", "error": {"code": "server_error"}, **CLAUDE_USAGE}
STARTS = {
    CLAUDE: {
        "type": "message_start",
        "message": {"content": [{"type": "text", "text": "a"}], **CLAUDE_USAGE},
    },
    DEEPSEEK: {"choices": [{"delta": {"content": "a"}}], **CHAT_USAGE},
    GEMINI: {"candidates": [{"content": {"parts": [{"text": "a"}]}}], **GEMINI_USAGE},
}


@pytest.mark.parametrize(
    ("target", "way", "body"),
    [
        (CLAUDE, "call", {"content": [], "stop_reason": "schema_enforcement_failed", **CLAUDE_USAGE}),
        (DEEPSEEK, "call", {"choices": [], **CHAT_USAGE}),
        (DEEPSEEK, "call", {"choices": [{"message": {}}] * 2, **CHAT_USAGE}),
        (DEEPSEEK, "stream", {"error": {"message": "No."}, **CHAT_USAGE}),
        (GEMINI, "call", {"promptFeedback": {"blockReason": "SAFETY"}, **GEMINI_USAGE}),
        (GEMINI, "stream", {"promptFeedback": {"blockReason": "SAFETY"}, **GEMINI_USAGE}),
        (GPT, "call", FAILED_RESPONSE),
        (GPT, "stream", {"type": "response.failed", "response": FAILED_RESPONSE}),
        *((target, "stream", start) for target, start in STARTS.items()),
    ],
)
def test_it_outlives_a_failure_after_http_200(target, way, body):
    response = sse(body) if way == "stream" else httpx2.Response(200, content=json.dumps(body))
    pipeline, _ = canned(response, middlewares=[meter := Meter()], strict={"reply.extra_choices"})
    with pytest.raises((midline.CallError, midline.StrictError)):
        outcome_of(way, pipeline, ask(keyed(target)))
    assert meter.usage == Usage(3, 1)


@pytest.mark.parametrize("target", STARTS)
def test_it_outlives_an_abandoned_stream(target):
    with canned(sse(STARTS[target]), middlewares=[meter := Meter()])[0].stream(ask(keyed(target))) as stream:
        next(stream)
    assert meter.usage == Usage(3, 1)


def test_it_is_none_if_every_attempt_was_refused():
    script = [Fault.overload(), Fault.overload()]
    pipeline, fake = faked(meter := Meter(), Retry(2, backoff=0), script=script)
    with pytest.raises(midline.ServerError):
        pipeline.call(ask(CLAUDE))
    assert (meter.usage, len(fake.exchanges)) == (None, 2)
