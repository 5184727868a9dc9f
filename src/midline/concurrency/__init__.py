"""Threads and tasks that work for a caller, and that the caller can leave at any moment without harm."""

CLEAN_UP_SECONDS = 2
"""How long a caller waits for work that it has cancelled. Slower clean-up goes on without it."""
