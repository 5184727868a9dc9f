"""OpenAI Chat Completions, and the dialects of it that other providers speak."""

from midline.adapters.chat.encode import ChatAdapter

ADAPTER = ChatAdapter()
