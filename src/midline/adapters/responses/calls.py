"""Writing each kind of call, and the answer to it."""

from collections.abc import Callable
from typing import Any

from midline.adapters.base.encoding.blocks import flagged, is_plain_text, joined, with_extras
from midline.adapters.base.encoding.round import Content, Result, Round
from midline.adapters.base.media import link_of
from midline.adapters.responses.content import content_block
from midline.adapters.responses.items import CALLS, ID_PREFIXES, NAMED, new_id
from midline.basics import jsonio
from midline.basics.jsonio import Json, present, with_defaults
from midline.ir import CallKind, Image, Text, ToolCall
from midline.ir.extras import written

APPROVE = "approve"
"""The text of a result that lets an MCP call go ahead. Any other is the reason for refusing it."""
_WHITE_PIXEL = (
    "data:image/png;base64,"
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAAAAAA6fptVAAAACklEQVR4nGP4DwABAQEAsTj2FAAAAABJRU5ErkJggg=="
)

Answer = tuple[Json, list[Content]]
"""The fields of an answer, and the parts that have no place in it."""


def call_item(call: ToolCall, round: Round) -> Json:
    kind = _kind_sent(call)
    shape = CALLS[kind]
    item: Json = {"type": shape.call, shape.id_key: call.id}
    if kind in NAMED:
        item |= present(name=call.name, namespace=call.namespace)
    if kind != call.kind:
        round.note(
            "call.invalid_arguments", f"The {call.kind!r} call lacks its fields, so it goes as a function's."
        )
        return item | {"arguments": call.arguments}
    if shape.payload:
        item |= jsonio.parse(call.arguments)
    else:
        item["arguments"] = call.arguments if kind == "function" else round.arguments(call)
    item = with_defaults(with_extras(item, call.extras), dict(shape.required))
    if shape.call in ID_PREFIXES:
        item.setdefault("id", new_id(ID_PREFIXES[shape.call], call.id))
    return item


def answer_item(result: Result, round: Round) -> Answer:
    call = result.call
    kind = written(result.extras, "kind") or (call.kind if round.replay else _kind_sent(call))
    shape = CALLS[kind]
    fields, leftover = _ANSWERS.get(kind, _output)(result, round)
    item = {"type": shape.answer, written(result.extras, "id_key") or shape.answer_id_key: call.id, **fields}
    if call.extras and not written(result.extras, "whole"):
        item |= present(caller=caller_of(call))
    return with_extras(item, result.extras), leftover


def caller_of(call: ToolCall) -> Json | None:
    """The provider's program that made a call, which its answer has to name."""
    caller: Json = (written(call.extras, "also") or {}).get("caller", {})
    return caller if "caller_id" in caller else None


def _kind_sent(call: ToolCall) -> CallKind:
    """An edit can leave a call without what its own item needs."""
    payload = CALLS[call.kind].payload
    if not payload:
        return call.kind
    arguments = _parsed(call.arguments)
    fits = isinstance(arguments, dict) and arguments and arguments.keys() <= set(payload)
    return call.kind if fits else "function"


def _parsed(text: str) -> Any:
    try:
        return jsonio.parse(text)
    except ValueError:
        return None


def _output(result: Result, round: Round) -> Answer:
    parts = flagged(result)
    text = joined(parts)
    # Only a list can carry a marker, and the form must not change when a marker moves on.
    as_list = (
        (text and round.profile.cache_marker) or not is_plain_text(parts) or written(result.extras, "list")
    )
    return {"output": [content_block(part, round) for part in parts] if as_list else text}, []


def _first_text(parts: list[Content]) -> tuple[str, list[Content]]:
    first = parts[0] if parts else None
    return (first.text, parts[1:]) if isinstance(first, Text) else ("", parts)


def _all_text(parts: list[Content]) -> tuple[str, list[Content]]:
    return joined(parts), [part for part in parts if not isinstance(part, Text)]


def _patch(result: Result, round: Round) -> Answer:
    text, leftover = _all_text(result.parts)
    return present(status="failed" if result.is_error else "completed", output=text or None), leftover


def _local_shell(result: Result, round: Round) -> Answer:
    text, leftover = _all_text(flagged(result))
    return {"output": text}, leftover


def _shell(result: Result, round: Round) -> Answer:
    text, leftover = _first_text(result.parts)
    output = _parsed(text)
    if not _is_list_of(output, "stdout", "stderr", "outcome"):
        text, leftover = _all_text(result.parts)
        streams = {"stdout": "", "stderr": text} if result.is_error else {"stdout": text, "stderr": ""}
        output = [streams | {"outcome": {"type": "exit", "exit_code": int(result.is_error)}}]
    action = None if written(result.extras, "whole") else jsonio.parse(result.call.arguments).get("action")
    limit = action.get("max_output_length") if isinstance(action, dict) else None  # OpenAI wants it echoed
    return present(output=output, max_output_length=limit), leftover


def _computer(result: Result, round: Round) -> Answer:
    parts = flagged(result)
    shot = next((part for part in reversed(parts) if isinstance(part, Image)), None)
    if shot is None:
        round.note("message.inserted", "A computer call is answered by a screenshot, so a blank one is sent.")
    source = present(image_url=link_of(shot), file_id=shot.file_id) if shot else {"image_url": _WHITE_PIXEL}
    leftover = [part for part in parts if part is not shot and (type(part) is not Text or part.text)]
    return {"output": {"type": "computer_screenshot", **source}}, leftover


def _tool_search(result: Result, round: Round) -> Answer:
    text, leftover = _first_text(result.parts)
    if (tools := _parsed(text)) != [] and not _is_list_of(tools, "type"):
        tools, leftover = [], flagged(result)
    return present(execution=None if written(result.extras, "whole") else "client", tools=tools), leftover


def _approval(result: Result, round: Round) -> Answer:
    text, leftover = _first_text(result.parts)
    if text.strip().lower() == APPROVE and not result.is_error:
        return {"approve": True}, leftover
    return present(approve=False, reason=text or None), leftover


def _is_list_of(value: Any, *keys: str) -> bool:
    entries = value if isinstance(value, list) else ()
    return bool(entries) and all(isinstance(entry, dict) and entry.keys() >= set(keys) for entry in entries)


_ANSWERS: dict[CallKind, Callable[[Result, Round], Answer]] = {
    "apply_patch": _patch,
    "shell": _shell,
    "local_shell": _local_shell,
    "computer": _computer,
    "tool_search": _tool_search,
    "mcp_approval": _approval,
}
