"""The attributes of a call's span."""

import json

import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from midline import Assistant, File, User
from midline.ir import Summary
from midline.middlewares import CacheMarkers, Trace

from support import CLAUDE, ask, faked


@pytest.mark.parametrize("is_stream", [False, True])
def test_a_span_says_what_was_written_to_the_cache_and_whether_it_was_streamed(is_stream):
    pipeline, attributes = traced(CacheMarkers())
    request = ask(CLAUDE, [User("A long question. " * 2000)])
    if is_stream:
        with pipeline.stream(request) as stream:
            list(stream)
    else:
        pipeline.call(request)
    assert attributes()["gen_ai.usage.cache_write.input_tokens"] > 2000
    assert attributes().get("gen_ai.request.stream") == (is_stream or None)


def traced(*middlewares, script=(), **options):
    spans, provider = InMemorySpanExporter(), TracerProvider(shutdown_on_exit=False)
    provider.add_span_processor(SimpleSpanProcessor(spans))
    pipeline, _ = faked(*middlewares, Trace(tracer_provider=provider, **options), script=script)
    return pipeline, lambda: spans.get_finished_spans()[-1].attributes


def test_a_span_has_the_reasoning_level_and_no_content_or_count_of_absent_media():
    pipeline, attributes = traced()
    pipeline.call(ask(CLAUDE, [User("Hi")], reasoning="high", stop=["END"]))
    assert attributes()["gen_ai.request.reasoning.level"] == "high"
    assert not attributes().keys() & {"gen_ai.usage.audio.input_tokens", "gen_ai.request.stop_sequences"}


def test_a_stream_that_its_caller_leaves_has_its_tokens_and_the_finish_reason_error():
    pipeline, attributes = traced(script=["Many words. " * 500])
    with pipeline.stream(ask(CLAUDE, [User("Hi")])) as stream:
        next(iter(stream))
    assert attributes()["gen_ai.response.finish_reasons"] == ("error",)
    assert attributes()["gen_ai.usage.input_tokens"] > 0


def test_content_has_the_conventions_types_of_part():
    pipeline, attributes = traced(content=True)
    history = [
        User([File(b"%PDF-1.4", media_type="application/pdf")]),
        Assistant([Summary("So far.")]),
        User("Go on."),
    ]
    pipeline.call(ask(CLAUDE, history, stop=["END"]))
    messages = json.loads(attributes()["gen_ai.input.messages"])
    assert [message["parts"][0]["type"] for message in messages] == ["document", "compaction", "text"]
    assert json.loads(attributes()["gen_ai.output.messages"])[0].keys() == {"role", "parts"}
    assert attributes()["gen_ai.request.stop_sequences"] == ("END",)
