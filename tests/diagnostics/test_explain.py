"""Step diffs and cache-miss explanations."""

import json
import re
from itertools import count, pairwise

import pytest

import midline
from midline import (
    Assistant,
    Pipeline,
    Request,
    System,
    Target,
    Text,
    ToolCall,
    ToolResult,
    User,
    explain,
    stage,
)
from midline.middlewares import AmbientContext, CacheMarkers, Trim
from midline.testing import FakeProvider, connect, effect, play

from recordings import needs_recordings, recordings
from support import (
    CLAUDE,
    CREDENTIAL,
    DEEPSEEK,
    GEMINI,
    GPT,
    LONG_OPENING,
    OLDER_CLAUDE,
    OPENING,
    ask,
    history_from,
)

standard = midline.standard()


def test_steps_stay_short_on_a_long_history():
    def policy(request):
        return request.replace(messages=(System("Be brief."), *request.messages), max_tokens=99)

    def shout(request):
        return request.map_text(lambda text: text.replace("error", "ERROR"))

    history = history_from(GPT, 250)
    history[101] = history[101].replace(parts=f"key={CREDENTIAL}")
    wire = midline.standard(policy, shout, AmbientContext(status="clean")).render(ask(OLDER_CLAUDE, history))
    steps = {step.name: step for step in wire.steps}
    assert steps["policy"].lines() == ["~ max_tokens None → 99", '+ messages[0] System: "Be brief."']
    assert (len(steps["shout"].changes), steps["shout"].lines()[3]) == (249, "  … 245 more")
    assert steps["AmbientContext"].lines() == ['~ messages[502] ToolResult: + ambient status "clean"']
    assert steps["Redact"].lines()[0].startswith('~ messages[102] ToolResult: text at 4 → "REDACTED_API_KEY_')
    assert len(steps["RestoreReplay"].notes) == 250
    assert steps["CacheMarkers"].lines()[-1] == "~ messages[502] ToolResult: + cache marker"
    assert len("\n".join(map(str, wire.steps)).splitlines()) < 4 * len(wire.steps)


def test_steps_show_removals_by_place_and_released_state():
    history = [*OPENING, Assistant("A long answer. " * 99), *history_from(GPT)[1:]]
    steps = {step.name: step.lines() for step in midline.standard(Trim(200)).render(ask(GPT, history)).steps}
    assert steps["Trim"][0] == "- messages[1:3] 2 messages"
    assert steps["RestoreReplay"] == ["+ state of 1 turn released for replay"]


def test_one_middlewares_effect_can_be_snapshotted(wire_snapshot):
    assert (
        effect(midline.middlewares.Redact(), Request(DEEPSEEK, [User(f"Use {CREDENTIAL}")])) == wire_snapshot
    )
    assert effect(lambda request: request, ask(GPT)) == "no change\n"


def last_pair(target, *middlewares, pipeline=None):
    return play(pipeline or midline.standard(*middlewares), target, requests=7).wires[-2:]


def varying(change):
    """A middleware that applies `change(request, n)` with a new number each time."""
    numbers = count()

    def culprit(request):
        return change(request, next(numbers))

    return culprit


def replacing(request, position, message):
    return request.replace(
        messages=[*request.messages[:position], message, *request.messages[position + 1 :]]
    )


@pytest.mark.parametrize("target", [CLAUDE, OLDER_CLAUDE, GPT, "openai/gpt-5", GEMINI, DEEPSEEK])
def test_a_healthy_pair_reads_what_the_fake_bills(target):
    playback = play(midline.standard(AmbientContext(tick=count().__next__)), target, requests=7)
    explanation = explain(*playback.wires[-2:])
    assert (explanation.cause, explanation.lost_tokens, explanation.hit) == (None, 0, True)
    assert explanation.readable_tokens == pytest.approx(playback.fake.exchanges[-1].bill.read, rel=0.1)


CHANGES = {
    "system_changed": lambda r, n: replacing(r, 0, System(f"It is 12:0{n}. {r.messages[0].text}")),
    "tools_reordered": lambda r, n: r.replace(tools=r.tools[n % 2 :] + r.tools[: n % 2]),
    "tools_changed": lambda r, n: r.replace(tools=[r.tools[0].replace(description=str(n)), *r.tools[1:]]),
    "history_edited": lambda r, n: replacing(r, 1, User(f"Why does build {n} fail?")),
    "history_trimmed": lambda r, n: r.replace(messages=[r.messages[0], *r.messages[9 if n == 6 else 1 :]]),
}


@pytest.mark.parametrize("target", [OLDER_CLAUDE, GPT, GEMINI, DEEPSEEK])
@pytest.mark.parametrize("cause", CHANGES)
def test_a_change_is_named_with_its_middleware(cause, target):
    previous, current = last_pair(target, varying(CHANGES[cause]))
    explanation = explain(previous, current)
    assert (explanation.cause, explanation.middleware) == (cause, "culprit")
    assert explanation.lost_tokens > 0
    assert explain(previous.body, current.body, model=Target(target).model) == explanation.replace(
        middleware=None
    )


def test_the_explanation_shows_the_text_that_changed():
    lines = str(explain(*last_pair(OLDER_CLAUDE, varying(CHANGES["system_changed"])))).splitlines()
    assert [line[:24] for line in lines[2:6]] == [
        "By:    culprit",
        "At:    system[0]",
        "  - It is 12:05. You mai",
        "  + It is 12:06. You mai",
    ]
    assert "AmbientContext" in lines[6]


def test_a_changed_setting_or_model():
    effort = varying(lambda r, n: r.replace(reasoning=("low", "high")[n % 2]))
    assert explain(*last_pair(GPT, effort)).path == "reasoning.effort"
    assert explain(*last_pair(OLDER_CLAUDE, effort)).cause == "setting_changed"
    explanation = explain(*(standard.render(ask(target, LONG_OPENING)) for target in (CLAUDE, OLDER_CLAUDE)))
    assert (explanation.cause, explanation.middleware) == ("model_changed", "the caller")


def test_a_marker_after_volatile_content_is_blamed_on_whoever_is_at_fault():
    naive = explain(
        *last_pair(OLDER_CLAUDE, AmbientContext(tick=count().__next__), CacheMarkers(boundary=False))
    )
    undeclared = varying(lambda r, n: r.replace(messages=[*r.messages, User(f"tick {n}")]))
    assert (naive.cause, naive.middleware) == ("marker_after_volatile", "CacheMarkers")
    explanation = explain(*last_pair(OLDER_CLAUDE, undeclared))
    assert (explanation.cause, explanation.middleware) == ("marker_after_volatile", "culprit")
    declared = varying(lambda r, n: r.replace(messages=[*r.messages, User(Text(f"tick {n}", volatile=True))]))
    assert explain(*last_pair(OLDER_CLAUDE, declared)).cause is None


@pytest.mark.parametrize(("rounds", "cause"), [(9, None), (11, "look_back_exceeded")])
def test_look_back(rounds, cause):
    @stage("cache")
    def tail_only(request):
        return replacing(request, len(request.messages) - 1, request.messages[-1].cached())

    more = [
        m for n in range(rounds) for m in (Assistant(ToolCall(f"c{n}", "read")), ToolResult(f"c{n}", "ok"))
    ]
    pipeline, fake = Pipeline([tail_only]), FakeProvider()
    requests = [ask(CLAUDE, history) for history in (LONG_OPENING, [*LONG_OPENING, *more])]
    explanation = explain(*map(pipeline.render, requests))
    assert (explanation.cause, explanation.middleware) == (cause, cause and "tail_only")
    assert [connect(pipeline, fake).call(request).usage.cache_read_tokens > 0 for request in requests] == [
        False,
        not cause,
    ]


def test_no_markers_too_early_a_marker_and_too_small_a_prefix():
    def pair(pipeline, opening):
        return [
            pipeline.render(ask(CLAUDE, [*opening, *more])) for more in ([], [Assistant("So."), User("And?")])
        ]

    assert explain(*pair(Pipeline(), LONG_OPENING)).cause == "no_markers"
    assert explain(*pair(Pipeline(), [LONG_OPENING[0].cached(), OPENING[1]])).cause == "marker_too_early"
    assert explain(*pair(standard, OPENING)).cause == "below_minimum"


def test_withheld_reasoning():
    edit = varying(lambda r, n: replacing(r, 2, r.messages[2].map_text(str.upper)) if n == 6 else r)
    explanation = explain(*last_pair(OLDER_CLAUDE, edit))
    assert (explanation.cause, explanation.middleware) == ("reasoning_withheld", "culprit")
    assert "[hidden:" in explanation.diff[0]


def recorded_pairs():
    """Consecutive recorded requests to one model, each with the cache reads that the second reported."""
    for name, recording in recordings().items():
        for previous, current in pairwise(recording):
            if all(
                e["request"] and e["status"] == 200 and e["model"] == current["model"]
                for e in (previous, current)
            ):
                keys = "cache_read_input_tokens", "cached_tokens", "cachedContentTokenCount"
                reported = re.findall(
                    rf'"(?:{"|".join(keys)})": ?(\d+)', current.get("sse") or json.dumps(current["reply"])
                )
                read = max(map(int, reported), default=0)
                yield name, explain(previous["request"], current["request"], model=current["model"]), read


@needs_recordings
def test_recorded_cache_reads_are_predicted():
    predictions = [explanation.hit for _, explanation, read in recorded_pairs() if read]
    assert sum(predictions) >= 0.75 * len(predictions) > 0


def test_a_snapshot_breaks_a_long_prompt_into_its_lines():
    prompt = "".join(f"Rule {n}: mind the path C:\\new.\n" for n in range(30))
    diff = effect(
        lambda r: r.map_text(lambda text: text.replace("Rule 17", "Law 17")), ask(DEEPSEEK, [User(prompt)])
    )
    assert [line.split()[:3] for line in diff.splitlines() if line[0] in "+-"] == [
        ["-", "Rule", "17:"],
        ["+", "Law", "17:"],
    ]


def test_an_added_tool_is_named_at_its_own_place():
    tools = [midline.Tool("read"), midline.Tool("write")]
    requests = (
        midline.Request(OLDER_CLAUDE, [System("Rules. " * 900), User("Hi")], tools=tools[:n]) for n in (1, 2)
    )
    explanation = explain(*map(midline.standard().render, requests))
    assert (explanation.cause, explanation.path, explanation.diff[0]) == ("tools_changed", "tools[1]", "")


def test_a_cleared_result_among_like_steps_is_an_edit_and_no_trim():
    def render(steps, cleared):
        history = [System("Rules. " * 900), User("Go.")]
        for n in range(steps):
            result = midline.ToolResult(f"c{n}", "[cleared]" if n < cleared else "x" * 2000)
            history += midline.Assistant(["Next.", midline.ToolCall(f"c{n}", "read")]), result
        return midline.standard().render(midline.Request(GPT, history))

    assert explain(render(6, 1), render(7, 2)).cause == "history_edited"
