"""Gemini generateContent."""

from midline.formats.gemini.adapter import GeminiAdapter

__all__ = ["GeminiAdapter"]
