"""Anthropic's rules for headers and top-level parameters."""

import re

from ..request import Request, forbid, forbid_fields, require
from .messages import Located

BINDING_BETA = "thinking-binding-controls-2026-08-01"

_CURRENT_VERSION = "2026-10-21"
_SAMPLING_DEFAULTS = {"temperature": 1, "top_p": 1, "top_k": None}


def betas(request: Request) -> set[str]:
    header = (request.headers or {}).get("anthropic-beta", "")
    return {name.strip() for name in header.split(",")} - {""}


def check_headers(request: Request, blocks: list[Located]) -> None:
    if request.headers is None:
        return
    version, sent = request.headers.get("anthropic-version"), betas(request)
    require(version, "anthropic-version: header is required")
    require(
        version in ("2023-06-01", _CURRENT_VERSION), f"anthropic-version: {version!r} is not a valid version"
    )
    for name in sorted(sent):
        dated = re.fullmatch(r"[a-z0-9-]+-\d{4}-?\d\d-?\d\d", name)
        require(dated, f"Unexpected value(s) `{name}` for the `anthropic-beta` header.")

    types = {block["type"] for _, block, _ in blocks}
    clear_at = any("clear_at" in message for message in request.body["messages"])
    sets_effort = any("output_config" in message for message in request.body["messages"])
    defines_tool = any(b["type"] == "tool_addition" and "definition" in b["tool"] for _, b, _ in blocks)
    for field, used, *enabling in (
        ("messages.clear_at", clear_at, "mid-conversation-system-clear-at-2026-08-21"),
        ("messages.output_config", sets_effort, "mid-conversation-output-config-2026-07-01"),
        ("messages.content.tool.definition", defines_tool, "inline-tools-2026-09-15"),
        ("thinking.block_binding", request.option("thinking", "block_binding"), BINDING_BETA),
        ("compaction", request.option("compaction"), "compact-2026-09-04"),
        (
            "context_management",
            request.option("context_management"),
            "context-management-2025-06-27",
            "compact-2026-01-12",
        ),
        (
            "messages.content.tool_addition",
            types & {"tool_addition", "tool_removal"},
            "mid-conversation-tool-changes-2026-07-01",
            "inline-tools-2026-09-15",
        ),
    ):
        forbid(used and sent.isdisjoint(enabling), f"{field}: Extra inputs are not permitted")
    if version == _CURRENT_VERSION:
        _check_current_version(request)


def _check_current_version(request: Request) -> None:
    unsupported = f"is not supported in API version {_CURRENT_VERSION}"
    forbid_fields(request.body, _SAMPLING_DEFAULTS, f"`{{}}` {unsupported}")
    for message in request.body["messages"]:
        role, content = message["role"], message.get("content")
        for block in content if isinstance(content, list) else ():
            forbid(
                role == "assistant" and block["type"] == "document", f"An assistant `document` {unsupported}"
            )
            cited = block["type"] == "text" and block.get("citations")
            forbid(role == "user" and cited, f"`citations` on user text {unsupported}")


def check_model_settings(request: Request) -> None:
    model, thinking = request.model, request.option("thinking", "type")
    if model.since("claude", (4, 7)):
        for name, default in _SAMPLING_DEFAULTS.items():
            require(request.option(name) in (None, default), f"`{name}` is deprecated for this model.")
    else:
        effort = request.option("output_config", "effort")
        forbid(effort == "xhigh", f"This model does not support effort level {effort!r}.")

    stops = request.option("stop_sequences") or ()
    require(all(map(str.strip, stops)), "stop_sequences: each stop sequence must contain non-whitespace")

    supported = {
        None: True,
        "enabled": model.version < (4, 7),
        "adaptive": model.version >= (4, 6),
        "disabled": model.tier == "haiku" or model.before("claude", (5, 5), fable=(0, 0), mythos=(0, 0)),
        "between_tools": (model.tier, model.version) == ("sonnet", (5, 5)),
    }
    require(supported.get(thinking), f'"thinking.type.{thinking}" is not supported for this model.')
    if thinking == "enabled":
        budget = request.body["thinking"]["budget_tokens"]
        require(
            budget >= 1024, "thinking.enabled.budget_tokens: Input should be greater than or equal to 1024"
        )
        require(
            budget < request.body["max_tokens"], "`max_tokens` must be greater than `thinking.budget_tokens`."
        )
    if thinking in ("disabled", "between_tools"):
        forbid_fields(
            request.body["thinking"], ["block_binding"], "thinking.{}: Extra inputs are not permitted"
        )

    never_forced = model.tier != "haiku" and model.binds_prefix
    forbid(
        request.option("tool_choice", "type") in ("tool", "any") and (never_forced or thinking == "enabled"),
        'tool_choice: type "tool" and "any" are not supported for this model or with this thinking mode.',
    )
