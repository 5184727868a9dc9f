"""A Chat request as blocks: tools, then messages."""

from ..anthropic.prompt import INVALID_SIGNATURE, WRONG_PREFIX
from ..gemini.prompt import CORRUPTED, verify
from ..openai import UNVERIFIED, add_cache_settings
from ..prompt import Prompt
from ..request import Json, Request, as_parts, forbid, without
from ..signatures import Verdict
from .messages import calls_of, google_signature, turns_of

_REASONING = ("reasoning", "reasoning_content", "reasoning_details")
_INVALID = {"gpt": UNVERIFIED, "gemini": CORRUPTED}


def read(request: Request) -> Prompt:
    prompt = Prompt(request, turns_of(request))
    add_cache_settings(prompt, request, ("response_format", "verbosity", "reasoning_effort"))
    prompt.add_tools(request.each("tools"))
    leading = True
    for index, message in enumerate(request.body["messages"]):
        role = message["role"]
        for verdict, reasoning in _reasoning(request, prompt, message):
            if prompt.admit(verdict, index):
                prompt.add("reasoning", reasoning, run="assistant", signed=False)
        leading &= role in ("system", "developer")
        calls = [without(call, "extra_content", "index") for call in calls_of(message)]
        prompt.add(
            role,
            without(message, "role", "content", *_REASONING) | {"tool_calls": calls},
            as_parts(message.get("content") or None),
            run=role if role in ("assistant", "tool") else None,
            eligible=leading or role in ("user", "tool") or request.model.family == "claude",
        )
    return prompt


def _reasoning(request: Request, prompt: Prompt, message: Json) -> list[tuple[Verdict, Json]]:
    """The signed reasoning of a message or, failing that, its plain text."""
    found: list[tuple[Verdict, Json]] = []
    family = request.model.family
    for detail in message.get("reasoning_details") or ():
        if blob := detail.get("signature") or detail.get("data"):
            verdict = prompt.notary.check(blob, detail.get("text") or "")
            forbid(verdict in ("invalid", "altered"), _INVALID.get(family, INVALID_SIGNATURE))
            forbid(verdict == "prefix" and family == "claude", WRONG_PREFIX)
            found.append((verdict, {"text": detail.get("text"), "signature": blob}))
    for call in calls_of(message):
        signature = google_signature(call)
        if signature and (checked := verify(prompt, signature, call["function"]["name"])):
            found.append((checked, {"signature": signature}))
    text = message.get("reasoning_content") or message.get("reasoning")
    needs_signature = request.model.routed and family in ("claude", "gpt", "gemini")
    if text and not found:
        found.append(("invalid" if needs_signature else "kept", {"text": text}))
    return found
