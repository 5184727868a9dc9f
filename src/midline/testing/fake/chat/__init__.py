"""Chat Completions, from OpenAI and from the hosts that imitate it."""

from .prompt import read
from .reply import stream, write
from .rules import check

__all__ = ["check", "read", "stream", "write"]
