"""Writing a change of tools or effort into the history."""

from midline.adapters.anthropic.betas import betas_for_message
from midline.adapters.anthropic.tools import function_of
from midline.adapters.base.encoding.needs import tool_named
from midline.adapters.base.encoding.round import Round
from midline.basics.jsonio import Json
from midline.ir.changes import Changes


def change_messages(changes: Changes, round: Round) -> list[Json]:
    def reference(kind: str, name: str) -> Json:
        return {"type": kind, "tool": {"type": "tool_reference", "name": name}}

    # Declaring a new tool as a deferred one would add to the prompt's start on some models.
    blocks = [
        {"type": "tool_addition", "tool": {"type": "tool_definition", "definition": function_of(tool)}}
        for tool in changes.added
    ]
    blocks += (reference("tool_addition", name) for name in changes.restored)
    blocks += (reference("tool_removal", name) for name in changes.removed)
    round.gives.update(tool_named(tool.name) for tool in changes.added)
    messages: list[Json] = [{"role": "system", "content": blocks}] if blocks else []
    if changes.effort:
        messages.append({"role": "system", "content": [], "output_config": {"effort": changes.effort}})
    for message in messages:
        round.features.update(betas_for_message(message))
    return messages
