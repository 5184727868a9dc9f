"""Gemini generateContent."""

from midline.adapters.gemini.encode import GeminiAdapter

ADAPTER = GeminiAdapter()
