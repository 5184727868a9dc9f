"""Keeping a long conversation inside the model's window."""

from midline.middlewares.window.middlewares import ClearResults, Summarize, Trim

__all__ = ["ClearResults", "Summarize", "Trim"]
