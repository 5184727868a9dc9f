"""OpenAI Responses."""

from .context import compact
from .prompt import read
from .reply import stream, write
from .rules import check

__all__ = ["check", "compact", "read", "stream", "write"]
