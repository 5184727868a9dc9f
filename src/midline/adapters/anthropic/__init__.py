"""Anthropic Messages."""

from midline.adapters.anthropic.encode import AnthropicAdapter

ADAPTER = AnthropicAdapter()
