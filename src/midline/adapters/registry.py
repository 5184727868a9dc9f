"""The built-in formats, and finding the one for a target or a body."""

from collections.abc import Iterable
from functools import cache
from typing import Any, Literal, assert_never, get_args

from midline.adapters import Adapter
from midline.errors import ArchiveError, ConfigurationError

BuiltIn = Literal["gemini", "responses", "anthropic", "chat", "litellm"]
"""In the order in which they are asked whether a body is theirs."""


@cache
def _load(api: BuiltIn) -> Adapter:
    """A program pays for importing only the formats that it uses."""
    match api:
        case "anthropic":
            from midline.adapters.anthropic import AnthropicAdapter

            return AnthropicAdapter()
        case "chat":
            from midline.adapters.chat import ChatAdapter

            return ChatAdapter()
        case "gemini":
            from midline.adapters.gemini import GeminiAdapter

            return GeminiAdapter()
        case "litellm":
            from midline.adapters.litellm import LiteLLMAdapter

            return LiteLLMAdapter()
        case "responses":
            from midline.adapters.responses import ResponsesAdapter

            return ResponsesAdapter()
        case _:
            assert_never(api)


_BUILT_IN: dict[str, BuiltIn] = {api: api for api in get_args(BuiltIn)}


def adapter_for(api: str, own: Iterable[Adapter] = ()) -> Adapter:
    """The adapter for `api`. One of the user's `own` takes the place of a built-in."""
    for adapter in own:
        if adapter.api == api:
            return adapter
    if api not in _BUILT_IN:
        raise ConfigurationError(
            f"No adapter for api={api!r}. Use one of {', '.join(sorted(_BUILT_IN))}, "
            "or pass your own in adapters=[...]."
        )
    return _load(_BUILT_IN[api])


def built_in() -> list[Adapter]:
    """The adapters of all built-in formats."""
    return list(map(_load, _BUILT_IN.values()))


def adapter_of(body: Any, own: Iterable[Adapter] = ()) -> Adapter:
    """The adapter that recognises a request body."""
    if isinstance(body, dict):
        for adapter in (*own, *built_in()):
            if adapter.recognises(body):
                return adapter
    raise ArchiveError("This is not a request body: it has no 'messages', 'input' or 'contents'.")
