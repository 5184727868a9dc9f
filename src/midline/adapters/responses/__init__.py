"""OpenAI Responses."""

from midline.adapters.responses.encode import ResponsesAdapter

ADAPTER = ResponsesAdapter()
