"""Recognising secrets, and keeping them out of diagnostics."""
