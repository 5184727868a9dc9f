"""OpenAI Chat Completions, and the dialects of it that other providers speak."""

from midline.formats.chat.adapter import ChatAdapter

__all__ = ["ChatAdapter"]
