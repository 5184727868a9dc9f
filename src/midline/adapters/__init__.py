"""Wire formats, one folder each. Adapters do no I/O and hold no policy."""

from functools import cache
from importlib import import_module

from midline.adapters.adapter import Adapter, Assembler, Draft, ReportedFailure
from midline.adapters.history import HISTORY
from midline.adapters.round import Input, Round
from midline.adapters.turn import TurnBuilder
from midline.errors import ConfigurationError

__all__ = [
    "HISTORY",
    "Adapter",
    "Assembler",
    "Draft",
    "Input",
    "ReportedFailure",
    "Round",
    "TurnBuilder",
    "built_in",
]

_FORMATS = ("anthropic", "chat", "gemini", "litellm", "responses")


@cache
def built_in(api: str) -> Adapter:
    if api not in _FORMATS:
        raise ConfigurationError(
            f"No adapter for api={api!r}. Use one of {', '.join(_FORMATS)}, "
            "or pass your own as Pipeline(..., adapters=[...])."
        )
    adapter: Adapter = import_module(f"{__name__}.{api}").ADAPTER
    return adapter
