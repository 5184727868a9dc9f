"""Mending what Anthropic is known to refuse in a history, whoever wrote it."""

from midline.adapters.anthropic.blocks import SERVER_CALLS, unpaired
from midline.adapters.base.encoding.needs import result_of, tool_named
from midline.adapters.base.encoding.round import Round
from midline.basics.jsonio import Json, without

_THINKING = ("thinking", "redacted_thinking")
_PLAIN = frozenset({"text", "tool_use", *_THINKING})


def mended_turn(blocks: list[Json], round: Round) -> list[Json]:
    """The blocks of a turn, replayed or not. The stored turn stays as it is."""
    for block in blocks:
        if block.get("type") not in _PLAIN or "caller" in block:
            blocks = with_known_tools(_without_abandoned_calls(blocks, round), round)
            break
    if not blocks or blocks[-1].get("type") == "tool_use":
        return blocks
    said = [block for block in blocks if block.get("type") != "text" or block["text"].strip()]
    if said and said[-1].get("type") in _THINKING:
        # Taking the thinking away could count as changing the rest of it.
        round.note("message.inserted", "A turn may not end in thinking, so it gets a line of text.")
        return [*said, {"type": "text", "text": "(no answer)"}]
    is_prefill = round.profile.prefill and not (round.results or round.inputs)
    if is_prefill and said and said[-1].get("type") == "text" and blocks[-1]["text"][-1:].isspace():
        round.note("text.mended", "A turn that is to be continued may not end in white space.")
        return [*said[:-1], said[-1] | {"text": said[-1]["text"].rstrip()}]
    return blocks


def _without_abandoned_calls(blocks: list[Json], round: Round) -> list[Json]:
    """A call that the provider runs must get its result before anything else is said."""
    halves, kept = unpaired(blocks), []
    for block in blocks:
        caller = block.get("caller")
        if block.get("type") in SERVER_CALLS and block["id"] in halves:
            round.needs.add(result_of(block["id"]))
            if result_of(block["id"]) in round.missing:
                round.note("call.abandoned", "A call that the provider never finished is left out.")
                kept.append({"type": "text", "text": "(a tool was interrupted)"})
                continue
        if isinstance(caller, dict) and "tool_id" in caller:
            round.needs.add(result_of(caller["tool_id"]))
            block = without(block, "caller") if result_of(caller["tool_id"]) in round.missing else block
        kept.append(block)
    round.gives.update(result_of(block["tool_use_id"]) for block in blocks if block.get("tool_use_id"))
    return kept


def with_known_tools(blocks: list[Json], round: Round) -> list[Json]:
    """The blocks without their references to tools that the request no longer has."""

    def is_known(name: str) -> bool:
        round.needs.add(tool_named(name))
        if tool_named(name) in round.missing:
            round.note("part.dropped", "A reference to a tool that the request no longer has is left out.")
        return tool_named(name) not in round.missing

    kept = []
    for block in blocks:
        match block:
            case {"type": "tool_addition", "tool": {"definition": {"name": str(name)}}}:
                round.gives.add(tool_named(name))
            case {"type": "tool_reference", "tool_name": str(name)} | {
                "type": "tool_addition" | "tool_removal",
                "tool": {"type": "tool_reference", "name": str(name)},
            } if not is_known(name):
                block = {"type": "text", "text": "(a tool that is no longer available)"}
            case {"type": "tool_search_tool_result", "content": {"tool_references": list(found)}}:
                found = [entry for entry in found if is_known(entry["tool_name"])]
                block = block | {"content": block["content"] | {"tool_references": found}}
        kept.append(block)
    return kept
