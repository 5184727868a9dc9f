"""A Responses request as blocks: tools and input, with the instructions first or, from GPT-6.2, last."""

from ..openai import UNVERIFIED, add_cache_settings
from ..prompt import Prompt
from ..request import Json, Refusal, Request, without
from ..signatures import Verdict
from ..turns import find_turns
from .context import after_compaction, apply_changes
from .items import kind_of, parts_of

_RUNS = {
    "reasoning": "reply",
    "assistant": "reply",
    "function_call": "reply",
    "function_call_output": "outputs",
}


def read(request: Request) -> Prompt:
    items = after_compaction(request)
    context = request.option("reasoning", "context")
    turns = find_turns((kind, kind.startswith("function_call")) for kind in map(kind_of, items))
    prompt = Prompt(request, turns, forgets={"current_turn": True, "all_turns": False}.get(context))
    instructions_last = request.model.since("gpt", (6, 2))

    add_cache_settings(prompt, request, ("text.format", "text.verbosity", "reasoning.effort"))
    if not instructions_last:
        _add_instructions(prompt, request)
    prompt.add_tools(request.each("tools"))
    leading = True
    for index, item in enumerate(items):
        kind, parts = kind_of(item), parts_of(item)
        leading &= kind in ("system", "developer")
        head = without(item, "id", "status", "type", "role", *(("content", "output") if parts else ()))
        if kind != "reasoning":
            eligible = leading or kind in ("user", "function_call_output")
            prompt.add(kind, head, parts, run=_RUNS.get(kind), eligible=eligible)
        elif prompt.admit(_verify(prompt, item), index, item.get("id") or ""):
            prompt.add(kind, without(head, "summary"), run=_RUNS[kind], signed=False)
    if instructions_last:
        _add_instructions(prompt, request)
    apply_changes(prompt, request, items)
    return prompt


def _add_instructions(prompt: Prompt, request: Request) -> None:
    if text := request.option("instructions"):
        prompt.add("instructions", {"text": text}, signed=False)


def _verify(prompt: Prompt, item: Json) -> Verdict:
    if not (blob := item.get("encrypted_content")):
        return "kept"
    # The ciphertext is tied to its id, which may be left out but not changed.
    verdict = prompt.notary.check(blob, item.get("id") or None)
    if verdict in ("invalid", "altered"):
        raise Refusal(f"Item {item.get('id')}: {UNVERIFIED}", code="invalid_encrypted_content")
    return verdict
