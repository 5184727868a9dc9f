"""OpenAI Responses."""

from .prompt import read
from .reply import stream, write
from .rules import check

__all__ = ["check", "read", "stream", "write"]
