"""Anthropic Messages."""

from midline.formats.anthropic.adapter import AnthropicAdapter

__all__ = ["AnthropicAdapter"]
