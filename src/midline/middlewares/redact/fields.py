"""The strings of a request, besides its messages, that a model or the provider's logs can read."""

import re
from collections.abc import Callable
from typing import Any

from midline.basics import jsonio
from midline.basics.jsonio import FrozenJson
from midline.ir import ProviderTool, Request, Tool
from midline.sensitive.credentials.labels import label_of

Rewrite = Callable[[str], str]
Apply = Callable[[Request, Rewrite], Request]

# How the provider reaches a server on the caller's behalf, and how LiteLLM reaches the provider.
_ACCESS = re.compile(
    r"(?i)(?:extra_)?headers|authorization|authentication|.*url|mcp_?servers|data_sources|domain_secrets"
    r"|transport|.*auth_?config|aws_\w+|vertex_\w+|azure_\w+"
)


def with_tools(request: Request, rewrite: Rewrite) -> Request:
    """Apply `rewrite` to the tools' descriptions and schemas, and to the answer's schema."""
    tools = [_tool(tool, rewrite) for tool in request.tools]
    return request.replace(tools=tools, output=request.output and _json(request.output, rewrite))


def with_body(request: Request, rewrite: Rewrite) -> Request:
    """Apply `rewrite` to the extra body fields, less those that the provider must have as they are."""
    return request.replace(extra_body=_fields(request.extra_body, rewrite)) if request.extra_body else request


def strings(apply: Apply, request: Request) -> list[str]:
    """The strings that one of those two would rewrite."""
    seen: list[str] = []

    def collect(text: str) -> str:
        seen.append(text)
        return text

    apply(request, collect)
    return seen


def _tool(tool: Tool | ProviderTool, rewrite: Rewrite) -> Tool | ProviderTool:
    if isinstance(tool, ProviderTool):
        return tool.replace(spec=_fields(tool.spec, rewrite))
    return tool.replace(description=rewrite(tool.description), parameters=_json(tool.parameters, rewrite))


def _json(value: FrozenJson, rewrite: Rewrite) -> FrozenJson:
    text = value.raw.decode()
    rewritten = rewrite(text)
    return value if rewritten is text else FrozenJson(rewritten.encode())


def _fields(fields: FrozenJson, rewrite: Rewrite) -> FrozenJson:
    rewritten = {
        key: value if label_of(key) else _value(key, value, rewrite) for key, value in fields.thaw().items()
    }
    return fields if rewritten == fields.thaw() else jsonio.freeze(rewritten)


def _value(key: str, value: Any, rewrite: Rewrite) -> Any:
    if _ACCESS.fullmatch(key):
        return value
    if isinstance(value, list):
        return [_value(key, item, rewrite) for item in value]
    if isinstance(value, dict):
        return {name: _value(name, item, rewrite) for name, item in value.items()}
    if not isinstance(value, str):
        return value
    if not label_of(key):
        return rewrite(value)
    return next(iter(jsonio.parse(rewrite(jsonio.dump({key: value}).decode())).values()))
