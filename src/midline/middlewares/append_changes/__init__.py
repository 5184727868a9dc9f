"""Sending changes of tools and effort as additions to the history."""

from midline.middlewares.append_changes.middleware import AppendChanges

__all__ = ["AppendChanges"]
