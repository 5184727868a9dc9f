"""The arguments of LiteLLM's `completion`: Chat, with reasoning state in fields of LiteLLM's own."""

from midline.adapters.chat.encode import ChatAdapter


class LiteLLMAdapter(ChatAdapter):
    api = "litellm"


ADAPTER = LiteLLMAdapter()
