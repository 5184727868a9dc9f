"""Comparing a target's profile with what its provider really does, by a few small calls."""

from midline.diagnostics.check.run import Check, CheckResult, planned_usage

__all__ = ["Check", "CheckResult", "planned_usage"]
