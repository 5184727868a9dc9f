"""Comparing a target's profile with what its provider really does, by a few small calls."""

from midline.diagnostics.check.run import Check, Result, planned_usage

__all__ = ["Check", "Result", "planned_usage"]
