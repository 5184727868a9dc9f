"""The strings of a request, besides its messages, that a model or the provider's logs can read."""

import re
from typing import Any

from midline.basics import jsonio
from midline.basics.jsonio import FrozenJson
from midline.ir import ProviderTool, Tool
from midline.ir.extras import mapped_extras
from midline.ir.provider_json import Rewrite
from midline.sensitive.credentials.labels import label_of

Tools = tuple[Tool | ProviderTool, ...]

# How the provider reaches a server on the caller's behalf, and how LiteLLM reaches the provider.
_ACCESS = re.compile(
    r"(?i)(?:extra_)?headers|authorization|authentication|.*url|mcp_?servers|data_sources|domain_secrets"
    r"|transport|.*auth_?config|aws_\w+|vertex_\w+|azure_\w+"
)


def in_tools(tools: Tools, output: FrozenJson | None, rewrite: Rewrite) -> tuple[Tools, FrozenJson | None]:
    """Apply `rewrite` to the tools' descriptions and schemas, and to the answer's schema."""
    return tuple(_tool(tool, rewrite) for tool in tools), output and _json(output, rewrite)


def _tool(tool: Tool | ProviderTool, rewrite: Rewrite) -> Tool | ProviderTool:
    if isinstance(tool, ProviderTool):
        return tool.replace(spec=in_fields(tool.spec, rewrite))
    return tool.replace(
        description=rewrite(tool.description),
        parameters=_json(tool.parameters, rewrite),
        extras=mapped_extras(tool.extras, rewrite),
    )


def _json(value: FrozenJson, rewrite: Rewrite) -> FrozenJson:
    text = value.raw.decode()
    rewritten = rewrite(text)
    return value if rewritten is text else FrozenJson(rewritten.encode())


def in_fields(fields: FrozenJson, rewrite: Rewrite) -> FrozenJson:
    """Apply `rewrite` to fields in a provider's terms, less those that it must have as they are."""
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
