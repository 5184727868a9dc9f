"""An Anthropic request as blocks: tools, system, messages."""

from ..prompt import Prompt
from ..request import Request, as_parts, forbid, without
from ..signatures import Verdict
from ..turns import find_turns
from .changes import callable_tools, effort_in_force
from .context import CLEARED, after_compaction, calls_to_clear
from .markers import can_be_marked
from .messages import THINKING, Located, Message, every_block, inner, merged

INVALID_SIGNATURE = "Invalid `signature` in `thinking` block"
WRONG_PREFIX = f"{INVALID_SIGNATURE}. The block is bound to a different conversation."

_MODIFIED = "`thinking` or `redacted_thinking` blocks in the latest assistant message cannot be modified."


def read(request: Request) -> Prompt:
    messages = after_compaction(request, merged(request))
    prompt = _read(request, messages, set())
    if cleared := calls_to_clear(request, messages, prompt.tokens):
        whole, prompt = prompt.tokens, _read(request, messages, cleared)
        prompt.cleared = len(cleared), whole - prompt.tokens
    prompt.tools, prompt.effort = callable_tools(request, messages), effort_in_force(request)
    return prompt


def _read(request: Request, messages: list[Message], cleared_calls: set[str]) -> Prompt:
    turns = find_turns((message.role, message.blocks("tool_use", "tool_result")) for message in messages)
    prompt = Prompt(request, turns)
    on_mismatch = request.option("thinking", "block_binding", "prefix_mismatch_behavior")
    prompt.notary.enforces_prefix |= on_mismatch is not None

    prompt.add_tools(request.each("tools"))
    prompt.add_settings(request.option("speed") or "standard")
    for block in as_parts(request.option("system") or None):
        prompt.add("system", block, eligible=True)
    prompt.add_settings(
        request.option("tool_choice") or {"type": "auto"},
        without(request.option("thinking") or {}, "block_binding", "display"),
        request.option("output_config", "effort"),
        any(block["type"] == "image" for _, block, _ in every_block(request, messages)),
    )

    latest = {message.role: index for index, message in enumerate(messages)}
    for index, message in enumerate(messages):
        ignored = message.role == "system" and not request.model.reads_system_messages
        after_thinking = False
        for located in message.content:
            path, block, turn_scoped = located
            if block["type"] in THINKING:
                verdict = _verify(prompt, located, latest=index == latest["assistant"])
                forbid(verdict == "prefix" and on_mismatch != "drop_block", f"{path}: {WRONG_PREFIX}")
                # This provider writes one block a turn, so two in a row were moved together.
                moved = after_thinking and request.signatures and index == latest["assistant"]
                forbid(moved, f"{path}: {_MODIFIED}")
                if prompt.admit(verdict, index, path):
                    prompt.add(message.role, block, signed=False)
            elif block["type"] == "tool_result" and block["tool_use_id"] in cleared_calls:
                _add(prompt, message.role, located, shown=False)  # signatures still cover what was sent
                prompt.add(
                    message.role, without(block, "content"), [CLEARED], run="tool_result", signed=False
                )
            else:
                cleared = turn_scoped and index < latest["user"]
                _add(prompt, message.role, located, shown=not (cleared or ignored))
            after_thinking = block["type"] in THINKING
    return prompt


def _verify(prompt: Prompt, located: Located, *, latest: bool) -> Verdict:
    path, block, _ = located
    blob, text = (
        (block["signature"], block["thinking"]) if block["type"] == "thinking" else (block["data"], "")
    )
    verdict = prompt.notary.check(blob, text)
    forbid(verdict == "altered" and latest, f"{path}: {_MODIFIED}")
    forbid(verdict in ("invalid", "altered") or not blob, f"{path}: {INVALID_SIGNATURE}")
    return verdict


def _add(prompt: Prompt, role: str, located: Located, *, shown: bool) -> None:
    block, kind = located.block, located.block["type"]
    prompt.add(
        f"{role} until cleared" if located.turn_scoped else role,
        without(block, "content") if kind == "tool_result" else block,
        inner(block),
        run=kind if kind in ("tool_use", "tool_result") else None,
        eligible=can_be_marked(located),
        shown=shown,
    )
