"""OpenAI Responses."""

from midline.formats.responses.adapter import ResponsesAdapter

__all__ = ["ResponsesAdapter"]
