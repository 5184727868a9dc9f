"""Sending tool results in fewer tokens, with nothing lost."""

from midline.middlewares.shrink.middleware import ShrinkResults

__all__ = ["ShrinkResults"]
