"""The middleware protocol, the order check and the runner."""

import contextvars
import gc
import subprocess
import sys
import weakref

import anyio
import attrs
import pytest

import midline
from midline import (
    Assistant,
    Middleware,
    Pipeline,
    Request,
    StreamEnd,
    System,
    Target,
    Text,
    TextDelta,
    User,
    stage,
)
from midline.adapters import HISTORY, Adapter
from midline.middlewares import (
    AmbientContext,
    CacheMarkers,
    Redact,
    RestoreReplay,
    Trim,
    ValidateCarriers,
)

from support import (
    CLAUDE,
    CREDENTIAL,
    DEEPSEEK,
    GPT,
    ONE_PER_FORMAT,
    OPENING,
    STEP,
    ask,
    canned,
    chat_reply,
    codes,
    faked,
    history_from,
    keyed,
    streamed,
    tool_loop,
)


class Recorder(Middleware):
    def __init__(self, label, log):
        self.label, self.log = label, log

    def on_request(self, request):
        self.log.append(f"{self.label} request")
        return request.keep(self, self.label).with_note("seen", "Seen.", 0)

    def on_reply(self, reply, request):
        self.log.append(f"{request.kept(self)} reply")
        return reply.with_record(self.label, {"tokens": reply.usage.output_tokens})


def test_a_requests_context_cannot_be_changed_for_all_others():
    context = Request(GPT, [User("Hi")]).context
    with pytest.raises(AttributeError):
        context.is_aside = True
    with pytest.raises(TypeError):
        context.kept["key"] = "value"
    assert (context.replace(is_aside=True).is_aside, Request(GPT, [User("Hi")]).context.is_aside) == (
        True,
        False,
    )


def test_requests_run_in_list_order_and_replies_in_reverse():
    log = []
    reply = faked(Recorder("a", log), Recorder("b", log))[0].call(ask(GPT))
    assert log == ["a request", "b request", "b reply", "a reply"]
    assert [(note.code, note.middleware) for note in reply.notes] == [("seen", "Recorder")] * 2
    assert set(midline.loads(midline.dumps([reply]))[0].records) >= {"a", "b"}


@pytest.mark.parametrize("target", ONE_PER_FORMAT)
@pytest.mark.anyio
async def test_every_way_of_calling_posts_what_render_shows(target):
    async def policy(request):
        await anyio.sleep(0)
        return request.replace(messages=(System("Be brief."), *request.messages))

    pipeline, fake = faked(policy, AmbientContext(status="clean"))
    request = ask(target, history_from(target))
    async with pipeline.astream(request) as stream:
        events = [event async for event in stream]
    replies = [
        stream.reply,
        streamed(pipeline, request)[1],
        pipeline.call(request),
        await pipeline.acall(request),
    ]

    wire = pipeline.render(request)
    assert wire == await pipeline.arender(request)
    assert [exchange.content for exchange in fake.exchanges[2:]] == [wire.content] * 2
    assert {k: v for k, v in fake.exchanges[0].body.items() if not k.startswith("stream")} == wire.body
    assert len({(reply.parts, reply.stop_reason) for reply in replies}) == 1
    assert "".join(event.text for event in events if type(event) is TextDelta) == "OK"


def test_a_list_out_of_order_shows_the_right_order():
    def policy(request):
        return request

    with pytest.raises(
        midline.ConfigurationError, match=r"\[policy, Redact, ValidateCarriers, RestoreReplay, CacheMarkers\]"
    ):
        Pipeline([CacheMarkers(), RestoreReplay(), ValidateCarriers(), policy, Redact()])
    with pytest.raises(
        midline.ConfigurationError, match="ValidateCarriers .* must come before RestoreReplay"
    ):
        Pipeline([RestoreReplay(), ValidateCarriers()])


def test_standard_slots_yours_in_and_lets_them_replace_its_own():
    @stage("redact")
    def mine(request):
        return request

    redact = Redact(key="k")
    pipeline = midline.standard(redact, mine, Trim(9), Recorder("a", []))
    assert repr(pipeline) == (
        "Pipeline([Retry, Recover, Recorder, Trim, RepairToolCalls, AppendChanges, "
        "AmbientContext, SteadyPrefix, mine, Redact, "
        "ValidateCarriers, RestoreReplay, CacheMarkers])"
    )
    assert redact in pipeline.middlewares


@pytest.mark.parametrize(
    ("middleware", "message"),
    [
        (Redact, r"Pass an instance: Redact\(\)"),
        ("Redact", "not a middleware"),
        (type("Late", (), {"stage": "last", "on_request": id})(), "stages are"),
        (type("Wrap", (), {"around": id, "stage": "cache"})(), "Remove its stage"),
    ],
)
def test_what_is_no_middleware_is_refused(middleware, message):
    with pytest.raises(midline.ConfigurationError, match=message):
        Pipeline([middleware])


@pytest.mark.parametrize(
    "change",
    [
        lambda request: request.map_text(str.upper),
        lambda request: request.replace(target=CLAUDE),
        lambda request: request.replace(tools=[]),
        lambda request: request.replace(messages=request.messages[1:]),
    ],
)
def test_content_and_target_are_final_from_the_replay_stage_on(change):
    with pytest.raises(midline.MiddlewareError, match="Move it to the 'edit' stage"):
        midline.standard(stage("cache")(change)).render(ask(GPT))


def test_only_the_replay_stage_can_release_state():
    with pytest.raises(midline.MiddlewareError, match="only the 'replay' stage"):
        Pipeline([lambda request: request.with_context(withheld=frozenset())]).render(
            ask(GPT, history_from(CLAUDE))
        )


def test_a_middleware_that_raises_or_returns_the_wrong_type_is_named():
    def forgetful(request):
        request.replace(max_tokens=5)

    def broken(request):
        return {}["tenant"]

    pipeline, fake = faked(forgetful)
    with pytest.raises(midline.MiddlewareError, match="forgetful returned NoneType.*return statement"):
        pipeline.call(ask(GPT))
    with pytest.raises(midline.MiddlewareError, match="broken raised KeyError") as caught:
        Pipeline([broken]).render(ask(GPT))
    assert isinstance(caught.value.__cause__, KeyError)
    assert fake.exchanges == []


def test_a_request_built_from_scratch_keeps_earlier_notes():
    wire = midline.standard(Recorder("a", []), lambda request: Request(GPT, request.messages)).render(
        ask(CLAUDE)
    )
    assert codes(wire) == ["seen"]


def test_strict_raises_for_all_codes_or_chosen_ones_before_anything_is_sent():
    request = ask(CLAUDE, temperature=0.5)
    assert codes(faked(strict={"state.edited"})[0].call(request)) == ["setting.changed"]
    for strict in True, {"setting.changed"}:
        pipeline, fake = faked(strict=strict)
        with pytest.raises(midline.StrictError) as caught:
            pipeline.call(request)
        assert (caught.value.note.code, fake.exchanges) == ("setting.changed", [])


IMPORTED = [
    {"role": "user", "content": "Hi"},
    {
        "role": "assistant",
        "content": "Hello.",
        "reasoning_details": [{"type": "reasoning.encrypted", "data": "x"}],
    },
    {"role": "user", "content": "Go on."},
]


@pytest.mark.parametrize(
    ("code", "read"),
    [
        ("import.dropped", lambda: midline.read_request({"messages": IMPORTED[:1], "odd": 1}, target=GPT)),
        ("state.imported", lambda: midline.read_request({"messages": IMPORTED}, target=GPT)),
        ("state.imported", lambda: Request(GPT, midline.from_openai(IMPORTED))),
    ],
)
def test_strict_covers_what_an_import_lost_and_around_hooks_see_the_refusal(code, read):
    class Witness(Middleware):
        stage = "call"

        async def around(self, request, call_next):
            with pytest.raises(midline.StrictError) as caught:
                await call_next(request)
            return Assistant(caught.value.note.code)

    for strict in True, {code}:
        assert faked(Witness(), strict=strict)[0].call(read()).text == code
        with pytest.raises(midline.StrictError):
            midline.standard(strict=strict).render(read())
    reply = faked(strict={"state.edited"})[0].call(read())
    assert faked(strict={code})[0].call(Request(GPT, [User("Hi"), reply, User("Go on.")])).text == "OK"


def test_streaming_does_not_bypass_a_reply_filter():
    class Censor(Middleware):
        def on_reply(self, reply, request):
            return reply.map_text(lambda text: text.replace("swordfish", "***"))

    events, _ = streamed(faked(Censor(), script=["The password is swordfish."])[0], ask(GPT))
    assert [event.text for event in events] == ["The password is ***."]


def test_an_event_hook_can_hold_text_back_until_the_end():
    class Hold(Middleware):
        def on_request(self, request):
            return request.keep(self, [])

        def on_event(self, event, request):
            if isinstance(event, StreamEnd):
                return TextDelta(0, "".join(request.kept(self)).upper())
            return request.kept(self).append(event.text)

    events, _ = streamed(faked(Hold(), script=["A long enough answer to be split."])[0], ask(GPT))
    assert [event.text for event in events] == ["A LONG ENOUGH ANSWER TO BE SPLIT."]


tenant = contextvars.ContextVar("tenant")


class Throttle(Middleware):
    stage = "call"

    async def around(self, request, call_next):
        with anyio.fail_after(30):
            await anyio.sleep(0.001)
            return (await call_next(request)).with_record("tenant", tenant.get())


@pytest.mark.anyio
async def test_one_around_hook_serves_every_way_of_calling():
    tenant.set("acme")
    pipeline, _ = faked(Throttle())
    async with pipeline.astream(ask(GPT)) as stream:
        assert [event async for event in stream] == streamed(pipeline, ask(GPT))[0]
    for reply in (
        stream.reply,
        streamed(pipeline, ask(GPT))[1],
        pipeline.call(ask(GPT)),
        await pipeline.acall(ask(GPT)),
    ):
        assert reply.records["tenant"] == "acme"


def test_an_around_hook_that_answers_by_itself_is_streamed_too():
    class Canned(Middleware):
        stage, needs_loop = "call", False

        async def around(self, request, call_next):
            return Assistant("From the cache.")

    assert streamed(Pipeline([Canned()]), ask(GPT))[0] == [TextDelta(0, "From the cache.")]


def test_no_around_hook_can_try_again_after_a_delta():
    class Twice(Middleware):
        stage, needs_loop = "call", False

        async def around(self, request, call_next):
            await call_next(request)
            return await call_next(request)

    with pytest.raises(midline.MiddlewareError, match="Twice tried again"):
        streamed(faked(Twice())[0], ask(GPT))


def test_your_own_adapter_plugs_in():
    class Lines(Adapter):
        api = "lines"

        def path(self, draft):
            return "/talk"

        def encode_round(self, round):
            said = [{"said": part.text} for entry in round.inputs for part in entry.parts]
            return (round.replay or []) + said

        def encode_body(self, draft):
            return {"lines": [HISTORY]}

        def decode(self, body, turn):
            turn.keep(body, opaque=True)
            turn.text("answer")
            return turn.build("stop", midline.Usage())

    pipeline, posted = canned({"answer": "Hi.", "memory": "m1"}, adapters=[Lines()])
    target = Target("acme/parrot", api="lines", base_url="http://localhost")
    pipeline.call(Request(target, [User("a"), pipeline.call(Request(target, [User("a")])), User("b")]))
    assert posted[1].url.path == "/talk"
    assert posted[1].content == b'{"lines":[{"said":"a"},{"answer":"Hi.","memory":"m1"},{"said":"b"}]}'
    with pytest.raises(midline.ConfigurationError, match="No adapter for api='lines'"):
        Pipeline().render(Request(target, OPENING))


def test_values_are_frozen_and_replace_gives_itself_back():
    request = ask(GPT, history_from(GPT), extra_body={"metadata": {"a": [1]}})
    for value in request, request.target, request.tools[0], *request.messages, *request.messages[2].parts:
        name = attrs.fields(type(value))[0].name
        assert value.replace(**{name: getattr(value, name)}) is value
        assert isinstance(hash(value), int)
        with pytest.raises(attrs.exceptions.FrozenInstanceError):
            setattr(value, name, None)
    request.extra_body["metadata"]["a"].append(2)
    assert request.extra_body == {"metadata": {"a": [1]}}
    assert OPENING[1].replace(parts=[Text(OPENING[1].text)]) is OPENING[1]


def test_work_is_done_once_for_each_message():
    rewritten, scanned = [], []

    def rewrite(text):
        rewritten.append(text)
        return text.replace("build", "job")

    redact = Redact(key="k", detectors={"nothing": lambda text: scanned.append(text) or ()})
    pipeline, _ = faked(lambda request: request.map_text(rewrite), redact, script=[STEP] * 10)
    opening = midline.loads(midline.dumps(OPENING))  # the shared one's memos may be nearly full
    history = tool_loop(pipeline, CLAUDE, 10, opening)
    assert len(rewritten) == 2 + 9
    # The question is scanned as the caller wrote it too, and so are the tool's description and schema.
    assert len(scanned) == 2 + 9 + 3
    assert pipeline.render(ask(CLAUDE, history)).steps[0].after.messages[2] is history[2]


def test_what_was_worked_out_is_freed_with_the_history():
    pipeline, _ = faked(AmbientContext(status="clean"), script=[STEP] * 3)
    gc.disable()
    try:
        history = tool_loop(pipeline, CLAUDE, 3, [System("Shared."), User(CREDENTIAL)])
        pipeline.render(ask(CLAUDE, history))
        alive = [weakref.ref(message) for message in history]
        del history
        assert not any(reference() for reference in alive)
    finally:
        gc.enable()


def test_importing_and_rendering_load_nothing_heavy():
    program = (
        "import sys, midline;"
        "midline.standard().render(midline.Request('openai/gpt-5.6', [midline.User('Hi')]));"
        "print(*{'litellm', 'pydantic', 'httpx2', 'anyio', 'asyncio', 'rich', 'sqlite3'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "\n"


@pytest.mark.parametrize("with_reply_hook", [False, True])
@pytest.mark.parametrize("whole", [False, True])
def test_an_event_hook_that_drops_everything_is_obeyed(whole, with_reply_hook):
    class Drop(Middleware):
        def on_event(self, event, request):
            return None

    middlewares = [Drop(), *[Recorder("a", [])] * with_reply_hook]
    pipeline, _ = (
        canned(chat_reply(), middlewares=middlewares) if whole else faked(*middlewares, script=["Hello."])
    )
    events, reply = streamed(pipeline, ask(keyed(DEEPSEEK)))
    assert (events, reply.text) == ([], "Hello.")


def test_a_deadline_in_an_around_hook_is_a_timeout():
    class Deadline(Middleware):
        stage = "call"

        async def around(self, request, call_next):
            with anyio.fail_after(0):
                return await call_next(request, delay=30)

    with pytest.raises(midline.Timeout, match="Deadline"):
        faked(Deadline())[0].call(ask(GPT))


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: Pipeline(strict={"state.editted"}), "Did you mean 'state.edited'"),
        (
            lambda: Pipeline([type("Typo", (), {"on_request": id, "on_response": id})()]),
            "on_response is no hook",
        ),
        (lambda: midline.standard(Redact(), Redact(key="k")), "takes one Redact"),
    ],
)
def test_a_slip_that_would_switch_a_guard_off_is_refused(build, message):
    with pytest.raises(midline.ConfigurationError, match=message):
        build()


def test_a_reply_keeps_only_the_latest_of_the_notes_that_every_request_repeats():
    pipeline, _ = faked()
    request = ask(GPT, [User(CREDENTIAL)] * 100, stop="END")
    assert len(pipeline.render(request).notes) == 101
    assert [note.position for note in pipeline.call(request).notes] == [*range(68, 100), None]


def test_branches_edits_and_cuts_of_a_warm_history_render_as_a_cold_one_does():
    pipeline, _ = faked(AmbientContext(status="clean"), script=[STEP] * 8)
    history = tool_loop(pipeline, CLAUDE, 8, [OPENING[0], User(CREDENTIAL)])
    edited = [*history[:5], history[5].replace(parts="other"), *history[6:]]
    for variant in history, edited, history[:8], history, history[:2] + history[8:], history[:-1], history:
        cold = midline.loads(midline.dumps(variant))
        wires = [pipeline.render(ask(CLAUDE, messages)) for messages in (variant, cold)]
        assert (wires[0], wires[0].notes) == (wires[1], wires[1].notes)


def test_standard_puts_a_middleware_as_early_as_its_after_allows():
    class Late(midline.Middleware):
        after = (Trim,)

        def on_request(self, request):
            return request

    class Lost(Late):
        after = (Redact,)

    def early(request):
        return request

    assert "early, Trim, Late, RepairToolCalls" in repr(midline.standard(Late(), early, Trim(1000)))
    with pytest.raises(midline.ConfigurationError, match="No order fits the `after` of Lost"):
        midline.standard(Lost())
